/* An open objective plugin. */
#ifndef CORE_PLAN_OBJECTIVE_H
#define CORE_PLAN_OBJECTIVE_H

#include <ctrain/objective.h>

typedef struct ct_objective {
    ct_options *options;
    const ct_plugin *plugin;

    /* Set by ct_objective_open. */
    bool opened;
    void *self;
    void (*judge)(void *self, ct_judgement *sample); /* or NULL */
    ct_objective_info info; /* `documents` is at least 1, and `metrics` includes the z-loss */
    int32_t metric_count;
} ct_objective;

/* Close it even after a failure. */
ct_status ct_objective_open(ct_objective *objective);
void ct_objective_close(ct_objective *objective);

/* Of its name and options. It is 0 if its loss is the plain cross-entropy. */
uint64_t ct_objective_fingerprint(const ct_objective *objective);

/* Fails unless the data plugin's samples have as many documents as the objective takes. */
ct_status ct_objective_check_data(const ct_objective *objective, const ct_plugin *data);

#endif
