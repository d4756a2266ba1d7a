// The whole C library: what the example's programs and the C++ runtime call.
#pragma once

#include <stddef.h>
#include <underpin_libc.h>

#ifdef __cplusplus
extern "C" {
#endif

void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
int memcmp(const void *left, const void *right, size_t size);
size_t strlen(const char *text);
int strcmp(const char *left, const char *right);
int strncmp(const char *left, const char *right, size_t size);

void *malloc(size_t size);
void *aligned_alloc(size_t alignment, size_t size);
void free(void *block);

// Knows %s, %d and %ld. One call's output is never mixed with another thread's.
int printf(const char *format, ...) __attribute__((format(printf, 1, 2)));

void exit(int status) __attribute__((noreturn));
void abort(void) __attribute__((noreturn));

// Returns null if the thread cannot be started.
struct thread *thread_start(void (*function)(void *), void *argument);
void thread_join(struct thread *thread);

#ifdef __cplusplus
}
#endif
