// The entry point, which is linked into every program.

#include <libc.h>
#include <os.h>

int main(int count, char **arguments);

// The first two calls are for a static program. In any other, ld.so has done their work.
__attribute__((used)) static void start(long *stack) {
    underpin_set_up(stack);
    underpin_run_constructors(stack);
    exit(main(stack[0], (char **)stack + 1));
}

OS_ENTRY_POINT(start);
