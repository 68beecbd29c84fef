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

static ct_owned owned_of(const ct_state_table *state, const ct_parameter *p, int64_t step) {
    const ct_state_entry *master = ct_state_find(state, p, CT_STATE_MASTER);
    ct_owned owned = {.size = sizeof owned,
                      .parameter = p,
                      .count = p->owned.count,
                      .master = master ? master->data : p->owned_weight,
                      .rounded = master ? p->owned_weight : NULL,
                      .gradient = p->owned_gradient,
                      .seed = rounding_seed(state->layout->spec, p, step)};
    for (int32_t i = 0; i < p->moments; i++)
        owned.moments[i] = ct_state_find(state, p, CT_STATE_FIRST_MOMENT + i)->data;
    return owned;
}

ct_status ct_update_weights(const ct_state_table *state, const ct_assembly *assembly, double norm,
                            double rate, int64_t step) {
    const ct_plan *plan = state->plan;
    const ct_optimizer *optimizer = &state->layout->optimizer;
    double clip = ct_option_real(state->layout->spec->optimizer, "clip");
    CT_SCOPED ct_owned *owned = ct_allocate(plan->parameter_count, sizeof *owned);
    CT_SCOPED const ct_owned **all = ct_allocate(plan->parameter_count, sizeof *all);
    CT_SCOPED const ct_owned **assembled = ct_allocate(plan->parameter_count, sizeof *assembled);
    ct_update first = {.size = sizeof first,
                       .stream = plan->stream,
                       .dtype = plan->state_dtype,
                       .owned = all,
                       .rate = rate,
                       .gradient_scale = clip > 0 ? fmin(1, clip / (norm + 1e-6)) : 1,
                       .step = step};
    ct_update second = first;
    second.owned = assembled;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!ct_state_trains(state, p) || !p->owned.count)
            continue;
        owned[i] = owned_of(state, p, step);
        all[first.count++] = &owned[i];
        if (p->assembly_flops > 0)
            assembled[second.count++] = &owned[i];
    }
    CT_TRY(optimizer->ops->update(optimizer->self, &first));
    CT_TRY(ct_assembly_run(assembly));
    return second.count ? optimizer->ops->finish(optimizer->self, &second) : CT_OK;
}
