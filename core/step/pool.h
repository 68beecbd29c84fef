/* Buffers for the micro-batches in flight, in classes by size. A pool first has a dry run, with
 * no memory, to learn how many of each size are ever out at once. */
#ifndef CORE_STEP_POOL_H
#define CORE_STEP_POOL_H

#include <ctrain/plan.h>

typedef struct ct_buffer {
    char *data;
    struct ct_size_class *size_class;
    ct_event *transferred; /* recorded after a send or receive that uses it */
    bool in_transfer;      /* the compute stream has not yet waited for that */
    struct ct_buffer *next_idle;
} ct_buffer;

typedef struct ct_pool {
    struct ct_size_class **classes;
    int class_count;
    bool started;
} ct_pool;

ct_status ct_pool_take(ct_pool *pool, int64_t bytes, ct_buffer **buffer);
/* Sets `*buffer` to NULL, and takes NULL. One that is still in transfer is reused last. */
void ct_pool_give(ct_buffer **buffer);

/* After the dry run: `spare` more buffers of one size, then the memory for all. */
void ct_pool_add_spares(ct_pool *pool, int64_t bytes, int spare);
void ct_pool_reserve(ct_pool *pool, ct_plan *plan);
void ct_pool_start(ct_pool *pool);
void ct_pool_free(ct_pool *pool);

#endif
