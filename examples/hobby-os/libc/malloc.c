// The simplest heap there is: each block has pages of its own.

#include <libc.h>
#include <os.h>
#include <stdint.h>

// It lies just before the block.
struct header {
    char *pages;
    size_t size;
};

void *aligned_alloc(size_t alignment, size_t size) {
    size_t total;
    if (__builtin_add_overflow(size, sizeof(struct header) + alignment, &total))
        return NULL;
    char *pages = os_allocate(total);
    if (!pages)
        return NULL;
    uintptr_t block = ((uintptr_t)pages + sizeof(struct header) + alignment - 1) & -alignment;
    ((struct header *)block)[-1] = (struct header){pages, total};
    return (void *)block;
}

void *malloc(size_t size) { return aligned_alloc(_Alignof(max_align_t), size); }

void free(void *block) {
    if (block) {
        struct header header = ((struct header *)block)[-1];
        os_free(header.pages, header.size);
    }
}
