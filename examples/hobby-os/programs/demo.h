// What the demo, its plugin and the Rust library share.
#pragma once

#include <exception>
#include <libc.h>

// Counts, and says so when it is destroyed.
struct Tally {
    const char *module;
    const char *thread = nullptr;
    int count = 0;
    ~Tally() { printf("%s: the %s's thread_local is destroyed at %d\n", thread, module, count); }
};

struct Refusal : std::exception {
    const char *what() const noexcept override { return "the plugin refuses"; }
};

struct Shape {
    virtual ~Shape() = default;
    virtual long area() const = 0;
};

extern "C" {
// In plugin.so.
int plugin_count(const char *thread, int amount);
void plugin_throw();
void plugin_describe(const Shape &shape);

// In libforged.so: makes a Shape on Rust's stack, and lends it to `visit`.
void with_square(long side, void (*visit)(const Shape &));
}
