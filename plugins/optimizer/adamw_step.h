/* AdamW's keys and its step, which Muon also takes for what is not a block's matrix. */
#ifndef PLUGINS_OPTIMIZER_ADAMW_STEP_H
#define PLUGINS_OPTIMIZER_ADAMW_STEP_H

#include <ctrain/optimizer.h>

/* clang-format off */
#define ADAMW_OPTIONS                                                                           \
    {"beta1", CT_OPTION_REAL, "0.9", "AdamW's decay of the first moment.", 0, 0.999999999},     \
    {"beta2", CT_OPTION_REAL, "0.95", "AdamW's decay of the second moment.", 0, 0.999999999},   \
    {"eps", CT_OPTION_REAL, "1e-8", "AdamW's epsilon.", 1e-30, 1e3},                            \
    {"weight_decay", CT_OPTION_REAL, "0.1",                                                     \
     "Decoupled decay of the matrices, embeddings included.", 0, 1e3},                          \
    {"decay_vectors", CT_OPTION_BOOL, "false", "Decays norms and biases too."}
/* clang-format on */

enum { ADAMW_MOMENTS = 2 };

/* Updates the parameters that have AdamW's moments, and passes over the others. */
static inline ct_status adamw_step(const ct_options *options, const ct_update *update) {
    double decay = ct_option_real(options, "weight_decay");
    bool decays_vectors = ct_option_bool(options, "decay_vectors");
    ct_adamw_args args = {.size = sizeof args,
                          .dtype = update->dtype,
                          .rate = update->rate,
                          .beta1 = ct_option_real(options, "beta1"),
                          .beta2 = ct_option_real(options, "beta2"),
                          .epsilon = ct_option_real(options, "eps"),
                          .gradient_scale = update->gradient_scale,
                          .step = update->step};
    CT_SCOPED ct_adamw_args *each = ct_allocate(update->count, sizeof *each);
    int32_t count = 0;
    for (int32_t i = 0; i < update->count; i++) {
        const ct_owned *owned = update->owned[i];
        if (owned->parameter->moments != ADAMW_MOMENTS)
            continue;
        args.count = owned->count;
        args.master = owned->master;
        args.rounded = owned->rounded;
        args.first_moment = owned->moments[0];
        args.second_moment = owned->moments[1];
        args.gradient = owned->gradient;
        args.decay = owned->parameter->dimensions > 1 || decays_vectors ? decay : 0;
        args.seed = owned->seed;
        each[count++] = args;
    }
    return ct_adamw_many(update->stream, each, count);
}

#endif
