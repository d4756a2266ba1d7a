// The functions that compilers call without being asked. The kernel links this file too.

#include <libc.h>

void *memcpy(void *to, const void *from, size_t size) { return memmove(to, from, size); }

void *memmove(void *to, const void *from, size_t size) {
    char *target = to;
    const char *source = from;
    if (target < source) {
        for (size_t i = 0; i < size; i++)
            target[i] = source[i];
    } else {
        while (size--)
            target[size] = source[size];
    }
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (char *target = to; size--;)
        *target++ = byte;
    return to;
}

int memcmp(const void *left, const void *right, size_t size) {
    for (const unsigned char *a = left, *b = right; size--; a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}

int bcmp(const void *left, const void *right, size_t size) { return memcmp(left, right, size); }

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

int strcmp(const char *left, const char *right) { return strncmp(left, right, -1); }

int strncmp(const char *left, const char *right, size_t size) {
    for (; size--; left++, right++)
        if (*left != *right || !*left)
            return (unsigned char)*left - (unsigned char)*right;
    return 0;
}

// The strings and errors of libstdc++.a, which was built for Linux, also want these two.

char __libc_single_threaded = 0;

const char *gettext(const char *message) { return message; }
