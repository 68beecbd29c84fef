/* An optimizer with no moments that wants every parameter whole, tied ones and vectors too, and
 * steps along its normalised gradient. Each rank lists what it assembles in ./assembled-RANK. */
#include <ctrain/optimizer.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct wholes {
    const ct_plan *plan;
    void *squares;
} wholes;

static ct_status open_wholes(const ct_options *options, void **self) {
    (void)options;
    *self = ct_allocate(1, sizeof(wholes));
    return CT_OK;
}

static ct_status declare(void *self, ct_plan *plan) {
    wholes *w = self;
    w->plan = plan;
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, sizeof(double), &w->squares);
    for (int32_t i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->assembly_flops = (double)ct_box_count(plan->parameters[i]->box);
    return CT_OK;
}

static ct_status keep_gradients(void *self, const ct_update *update) {
    (void)self, (void)update;
    return CT_OK;
}

static ct_status normalise(void *self, ct_stream *stream, const ct_parameter *parameter,
                           ct_matrix whole) {
    const wholes *w = self;
    int64_t count = whole.rows * whole.columns;
    CT_SCOPED char *name = ct_format("assembled-%d", w->plan->rank);
    FILE *list = fopen(name, "ae");
    if (!list)
        return ct_fail_errno(CT_FAILED, "%s", name);
    fprintf(list, "%lld %s\n", (long long)count, parameter->name);
    fclose(list);
    CT_TRY(ct_zero(stream, w->squares, sizeof(double)));
    CT_TRY(
        ct_sum_squares(stream, CT_ARGS(ct_sum_squares_args, .x = whole.data, .dtype = whole.dtype,
                                       .count = count, .total = w->squares)));
    return ct_blend(stream,
                    CT_ARGS(ct_blend_args, .count = count, .dtype = whole.dtype, .x = whole.data,
                            .out = whole.data, .squares = w->squares, .a = 1, .epsilon = 1e-9));
}

static ct_status descend(void *self, const ct_update *update) {
    (void)self;
    for (int32_t i = 0; i < update->count; i++) {
        const ct_owned *owned = update->owned[i];
        CT_TRY(ct_blend(update->stream,
                        CT_ARGS(ct_blend_args, .count = owned->count, .dtype = update->dtype,
                                .x = owned->gradient, .y = owned->master, .out = owned->master,
                                .rounded = owned->rounded, .a = -update->rate, .b = 1)));
    }
    return CT_OK;
}

static const ct_optimizer_ops ops = {.size = sizeof ops,
                                     .open = open_wholes,
                                     .close = free,
                                     .declare = declare,
                                     .update = keep_gradients,
                                     .transform = normalise,
                                     .finish = descend,
                                     .uses_blend = 1};

CT_PLUGIN(.kind = CT_KIND_OPTIMIZER, .name = "wholes", .version = PACKAGE_VERSION,
          .summary = "Normalised gradients, for tests", .ops = &ops)
