#include "core/plan/objective.h"

#include "core/config/config.h"

#include <ctrain/data.h>

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { MOST_DOCUMENTS = 1024 };

static ct_status check_metric(const ct_objective *objective, const char *name) {
    static const char *const taken[] = {"step",   "loss",         "grad_norm",  "lr",
                                        "tokens", "tokens_per_s", "mfu",        "memory_bytes",
                                        "data",   "balance_loss", "expert_load"};
    for (int i = 0; i < CT_COUNT(taken); i++)
        if (!strcmp(name, taken[i]))
            return ct_fail(CT_INVALID, "the %s objective has a metric \"%s\", as the core does",
                           objective->plugin->name, name);
    return CT_OK;
}

ct_status ct_objective_open(ct_objective *objective) {
    static const char *const z_metrics[] = {"z_loss", NULL};
    const ct_objective_ops *ops = objective->plugin->ops;
    ct_objective_info *info = &objective->info;
    *info = (ct_objective_info){.size = sizeof *info};
    CT_TRY(ops->open(objective->options, info, &objective->self));
    objective->opened = true;
    objective->judge = ops->judge;

    info->documents = ct_max(1, info->documents);
    bool asks_to_judge = info->documents > 1 || info->needs_reference || info->metrics;
    if (info->z != 0)
        info->metrics = z_metrics;
    objective->metric_count = 0;
    while (info->metrics && info->metrics[objective->metric_count])
        CT_TRY(check_metric(objective, info->metrics[objective->metric_count++]));
    if (ops->judge ? info->z != 0 : asks_to_judge)
        return ct_fail(CT_INVALID, "the %s objective sets fields that go only %s `judge`",
                       objective->plugin->name, ops->judge ? "without" : "with");
    if (info->documents > MOST_DOCUMENTS || objective->metric_count > CT_MOST_OBJECTIVE_METRICS)
        return ct_fail(CT_INVALID, "the %s objective has more than %d documents or %d metrics",
                       objective->plugin->name, MOST_DOCUMENTS, CT_MOST_OBJECTIVE_METRICS);
    return CT_OK;
}

void ct_objective_close(ct_objective *objective) {
    if (objective->opened)
        ((const ct_objective_ops *)objective->plugin->ops)->close(objective->self);
    objective->opened = false;
}

uint64_t ct_objective_fingerprint(const ct_objective *objective) {
    if (!objective->judge)
        return 0;
    const ct_options *options = objective->options;
    uint64_t hash = XXH3_64bits(objective->plugin->name, strlen(objective->plugin->name));
    for (const ct_value *v = options->values; v < options->values + options->value_count; v++) {
        ct_option_type type = v->option->type;
        if (v->text && (type == CT_OPTION_CHOICE || type == CT_OPTION_TEXT))
            hash = XXH3_64bits_withSeed(v->text, strlen(v->text), hash);
        double numbers[] = {v->real, (double)v->integer};
        hash = XXH3_64bits_withSeed(numbers, sizeof numbers, hash);
    }
    return hash;
}

/* The caller frees it. */
static char *describe_samples(int64_t documents) {
    if (documents > 2)
        return ct_format("groups of %lld documents", (long long)documents);
    return ct_format("%s", documents == 2 ? "pairs" : "single samples");
}

ct_status ct_objective_check_data(const ct_objective *objective, const ct_plugin *data) {
    int64_t given = ct_max(1, ((const ct_data_ops *)data->ops)->documents);
    if (given == objective->info.documents)
        return CT_OK;
    CT_SCOPED char *has = describe_samples(given);
    CT_SCOPED char *wants = describe_samples(objective->info.documents);
    return ct_fail(CT_INVALID,
                   "[data] plugin = %s gives %s, and [objective] plugin = %s takes %s; change one "
                   "of the two (`ctrain plugins` says which are for pairs)",
                   data->name, has, objective->plugin->name, wants);
}
