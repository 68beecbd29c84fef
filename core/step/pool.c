#include "core/step/pool.h"

#include <stdlib.h>
#include <string.h>

typedef struct ct_size_class {
    int64_t bytes;
    void *memory;
    ct_buffer **all, **idle; /* the last idle one is taken next, while it is still in cache */
    int count, idle_count;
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

static void add_buffer(size_class *sizes) {
    ct_buffer *buffer = ct_allocate(1, sizeof *buffer);
    buffer->size_class = sizes;
    sizes->idle = ct_grow(sizes->idle, sizes->count, sizeof *sizes->idle);
    sizes->idle[sizes->idle_count++] = buffer;
    CT_APPEND(sizes->all, sizes->count, buffer);
}

ct_status ct_pool_take(ct_pool *pool, int64_t bytes, ct_buffer **buffer) {
    size_class *sizes = find_class(pool, bytes);
    if (!sizes->idle_count && pool->started)
        return ct_fail(CT_FAILED, "the schedule holds more micro-batches than were planned for");
    if (!sizes->idle_count)
        add_buffer(sizes);
    *buffer = sizes->idle[--sizes->idle_count];
    return CT_OK;
}

void ct_pool_give(ct_buffer **buffer) {
    if (!*buffer)
        return;
    size_class *sizes = (*buffer)->size_class;
    int place = (*buffer)->in_transfer ? 0 : sizes->idle_count;
    memmove(sizes->idle + place + 1, sizes->idle + place,
            (sizes->idle_count - place) * sizeof *sizes->idle);
    sizes->idle_count++;
    sizes->idle[place] = *buffer;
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
        free(sizes->idle);
        free(sizes);
    }
    free(pool->classes);
}
