/* The objective vtable: what a step minimises.
 *
 * Without `judge`, that is the mean cross-entropy of the step's scored tokens. With it, it is the
 * mean over the step's samples of any function of their documents' log-probabilities. The core
 * finds those, wherever the layout has put the tokens, and takes the gradient from the slopes that
 * the objective gives. So an objective is arithmetic on the host, for one sample at a time. */
#ifndef CTRAIN_OBJECTIVE_H
#define CTRAIN_OBJECTIVE_H

#include <ctrain/plugin.h>

CT_BEGIN_DECLARATIONS

#define CT_MOST_OBJECTIVE_METRICS 8

/* Arrives zeroed, and is filled by `open`; what it points to lasts until `close`. */
typedef struct ct_objective_info {
    size_t size;

    /* With `judge`. */
    /* In a sample, as ct_data_ops.documents. With 0 or 1, all of a sample counts as one. */
    int64_t documents;
    /* Asks for `references`. They are found before the first step and kept, with no second model.
     */
    bool needs_reference;
    const char *const *metrics; /* optional: names for the logs, up to a NULL */

    /* Without `judge`: each token's gradient also has that of z * log(sum(exp(logits)))^2. The
     * logs get that term's mean as `z_loss`, and `loss` stays the cross-entropy. */
    double z;
} ct_objective_info;

/* One sample. The arrays have a place for each of its documents. */
typedef struct ct_judgement {
    size_t size;
    const double *log_probabilities; /* summed over the scored tokens */
    const double *references;        /* the same from the model as it was before step 1; or NULL */
    const double *scored;            /* how many tokens that is; it may be 0 */
    const double *mean_scored;       /* the mean of that over the step's samples */

    /* For `judge` to set; they arrive zeroed. */
    double loss;
    double *slopes;  /* the derivative of `loss` by each log-probability */
    double *metrics; /* one for each name; the logs get their means over the samples */
} ct_judgement;

/* The core adds `plugin` to its options. */
typedef struct ct_objective_ops {
    size_t size;
    ct_status (*open)(const ct_options *options, ct_objective_info *info, void **self);
    void (*close)(void *self);
    /* Optional. A pure function: several ranks may judge the same sample, in any order. */
    void (*judge)(void *self, ct_judgement *sample);
} ct_objective_ops;

CT_END_DECLARATIONS
#endif
