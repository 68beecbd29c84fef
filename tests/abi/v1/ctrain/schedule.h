/* A schedule is data: a table of actions that the core's one executor runs. This header has the
 * table, and the vtable for plugins that write a pipeline's order of computation. */
#ifndef CTRAIN_SCHEDULE_H
#define CTRAIN_SCHEDULE_H

#include <ctrain/plugin.h>

CT_BEGIN_DECLARATIONS

typedef enum ct_action_kind {
    CT_FORWARD = 1,
    CT_BACKWARD = 2,        /* both of the next two at once */
    CT_BACKWARD_INPUT = 3,  /* what the previous chunk waits for */
    CT_BACKWARD_WEIGHT = 4, /* any time later */
    /* Transfers run in the table's order on a side stream. Neighbouring chunks on one rank need
     * none. `chunk` is always the local one, which produces or consumes the matrix. */
    CT_SEND_OUTPUT = 5,
    CT_RECEIVE_INPUT = 6,
    CT_SEND_GRADIENT = 7,
    CT_RECEIVE_GRADIENT = 8,
} ct_action_kind;

/* Frozen. */
typedef struct ct_action {
    ct_action_kind kind;
    int32_t chunk; /* among this rank's, from 0, in the model's order */
    int32_t micro_batch;
    int32_t peer; /* for a transfer: a rank in the scheduler's group */
} ct_action;

typedef struct ct_pipeline {
    size_t size;
    int32_t stages;        /* ranks */
    int32_t chunks;        /* on each stage */
    int32_t micro_batches; /* at least 1; may be fewer than the stages */
} ct_pipeline;

typedef void (*ct_action_sink)(void *context, ct_action_kind kind, int32_t chunk,
                               int32_t micro_batch);

/* Both slots are pure functions. The strategy that loads the schedule adds the transfers, and
 * refuses an order that leaves work out or could deadlock. */
typedef struct ct_schedule_ops {
    size_t size;
    /* Emits one stage's computation in order: for each chunk and micro-batch a forward, and a
     * backward, whole or in its two parts. CT_INVALID for a pipeline that it cannot serve. */
    ct_status (*order)(const ct_options *options, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context);
    /* Optional. The stage of the model's `index`th chunk, of stages * chunks; by default
     * index % stages. It must not depend on the micro-batches. */
    int32_t (*place)(const ct_pipeline *pipeline, int32_t index);
    /* Chunks on each stage unless the user says; 0 means 1. */
    int64_t default_chunks;
} ct_schedule_ops;

CT_END_DECLARATIONS
#endif
