/* The training loop. */
#ifndef CORE_RUN_TRAINER_H
#define CORE_RUN_TRAINER_H

#include "core/run/best.h"
#include "core/run/reference.h"
#include "core/run/resume.h"
#include "core/run/saver.h"

#include <signal.h>

typedef struct ct_step_report {
    double loss, norm, rate, seconds, mfu;
    int64_t tokens;                            /* in this step */
    double metrics[CT_MOST_OBJECTIVE_METRICS]; /* the objective's */
} ct_step_report;

typedef struct ct_trainer ct_trainer;

/* How the program follows and steers a run. The calls come on every rank. */
typedef struct ct_observer {
    void (*started)(const ct_trainer *trainer);
    void (*stepped)(const ct_trainer *trainer, const ct_step_report *step);
    void (*validated)(const ct_trainer *trainer, const ct_validation *result);
    const volatile sig_atomic_t *stop; /* set to save and end after the step */
    double launched;                   /* by ct_now, for the time limit */
    int64_t restarted_after;           /* see ct_rank_restore */
} ct_observer;

struct ct_trainer {
    ct_job *job;
    const ct_observer *observer;
    ct_feed *feed, *validation;
    ct_output output;
    ct_saver *saver;
    ct_origin origin;
    ct_position position;
    ct_best best;
    ct_reference reference;
    int64_t steps;       /* of the whole schedule */
    int64_t last_step;   /* of this launch */
    int64_t decay_start; /* see ct_decay_start */
    int64_t packed_tokens, packed_rows;
    double step_seconds;
    int skipped_in_a_row;
    bool interrupted;     /* by a signal or the time limit */
    bool ended_early;     /* by `train.patience`, or at a log's request */
    bool listens;         /* to the first rank's logs */
    bool start_is_logged; /* by an evaluation before training, on the validation samples */
    bool owes_validation; /* of this step, which a stop cut short or put off */
    ct_range traced;      /* steps, from 0 */
};

static inline bool ct_trainer_is_first(const ct_trainer *t) {
    return t->job->comm->world.rank == 0;
}

/* Collective, on a job that has joined. `trainer` holds the results afterwards. */
ct_status ct_train(ct_job *job, const ct_observer *observer, ct_trainer *trainer);

#endif
