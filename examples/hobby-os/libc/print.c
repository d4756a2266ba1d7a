// Formatted output, to the console.

#include <libc.h>
#include <os.h>
#include <stdarg.h>

enum { LONGEST_LINE = 512 };

// Writes `number` so that it ends at `end`, and returns where it starts.
static char *decimal(long number, char *end) {
    unsigned long rest = number < 0 ? -(unsigned long)number : (unsigned long)number;
    do
        *--end = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0)
        *--end = '-';
    return end;
}

static int format_line(char *line, const char *format, va_list arguments) {
    int length = 0;
    for (; *format; format++) {
        char scratch[24] = {*format};
        const char *piece = scratch;
        if (*format == '%' && format[1]) {
            int is_long = *++format == 'l';
            format += is_long;
            if (*format == 's')
                piece = va_arg(arguments, const char *);
            if (*format == 'd')
                piece = decimal(is_long ? va_arg(arguments, long) : va_arg(arguments, int),
                                scratch + sizeof scratch - 1);
        }
        while (*piece && length < LONGEST_LINE - 1)
            line[length++] = *piece++;
    }
    line[length] = 0;
    return length;
}

int printf(const char *format, ...) {
    char line[LONGEST_LINE];
    va_list arguments;
    va_start(arguments, format);
    int length = format_line(line, format, arguments);
    va_end(arguments);
    os_print(line, length);
    return length;
}

// Compilers turn some calls of printf into this.
int puts(const char *text) { return printf("%s\n", text); }
