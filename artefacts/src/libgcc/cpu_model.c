/* `__cpu_model` and `__cpu_indicator_init`, which x86 programs built by GCC 4.8 to 5 import.
   A variable can have no thunk, and such a program may have moved it with a copy relocation. So
   the compiler's code fills in its own hidden variable, and we copy that to the exported one. */

struct model {
    char bytes[MODEL_SIZE];
};

extern struct model gcc__cpu_model __attribute__((visibility("hidden")));
int gcc__cpu_indicator_init(void) __attribute__((visibility("hidden")));

struct model older_cpu_model;
__asm__(".symver older_cpu_model, __cpu_model@" VERSION);

/* The same symbol as a reference, which the loader binds to the program's copy if there is one. */
extern struct model bound_cpu_model;
__asm__(".symver bound_cpu_model, __cpu_model@" VERSION);

__attribute__((constructor)) int older_cpu_indicator_init(void) {
    int result = gcc__cpu_indicator_init();
    bound_cpu_model = gcc__cpu_model;
    return result;
}
__asm__(".symver older_cpu_indicator_init, __cpu_indicator_init@" VERSION);
