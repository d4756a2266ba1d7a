// Included first in `glue.c`, and in the files that `edits.sed` changes.
#pragma once

#define UNDERPIN_NO_DLFCN
#include <underpin_libc.h>

__attribute__((visibility("hidden"))) int fork_with_loader_held(void);
