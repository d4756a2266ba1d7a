// All that the libc knows about the operating system. abi/src/lib.rs describes the system calls.
#pragma once

#include <stddef.h>

enum { EXIT, PRINT, OPEN, READ, ALLOCATE, FREE, SET_THREAD_POINTER, SPAWN, END_THREAD, JOIN };

static inline long os_call(long number, long a, long b, long c, long d) {
    __asm__ volatile("int $48" : "+a"(number) : "D"(a), "S"(b), "d"(c), "c"(d) : "memory");
    return number;
}

static inline void os_exit(int status) { os_call(EXIT, status, 0, 0, 0); }

static inline void os_print(const char *text, size_t length) {
    os_call(PRINT, (long)text, length, 0, 0);
}

static inline void *os_allocate(size_t size) {
    long address = os_call(ALLOCATE, size, 0, 0, 0);
    return address == -1 ? NULL : (void *)address;
}

static inline void os_free(void *start, size_t size) { os_call(FREE, (long)start, size, 0, 0); }

typedef long os_thread;

static inline int os_spawn(os_thread *thread, void (*function)(void *), void *argument, void *stack,
                           void *thread_pointer) {
    *thread = os_call(SPAWN, (long)function, (long)argument, (long)stack, (long)thread_pointer);
    return *thread != -1;
}

static inline void os_end_thread(void) { os_call(END_THREAD, 0, 0, 0, 0); }

static inline void os_join(os_thread *thread) { os_call(JOIN, *thread, 0, 0, 0); }

// Defines the entry point, which calls `function` with the stack that the kernel built. Its unwind
// rule says that it has no caller, so a search for a handler ends here without an error.
#define OS_ENTRY_POINT(function)                                                                   \
    __asm__(".text\n"                                                                              \
            ".global _start\n"                                                                     \
            "_start: .cfi_startproc\n"                                                             \
            "    .cfi_undefined rip\n"                                                             \
            "    mov %rsp, %rdi\n"                                                                 \
            "    and $-16, %rsp\n"                                                                 \
            "    call " #function "\n"                                                             \
            "    .cfi_endproc\n")
