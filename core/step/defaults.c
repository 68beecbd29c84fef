#include "core/step/defaults.h"

#include "core/plan/freezing.h"
#include "core/step/linear.h"

/* A default that is one kernel. */
#define DEFAULT(slot, type, kernel, arguments)                                  \
    static ct_status slot(void *self, const ct_seam *inner, const type *args) { \
        (void)inner;                                                            \
        return kernel(((ct_defaults *)self)->plan->stream, arguments);          \
    }

DEFAULT(embed, ct_embed_args, ct_embed, args)
DEFAULT(attend, ct_attend, ct_attention, args->args)
DEFAULT(attend_backward, ct_attend, ct_attention_backward, args->args)
DEFAULT(experts, ct_experts_args, ct_experts, args)
DEFAULT(experts_backward, ct_experts_args, ct_experts_backward, args)
DEFAULT(recur, ct_recur, ct_delta, args->args)
DEFAULT(recur_backward, ct_recur, ct_delta_backward, args->args)

static ct_status embed_backward(void *self, const ct_seam *inner, const ct_embed_args *args) {
    (void)inner;
    return args->table.data ? ct_embed_backward(((ct_defaults *)self)->plan->stream, args) : CT_OK;
}

static ct_status project(void *self, const ct_seam *inner, const ct_linear *linear) {
    (void)inner;
    return ct_linear_forward(&((ct_defaults *)self)->fp8, linear, NULL, NULL);
}

static ct_status project_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    (void)inner;
    const ct_defaults *defaults = self;
    return defaults->has_frozen ? ct_linear_backward_of_trained(&defaults->fp8, linear)
                                : ct_linear_backward(&defaults->fp8, linear, NULL, NULL);
}

static ct_status head(void *self, const ct_seam *inner, const ct_head *args) {
    (void)inner;
    return ct_scorer_run(&((ct_defaults *)self)->scorer, args);
}

static ct_status loss(void *self, const ct_seam *inner, const ct_loss_args *args) {
    (void)inner;
    return ct_scorer_loss(&((ct_defaults *)self)->scorer, args);
}

void ct_defaults_install(ct_defaults *defaults, ct_layout *layout, const ct_batches *batches) {
    defaults->plan = &layout->plan;
    defaults->has_frozen = ct_plan_has_feature(&layout->plan, CT_FEATURE_FROZEN);
    layout->chain.innermost = (ct_seam){.ops = {.size = sizeof(ct_seam_ops),
                                                .embed = embed,
                                                .embed_backward = embed_backward,
                                                .fan_out = project,
                                                .fan_out_backward = project_backward,
                                                .fan_in = project,
                                                .fan_in_backward = project_backward,
                                                .attend = attend,
                                                .attend_backward = attend_backward,
                                                .head = head,
                                                .loss = loss,
                                                .experts = experts,
                                                .experts_backward = experts_backward,
                                                .recur = recur,
                                                .recur_backward = recur_backward},
                                        .self = defaults};
    ct_fp8_reserve(&defaults->fp8, &layout->plan, layout->spec->keeps_fp8_weights);
    ct_scorer_reserve(&defaults->scorer, layout, batches);
}

void ct_defaults_free(ct_defaults *defaults) { ct_fp8_free(&defaults->fp8); }

/* ---- A model's way past the seams ---- */

static const ct_fp8 *fp8_of(const ct_plan *plan) {
    const ct_defaults *defaults = ct_layout_of(plan)->chain.innermost.self;
    return &defaults->fp8;
}

bool ct_linear_is_direct(const ct_plan *plan) {
    return !ct_chain_wraps_projections(&ct_layout_of(plan)->chain) &&
           !ct_plan_has_feature(plan, CT_FEATURE_FROZEN);
}

int64_t ct_linear_saved_bytes(const ct_plan *plan, int64_t rows, int64_t weight_rows,
                              int64_t weight_columns) {
    bool saves = plan->training && ct_fits_fp8(plan, rows, weight_rows, weight_columns) &&
                 ct_linear_is_direct(plan);
    return saves ? ct_fp8_saved_bytes(rows, weight_columns) : 0;
}

ct_status ct_linear_direct(const ct_plan *plan, const ct_linear *linear, const ct_epilogue *then,
                           char *saved) {
    return ct_linear_forward(fp8_of(plan), linear, then, saved);
}

ct_status ct_linear_direct_backward(const ct_plan *plan, const ct_linear *linear,
                                    const ct_epilogue *then, const char *saved) {
    return ct_linear_backward(fp8_of(plan), linear, then, saved);
}
