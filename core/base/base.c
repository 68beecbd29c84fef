/* Bookkeeping memory, the clock, and figures for people. */
#include <ctrain/base.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void *require(void *memory) {
    if (!memory) {
        fputs("ctrain: out of host memory\n", stderr);
        _exit(1);
    }
    return memory;
}

void *ct_allocate(int64_t count, size_t size) {
    return require(calloc(count > 0 ? count : 1, size ? size : 1));
}

char *ct_format(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return require(length < 0 ? NULL : text);
}

/* The capacity is implied: the power of two at or above the count. */
void *ct_grow(void *array, int64_t count, size_t size) {
    if (array && (count & (count - 1)))
        return array;
    int64_t capacity = 1;
    while (capacity <= count)
        capacity *= 2;
    return require(reallocarray(array, capacity, size));
}

void ct_free_scoped(void *pointer_to_pointer) { free(*(void **)pointer_to_pointer); }

double ct_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static ct_figure scaled(double value, double step, const char *const units[6]) {
    int unit = 0;
    for (; value >= 999.5 && unit < 5; unit++)
        value /= step;
    int decimals = 0; /* for three figures in all */
    if (unit > 0 && value < 99.95)
        decimals = value < 9.995 ? 2 : 1;
    ct_figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*f%s", decimals, value, units[unit]);
    return figure;
}

ct_figure ct_figure_bytes(double bytes) {
    static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB"};
    return scaled(bytes, 1024, units);
}

ct_figure ct_figure_count(double count) {
    static const char *const units[] = {"", "K", "M", "B", "T", "P"};
    return scaled(count, 1000, units);
}
