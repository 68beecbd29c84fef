#include "core/run/trainer.h"

#include "core/data/record.h"
#include "core/ports/device.h"
#include "core/run/export.h"
#include "core/run/loads.h"
#include "core/run/rate.h"
#include "core/run/setup.h"
#include "core/run/tracing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FLAG_STOP, FLAG_SAVING, FLAG_BAD_DATA, FLAG_EVICTED, MOST_SKIPS_IN_A_ROW = 20 };

/* For a manifest. A new reference. */
static json_t *progress_of(const ct_trainer *t) {
    json_t *progress = json_pack(
        "{si so sI sI ss}", "version", CT_PROGRESS_VERSION, "data",
        ct_record_write(ct_feed_walk(t->feed), t->position.samples), "steps", (json_int_t)t->steps,
        "decay_start", (json_int_t)t->decay_start, "precision", ct_dtype_name(t->job->spec->dtype));
    ct_best_record(&t->best, progress);
    ct_reference_record(&t->reference, progress);
    ct_loads_record(&t->job->rank->balance, progress);
    if (*t->origin.initial_weights.text)
        json_object_set_new(progress, "initial_weights",
                            ct_json_text(t->origin.initial_weights.text));
    return progress;
}

/* Collective. Fails if another run has taken this one's folders. */
static ct_status guard_output(ct_trainer *t) {
    return ct_comm_agree(t->job->comm, ct_trainer_is_first(t)
                                           ? ct_output_guard(&t->output, t->position.step, true)
                                           : CT_OK);
}

static ct_status save(ct_trainer *t, bool last) {
    CT_TRY(guard_output(t));
    json_auto_t *progress = progress_of(t);
    return ct_saver_save(t->saver, t->position, progress, last);
}

/* A checkpoint that is only exported passes on its own record. */
static ct_status export_weights(ct_trainer *t) {
    if (t->position.step == t->origin.position.step)
        return ct_exports_write(t, t->origin.position, t->origin.progress);
    json_auto_t *progress = progress_of(t);
    return ct_exports_write(t, t->position, progress);
}

/* Before the next step, or after the last. */
static ct_status follow_trace(ct_trainer *t, bool ending) {
    bool covers_next = ct_range_overlap(t->traced, (ct_range){t->position.step, 1}).count;
    return ct_job_trace(t->job, covers_next && !ending);
}

/* Whether the time limit leaves room for another step, with a margin, and the saves. */
static bool out_of_time(const ct_trainer *t, double step_seconds) {
    double allowed = ct_option_real(t->job->spec->train, "time_limit");
    double needed = 2 * step_seconds + 2 * ct_saver_seconds(t->saver);
    return allowed > 0 && ct_now() - t->observer->launched + needed >= allowed;
}

static ct_status update(ct_trainer *t, ct_step_report *step, bool scored) {
    ct_rank *rank = t->job->rank;
    bool finite = isfinite(step->loss) && isfinite(step->norm);
    long long number = t->position.step + 1;
    t->skipped_in_a_row = finite ? 0 : t->skipped_in_a_row + 1;
    if (!finite && (!ct_option_bool(t->job->spec->optimizer, "skip_nonfinite") ||
                    t->skipped_in_a_row > MOST_SKIPS_IN_A_ROW))
        return ct_comm_agree(
            t->job->comm, ct_fail(CT_FAILED,
                                  "step %lld is not finite (loss %g, gradient norm %g), "
                                  "and was not saved; lower optimizer.lr, or resume with data.skip",
                                  number, fabs(step->loss), fabs(step->norm)));
    if (!finite)
        ct_warn("step %lld is not finite, and is skipped", number);
    else
        ct_balance_advance(&rank->balance, t->steps);
    if (!finite || !scored)
        return CT_OK;
    t->position.updates++;
    ct_comm_set_activity(t->job->comm, "the optimizer");
    return CT_TRACED(rank->plan->stream, "optimizer",
                     ct_rank_update(rank, step->norm, step->rate, t->position.updates));
}

