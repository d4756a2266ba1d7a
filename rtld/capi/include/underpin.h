/* The Underpin loader, for programs that run on glibc. Link with -lunderpin.
 *
 * A loaded library is trusted code. The loader refuses a damaged file, but it
 * is no sandbox. Every function may be called from any thread.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef UNDERPIN_H
#define UNDERPIN_H

#include <dlfcn.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These have the signatures, flags and meaning of their namesakes in <dlfcn.h>,
 * which are left as they are. Never give a handle from here to those. */
void *underpin_dlopen(const char *name, int flags);
void *underpin_dlsym(void *handle, const char *name);
int underpin_dlclose(void *handle);
char *underpin_dlerror(void);

/* So have these, of glibc's extensions. They see both loaders' libraries. */
struct dl_phdr_info;
void *underpin_dlmopen(long lmid, const char *name, int flags);
void *underpin_dlvsym(void *handle, const char *name, const char *version);
int underpin_dlinfo(void *handle, int request, void *answer);
int underpin_dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data);
#ifdef __USE_GNU
int underpin_dladdr(const void *address, Dl_info *info);
#endif

/* A library opened in a namespace gets its own copy, and so do its
 * dependencies, except the C and C++ runtimes. */
struct underpin_namespace;

/* Returns a new namespace, or NULL. There is no limit to their number. */
struct underpin_namespace *underpin_namespace_new(void);

/* From now on, a dependency on `name` is met by the main namespace's copy, if
 * it has one. Returns 0, or -1. */
int underpin_namespace_share(struct underpin_namespace *space, const char *name);

/* Gives up the pointer. Libraries in the namespace stay until they are closed.
 */
void underpin_namespace_free(struct underpin_namespace *space);

/* A symbol that a library uses and does not define. Later releases may add
 * fields at the end. */
struct underpin_import {
    const char *name;
    const char *version; /* NULL if it asks for none */
    const char *library; /* the path of the library that imports it */
    int weak;
};

/* What a resolver returns. */
enum {
    UNDERPIN_DEFAULT = 0, /* bind it as usual */
    UNDERPIN_SUPPLY = 1,  /* bind it to *address */
    UNDERPIN_DENY = 2     /* fail the load, or leave a weak import null */
};

/* Decides one import, and may be asked about it more than once. On entry
 * *address is what the import would be bound to, or NULL if it is undefined,
 * thread-local, or an indirect function of a library still being linked. */
typedef int underpin_resolver(const struct underpin_import *symbol, void **address, void *data);

/* Zero what is not wanted. Later releases may add fields at the end, and will
 * still accept this size. */
struct underpin_options {
    size_t size; /* sizeof(struct underpin_options) */
    struct underpin_namespace *space;
    /* The bytes of the library, to load a new copy from rather than from a file.
     * They are not needed after the call. */
    const void *image;
    size_t image_size;
    /* Asked about each import of each library that the call loads. */
    underpin_resolver *resolver;
    void *resolver_data;
};

/* underpin_dlopen, with options, which may be NULL. */
void *underpin_dlopen_with(const char *name, int flags, const struct underpin_options *options);

/* underpin_dlclose for a reload. If nothing else uses the library, this first
 * runs the calling thread's thread_local and pthread key destructors for it, and
 * for the dependencies that go with it, so that it need not wait for the thread. */
int underpin_unload(void *handle);

/* Says why the library that has or had `handle` is still loaded, in at most
 * `size` bytes of `buffer`, and returns the length of the whole text, as
 * snprintf does. Returns 0 if it is unloaded, until its handle is reused. */
size_t underpin_why_loaded(void *handle, char *buffer, size_t size);

/* At file scope in the program: adds `size` bytes to the 1 KiB reserve for
 * libraries that use initial-exec TLS. Each thread's stack pays for them. */
#define UNDERPIN_TLS_RESERVE(size) UNDERPIN_TLS_RESERVE_ALIGNED(size, 64)
#define UNDERPIN_TLS_RESERVE_ALIGNED(size, alignment)                                              \
    static __thread char underpin_tls_reserve_[size]                                               \
        __attribute__((aligned(alignment), section(".tdata"), tls_model("initial-exec")));         \
    __attribute__((constructor(101))) static void underpin_tls_reserve_add_(void) {                \
        underpin_add_tls_reserve(underpin_tls_reserve_, sizeof underpin_tls_reserve_);             \
    }                                                                                              \
    extern int underpin_tls_reserve_is_declared_

/* What those macros call. Returns 0, or -1 if the bytes cannot be used. */
int underpin_add_tls_reserve(void *start, size_t size);

#ifdef __cplusplus
}
#endif

#endif
