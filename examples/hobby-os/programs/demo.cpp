// Ordinary C++, for the system's g++: dlopen, thread_local objects, exceptions and virtual calls.

#include "demo.h"

#include <atomic>

namespace {

thread_local Tally tally{"program"};

void *plugin;
#define FROM_PLUGIN(function) reinterpret_cast<decltype(&function)>(dlsym(plugin, #function))

// The threads take turns, so that the output is the same every time.
std::atomic<int> turn;

void wait_for(int wanted) {
    while (turn != wanted)
        continue;
}

struct Worker {
    const char *name;
    int amount;
    int first_turn;
};

void work(void *argument) {
    auto [name, amount, first_turn] = *static_cast<Worker *>(argument);
    tally.thread = name;

    wait_for(first_turn);
    printf("%s: counts %d in the program\n", name, tally.count += amount);
    turn++;

    // This thread's storage was made before the plugin was opened.
    wait_for(first_turn + 3);
    FROM_PLUGIN(plugin_count)(name, amount);
    int in_plugin = FROM_PLUGIN(plugin_count)(name, amount);
    printf("%s: counts %d in the plugin, and still %d in the program\n", name, in_plugin,
           tally.count);
    turn++;

    wait_for(first_turn + 5);
}

} // namespace

int main() {
    tally.thread = "main";
    Worker workers[] = {{"thread 1", 1, 0}, {"thread 2", 10, 1}};
    thread *threads[] = {thread_start(work, &workers[0]), thread_start(work, &workers[1])};

    wait_for(2);
    plugin = dlopen("plugin.so", RTLD_NOW);
    if (!plugin) {
        printf("main: %s\n", dlerror());
        return 1;
    }
    printf("main: opened plugin.so\n");
    turn++;

    thread_join(threads[0]);
    turn++;
    thread_join(threads[1]);

    try {
        FROM_PLUGIN(plugin_throw)();
    } catch (const std::exception &exception) {
        printf("main: caught \"%s\"\n", exception.what());
    }

    with_square(7, FROM_PLUGIN(plugin_describe));

    dlclose(plugin);
    bool is_gone = !dlopen("plugin.so", RTLD_NOW | RTLD_NOLOAD);
    printf("main: closed plugin.so, which is %s\n", is_gone ? "unloaded" : "still loaded");
}
