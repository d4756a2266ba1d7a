// The library that the demo opens while its threads are running.

#include "demo.h"

#include <typeinfo>

namespace {

thread_local Tally tally{"plugin"};

struct Farewell {
    const char *words;
    ~Farewell() { printf("plugin: %s\n", words); }
};

Farewell on_unload{"a static object is destroyed"};

} // namespace

int plugin_count(const char *thread, int amount) {
    tally.thread = thread;
    return tally.count += amount;
}

void plugin_throw() {
    Farewell on_unwind{"a local object is destroyed"};
    throw Refusal();
}

void plugin_describe(const Shape &shape) {
    printf("plugin: Rust lent me a %s of area %ld\n", typeid(shape).name(), shape.area());
}