static void report(ct_trainer *t, ct_step_report *step) {
    const ct_job *job = t->job;
    double speed = (double)step->tokens / step->seconds;
    double peak = ct_device_describe(job->device)->peak_flops * job->spec->ranks;
    step->mfu = peak > 0 ? speed * ct_plan_token_flops(job->rank->plan) / peak : 0;
    enum { OWN_METRICS = 7, ROUTER_METRICS = 2 };
    ct_metric metrics[OWN_METRICS + ROUTER_METRICS + CT_MOST_OBJECTIVE_METRICS] = {
        {"loss", step->loss},
        {"grad_norm", step->norm},
        {"lr", step->rate},
        {"tokens", (double)t->position.tokens, true},
        {"tokens_per_s", speed},
        {"mfu", step->mfu},
        {"memory_bytes", (double)job->peak_bytes, true}};
    const ct_objective *objective = &job->spec->objective;
    const ct_balance *balance = &job->rank->balance;
    int32_t count = OWN_METRICS;
    if (balance->routers) {
        metrics[count++] = (ct_metric){"balance_loss", ct_balance_loss(balance)};
        metrics[count++] = (ct_metric){"expert_load", ct_balance_largest_load(balance)};
    }
    for (int32_t i = 0; i < objective->metric_count; i++)
        metrics[count++] = (ct_metric){objective->info.metrics[i], step->metrics[i]};
    ct_output_write(&t->output, t->position.step, NULL, metrics, count);
    t->observer->stepped(t, step);
}

/* Trains on `*data`, and leaves the next step's there. A fault in that one is reported after this
 * step, by all ranks together. */
static ct_status take_step(ct_trainer *t, const ct_step_data **data, double began,
                           ct_outcome *outcome) {
    ct_job *job = t->job;
    ct_step_data taken = **data;
    CT_TRY(ct_job_compute(job, *data, true));
    ct_status next = t->position.step + 1 < t->last_step
                         ? ct_feed_read(t->feed, taken.next_cursor, data)
                         : CT_OK;
    CT_SCOPED char *fault = next == CT_OK ? NULL : ct_format("%s", ct_error());
    double seconds = fmax(t->step_seconds, ct_now() - began);
    bool evicted =
        ct_trainer_is_first(t) && ct_output_guard(&t->output, t->position.step, false) != CT_OK;
    *outcome = (ct_outcome){.flags = {[FLAG_STOP] = *t->observer->stop || out_of_time(t, seconds),
                                      [FLAG_SAVING] = ct_saver_busy(t->saver),
                                      [FLAG_BAD_DATA] = next != CT_OK,
                                      [FLAG_EVICTED] = evicted}};
    CT_TRY(ct_job_total(job, outcome));

    double terms = (double)ct_max(1, ct_step_terms(&taken));
    ct_step_report step = {
        .loss = outcome->loss / terms,
        .norm = outcome->norm,
        .rate = ct_learning_rate(job->spec->optimizer, t->position.step + 1, t->steps),
        .tokens = taken.tokens};
    for (int i = 0; i < CT_COUNT(step.metrics); i++)
        step.metrics[i] = outcome->metrics[i] / terms;
    CT_TRY(update(t, &step, taken.scored));
    t->position.step++;
    t->position.tokens += taken.tokens;
    t->position.samples = taken.next_cursor;
    t->packed_tokens += taken.tokens;
    t->packed_rows += taken.rows;
    step.seconds = t->step_seconds = ct_now() - began;
    report(t, &step);
    if (outcome->flags[FLAG_EVICTED])
        return guard_output(t);
    if (!outcome->flags[FLAG_BAD_DATA])
        return CT_OK;
    /* The steps so far are sound, so they are kept. */
    ct_job_set_timeout(job, CT_LONG_TIMEOUT);
    CT_TRY(save(t, true));
    return ct_comm_agree(job->comm, fault ? ct_fail(next, "%s", fault) : CT_OK);
}

