#include "core/step/pool.h"

#include <stdlib.h>

typedef struct ct_size_class {
    int64_t bytes;
    void *memory;
    ct_buffer **all;
    int count;
    ct_buffer *first_idle, *last_idle; /* a list, whose first is taken next */
} size_class;

static size_class *find_class(ct_pool *pool, int64_t bytes) {
    bytes = ct_round_up(bytes, 256);
    for (int i = 0; i < pool->class_count; i++)
        if (pool->classes[i]->bytes == bytes)
            return pool->classes[i];
    size_class *sizes = ct_allocate(1, sizeof *sizes);
    sizes->bytes = bytes;
    CT_APPEND(pool->classes, pool->class_count, sizes);
    return sizes;
}

static void put_first(size_class *sizes, ct_buffer *buffer) {
    if (!sizes->first_idle)
        sizes->last_idle = buffer;
    buffer->next_idle = sizes->first_idle;
    sizes->first_idle = buffer;
}

static void put_last(size_class *sizes, ct_buffer *buffer) {
    buffer->next_idle = NULL;
    if (sizes->first_idle)
        sizes->last_idle->next_idle = buffer;
    else
        sizes->first_idle = buffer;
    sizes->last_idle = buffer;
}

static void add_buffer(size_class *sizes) {
    ct_buffer *buffer = ct_allocate(1, sizeof *buffer);
    buffer->size_class = sizes;
    put_first(sizes, buffer);
    CT_APPEND(sizes->all, sizes->count, buffer);
}

ct_status ct_pool_take(ct_pool *pool, int64_t bytes, ct_buffer **buffer) {
    size_class *sizes = find_class(pool, bytes);
    if (!sizes->first_idle && pool->started)
        return ct_fail(CT_FAILED, "the schedule holds more micro-batches than were planned for");
    if (!sizes->first_idle)
        add_buffer(sizes);
    *buffer = sizes->first_idle;
    sizes->first_idle = (*buffer)->next_idle;
    return CT_OK;
}

void ct_pool_give(ct_buffer **buffer) {
    if (!*buffer)
        return;
    if ((*buffer)->in_transfer)
        put_last((*buffer)->size_class, *buffer);
    else
        put_first((*buffer)->size_class, *buffer); /* to be reused while it is still in cache */
    *buffer = NULL;
}

void ct_pool_add_spares(ct_pool *pool, int64_t bytes, int spare) {
    while (spare--)
        add_buffer(find_class(pool, bytes));
}

void ct_pool_reserve(ct_pool *pool, ct_plan *plan) {
    for (int i = 0; i < pool->class_count; i++) {
        size_class *sizes = pool->classes[i];
        int64_t bytes;
        if (__builtin_mul_overflow(sizes->bytes, sizes->count, &bytes))
            bytes = INT64_MAX;
        ct_plan_reserve(plan, CT_MEMORY_ACTIVATIONS, bytes, &sizes->memory);
    }
}

void ct_pool_start(ct_pool *pool) {
    pool->started = true;
    for (int i = 0; i < pool->class_count; i++) {
        size_class *sizes = pool->classes[i];
        for (int j = 0; j < sizes->count; j++)
            sizes->all[j]->data = (char *)sizes->memory + j * sizes->bytes;
    }
}

void ct_pool_free(ct_pool *pool) {
    for (int i = 0; i < pool->class_count; i++) {
        size_class *sizes = pool->classes[i];
        for (int j = 0; j < sizes->count; j++)
            free(sizes->all[j]);
        free(sizes->all);
        free(sizes);
    }
    free(pool->classes);
}
