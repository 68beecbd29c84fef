#include "core/plan/freezing.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <fnmatch.h>
#include <string.h>

static const float STIRRED_DEVIATION = 0.02f;

bool ct_plan_has_feature(const ct_plan *plan, const char *name) {
    for (int i = 0; i < plan->feature_count; i++)
        if (!strcmp(plan->features[i], name))
            return true;
    return false;
}

static ct_status add_adapter(ct_layout *layout) {
    const ct_adapter_spec *wanted = &layout->spec->adapter;
    ct_plan *plan = &layout->plan;
    ct_adapter *adapter = &layout->adapter;
    int32_t of_model = plan->parameter_count;
    for (int32_t i = 0; i < of_model; i++)
        plan->parameters[i]->frozen = true;
    adapter->ops = wanted->plugin->ops;
    CT_TRY(adapter->ops->open(wanted->options, wanted->config, wanted->origin, &adapter->self));
    adapter->opened = true;
    CT_TRY(adapter->ops->declare(adapter->self, plan));
    for (int32_t i = of_model; i < plan->parameter_count; i++) {
        ct_parameter *p = plan->parameters[i];
        p->added = true;
        if (layout->spec->stirs_adapter && p->mean == 0 && p->deviation == 0)
            p->deviation = STIRRED_DEVIATION;
    }
    ct_plan_add_feature(plan, CT_FEATURE_ADAPTER);
    return CT_OK;
}

/* ---- Patterns ---- */

/* ", " and the name, with N for a layer's number, and then ", ". The caller frees it. */
static char *as_list_item(const char *name) {
    text_buffer item = {0};
    text_add(&item, ", ");
    for (const char *c = name; *c;) {
        size_t digits = c > name && c[-1] == '.' ? strspn(c, "0123456789") : 0;
        text_append(&item, digits ? "N" : c, 1);
        c += digits ? digits : 1;
    }
    text_add(&item, ", ");
    return item.bytes;
}

static ct_status refuse_pattern(const ct_layout *layout, const char *pattern) {
    text_buffer list = {0};
    text_add(&list, ", ");
    for (int32_t i = 0; i < layout->plan.parameter_count; i++) {
        CT_SCOPED char *item = as_list_item(ct_parameter_stored_name(layout->plan.parameters[i]));
        if (!strstr(list.bytes, item))
            text_add(&list, item + strlen(", "));
    }
    CT_SCOPED char *names = list.bytes;
    return ct_option_fail(layout->spec->train, "freeze",
                          "has \"%s\", which matches no parameter's whole name; they are %.*s",
                          pattern, (int)(list.length - 2 * strlen(", ")), names + strlen(", "));
}

static ct_status freeze_matches(ct_layout *layout, const char *pattern) {
    bool matched = false;
    for (int32_t i = 0; i < layout->plan.parameter_count; i++) {
        ct_parameter *p = layout->plan.parameters[i];
        if (!fnmatch(pattern, p->name, 0) || !fnmatch(pattern, ct_parameter_stored_name(p), 0))
            p->frozen = matched = true;
    }
    return matched ? CT_OK : refuse_pattern(layout, pattern);
}

static ct_status apply_patterns(ct_layout *layout) {
    char **patterns = ct_split_list(layout->spec->freeze);
    ct_status status = CT_OK;
    for (char **pattern = patterns; *pattern && status == CT_OK; pattern++)
        status = freeze_matches(layout, *pattern);
    text_list_free(patterns);
    return status;
}

/* ---- What follows from it ---- */

static void settle_units(ct_plan *plan) {
    bool trained_so_far = false;
    for (int32_t u = 0; u < plan->unit_count; u++) {
        ct_unit *unit = plan->units[u];
        bool trains = false, adapted = false;
        for (int32_t i = 0; i < unit->parameter_count; i++) {
            trains |= !unit->parameters[i]->frozen;
            adapted |= unit->parameters[i]->adapted;
        }
        trained_so_far |= trains;
        unit->skips_backward = !trained_so_far;
        if (!trains || adapted)
            unit->defers_weights = false;
    }
}

/* Parameters that share a GEMM are unpacked into one matrix, so all or none of them are packed. */
static ct_status settle_packing(ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    bool packs = false;
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        bool fits = p->frozen && !p->added && p->dimensions == 2;
        if ((p->packing && !fits) || (p->joined && p->packing != plan->parameters[i - 1]->packing))
            return ct_fail(CT_FAILED, "the %s adapter packs \"%s\" wrongly",
                           layout->spec->adapter.plugin->name, p->name);
        packs |= p->packing != CT_NOT_PACKED;
    }
    if (packs)
        ct_plan_add_feature(plan, CT_FEATURE_PACKED);
    return CT_OK;
}

ct_status ct_layout_freeze(ct_layout *layout) {
    const ct_spec *spec = layout->spec;
    ct_plan *plan = &layout->plan;
    if (!spec->adapter.plugin && !spec->freeze)
        return CT_OK;
    if (!layout->model.ops->can_freeze)
        return ct_fail(CT_INVALID,
                       "%s needs frozen parameters, and the %s model's plugin cannot freeze any; "
                       "use a newer one",
                       spec->freeze ? "[train] freeze" : "[adapter]", spec->model_plugin->name);
    if (spec->adapter.plugin)
        CT_TRY(add_adapter(layout));
    CT_TRY(apply_patterns(layout));
    if (!ct_plan_trained_total(plan))
        return ct_option_fail(spec->train, "freeze", "leaves no parameter to train");
    ct_plan_add_feature(plan, CT_FEATURE_FROZEN);
    settle_units(plan);
    return settle_packing(layout);
}
