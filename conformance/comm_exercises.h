/* What each rank does in the comm suite. `ctrain check-comm` runs it, under any launcher. */
#ifndef CONFORMANCE_COMM_EXERCISES_H
#define CONFORMANCE_COMM_EXERCISES_H

#include "conformance/suite.h"

#include <ctrain/comm.h>

typedef struct comm_team {
    void *group;
    int32_t rank, size;
} comm_team;

typedef struct comm_rank {
    const ct_comm_ops *ops;
    void *self;
    ct_device *device;
    ct_stream *stream; /* the compute stream */
    comm_team world;
    void **buffers; /* device memory, released when the plugin has closed */
    int buffer_count;
} comm_rank;

typedef struct comm_exercise {
    const char *name;
    ct_status (*run)(comm_rank *rank);
} comm_exercise;

/* Each ends with a NULL name. The special ones run only when named. In most of them one rank
 * misbehaves: rank 0 if the name ends in "-first", and else the last. */
extern const comm_exercise comm_exercises[], comm_special_exercises[];

/* What a stalled rank says that it is doing, and an aborting one that went wrong. */
#define COMM_FAULT_ACTIVITY "a rehearsed stall"
#define COMM_FAULT_STORY "a rehearsed failure"

/* Opens the plugin, runs the exercises up to the one with a NULL name, and closes it. */
ct_status comm_exercise_run(const ct_plugin *plugin, const ct_options *options,
                            const ct_comm_setup *setup, const comm_exercise *exercises);

/* ---- For the exercises ---- */

/* Zeroed device memory that lasts until the end of the run. */
ct_status comm_allocate(comm_rank *rank, int64_t bytes, char **memory);
/* Runs a batch on the compute stream, to its end. */
ct_status comm_run(comm_rank *rank, comm_team team, const ct_transfer *transfers, int32_t count);
ct_status comm_copy(comm_rank *rank, void *to, const void *from, int64_t bytes);

/* Runs one collective on known values and checks every element, and the bytes around them. The
 * buffers are `shape.from` and `shape.to`, each of comm_trial_bytes. */
ct_status comm_trial(comm_rank *rank, comm_team team, ct_transfer shape, bool in_place);
int64_t comm_trial_bytes(int64_t count);

#endif
