#include "core/run/rank.h"

#include "core/ports/device.h"
#include "core/step/update.h"

#include <stdlib.h>

static ct_status build(ct_rank *rank, const ct_spec *spec, int32_t index, ct_scheduler scheduler) {
    CT_TRY(ct_layout_plan(spec, index, &rank->layout));
    ct_layout *layout = rank->layout;
    rank->plan = &layout->plan;
    if (!layout->schedule.owner)
        layout->schedule.scheduler = scheduler;
    rank->batches = ct_batches_reserve(layout);
    ct_defaults_install(&rank->defaults, layout, rank->batches);
    rank->state = ct_state_list(layout);
    ct_state_reserve(rank->state, &layout->arena);
    ct_gradients_plan(&rank->gradients, rank->state, rank->plan);
    ct_assembly_reserve(&rank->assembly, layout);
    ct_balance_reserve(&rank->balance, rank->plan);
    CT_TRY(ct_judge_reserve(&rank->judge, layout));
    return ct_executor_reserve(layout, rank->batches, &rank->judge, &rank->executor);
}

ct_status ct_rank_plan(const ct_spec *spec, int32_t index, ct_rank **planned) {
    return ct_rank_plan_scheduled(spec, index, NULL, planned);
}

ct_status ct_rank_plan_scheduled(const ct_spec *spec, int32_t index, ct_scheduler scheduler,
                                 ct_rank **planned) {
    ct_rank *rank = ct_allocate(1, sizeof *rank);
    ct_status status = build(rank, spec, index, scheduler);
    *planned = status == CT_OK ? rank : NULL;
    if (status != CT_OK)
        ct_rank_close(rank);
    return status;
}

void ct_rank_close(ct_rank *rank) {
    if (!rank)
        return;
    ct_executor_close(rank->executor);
    ct_batches_close(rank->batches);
    ct_judge_free(&rank->judge);
    ct_balance_free(&rank->balance);
    ct_assembly_free(&rank->assembly);
    ct_gradients_free(&rank->gradients);
    ct_defaults_free(&rank->defaults);
    ct_state_close(rank->state);
    ct_layout_close(rank->layout);
    free(rank);
}

ct_status ct_rank_allocate(ct_rank *rank, ct_device *device) {
    rank->plan->device = device;
    rank->plan->stream = ct_device_stream(device);
    CT_TRY(ct_arena_allocate(&rank->layout->arena, device));
    ct_state_bind(rank->state);
    rank->defaults.scorer.squares = ct_executor_totals(rank->executor) + CT_TOTAL_Z;
    return CT_OK;
}

ct_status ct_rank_start(ct_rank *rank) {
    CT_TRY(ct_layout_start(rank->layout));
    CT_TRY(ct_batches_start(rank->batches));
    CT_TRY(ct_judge_start(&rank->judge));
    CT_TRY(ct_balance_start(&rank->balance));
    return ct_executor_start(rank->executor);
}

ct_status ct_rank_compute(ct_rank *rank, ct_comm *comm, const ct_step_data *data, ct_sweep sweep) {
    CT_TRY(ct_balance_begin(&rank->balance, data->tokens));
    if (sweep != CT_SWEEP_TRAINING)
        return ct_executor_run(rank->executor, comm, data, sweep);
    CT_TRY(ct_gradients_zero(&rank->gradients));
    CT_TRY(ct_executor_run(rank->executor, comm, data, sweep));
    ct_comm_set_activity(comm, "summing gradients");
    double *squares = ct_executor_totals(rank->executor) + CT_TOTAL_SQUARES;
    return CT_TRACED(rank->plan->stream, "gradient sums",
                     ct_gradients_finish(&rank->gradients, squares));
}

ct_status ct_rank_update(ct_rank *rank, double norm, double rate, int64_t update) {
    CT_TRY(ct_update_weights(rank->state, &rank->assembly, norm, rate, update));
    return ct_rank_publish(rank);
}

ct_status ct_rank_publish(ct_rank *rank) {
    const ct_store *store = &rank->layout->store;
    ct_fp8_forget_weights(&rank->defaults.fp8);
    return store->ops.publish ? store->ops.publish(store->self) : CT_OK;
}
