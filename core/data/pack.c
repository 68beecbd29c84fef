#include "core/data/pack.h"

#include <stdlib.h>

enum { SINGLE_STRIDES = 8 };

typedef struct item {
    int64_t size, index;
} item;

static bool lighter(item a, item b) {
    return a.size != b.size ? a.size < b.size : a.index < b.index;
}

static int largest_first(const void *a, const void *b) {
    const item *x = a, *y = b;
    return x->size != y->size ? (x->size < y->size) - (x->size > y->size)
                              : (x->index > y->index) - (x->index < y->index);
}

/* Restores a min-heap whose top has grown. */
static void sink_top(item *heap, int64_t count) {
    int64_t at = 0;
    while (2 * at + 1 < count) {
        int64_t child = 2 * at + 1;
        if (child + 1 < count && lighter(heap[child + 1], heap[child]))
            child++;
        if (!lighter(heap[child], heap[at]))
            return;
        item top = heap[at];
        heap[at] = heap[child];
        heap[child] = top;
        at = child;
    }
}

/* Longest first, each into the emptiest bin. False if one overflows. */
static bool deal(const item *samples, int64_t count, int64_t bin_count, int64_t capacity,
                 int64_t *bins) {
    CT_SCOPED item *heap = ct_allocate(bin_count, sizeof *heap);
    for (int64_t b = 0; b < bin_count; b++)
        heap[b].index = b;
    for (int64_t i = 0; i < count; i++) {
        bins[samples[i].index] = heap[0].index;
        heap[0].size += samples[i].size;
        if (heap[0].size > capacity)
            return false;
        sink_top(heap, bin_count);
    }
    /* Bins of like weight run side by side, so that no rank waits long for another. */
    CT_SCOPED int64_t *places = ct_allocate(bin_count, sizeof *places);
    qsort(heap, bin_count, sizeof *heap, largest_first);
    for (int64_t b = 0; b < bin_count; b++)
        places[heap[b].index] = b;
    for (int64_t i = 0; i < count; i++)
        bins[i] = places[bins[i]];
    return true;
}

int32_t ct_pack(const int64_t *lengths, int64_t count, int32_t parts, int64_t capacity,
                int64_t *bins) {
    CT_SCOPED item *samples = ct_allocate(count, sizeof *samples);
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        samples[i] = (item){lengths[i], i};
        total += lengths[i];
    }
    qsort(samples, count, sizeof *samples, largest_first);
    /* The stride doubles after a few tries, as trying every number is quadratic in the batch. */
    int64_t rounds = ct_max(1, ct_divide_up(total, parts * capacity)), too_few = rounds - 1;
    for (int64_t tries = 1, stride = 1; !deal(samples, count, rounds * parts, capacity, bins);
         tries++) {
        too_few = rounds;
        stride *= tries < SINGLE_STRIDES ? 1 : 2;
        rounds += stride;
    }
    if (rounds == too_few + 1)
        return (int32_t)rounds;
    while (rounds > too_few + 1) {
        int64_t middle = too_few + (rounds - too_few) / 2;
        if (deal(samples, count, middle * parts, capacity, bins))
            rounds = middle;
        else
            too_few = middle;
    }
    deal(samples, count, rounds * parts, capacity, bins);
    return (int32_t)rounds;
}
