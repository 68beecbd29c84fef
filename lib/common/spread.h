/* Places that are spread evenly among others. */
#ifndef LIB_COMMON_SPREAD_H
#define LIB_COMMON_SPREAD_H

#include <stdbool.h>
#include <stdint.h>

/* With `chosen` of `total` places spread evenly: how many lie before place `index`. */
static inline int64_t spread_before(int64_t index, int64_t chosen, int64_t total) {
    return (int64_t)((__int128)index * chosen / total);
}

static inline bool spread_has(int64_t index, int64_t chosen, int64_t total) {
    return spread_before(index + 1, chosen, total) > spread_before(index, chosen, total);
}

#endif
