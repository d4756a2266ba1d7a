#include <libc.h>
#include <os.h>

void exit(int status) {
    underpin_run_exit_destructors();
    for (;;)
        os_exit(status);
}

void abort(void) {
    for (;;)
        os_exit(134);
}
