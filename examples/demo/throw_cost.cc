// Prints the nanoseconds that a warm throw from a plugin takes.

#include "demo.h"
#include <chrono>
#include <dlfcn.h>

int main(int argc, char **argv) {
    require(argc == 3, "usage: throw_cost PLUGIN DEPTH");
    void *plugin = dlopen(argv[1], RTLD_NOW);
    require(plugin, "the plugin does not load");
    auto throw_from = reinterpret_cast<decltype(&descend)>(dlsym(plugin, "descend"));
    int depth = std::atoi(argv[2]), caught = 0;

    constexpr int warm_up = 100, timed = 5000;
    std::chrono::steady_clock::time_point start;
    for (int round = 0; round < warm_up + timed; round++) {
        if (round == warm_up)
            start = std::chrono::steady_clock::now();
        try {
            throw_from(depth);
        } catch (int) {
            caught++;
        }
    }
    std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    require(caught == warm_up + timed, "a throw went missing");
    std::printf("%f\n", elapsed.count() / timed);
}
