#include "core/step/update.h"

#include <math.h>
#include <stdlib.h>

/* The same on every holder of these elements, so that duplicates round alike. */
static uint64_t rounding_seed(const ct_spec *spec, const ct_parameter *p, int64_t update) {
    int64_t inputs[] = {ct_option_int(spec->run, "seed"),
                        update,
                        p->index,
                        p->box.rows.first,
                        p->box.columns.first,
                        p->owned.first};
    uint64_t seed = 0;
    for (int i = 0; i < CT_COUNT(inputs); i++)
        seed = ((seed ^ seed >> 29) + (uint64_t)inputs[i] + 1) * 0x9e3779b97f4a7c15;
    return seed;
}

ct_status ct_update_weights(const ct_state_table *state, double norm, double rate, int64_t update) {
    const ct_plan *plan = state->plan;
    const ct_spec *spec = state->layout->spec;
    const ct_options *options = spec->optimizer;
    double clip = ct_option_real(options, "clip"), decay = ct_option_real(options, "weight_decay");
    bool decays_vectors = ct_option_bool(options, "decay_vectors");
    ct_adamw_args args = {sizeof args,
                          .dtype = plan->state_dtype,
                          .rate = rate,
                          .beta1 = ct_option_real(options, "beta1"),
                          .beta2 = ct_option_real(options, "beta2"),
                          .epsilon = ct_option_real(options, "eps"),
                          .gradient_scale = clip > 0 ? fmin(1, clip / (norm + 1e-6)) : 1,
                          .step = update};
    CT_SCOPED ct_adamw_args *each = ct_allocate(plan->parameter_count, sizeof *each);
    int32_t count = 0;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!ct_state_trains(state, p) || !p->owned.count)
            continue;
        const ct_state_entry *master = ct_state_find(state, p, CT_STATE_MASTER);
        args.count = p->owned.count;
        args.master = master ? master->data : p->owned_weight;
        args.rounded = master ? p->owned_weight : NULL;
        args.first_moment = ct_state_find(state, p, CT_STATE_FIRST_MOMENT)->data;
        args.second_moment = ct_state_find(state, p, CT_STATE_SECOND_MOMENT)->data;
        args.gradient = p->owned_gradient;
        args.decay = p->dimensions > 1 || decays_vectors ? decay : 0;
        args.seed = rounding_seed(spec, p, update);
        each[count++] = args;
    }
    return ct_adamw_many(plan->stream, each, count);
}
