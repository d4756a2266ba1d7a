// The first program to try on a new system. It is linked both statically and dynamically.

#include <libc.h>

thread_local int greetings = 41;

struct Guard {
    ~Guard() { printf("unwinding\n"); }
};

void greet() {
    Guard guard;
    throw ++greetings;
}

int main() {
    try {
        greet();
    } catch (int number) {
        printf("caught %d\n", number);
    }
}
