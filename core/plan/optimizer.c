#include "core/plan/optimizer.h"

#include "core/stored/checkpoint.h"

static bool has_moment(const ct_checkpoint *stored, const ct_parameter *p, ct_state state) {
    return ct_checkpoint_find(stored, p->name, state) ||
           ct_checkpoint_find(stored, ct_parameter_stored_name(p), state);
}

static void take_stored_moments(ct_plan *plan, const ct_checkpoint *stored) {
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        ct_parameter *p = plan->parameters[i];
        while (!p->frozen && p->moments < CT_MOST_MOMENTS &&
               has_moment(stored, p, CT_FIRST_MOMENT + p->moments))
            p->moments++;
    }
}

static ct_status settle_parameter(const ct_layout *layout, ct_parameter *p) {
    const ct_optimizer_ops *ops = layout->optimizer.ops;
    const char *name = layout->spec->optimizer_plugin->name;
    if (p->frozen) {
        p->moments = 0;
        p->assembly_flops = 0;
    }
    if (p->moments < 0 || p->moments > CT_MOST_MOMENTS)
        return ct_fail(CT_INVALID, "the %s optimizer wants %d moments for \"%s\"; the most is %d",
                       name, p->moments, p->name, CT_MOST_MOMENTS);
    if (p->assembly_flops > 0 && !(ops->transform && ops->finish))
        return ct_fail(CT_INVALID,
                       "the %s optimizer wants \"%s\" whole, and lacks `transform` or `finish`",
                       name, p->name);
    return CT_OK;
}

ct_status ct_layout_open_optimizer(ct_layout *layout) {
    const ct_spec *spec = layout->spec;
    ct_plan *plan = &layout->plan;
    ct_optimizer *optimizer = &layout->optimizer;
    if (!plan->training)
        return CT_OK;
    if (spec->stored_moments) {
        take_stored_moments(plan, spec->stored_moments);
        return CT_OK;
    }
    optimizer->ops = spec->optimizer_plugin->ops;
    if (optimizer->ops->uses_blend && !CT_DEVICE_HAS(spec, blend))
        return ct_option_fail(spec->optimizer, "plugin",
                              "needs the slot \"blend\", which the device's plugin lacks");
    CT_TRY(optimizer->ops->open(spec->optimizer, &optimizer->self));
    optimizer->opened = true;
    CT_TRY(optimizer->ops->declare(optimizer->self, plan));
    for (int32_t i = 0; i < plan->parameter_count; i++)
        CT_TRY(settle_parameter(layout, plan->parameters[i]));
    return CT_OK;
}
