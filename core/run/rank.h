/* A rank that will compute: its layout, with the state and the machinery of a step. */
#ifndef CORE_RUN_RANK_H
#define CORE_RUN_RANK_H

#include "core/state/table.h"
#include "core/step/assembly.h"
#include "core/step/balance.h"
#include "core/step/defaults.h"
#include "core/step/executor.h"
#include "core/step/gradients.h"

typedef struct ct_rank {
    ct_layout *layout;
    ct_plan *plan; /* the layout's */
    ct_state_table *state;
    ct_defaults defaults;
    ct_gradients gradients;
    ct_assembly assembly;
    ct_judge judge;
    ct_balance balance;
    ct_batches *batches;
    ct_executor *executor;
} ct_rank;

/* Plans a rank and its memory. Nothing is allocated on a device. The spec must outlive it. */
ct_status ct_rank_plan(const ct_spec *spec, int32_t index, ct_rank **planned);
/* The same with a table of the caller's, unless a strategy owns the schedule. */
ct_status ct_rank_plan_scheduled(const ct_spec *spec, int32_t index, ct_scheduler scheduler,
                                 ct_rank **planned);
void ct_rank_close(ct_rank *rank); /* takes NULL; its streams must be idle */

static inline int64_t ct_rank_bytes(const ct_rank *rank) {
    return ct_arena_bytes(&rank->layout->arena);
}

/* The caller has checked that the rank fits. */
ct_status ct_rank_allocate(ct_rank *rank, ct_device *device);
/* After its groups are connected. */
ct_status ct_rank_start(ct_rank *rank);

/* Queues a step's passes and, when training, completes the gradients. */
ct_status ct_rank_compute(ct_rank *rank, ct_comm *comm, const ct_step_data *data, ct_sweep sweep);
/* Queues the optimizer's `update`th update, and publishes the weights. */
ct_status ct_rank_update(ct_rank *rank, double norm, double rate, int64_t update);
/* Tells all who keep copies that the owned weights have changed. */
ct_status ct_rank_publish(ct_rank *rank);

#endif
