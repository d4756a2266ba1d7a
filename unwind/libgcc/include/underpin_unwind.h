/* What Underpin's libgcc_s.so.1 and libunderpin_unwind.a offer beyond <unwind.h>. */
#ifndef UNDERPIN_UNWIND_H
#define UNDERPIN_UNWIND_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What underpin_unwind_diagnose returns. */
enum {
    UNDERPIN_UNWIND_OK = 0,         /* The walk reaches the outermost frame. */
    UNDERPIN_UNWIND_NO_MODULE = 1,  /* The code is in no module and no registered range. */
    UNDERPIN_UNWIND_NO_FDE = 2,     /* The code's module has no unwind rules for it. */
    UNDERPIN_UNWIND_BAD_TABLE = 3,  /* A CIE, an FDE or .eh_frame_hdr is malformed. */
    UNDERPIN_UNWIND_BAD_RULE = 4,   /* A rule or an expression cannot be carried out. */
    UNDERPIN_UNWIND_NO_PROGRESS = 5 /* The rules go round in a circle. */
};

/* Walks the calling thread's stack and says why the walk ends. A throw that finds no handler
 * leaves the stack as it was, so a terminate handler can ask.
 *
 * `address` receives the program counter of the frame that cannot be unwound, or zero. `message`
 * receives at most `size` bytes of explanation, terminator included. Either may be null. Safe in
 * a signal handler. */
int underpin_unwind_diagnose(uintptr_t *address, char *message, size_t size);

/* Announces a module that occupies [start, end) and that the C library does not know of. Its
 * tables and its first byte must stay readable until it is deregistered. Returns 0, or -1 for an
 * empty range, a null table or lack of memory. */
int underpin_unwind_register_module(const void *start, const void *end, const void *eh_frame_hdr);

/* Forgets the module that starts at `start`. Call it before the module is unmapped. */
void underpin_unwind_deregister_module(const void *start);

#ifdef __cplusplus
}
#endif

#endif
