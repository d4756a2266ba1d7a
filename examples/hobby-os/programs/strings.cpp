// With the toolchain's libstdc++.a on top of the runtime, a program has strings and standard
// errors.

#include <stdexcept>
#include <string>
#include <vector>

#include <libc.h>

int main(int count, char **arguments) {
    std::vector<std::string> words{"thrown by", arguments[0]};
    try {
        throw std::runtime_error(words.at(0) + " a program with " + std::to_string(2) + " words");
    } catch (const std::exception &error) {
        printf("%s\n", error.what());
    }
    try {
        words.at(count + 1).clear();
    } catch (const std::out_of_range &) {
        printf("there is no third\n");
    }
}