static bool is_due(const ct_trainer *t, const ct_options *options, const char *name) {
    int64_t every = ct_option_int(options, name);
    return every && t->position.step % every == 0;
}

static bool must_stop(const void *context) {
    const ct_trainer *t = context;
    return *t->observer->stop || out_of_time(t, t->step_seconds);
}

static bool is_told_to_stop(const void *context) {
    const ct_trainer *t = context;
    return *t->observer->stop;
}

/* A stop cuts it short, as the save matters more. It is then still owed. */
static ct_status validate(ct_trainer *t, bool (*stops)(const void *context)) {
    ct_validation result = {.must_stop = stops, .context = t};
    ct_status status = ct_validate(t->job, t->validation, &result);
    t->owes_validation = result.stopped;
    if (status == CT_OK && !result.stopped) {
        if (t->position.step > 0 || !t->start_is_logged)
            ct_output_write(&t->output, t->position.step, NULL, result.metrics, result.count);
        t->observer->validated(t, &result);
        ct_best_add(&t->best, t->position.step, result.metrics[0].value);
    }
    ct_validation_free(&result);
    return status;
}

/* A signal cuts this one short, and ends the run. The time limit does not, or a short limit would
 * never let it finish. */
static ct_status validate_before_steps(ct_trainer *t) {
    ct_job_set_timeout(t->job, CT_STEP_TIMEOUT);
    CT_TRY(validate(t, is_told_to_stop));
    ct_job_set_timeout(t->job, CT_LONG_TIMEOUT);
    t->interrupted = t->owes_validation;
    return CT_OK;
}

static ct_status make_up_validation(ct_trainer *t) {
    CT_TRY(validate_before_steps(t));
    t->ended_early = ct_best_is_out_of_patience(&t->best, t->job->spec);
    if (ct_trainer_is_first(t) && !t->owes_validation)
        ct_evaluations_owe(t->job->spec, t->origin.run, 0);
    return CT_OK;
}

/* Its save is waited for: later ones name it as the best, so it must be there. */
static bool is_best_to_keep(const ct_trainer *t) {
    return t->best.kept && t->best.step == t->position.step;
}

static ct_status validate_first(ct_trainer *t) {
    CT_TRY(validate_before_steps(t));
    bool saved = t->origin.resumed && !strcmp(t->origin.saved_by, t->origin.run);
    return is_best_to_keep(t) && !saved ? save(t, true) : CT_OK;
}

static ct_status validate_if_due(ct_trainer *t) {
    const ct_spec *spec = t->job->spec;
    t->owes_validation =
        t->validation && (t->position.step == t->steps || is_due(t, spec->train, "validate_every"));
    /* With no checkpoint, nothing could make it up later. */
    if (t->owes_validation && !t->interrupted)
        CT_TRY(validate(t, spec->format ? must_stop : is_told_to_stop));
    if (!t->owes_validation)
        return CT_OK;
    t->interrupted = spec->format || t->position.step < t->last_step;
    if (ct_trainer_is_first(t) && spec->format)
        ct_evaluations_owe(spec, t->origin.run, t->position.step);
    return CT_OK;
}

static ct_status hear_logs(ct_trainer *t, int64_t *requests) {
    *requests = ct_output_requests(&t->output);
    return t->listens ? ct_host_broadcast(t->job->comm, 0, requests, sizeof *requests) : CT_OK;
}

static ct_status between_steps(ct_trainer *t, const ct_outcome *outcome) {
    const ct_spec *spec = t->job->spec;
    t->interrupted = outcome->flags[FLAG_STOP] && t->position.step < t->last_step;
    CT_TRY(validate_if_due(t));
    int64_t requests;
    CT_TRY(hear_logs(t, &requests));
    t->ended_early = t->position.step < t->steps &&
                     (requests & CT_LOG_END || ct_best_is_out_of_patience(&t->best, spec));
    if (t->ended_early)
        t->interrupted = false;
    bool ending = t->interrupted || t->ended_early || t->position.step == t->last_step;
    CT_TRY(follow_trace(t, ending));
    ct_job_set_timeout(t->job, CT_LONG_TIMEOUT);
    if (!outcome->flags[FLAG_SAVING])
        CT_TRY(ct_saver_advance(t->saver));
    if (ending || is_best_to_keep(t))
        return save(t, true);
    bool due = is_due(t, spec->checkpoint, "every") || t->position.step == t->decay_start;
    return due || requests & CT_LOG_SAVE ? save(t, false) : CT_OK;
}

