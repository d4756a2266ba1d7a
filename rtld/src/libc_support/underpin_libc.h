/* What Underpin gives a C library. In a dynamically linked program ld.so defines all of it, and in
 * a static one the static runtime does. Every thread but the first must be started with a thread
 * pointer from one of the functions here. This file needs only the compiler's own headers.
 *
 * Both also define what compilers call by themselves: __tls_get_addr, __cxa_atexit, __cxa_finalize
 * and __cxa_thread_atexit_impl. A libc's atexit(f) is __cxa_atexit(f, NULL, &__dso_handle). */
#ifndef UNDERPIN_LIBC_H
#define UNDERPIN_LIBC_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The entry point calls these two, in this order and once each, with the stack pointer that the
 * kernel gave it. Between them the libc can set itself up, and use thread-local variables. ld.so
 * does both before it jumps to the entry point, unless its hooks say `libc_starts_first`: the
 * constructors then wait for the second call. */
void underpin_set_up(void *initial_stack);
void underpin_run_constructors(void *initial_stack);

/* Makes the storage for a new thread. Returns the thread pointer to start that with, or NULL if
 * memory ran out. */
void *underpin_thread_create(void);

/* Where a thread has the room that the libc asked for as `thread_block`, aligned to 16. It starts
 * zeroed, and is at the same offset from every thread pointer. On x86-64 that offset is 0: the
 * first word must be left alone, and a stack protector takes its guard from the sixth. */
void *underpin_thread_block(void *thread_pointer);

/* A thread calls this just before it ends, to destroy its thread_local objects. */
void underpin_run_thread_destructors(void);

/* Frees a thread's storage, thread block included. Another thread calls this once that one has
 * ended, or failed to start. NULL is ignored. The libraries of its thread_local objects stay loaded
 * until then. */
void underpin_thread_destroy(void *thread_pointer);

/* A libc that keeps a thread's storage with its stack uses these three instead of create and
 * destroy. The second takes as many bytes as the first says, at any alignment, and returns the
 * thread pointer, or NULL if memory ran out. It does not zero the libc's thread block. After the
 * third the bytes are the libc's again. A thread may release itself, with signals blocked, once it
 * has run its destructors. */
size_t underpin_thread_size(void);
void *underpin_thread_create_in(void *memory);
void underpin_thread_release(void *thread_pointer);

/* exit() calls this. It destroys the calling thread's thread_local objects, runs what was given to
 * __cxa_atexit, newest first, and then the finalisers of the program and its libraries. */
void underpin_run_exit_destructors(void);

/* fork() calls the first just before the system call, and one of the others just after: the
 * parent's also if it failed. In between, the thread calls nothing else here, so pthread_atfork
 * handlers run outside. A child must not destroy the threads that it did not inherit. */
void underpin_before_fork(void);
void underpin_after_fork_in_parent(void);
void underpin_after_fork_in_child(void);

struct underpin_location {
    const void *start, *end;
    /* NULL if the object has no PT_GNU_EH_FRAME segment. */
    const void *eh_frame_hdr;
    /* No two loads have the same, so it tells an object from an earlier one at its address. */
    size_t serial;
};

/* Finds the object that holds an address, for an unwinder. It takes no lock and does not allocate.
 */
bool underpin_locate(const void *address, struct underpin_location *location);

/* The rest is <dlfcn.h> and dl_iterate_phdr, with glibc's types and values. Define
 * UNDERPIN_NO_DLFCN if your own headers declare them; if their values differ, tell `interpreter!`.
 * In a static program dl_iterate_phdr visits the program, and the others fail. */
#ifndef UNDERPIN_NO_DLFCN

#define RTLD_LAZY 1
#define RTLD_NOW 2
#define RTLD_NOLOAD 4
#define RTLD_DEEPBIND 8
#define RTLD_LOCAL 0
#define RTLD_GLOBAL 0x100
#define RTLD_NODELETE 0x1000

#define RTLD_DEFAULT ((void *)0)
#define RTLD_NEXT ((void *)-1L)

#define LM_ID_BASE 0
#define LM_ID_NEWLM (-1)

#define RTLD_DI_LMID 1
#define RTLD_DI_LINKMAP 2
#define RTLD_DI_ORIGIN 6
#define RTLD_DI_TLS_MODID 9
#define RTLD_DI_TLS_DATA 10
#define RTLD_DI_PHDR 11

typedef struct {
    const char *dli_fname;
    void *dli_fbase;
    const char *dli_sname;
    void *dli_saddr;
} Dl_info;

struct dl_phdr_info {
    size_t dlpi_addr;
    const char *dlpi_name;
    const void *dlpi_phdr;
    unsigned short dlpi_phnum;
    unsigned long long dlpi_adds, dlpi_subs;
    size_t dlpi_tls_modid;
    void *dlpi_tls_data;
};

void *dlopen(const char *name, int flags);
void *dlmopen(long space, const char *name, int flags);
void *dlsym(void *handle, const char *name);
void *dlvsym(void *handle, const char *name, const char *version);
int dlclose(void *handle);
char *dlerror(void);
int dladdr(const void *address, Dl_info *info);
int dlinfo(void *handle, int request, void *answer);
int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *info, size_t size, void *data), void *data);

#endif

#ifdef __cplusplus
}
#endif

#endif
