/* What every part of ctrain shares: errors, messages, element types and ranges.
 *
 * How the ABI grows. A plugin that was built for one release works in every later one, because:
 *
 * 1. A struct is opaque, or frozen, or starts with its size and grows only at its end. A new field
 *    starts past the old struct's padding, where CT_HAS can see it, and a zero in it means "as
 *    before". Enumerations only gain values.
 * 2. The arguments of the seams and the kernels are frozen, although they start with a size. A
 *    wrapper copies them at the length that it was built with, and a device reads only the fields
 *    that it knows.
 * 3. New facts go on the structs that the core owns and hands out by pointer, which no plugin
 *    copies: ct_plan, ct_unit, ct_parameter and ct_batch. The innermost default applies them, so
 *    they reach the kernel past any older wrapper.
 * 4. New maths is a new device slot. A device that lacks it is refused by name, while planning, and
 *    only for a run that needs it.
 * 5. A model that a strategy could split wrongly says so with ct_plan_add_feature, and a strategy
 *    lists the features that it handles.
 *
 * A plugin calls only the functions in these headers. libctrain's other symbols are private. */
#ifndef CTRAIN_BASE_H
#define CTRAIN_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define CT_BEGIN_DECLARATIONS extern "C" {
#define CT_END_DECLARATIONS }
#else
#define CT_BEGIN_DECLARATIONS
#define CT_END_DECLARATIONS
#endif

#define CT_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define CT_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* A pointer to a sized struct that lives until the end of the enclosing block. */
#define CT_ARGS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

/* Whether a sized struct from an older or newer peer reaches as far as `field`. */
#define CT_HAS(pointer, field) \
    ((pointer)->size >= (size_t)((const char *)(&(pointer)->field + 1) - (const char *)(pointer)))

CT_BEGIN_DECLARATIONS

/* ---- Errors: a status, and a message that belongs to the calling thread. ---- */

typedef enum ct_status {
    CT_OK = 0,
    CT_FAILED = 1,    /* the run failed; exit status 1 */
    CT_INVALID = 2,   /* the configuration or an input is wrong; exit status 2 */
    CT_NOT_FOUND = 3, /* CT_INVALID, for callers that can do without the thing */
    CT_ABORTED = 4,   /* another rank failed, and that rank or a third reports it */
} ct_status;

/* Use these three through ct_fail, ct_fail_errno and ct_fail_in. */
void ct_error_set(const char *format, ...) CT_PRINTF(1, 2);
void ct_error_set_errno(const char *format, ...) CT_PRINTF(1, 2);
void ct_error_prefix(const char *format, ...) CT_PRINTF(1, 2);

/* Sets the message and yields `status`. One line: the place, the values, the way out. */
#define ct_fail(status, ...) (ct_error_set(__VA_ARGS__), (ct_status)(status))
/* The same, followed by ": " and errno's text. */
#define ct_fail_errno(status, ...) (ct_error_set_errno(__VA_ARGS__), (ct_status)(status))
/* Puts "TEXT: " before the message that a callee left. */
#define ct_fail_in(status, ...) (ct_error_prefix(__VA_ARGS__), (ct_status)(status))

/* This thread's last message. It may be an argument of ct_fail. */
const char *ct_error(void);

#define CT_TRY(call)                  \
    do {                              \
        ct_status ct_tried_ = (call); \
        if (ct_tried_ != CT_OK)       \
            return ct_tried_;         \
    } while (0)

/* ---- Messages. Plugins never print; the program shows these, once for all ranks. ---- */

void ct_note(const char *format, ...) CT_PRINTF(1, 2);
void ct_warn(const char *format, ...) CT_PRINTF(1, 2);
/* Progress of long work, in bytes. Cheap to call often. `total` is 0 while unknown, and
 * done == total ends the display. */
void ct_progress(const char *label, int64_t done, int64_t total);

/* ---- Host memory for bookkeeping. Never NULL: a process that cannot have it ends. Release it
 * with free(). For a size that an input decides, bound it first, or use malloc. ---- */

void *ct_allocate(int64_t count, size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *ct_format(const char *format, ...) CT_PRINTF(1, 2) __attribute__((returns_nonnull));
/* Returns `array`, which holds `count` items and came from ct_grow or is NULL, with room for one
 * more. */
void *ct_grow(void *array, int64_t count, size_t size) __attribute__((returns_nonnull));

#define CT_APPEND(array, count, ...)                                                      \
    do {                                                                                  \
        (array) = (__typeof__(array))ct_grow(array, count, sizeof(__typeof__(*(array)))); \
        (array)[count] = (__VA_ARGS__);                                                   \
        (count)++;                                                                        \
    } while (0)

/* Frees a local pointer when it leaves scope: `CT_SCOPED char *name = ct_format(...);` */
#define CT_SCOPED __attribute__((cleanup(ct_free_scoped)))
void ct_free_scoped(void *pointer_to_pointer);

/* Seconds on a monotonic clock. */
double ct_now(void);

/* Figures for people: "1.50 GiB", "1.71B". Frozen. */
typedef struct ct_figure {
    char text[32];
} ct_figure;
ct_figure ct_figure_bytes(double bytes);
ct_figure ct_figure_count(double count);

/* ---- Element types ---- */

typedef enum ct_dtype {
    CT_F32 = 0,
    CT_BF16 = 1,
    CT_F16 = 2,
    CT_F64 = 3,
    CT_E4M3 = 4, /* FP8: largest value 448, no infinity */
    CT_E5M2 = 5, /* FP8: largest value 57344 */
    CT_I32 = 6,
    CT_I64 = 7,
    CT_U8 = 8,
} ct_dtype;

int64_t ct_dtype_size(ct_dtype dtype);
const char *ct_dtype_name(ct_dtype dtype); /* "fp32", "bf16", ... */

/* Converts host elements between F32, BF16, F16 and F64, rounding to nearest even. */
void ct_convert(void *to, ct_dtype to_dtype, const void *from, ct_dtype from_dtype, int64_t count);

/* ---- Ranges ---- */

/* Frozen. */
typedef struct ct_range {
    int64_t first, count;
} ct_range;

/* A rectangle of a matrix. A vector is a matrix of one column. Frozen. */
typedef struct ct_box {
    ct_range rows, columns;
} ct_box;

static inline int64_t ct_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ct_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ct_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t ct_round_up(int64_t a, int64_t b) { return ct_divide_up(a, b) * b; }
static inline int64_t ct_box_count(ct_box box) { return box.rows.count * box.columns.count; }

/* Part `index` of `count` items cut into `parts` runs of ceil(count / parts). The last runs may be
 * short or empty. */
static inline ct_range ct_share(int64_t count, int64_t parts, int64_t index) {
    int64_t each = ct_divide_up(count, parts), first = ct_min(count, index * each);
    ct_range share = {first, ct_min(each, count - first)};
    return share;
}

static inline ct_range ct_range_overlap(ct_range a, ct_range b) {
    int64_t first = ct_max(a.first, b.first);
    ct_range overlap = {first, ct_max(0, ct_min(a.first + a.count, b.first + b.count) - first)};
    return overlap;
}

/* The address of element `index`. */
static inline void *ct_element(const void *data, ct_dtype dtype, int64_t index) {
    return (char *)data + index * ct_dtype_size(dtype);
}

CT_END_DECLARATIONS
#endif
