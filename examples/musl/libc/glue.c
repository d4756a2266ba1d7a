// What the rest of musl expects of its loader, supplied by Underpin's. This is compiled as a part
// of musl, so it sees the internal headers. `edits.sed` has the calls for which musl has no hook.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <unistd.h>

#include "dynlink.h"
#include "pthread_impl.h"

// On x86-64 musl's record of a thread starts at the thread pointer, where the thread block is.
_Static_assert(sizeof(struct pthread) <= 256, "THREAD_BLOCK is too small");

bool musl_is_replaced(const char *name, const void *in_libc);
void *musl_open(const char *name, int flags, void *caller);
int __cxa_atexit(void (*function)(void *), void *argument, void *library);

// musl cancels a thread without unwinding it, which would leave the loader's locks held. So a
// thread cannot be cancelled in a constructor, as under musl's own loader, nor in a callback.
void *dlopen(const char *name, int flags) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    void *handle = musl_open(name, flags, __builtin_return_address(0));
    pthread_setcancelstate(state, NULL);
    return handle;
}

typedef int visitor(struct dl_phdr_info *object, size_t size, void *data);
static int (*loaders_iterate)(visitor *visit, void *data);

int dl_iterate_phdr(visitor *visit, void *data) {
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    int result = loaders_iterate(visit, data);
    pthread_setcancelstate(state, NULL);
    return result;
}

// An object can ask for larger thread stacks, with the linker's `-z stack-size`.
static int note_stack_size(struct dl_phdr_info *object, size_t size, void *unused) {
    for (int i = 0; i < object->dlpi_phnum; i++) {
        size_t wanted = object->dlpi_phdr[i].p_memsz;
        if (object->dlpi_phdr[i].p_type == PT_GNU_STACK && wanted > __default_stacksize)
            __default_stacksize = wanted > DEFAULT_STACK_MAX ? DEFAULT_STACK_MAX : wanted;
    }
    return 0;
}

// The start of the process. ld.so has made the first thread's storage, and has run no constructor.
void __init_tls(size_t *auxiliary) {
    libc.tls_size = underpin_thread_size();
    if (__init_tp(__pthread_self()) < 0)
        a_crash();
    loaders_iterate = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    loaders_iterate(note_stack_size, NULL);
    // musl's calloc and aligned_alloc must know if a block may come from another allocator.
    __malloc_replaced = musl_is_replaced("malloc", &libc);
    __aligned_alloc_replaced = musl_is_replaced("aligned_alloc", &libc);
}

void __libc_start_init(void) { underpin_run_constructors(NULL); }

int atexit(void (*function)(void)) { return __cxa_atexit((void (*)(void *))function, NULL, NULL); }

void __funcs_on_exit(void) { underpin_run_exit_destructors(); }

// A thread is certain to end, and has blocked its signals. Its storage goes with its stack.
void __dl_thread_cleanup(void) { underpin_thread_release(__pthread_self()); }

// A timer's thread makes every call as if it were a new thread. Its storage lies just below the
// values of its keys. It has no way to report that memory ran out.
void __reset_tls(void) {
    pthread_t self = __pthread_self();
    sigset_t mask;
    __block_app_sigs(&mask);
    underpin_thread_release(self);
    if (underpin_thread_create_in((char *)self->tsd - libc.tls_size) != self)
        a_crash();
    __restore_sigs(&mask);
}

// `fork` has taken all of musl's locks by now. Underpin's must come after them, because threads are
// made and released under musl's, and the holder of one of Underpin's never calls musl.
hidden pid_t fork_with_loader_held(void) {
    underpin_before_fork();
    pid_t child = _Fork();
    if (child == 0)
        underpin_after_fork_in_child();
    else
        underpin_after_fork_in_parent();
    return child;
}
