/* The reference, for an objective that needs one: each document's log-probability under the model
 * as it was before step 1. It is found before training, and kept in a file in the output.
 *
 * Checkpoints record which weights that was. Whatever the file lacks is scored by those weights,
 * loaded for the purpose and known by their hash, and never by a checkpoint's. */
#ifndef CORE_RUN_REFERENCE_H
#define CORE_RUN_REFERENCE_H

#include "core/run/job.h"
#include "core/run/load.h"

typedef struct ct_hash_text {
    char text[17];
} ct_hash_text;

/* Starts zeroed but for the first two fields. The functions are collective, and do nothing unless
 * the objective needs a reference. */
typedef struct ct_reference {
    bool (*must_stop)(const void *context); /* optional; asked after each step */
    const void *context;

    ct_job *job;
    const ct_origin *origin;
    ct_hash_text start; /* of its weights */
    ct_hash_text key;   /* of those, and the settings that they run with */
    bool on_device;     /* the weights are what the ranks hold now */
    bool stopped;
    int64_t added; /* samples that have been scored */
    double began, saved;
} ct_reference;

/* Once the job holds what the origin says. Refuses a checkpoint that had no reference. */
ct_status ct_reference_open(ct_reference *reference, ct_job *job, const ct_origin *origin);
/* Scores what is not yet known of the next `steps` steps from `cursor`. `feed` may be NULL. */
ct_status ct_reference_cover(ct_reference *reference, ct_feed *feed, int64_t cursor, int64_t steps);
/* Saves the file if the job trains, and leaves the job with what it held at first. */
ct_status ct_reference_finish(ct_reference *reference);

/* Not collective. Adds it to a checkpoint's progress. */
void ct_reference_record(const ct_reference *reference, json_t *progress);

/* By itself, for a check: takes the weights that the job holds as the reference for one step. */
ct_status ct_reference_add(ct_job *job, const ct_step_data *data);

#endif
