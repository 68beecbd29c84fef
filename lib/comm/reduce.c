/* Reductions on the host, a block at a time: the running totals stay in the first-level cache, and
 * loops of a fixed length vectorize at -O2. */
#include "lib/comm/transfer.h"

#include <string.h>

enum { BLOCK = 512 };

typedef union block {
    float f32[BLOCK];
    double f64[BLOCK];
    int64_t i64[BLOCK];
    uint64_t wrapping[BLOCK];
} block;

/* A NaN wins, so that no rank's is hidden. */
#define DEFINE_FOLD(name, type)                                                      \
    static void name(type total[restrict BLOCK], const type term[restrict BLOCK],    \
                     ct_reduction reduction) {                                       \
        if (reduction == CT_SUM)                                                     \
            for (int i = 0; i < BLOCK; i++)                                          \
                total[i] += term[i];                                                 \
        else                                                                         \
            for (int i = 0; i < BLOCK; i++)                                          \
                if (term[i] != term[i] ||                                            \
                    (reduction == CT_MAX ? term[i] > total[i] : term[i] < total[i])) \
                    total[i] = term[i];                                              \
    }
DEFINE_FOLD(fold_f32, float)
DEFINE_FOLD(fold_f64, double)

static void fold_i64(block *total, const int64_t *term, ct_reduction reduction) {
    for (int i = 0; i < BLOCK; i++)
        if (reduction == CT_SUM)
            total->wrapping[i] += (uint64_t)term[i];
        else
            total->i64[i] = (reduction == CT_MAX ? ct_max : ct_min)(total->i64[i], term[i]);
}

/* Fills a block with `count` elements, bf16 as fp32, and zeros after them. */
static void load(block *to, const void *from, ct_dtype dtype, int64_t count) {
    if (count < BLOCK)
        memset(to, 0, sizeof *to);
    if (dtype == CT_BF16)
        ct_convert(to, CT_F32, from, CT_BF16, count);
    else
        memcpy(to, from, (size_t)(count * ct_dtype_size(dtype)));
}

void transfer_reduce(void *to, const void *const *sources, int32_t source_count, int64_t count,
                     ct_dtype dtype, ct_reduction reduction) {
    int64_t width = ct_dtype_size(dtype);
    block total, widened;
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t length = ct_min(BLOCK, count - first), offset = first * width;
        load(&total, (const char *)sources[0] + offset, dtype, length);
        for (int32_t source = 1; source < source_count; source++) {
            const void *term = (const char *)sources[source] + offset;
            if (dtype == CT_BF16 || length < BLOCK) {
                load(&widened, term, dtype, length);
                term = &widened;
            }
            if (dtype == CT_I64)
                fold_i64(&total, term, reduction);
            else if (dtype == CT_F64)
                fold_f64(total.f64, term, reduction);
            else
                fold_f32(total.f32, term, reduction);
        }
        if (dtype == CT_BF16)
            ct_convert((char *)to + offset, CT_BF16, &total, CT_F32, length);
        else
            memcpy((char *)to + offset, &total, (size_t)(length * width));
    }
}
