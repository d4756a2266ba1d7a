// An ordinary C++ plugin that uses libstdc++. The demo builds it twice, under two names.

#include "demo.h"
#include <atomic>
#include <cxxabi.h>
#include <stdexcept>
#include <typeinfo>

extern "C" {
std::atomic<int> journals_closed;
}

namespace {

struct Journal {
    std::vector<std::string> entries;
    ~Journal() { ++journals_closed; }
};

__thread int calls;
thread_local Journal journal;

struct Step {
    const char *name;
    std::vector<std::string> &destroyed;
    ~Step() { destroyed.push_back(name); }
};

void read_number(const char *text, std::vector<std::string> &destroyed) {
    Step step{"reader", destroyed};
    if (*text < '0' || *text > '9')
        throw std::invalid_argument(std::string("not a number: ") + text);
}

// Ten distinct functions, each with a frame of its own.
template <int Depth> __attribute__((noinline)) int level(int value) {
    if constexpr (Depth == 1) {
        throw value;
    } else {
        int result = level<Depth - 1>(value);
        asm volatile("" : "+r"(result));
        return result;
    }
}

} // namespace

Tally record(const char *entry) {
    journal.entries.push_back(entry);
    return {++calls, journal.entries.size(), &calls};
}

void parse(const char *text, std::vector<std::string> &destroyed) {
    Step step{"parser", destroyed};
    read_number(text, destroyed);
}

void describe(const Shape &shape) {
    char *type = abi::__cxa_demangle(typeid(shape).name(), nullptr, nullptr, nullptr);
    std::printf("objforge  the plugin called a %s on Rust's stack: area %g\n", type, shape.area());
    std::free(type);
}

int descend(int depth) { return depth == 1 ? level<1>(depth) : level<10>(depth); }
