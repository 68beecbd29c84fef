/* A working plugin with one fault, which its kind's conformance suite must find. BROKEN_PLUGIN is
 * the name or path of the working one, and BROKEN_FAULT is one that add_fault knows. */
#include <ctrain/checkpoint.h>
#include <ctrain/comm.h>
#include <ctrain/data.h>
#include <ctrain/device.h>
#include <ctrain/log.h>
#include <ctrain/model.h>
#include <ctrain/objective.h>
#include <ctrain/optimizer.h>
#include <ctrain/storage.h>
#include <ctrain/strategy.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef union any_ops {
    size_t size;
    ct_strategy_ops strategy;
    ct_model_ops model;
    ct_checkpoint_ops checkpoint;
    ct_data_ops data;
    ct_storage_ops storage;
    ct_log_ops log;
    ct_optimizer_ops optimizer;
    ct_objective_ops objective;
    ct_comm_ops comm;
    ct_device_ops device;
} any_ops;

static any_ops working, broken;
static ct_plugin descriptor;

/* ---- Strategies ---- */

static ct_status serve_only_the_simplest(const ct_plan *plan) {
    if (plan->axis_count > 1 || plan->recompute != CT_RECOMPUTE_NONE || plan->ranks != 2)
        return ct_fail(CT_INVALID, "the schedule repeats an action");
    return CT_OK;
}

static ct_status refuse_most(void *self, ct_plan *plan, ct_phase phase) {
    CT_TRY(serve_only_the_simplest(plan));
    return working.strategy.edit(self, plan, phase);
}

static ct_status refuse_most_at_start(void *self, const ct_plan *plan) {
    (void)self;
    return serve_only_the_simplest(plan);
}

static ct_status refuse_on_one_rank(void *self, ct_plan *plan, ct_phase phase) {
    if (plan->ranks == 3 && plan->rank == 0)
        return ct_fail(CT_INVALID, "three is too many");
    return working.strategy.edit(self, plan, phase);
}

static ct_status leave_routers_unsummed(void *self, ct_plan *plan, ct_phase phase) {
    CT_TRY(working.strategy.edit(self, plan, phase));
    for (int32_t i = 0; i < plan->parameter_count; i++)
        if (plan->parameters[i]->row_role == CT_ROLE_EXPERTS)
            plan->parameters[i]->partial = ct_plan_self(plan);
    return CT_OK;
}

static ct_status refuse_to_embed(void *self, const ct_seam *inner, const ct_embed_args *args) {
    (void)self, (void)inner, (void)args;
    return ct_fail(CT_INVALID, "three is too many");
}

static ct_status refuse_in_a_step(void *self, ct_plan *plan, ct_phase phase) {
    static const ct_seam_ops seams = {sizeof seams, .embed = refuse_to_embed};
    if (plan->ranks == 3 && phase == CT_PHASE_SAMPLES)
        ct_plan_wrap(plan, &seams, self);
    return working.strategy.edit(self, plan, phase);
}

/* ---- The other kinds ---- */

/* The norm of the whole gradient stays as it was. */
static ct_status negate_deferred_part(void *self, const ct_pass *pass, ct_parts parts) {
    CT_TRY(working.model.backward(self, pass, parts));
    for (int32_t i = 0; i < pass->unit->parameter_count && parts == CT_WEIGHT_GRADIENT; i++) {
        const ct_parameter *parameter = pass->unit->parameters[i];
        float *gradient = parameter->gradient;
        for (int64_t at = 0; at < ct_box_count(parameter->box); at++)
            gradient[at] = -gradient[at];
    }
    return CT_OK;
}

static ct_status find_no_piece(void *self, int64_t handle, ct_range elements, void *to) {
    (void)self, (void)handle, (void)elements, (void)to;
    return ct_fail(CT_NOT_FOUND, "no such piece");
}

static bool data_is_open;

static ct_status open_exclusively(const ct_options *options, const ct_data_setup *setup,
                                  ct_data_info *info, void **self) {
    if (data_is_open && !setup->validation)
        return ct_fail(CT_INVALID, "the data is locked");
    CT_TRY(working.data.open(options, setup, info, self));
    data_is_open = true;
    return CT_OK;
}

static void close_exclusively(void *self) {
    data_is_open = false;
    working.data.close(self);
}

static ct_status find_no_store(const ct_options *options, void **self) {
    (void)options, (void)self;
    return ct_fail(CT_NOT_FOUND, "no such store");
}

