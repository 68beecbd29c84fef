#include "core/plan/arena.h"

#include <stdlib.h>

void ct_arena_reserve(ct_arena *arena, ct_memory kind, int64_t bytes, void **memory) {
    /* The cap keeps the sums of an absurd model from wrapping; it still does not fit. */
    bytes = ct_round_up(ct_min(bytes, INT64_C(1) << 56), CT_ALIGNMENT);
    arena->bytes[kind] = ct_min(arena->bytes[kind] + bytes, INT64_C(1) << 59);
    CT_APPEND(arena->reservations, arena->reservation_count, (ct_reservation){bytes, memory});
}

int64_t ct_arena_bytes(const ct_arena *arena) {
    int64_t total = 0;
    for (int kind = 0; kind < CT_MEMORY_KINDS; kind++)
        total += arena->bytes[kind];
    return total;
}

int64_t ct_arena_working_bytes(const ct_arena *arena) {
    return arena->bytes[CT_MEMORY_ACTIVATIONS] + arena->bytes[CT_MEMORY_SCRATCH];
}

ct_status ct_arena_allocate(ct_arena *arena, ct_device *device) {
    int64_t bytes = 0;
    for (int i = 0; i < arena->reservation_count; i++)
        bytes += arena->reservations[i].bytes;
    arena->device = device;
    CT_TRY(ct_device_allocate(device, bytes, false, &arena->memory));
    char *next = arena->memory;
    for (int i = 0; i < arena->reservation_count; i++) {
        *arena->reservations[i].memory = next;
        next += arena->reservations[i].bytes;
    }
    CT_TRY(ct_zero(ct_device_stream(device), arena->memory, bytes));
    return ct_stream_finish(ct_device_stream(device));
}

void ct_arena_free(ct_arena *arena) {
    ct_device_release(arena->device, arena->memory, false);
    free(arena->reservations);
}
