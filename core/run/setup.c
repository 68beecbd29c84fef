#include "core/run/setup.h"

#include "core/data/place.h"
#include "core/run/advice.h"
#include "core/run/experiment.h"
#include "core/run/export.h"
#include "core/run/loads.h"
#include "core/run/rate.h"

static ct_status open_inputs(ct_trainer *t) {
    const ct_spec *spec = t->job->spec;
    CT_SCOPED ct_range *traced = NULL;
    int count = 0;
    CT_TRY(ct_spec_check_limit(spec));
    CT_TRY(ct_option_ranges(spec->log, "trace", &traced, &count));
    if (count > 1)
        return ct_option_fail(spec->log, "trace", "must be one range of steps, as in 3-5");
    t->traced = count ? traced[0] : (ct_range){0};
    CT_TRY(ct_feed_open(t->job->rank->layout, CT_FEED_TRAINING, &t->feed));
    ct_status status = ct_feed_open(t->job->rank->layout, CT_FEED_VALIDATION, &t->validation);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static int64_t steps_left(const ct_trainer *t) {
    int64_t tokens = ct_spec_limit(t->job->spec, "max_tokens");
    if (tokens < INT64_MAX)
        tokens -= t->position.tokens;
    int64_t steps = ct_spec_limit(t->job->spec, "steps") - t->position.step;
    return ct_walk_steps(ct_feed_walk(t->feed), t->position.samples, tokens, steps);
}

/* An export or a save could overwrite the base weights that the checkpoints need. */
static ct_status check_base_stays(const ct_trainer *t) {
    const ct_spec *spec = t->job->spec;
    if (!t->job->rank->state->view || !ct_weights_are_own(spec))
        return CT_OK;
    return ct_option_fail(spec->model, "weights",
                          "lies in this run's output, and is the base that its checkpoints will "
                          "need; choose another run.output");
}

static ct_status restore(ct_trainer *t) {
    ct_job *job = t->job;
    const ct_origin *origin = &t->origin;
    CT_TRY(ct_rank_restore(job->rank, job->comm, t->observer->restarted_after, &t->origin));
    CT_TRY(ct_reference_open(&t->reference, job, origin));
    t->position = origin->position;
    if (!origin->resumed)
        return CT_OK;
    CT_TRY(ct_comm_agree(job->comm,
                         ct_loads_restore(&job->rank->balance, origin->progress, origin->resumed)));
    CT_TRY(ct_comm_agree(job->comm, ct_place_restore(ct_feed_walk(t->feed),
                                                     json_object_get(origin->progress, "data"),
                                                     origin->config, &t->position.samples)));
    int64_t owed = ct_trainer_is_first(t) && t->validation &&
                   ct_evaluations_owed(job->spec, origin->run) == t->position.step;
    CT_TRY(ct_host_reduce(job->comm, &owed, 1, CT_MAX));
    t->owes_validation = owed && t->position.step > 0;
    return CT_OK;
}

static ct_status restore_best(ct_trainer *t) {
    const ct_spec *spec = t->job->spec;
    CT_TRY(
        ct_best_start(&t->best, spec, &t->origin, t->validation, t->position.step < t->last_step));
    t->ended_early = t->position.step < t->steps && ct_best_is_out_of_patience(&t->best, spec);
    if (t->ended_early)
        t->last_step = t->position.step;
    /* A validation that was made up after the checkpoint was saved is not in its record. */
    int64_t step = t->position.step, every = ct_option_int(spec->train, "validate_every");
    bool due = step == t->steps || (every && step % every == 0);
    if (t->best.tracked && step > 0 && due && t->best.validated != step && !t->origin.branched)
        t->owes_validation = true;
    return CT_OK;
}

static ct_status review_plans(const ct_trainer *t) {
    ct_trainer_advise(t);
    return ct_exports_check(t);
}

/* For the first rank. A run with nothing to do writes nothing. */
static ct_status start_output(ct_trainer *t) {
    bool trains = t->position.step < t->last_step;
    if (!trains && !t->owes_validation)
        return CT_OK;
    if (trains)
        CT_TRY(ct_locks_claim_remote(&t->output.locks, t->job->spec));
    CT_TRY(ct_output_start_logs(&t->output, t->origin.run, t->position.step));
    t->start_is_logged = ct_evaluations_begin(&t->output, t->job->rank->layout, &t->origin,
                                              ct_measured_of(t->validation, true));
    return CT_OK;
}

/* Without this check, an export could have settings that its weights were never trained with. */
static ct_status check_model_is_trained(const ct_trainer *t) {
    if (!t->origin.other_model || t->position.step < t->last_step)
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "the model's settings are not those of %s, and no step is left to train with "
                   "them; change them back, or raise the run's length",
                   t->origin.resumed);
}

ct_status ct_trainer_set_up(ct_trainer *t) {
    ct_job *job = t->job;
    CT_TRY(ct_job_plan(job));
    ct_comm_set_activity(job->comm, "opening the data");
    CT_TRY(ct_comm_agree(job->comm, check_base_stays(t)));
    CT_TRY(ct_comm_agree(job->comm, open_inputs(t)));
    CT_TRY(ct_comm_agree(
        job->comm, ct_trainer_is_first(t) ? ct_output_open(&t->output, job->spec, true) : CT_OK));
    ct_comm_set_activity(job->comm, "starting the device");
    CT_TRY(ct_job_start(job, t->feed));
    ct_comm_set_activity(job->comm, "loading the weights");
    CT_TRY(restore(t));

    t->steps = t->position.step + steps_left(t);
    t->last_step = ct_min(t->steps, ct_spec_limit(job->spec, "stop_at_step"));
    t->decay_start = ct_decay_start(job->spec->optimizer, t->steps);
    CT_TRY(ct_comm_agree(job->comm, restore_best(t)));
    CT_TRY(ct_comm_agree(job->comm, check_model_is_trained(t)));
    ct_saver_setup saving = {.origin = &t->origin,
                             .tokenizer = ct_feed_describe(t->feed)->tokenizer,
                             .decay_start = t->decay_start,
                             .trains = t->position.step < t->last_step};
    CT_TRY(ct_saver_open(job->rank->state, job->comm, &saving, &t->saver));
    CT_TRY(ct_comm_agree(job->comm, ct_trainer_is_first(t) ? review_plans(t) : CT_OK));
    CT_TRY(ct_comm_agree(job->comm, ct_trainer_is_first(t) ? start_output(t) : CT_OK));
    t->listens = ct_output_listens(&t->output);
    return ct_host_broadcast(job->comm, 0, &t->listens, sizeof t->listens);
}
