/* One process's place in a running job: its device, its peers, its rank, and one step. */
#ifndef CORE_RUN_JOB_H
#define CORE_RUN_JOB_H

#include "core/run/rank.h"

typedef struct ct_job {
    ct_spec *spec;
    ct_device *device;
    ct_comm *comm;
    ct_rank *rank;
    int32_t local_ranks;
    int64_t peak_bytes; /* the largest rank's */
    bool met;           /* the comm plugin was reached, and it tells of failures from then on */
    bool failed;
    bool told_by_first; /* after a failure: the first rank has the same message */
    double *totals;     /* host */
} ct_job;

/* Opens the device and meets the other ranks. Takes the spec; close the job even after a failure.
 */
ct_status ct_job_join(ct_job *job, ct_spec *spec, const ct_comm_setup *place);
/* Collective. Plans the rank, with all that depends on the memory settled. */
ct_status ct_job_plan(ct_job *job);
/* Collective. Checks that the ranks have one configuration and, if `feed` is given, one data set;
 * then allocates and starts. */
ct_status ct_job_start(ct_job *job, ct_feed *feed);
/* Unless `status` is CT_OK: has one rank announce the failure and, if this rank is alone in it,
 * aborts the others. */
void ct_job_fail(ct_job *job, ct_status status);
/* Calls ct_job_fail, and frees the job. Returns `status`, or a failure of work that was pending. */
ct_status ct_job_close(ct_job *job, ct_status status);

/* How long a rank waits for its peers: `run.timeout` in a step, longer in start-up and saves. */
typedef enum ct_timeout { CT_STEP_TIMEOUT, CT_LONG_TIMEOUT } ct_timeout;
void ct_job_set_timeout(ct_job *job, ct_timeout timeout);

typedef struct ct_outcome {
    double loss; /* summed over ct_step_terms */
    double norm; /* of the gradient */
    bool flags[CT_TOTAL_JUDGED - CT_TOTAL_FLAGS];
    double metrics[CT_MOST_OBJECTIVE_METRICS]; /* the objective's, summed like the loss */
} ct_outcome;

/* A step in two halves: queueing the work, and waiting for the totals over all ranks. Each flag
 * comes back true if it was on any rank. One step's work must end before the next is queued. */
ct_status ct_job_compute(ct_job *job, const ct_step_data *data, bool training);
ct_status ct_job_total(ct_job *job, ct_outcome *outcome);

/* Collective, for an objective that judges samples. The log-probability of each of the step's
 * `judged`, on every rank, for the caller to free. */
ct_status ct_job_score(ct_job *job, const ct_step_data *data, double **log_probabilities);

#endif
