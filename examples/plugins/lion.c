/* An optimizer: Lion (Chen et al., 2023), which moves each weight by the rate, in the direction of
 * its momentum. It wants a rate 3 to 10 times below AdamW's, and that much more decay.
 *
 *     [optimizer]
 *     plugin = ./lion.so
 *
 * It works element by element, so each rank just updates what it owns. For one that needs whole
 * matrices, see `transform` in optimizer.h. */
#include <ctrain/optimizer.h>

#include <stdlib.h>

typedef struct lion {
    double beta1, beta2, decay;
} lion;

static ct_status open_lion(const ct_options *options, void **self) {
    lion *l = *self = ct_allocate(1, sizeof *l);
    l->beta1 = ct_option_real(options, "beta1");
    l->beta2 = ct_option_real(options, "beta2");
    l->decay = ct_option_real(options, "weight_decay");
    return CT_OK;
}

static ct_status declare(void *self, ct_plan *plan) {
    (void)self;
    for (int32_t i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->moments = 1;
    return CT_OK;
}

static ct_status update_one(const lion *l, const ct_update *update, const ct_owned *owned) {
    double ratio = l->beta1 / l->beta2;
    double decay = owned->parameter->dimensions > 1 ? l->decay : 0;
    /* m = beta2 m + (1 - beta2) g */
    CT_TRY(ct_blend(update->stream,
                    CT_ARGS(ct_blend_args, .count = owned->count, .dtype = update->dtype,
                            .x = owned->gradient, .a = (1 - l->beta2) * update->gradient_scale,
                            .y = owned->moments[0], .b = l->beta2, .out = owned->moments[0],
                            .seed = owned->seed + 1)));
    /* g = beta1 (the old m) + (1 - beta1) g, in terms of the new m */
    CT_TRY(ct_blend(update->stream,
                    CT_ARGS(ct_blend_args, .count = owned->count, .dtype = update->dtype,
                            .x = owned->gradient, .a = (1 - ratio) * update->gradient_scale,
                            .y = owned->moments[0], .b = ratio, .out = owned->gradient)));
    /* w = (1 - rate decay) w - rate sign(g) */
    return ct_blend(update->stream,
                    CT_ARGS(ct_blend_args, .count = owned->count, .dtype = update->dtype,
                            .x = owned->gradient, .map = CT_BLEND_SIGN, .a = -update->rate,
                            .y = owned->master, .b = 1 - update->rate * decay, .out = owned->master,
                            .rounded = owned->rounded, .seed = owned->seed));
}

static ct_status update_all(void *self, const ct_update *update) {
    for (int32_t i = 0; i < update->count; i++)
        CT_TRY(update_one(self, update, update->owned[i]));
    return CT_OK;
}

static const ct_option options[] = {
    {"beta1", CT_OPTION_REAL, "0.9", "The momentum's share in the direction.", 0.01, 0.999999},
    {"beta2", CT_OPTION_REAL, "0.99", "The decay of the momentum.", 0.01, 0.999999},
    {"weight_decay", CT_OPTION_REAL, "0.5", "Decoupled decay of the matrices.", 0, 1e3},
    {0}};

static const ct_optimizer_ops ops = {.size = sizeof ops,
                                     .open = open_lion,
                                     .close = free,
                                     .declare = declare,
                                     .update = update_all,
                                     .uses_blend = 1};

CT_PLUGIN(.kind = CT_KIND_OPTIMIZER, .name = "lion", .version = "1.0",
          .summary = "Lion: the sign of the momentum.", .options = options, .ops = &ops)