static ct_status stay_off_on_resuming(const ct_options *options, const ct_log_setup *setup,
                                      void **self) {
    return setup->step > 0 ? CT_OK : working.log.open(options, setup, self);
}

static ct_status refuse_transfers(void *self, void *group, ct_stream *stream,
                                  const ct_transfer *transfers, int32_t count) {
    (void)self, (void)group, (void)stream, (void)transfers, (void)count;
    return ct_fail(CT_INVALID, "no such transfer");
}

static ct_status find_no_memory(void *self, int64_t bytes, bool host, void **memory) {
    (void)self, (void)bytes, (void)host, (void)memory;
    return ct_fail(CT_NOT_FOUND, "no such memory");
}

/* State of its own, which no checkpoint has. */
static ct_status count_own_steps(void *self, const ct_update *update) {
    static int64_t steps;
    ct_update own = *update;
    own.step = ++steps;
    return working.optimizer.update(self, &own);
}

static ct_status scale_by_shard(void *self, const ct_update *update) {
    ct_update own = *update;
    const ct_owned *first = update->owned[0];
    own.rate *= (double)first->count / (double)ct_box_count(first->parameter->box);
    return working.optimizer.update(self, &own);
}

static void halve_a_slope(void *self, ct_judgement *sample) {
    working.objective.judge(self, sample);
    sample->slopes[1] /= 2;
}

static void overflow(void *self, ct_judgement *sample) {
    working.objective.judge(self, sample);
    if (sample->loss > 710)
        sample->loss = INFINITY;
}

/* ---- Putting it together ---- */

static void add_fault(const char *fault) {
    if (strcmp(fault, "refuse-most") == 0)
        broken.strategy.edit = refuse_most;
    else if (strcmp(fault, "refuse-most-at-start") == 0)
        broken.strategy.start = refuse_most_at_start;
    else if (strcmp(fault, "refuse-on-one-rank") == 0)
        broken.strategy.edit = refuse_on_one_rank;
    else if (strcmp(fault, "leave-routers-unsummed") == 0)
        broken.strategy.edit = leave_routers_unsummed;
    else if (strcmp(fault, "refuse-in-a-step") == 0)
        broken.strategy.edit = refuse_in_a_step;
    else if (strcmp(fault, "negate-deferred-part") == 0)
        broken.model.backward = negate_deferred_part;
    else if (strcmp(fault, "find-no-piece") == 0)
        broken.checkpoint.read = find_no_piece;
    else if (strcmp(fault, "find-no-store") == 0)
        broken.storage.open = find_no_store;
    else if (strcmp(fault, "stay-off-on-resuming") == 0)
        broken.log.open = stay_off_on_resuming;
    else if (strcmp(fault, "refuse-transfers") == 0)
        broken.comm.transfer = refuse_transfers;
    else if (strcmp(fault, "find-no-memory") == 0)
        broken.device.allocate = find_no_memory;
    else if (strcmp(fault, "count-own-steps") == 0)
        broken.optimizer.update = count_own_steps;
    else if (strcmp(fault, "scale-by-shard") == 0)
        broken.optimizer.update = scale_by_shard;
    else if (strcmp(fault, "halve-a-slope") == 0)
        broken.objective.judge = halve_a_slope;
    else if (strcmp(fault, "overflow") == 0)
        broken.objective.judge = overflow;
    else if (strcmp(fault, "open-exclusively") == 0) {
        broken.data.open = open_exclusively;
        broken.data.close = close_exclusively;
    } else
        abort();
}

static const ct_plugin *load_of_any_kind(const char *name) {
    const ct_plugin *plugin;
    for (ct_kind kind = CT_KIND_MODEL; kind <= CT_KIND_OBJECTIVE; kind++)
        if (ct_plugin_load(kind, name, &plugin) == CT_OK)
            return plugin;
    abort();
}

/* The entry point is called under the loader's lock, so it could not load another plugin. */
__attribute__((constructor)) static void copy_and_break(void) {
    const char *name = getenv("BROKEN_PLUGIN"), *fault = getenv("BROKEN_FAULT");
    if (!name || !fault)
        return;
    descriptor = *load_of_any_kind(name);
    memcpy(&working, descriptor.ops, *(const size_t *)descriptor.ops);
    broken = working;
    add_fault(fault);
    descriptor.name = "broken";
    descriptor.ops = &broken;
}

__attribute__((visibility("default"))) const ct_plugin *ctrain_plugin_v1(void);
const ct_plugin *ctrain_plugin_v1(void) { return &descriptor; }
