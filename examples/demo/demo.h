// What the demo's host and plugins agree on. The host is linked with none of the plugins.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

struct Shape {
    virtual ~Shape() = default;
    virtual double area() const = 0;
};

// What a thread sees of a plugin's thread-local variables.
struct Tally {
    int calls;
    size_t entries;
    const void *address;
};

extern "C" {
Tally record(const char *entry);
void parse(const char *text, std::vector<std::string> &destroyed);
void describe(const Shape &shape);
int descend(int depth);
void with_square(double side, void (*visit)(const Shape &));
}

// The demo says only what it has checked.
inline void require(bool fact, const char *otherwise) {
    if (!fact) {
        std::fprintf(stderr, "demo: %s\n", otherwise);
        std::exit(1);
    }
}
