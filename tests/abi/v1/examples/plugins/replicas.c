/* The smallest strategy: each rank takes some of the step's samples. The core then sums the
 * gradients, clips, and shares out the checkpoint, because the plan says what is partial and what
 * is duplicated.
 *
 *     [parallel.replicas]
 *     plugin = ./replicas.so
 *     size = 2
 */
#include <ctrain/strategy.h>

static ct_status open_axis(const ct_options *options, ct_axis *axis, void **self) {
    (void)options;
    *self = axis;
    return CT_OK;
}

static void close_axis(void *self) { (void)self; }

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    ct_axis *axis = self;
    if (phase == CT_PHASE_SAMPLES) {
        plan->sample_part = plan->sample_part * axis->ranks + axis->place;
        plan->sample_parts *= axis->ranks;
        ct_plan_split_tokens(plan, axis);
    }
    return CT_OK;
}

static const ct_strategy_ops ops = {
    .size = sizeof ops, .distance = 35, .open = open_axis, .close = close_axis, .edit = edit};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "replicas", .version = "1.0",
          .summary = "Plain data parallelism.", .ops = &ops)
