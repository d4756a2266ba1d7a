// Threads. Underpin makes and frees their thread-local storage, and keeps room in it for our
// record.

#include <libc.h>
#include <os.h>
#include <stdatomic.h>

enum { STACK_SIZE = 64 * 1024 };

// This is the thread block, so it must fit the size that the glue asks Underpin for.
struct thread {
    void *reserved[8]; // on x86-64, the ABI's self pointer and the compiler's stack guard
    void *thread_pointer;
    char *stack;
    void (*function)(void *);
    void *argument;
    os_thread id;
};
_Static_assert(sizeof(struct thread) <= 128, "the thread block is too small");

static void run(void *argument) {
    struct thread *self = argument;
    self->function(self->argument);
    underpin_run_thread_destructors();
    os_end_thread();
}

static void release(struct thread *thread) {
    free(thread->stack);
    underpin_thread_destroy(thread->thread_pointer);
}

struct thread *thread_start(void (*function)(void *), void *argument) {
    void *thread_pointer = underpin_thread_create();
    if (!thread_pointer)
        return NULL;
    struct thread *thread = underpin_thread_block(thread_pointer);
    thread->thread_pointer = thread_pointer;
    thread->stack = malloc(STACK_SIZE);
    thread->function = function;
    thread->argument = argument;
    if (thread->stack &&
        os_spawn(&thread->id, run, thread, thread->stack + STACK_SIZE, thread_pointer))
        return thread;
    release(thread);
    return NULL;
}

// A thread cannot free the stack and the storage that it runs on, so whoever joins it does.
void thread_join(struct thread *thread) {
    os_join(&thread->id);
    release(thread);
}
