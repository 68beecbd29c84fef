#include "core/step/unpacker.h"

#include <stdlib.h>

/* Returns a packed parameter's offset in scratch that is full up to `*end`, and moves that on. */
static int64_t place(const ct_parameter *p, int64_t *end) {
    int64_t start = p->joined ? *end : ct_round_up(*end, CT_BOX_ALIGNMENT);
    *end = start + ct_box_count(p->box);
    return start;
}

ct_status ct_unpacker_reserve(ct_unpacker *unpacker, ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    int64_t elements = 0, parameters = 0;
    for (int32_t u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        int64_t end = 0;
        for (int32_t i = 0; i < unit->parameter_count; i++)
            if (unit->parameters[i]->packing)
                place(unit->parameters[i], &end);
        if (end && !CT_DEVICE_HAS(layout->spec, unpack_nf4))
            return ct_fail(CT_INVALID,
                           "the run keeps weights in NF4, and its device's plugin lacks "
                           "the slot \"unpack_nf4\"; use a newer one");
        elements = ct_max(elements, unit->chunk < 0 ? 0 : end);
        parameters = ct_max(parameters, unit->parameter_count);
    }
    *unpacker = (ct_unpacker){.plan = plan, .packed = ct_allocate(parameters, sizeof(void *))};
    if (elements)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, elements * ct_dtype_size(plan->dtype),
                        &unpacker->scratch);
    return CT_OK;
}

void ct_unpacker_free(ct_unpacker *unpacker) { free(unpacker->packed); }

ct_status ct_unpacker_open(ct_unpacker *unpacker, const ct_unit *unit) {
    const ct_plan *plan = unpacker->plan;
    int64_t end = 0;
    for (int32_t i = 0; i < unit->parameter_count; i++) {
        ct_parameter *p = unit->parameters[i];
        if (!p->packing)
            continue;
        unpacker->packed[i] = p->weight;
        p->weight = ct_element(unpacker->scratch, plan->dtype, place(p, &end));
        ct_matrix out =
            ct_matrix_of(p->weight, p->box.rows.count, p->box.columns.count, plan->dtype);
        CT_TRY(ct_unpack_nf4(plan->stream,
                             CT_ARGS(ct_unpack_args, .runs = unpacker->packed[i],
                                     .skip = p->box.columns.first % CT_NF4_RUN, .out = out)));
    }
    return CT_OK;
}

void ct_unpacker_close(ct_unpacker *unpacker, const ct_unit *unit) {
    for (int32_t i = 0; i < unit->parameter_count; i++)
        if (unit->parameters[i]->packing)
            unit->parameters[i]->weight = unpacker->packed[i];
}