static ct_status run_steps(ct_trainer *t) {
    const ct_step_data *data = NULL;
    CT_TRY(ct_comm_agree(t->job->comm, ct_feed_read(t->feed, t->position.samples, &data)));
    if (t->validation && t->position.step == 0 &&
        ct_option_int(t->job->spec->train, "validate_every"))
        CT_TRY(validate_first(t));
    CT_TRY(follow_trace(t, false));
    while (t->position.step < t->last_step && !t->interrupted && !t->ended_early) {
        ct_outcome outcome;
        ct_job_set_timeout(t->job, CT_STEP_TIMEOUT);
        CT_TRY(take_step(t, &data, ct_now(), &outcome));
        CT_TRY(between_steps(t, &outcome));
    }
    return CT_OK;
}

static bool is_finished(const ct_trainer *t) {
    return t->position.step >= t->steps || t->ended_early;
}

/* Ranks that failed together can still commit the save that was under way. If only the last save
 * failed, the export may still keep the weights. */
static ct_status rescue_saves(ct_trainer *t, ct_status status) {
    CT_SCOPED char *message = ct_format("%s", ct_error());
    ct_job_set_timeout(t->job, CT_LONG_TIMEOUT);
    int64_t evicted = t->output.eviction != NULL;
    CT_TRY(ct_host_reduce(t->job->comm, &evicted, 1, CT_MAX));
    if (!evicted)
        CT_TRY(ct_saver_finish(t->saver));
    if (!evicted && is_finished(t) && export_weights(t) != CT_OK)
        ct_warn("%s", ct_error());
    t->job->comm->agreed = true;
    return ct_fail(status, "%s", message);
}

/* What it has scored is kept, so a stop may cut it short. */
static ct_status complete_reference(ct_trainer *t) {
    ct_reference *reference = &t->reference;
    bool trains = t->position.step < t->last_step;
    reference->must_stop = must_stop;
    reference->context = t;
    if (trains)
        CT_TRY(ct_reference_cover(reference, t->feed, t->position.samples,
                                  t->steps - t->position.step));
    if (trains || t->owes_validation)
        CT_TRY(ct_reference_cover(reference, t->validation, 0, INT64_MAX));
    t->interrupted = reference->stopped;
    return ct_reference_finish(reference);
}

static ct_status train(ct_trainer *t) {
    CT_TRY(ct_trainer_set_up(t));
    t->observer->started(t);
    CT_TRY(complete_reference(t));
    if (t->owes_validation && !t->interrupted)
        CT_TRY(make_up_validation(t));
    bool trains = t->position.step < t->last_step && !t->interrupted && !t->ended_early;
    ct_status status = trains ? run_steps(t) : CT_OK;
    if (status != CT_OK)
        return ct_comm_recover(t->job->comm) ? rescue_saves(t, status) : status;
    if (is_finished(t) && t->job->spec->export_count)
        CT_TRY(export_weights(t));
    else if (ct_trainer_is_first(t))
        ct_exports_review(t);
    return ct_comm_agree(t->job->comm, ct_output_check(&t->output));
}

ct_status ct_train(ct_job *job, const ct_observer *observer, ct_trainer *t) {
    *t = (ct_trainer){job, observer};
    ct_status status = train(t);
    ct_job_fail(job, status);
    ct_saver_close(t->saver);
    ct_output_close(&t->output);
    ct_feed_close(t->feed);
    ct_feed_close(t->validation);
    ct_best_free(&t->best);
    ct_origin_free(&t->origin);
    return status;
}
