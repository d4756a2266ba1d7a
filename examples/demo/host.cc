// The demo's host. Its arguments are two plugins and the Rust library.

#include "demo.h"
#include <atomic>
#include <barrier>
#include <cstring>
#include <dlfcn.h>
#include <set>
#include <stdexcept>
#include <thread>
#include <underpin.h>

static const char *file_name(const char *path) { return std::strrchr(path, '/') + 1; }

static void *open_plugin(const char *path) {
    void *plugin = underpin_dlopen(path, RTLD_NOW);
    require(plugin, underpin_dlerror());
    require(!dlopen(path, RTLD_NOW | RTLD_NOLOAD), "the system's loader has the plugin");
    return plugin;
}

#define FIND(plugin, name) reinterpret_cast<decltype(&name)>(underpin_dlsym(plugin, #name))

static void use_tls_across_a_dlopen(void *first, const char *second_path) {
    constexpr int count = 4;
    void *second = nullptr;
    std::barrier together(count + 1);
    const void *addresses[count];
    std::vector<std::jthread> threads;
    for (int index = 0; index < count; index++)
        threads.emplace_back([&, index] {
            Tally before = FIND(first, record)("before");
            together.arrive_and_wait(); // The main thread opens the second plugin.
            together.arrive_and_wait();
            FIND(second, record)("first write");
            require(FIND(second, record)("second write").calls == 2, "a first write was lost");
            Tally after = FIND(first, record)("after");
            require(after.calls == 2 && after.entries == 2, "a value was lost");
            require(after.address == before.address, "a variable moved");
            addresses[index] = after.address;
        });
    together.arrive_and_wait();
    second = open_plugin(second_path);
    together.arrive_and_wait();
    threads.clear();

    require(std::set(addresses, addresses + count).size() == count, "threads shared a variable");
    int closed = 0;
    for (void *plugin : {first, second})
        closed += *static_cast<std::atomic<int> *>(underpin_dlsym(plugin, "journals_closed"));
    require(closed == 2 * count, "a thread_local was not destroyed");
    std::printf("tls       %d threads kept their own variables across the dlopen of %s; "
                "%d destructors ran as they ended\n",
                count, file_name(second_path), closed);
}

static void catch_from(void *plugin) {
    Dl_info unwinder;
    require(dladdr(dlsym(RTLD_DEFAULT, "_Unwind_RaiseException"), &unwinder) &&
                std::strstr(unwinder.dli_fname, "/underpin/libgcc_s.so.1"),
            "the unwinder is not Underpin's");
    std::vector<std::string> destroyed;
    try {
        FIND(plugin, parse)("forty-two", destroyed);
        require(false, "nothing was thrown");
    } catch (const std::invalid_argument &error) {
        require(destroyed.size() == 2, "a destructor did not run");
        std::printf(
            "unwind    the host caught \"%s\" after the plugin's %s and %s were destroyed\n",
            error.what(), destroyed[0].c_str(), destroyed[1].c_str());
    }
}

int main(int argc, char **argv) {
    require(argc == 4, "usage: host FIRST SECOND FORGE");
    void *first = open_plugin(argv[1]);
    std::printf("rtld      mapped and relocated %s, of which glibc's loader knows nothing\n",
                file_name(argv[1]));
    use_tls_across_a_dlopen(first, argv[2]);
    catch_from(first);
    FIND(open_plugin(argv[3]), with_square)(3, FIND(first, describe));
}
