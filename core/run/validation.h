/* A pass that measures the loss, in all and for each source. */
#ifndef CORE_RUN_VALIDATION_H
#define CORE_RUN_VALIDATION_H

#include "core/run/job.h"

typedef struct ct_validation {
    bool (*must_stop)(const void *context); /* optional; asked after each step */
    const void *context;
    /* "val_loss", and "val_loss/LABEL" for each of several sources. Each is a mean over scored
     * tokens or judged samples, or NaN if there are none. Then the objective's, as "val_NAME". */
    ct_metric *metrics;
    int32_t count, losses; /* in all, and before the objective's */
    int64_t scored, samples;
    bool stopped;
} ct_validation;

/* Collective, over a feed that was opened for measuring. Free the result even after a failure. */
ct_status ct_validate(ct_job *job, ct_feed *feed, ct_validation *result);
void ct_validation_free(ct_validation *result);

#endif
