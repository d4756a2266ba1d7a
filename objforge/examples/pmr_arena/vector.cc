// Ordinary C++, which knows nothing of Rust: it grows a vector until memory runs out.
#include <cstdio>
#include <memory_resource>
#include <new>
#include <typeinfo>
#include <vector>

extern "C" void fill(std::pmr::memory_resource *resource) {
    std::printf("C++ allocates from a %s\n", typeid(*resource).name());
    std::pmr::vector<int> numbers(resource);
    try {
        for (;;)
            numbers.push_back(7);
    } catch (const std::bad_alloc &error) {
        std::printf("after %zu numbers, C++ caught a %s: %s\n", numbers.size(),
                    typeid(error).name(), error.what());
    }
    std::fflush(stdout);
}
