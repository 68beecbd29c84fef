/* A rank's device memory: everyone's reservations, and the one allocation that serves them. */
#ifndef CORE_PLAN_ARENA_H
#define CORE_PLAN_ARENA_H

#include <ctrain/plan.h>

enum { CT_MEMORY_KINDS = CT_MEMORY_SCRATCH + 1, CT_ALIGNMENT = 256 /* bytes */ };

typedef struct ct_reservation {
    int64_t bytes;
    void **memory;
} ct_reservation;

/* Starts zeroed. */
typedef struct ct_arena {
    ct_reservation *reservations;
    int reservation_count;
    int64_t bytes[CT_MEMORY_KINDS]; /* the reservations, and what the device takes for itself */
    ct_device *device;
    void *memory;
} ct_arena;

void ct_arena_reserve(ct_arena *arena, ct_memory kind, int64_t bytes, void **memory);
int64_t ct_arena_bytes(const ct_arena *arena);
int64_t ct_arena_working_bytes(const ct_arena *arena); /* for activations and scratch */
/* Points every reservation at zeroed memory. */
ct_status ct_arena_allocate(ct_arena *arena, ct_device *device);
void ct_arena_free(ct_arena *arena);

#endif
