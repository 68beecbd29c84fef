#include "core/run/trainer.h"

#include "core/ports/device.h"
#include "core/run/rate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FLAG_STOP, FLAG_SAVING, FLAG_BAD_DATA, MOST_SKIPS_IN_A_ROW = 20 };

static bool is_first(const ct_trainer *t) { return t->job->comm->world.rank == 0; }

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

static void advise(const ct_trainer *t) {
    const ct_options *options = t->job->spec->optimizer;
    if (ct_option_real(options, "min_lr") > ct_option_real(options, "lr") &&
        !ct_option_is(options, "schedule", "constant"))
        ct_warn("min_lr = %s is above lr = %s, so the rate will rise",
                ct_option_text(options, "min_lr"), ct_option_text(options, "lr"));
    if (t->traced.count && t->traced.first >= t->steps)
        ct_warn("the run's %lld steps end before log.trace begins", (long long)t->steps);
    if (ct_option_int(options, "warmup_steps") > t->steps)
        ct_warn("the run's %lld steps end before its warm-up does", (long long)t->steps);
}

static int64_t steps_left(const ct_trainer *t) {
    int64_t tokens = ct_spec_limit(t->job->spec, "max_tokens");
    if (tokens < INT64_MAX)
        tokens -= t->position.tokens;
    int64_t steps = ct_spec_limit(t->job->spec, "steps") - t->position.step;
    return ct_feed_steps(t->feed, t->position.samples, tokens, steps);
}

static ct_status set_up(ct_trainer *t) {
    ct_job *job = t->job;
    CT_TRY(ct_job_plan(job));
    CT_TRY(ct_comm_agree(job->comm, open_inputs(t)));
    CT_TRY(ct_comm_agree(job->comm,
                         is_first(t) ? ct_output_open(&t->output, job->spec, true) : CT_OK));
    CT_TRY(ct_job_start(job, t->feed));
    CT_TRY(ct_rank_restore(job->rank, job->comm, t->observer->restarted_after, &t->origin));
    t->position = t->origin.position;

    t->steps = t->position.step + steps_left(t);
    t->last_step = ct_min(t->steps, ct_spec_limit(job->spec, "stop_at_step"));
    advise(t);
    CT_TRY(ct_saver_open(job->rank->state, job->comm, t->origin.run,
                         ct_feed_describe(t->feed)->tokenizer, &t->saver));
    bool logs = is_first(t) && t->position.step < t->last_step;
    return ct_comm_agree(job->comm, logs ? ct_output_start_logs(&t->output, job->spec,
                                                                t->origin.run, t->position.step)
                                         : CT_OK);
}

static ct_status write_trace(ct_trainer *t) {
    ct_job *job = t->job;
    CT_SCOPED char *mine = NULL;
    CT_SCOPED char *all = NULL;
    CT_TRY(ct_trace_stop(job->device, job->comm->world.rank, &mine));
    CT_TRY(ct_host_gather(job->comm, 0, mine, (int64_t)strlen(mine), &all, NULL));
    if (!all)
        return CT_OK;
    CT_SCOPED char *path = ct_format("%s/trace.json", ct_option_text(job->spec->run, "output"));
    CT_SCOPED char *text =
        ct_format("{\"traceEvents\": [\n%.*s\n]}\n", (int)(strlen(all) - strlen(",\n")), all);
    if (ct_storage_write(path, text, (int64_t)strlen(text)) == CT_OK)
        ct_note("wrote %s, for Perfetto", path);
    else
        ct_warn("the trace was not written: %s", ct_error());
    return CT_OK;
}

/* Starts or ends the trace, before the next step or after the last. */
static ct_status follow_trace(ct_trainer *t, bool ending) {
    bool wanted = !ending && ct_range_overlap(t->traced, (ct_range){t->position.step, 1}).count;
    if (wanted && !t->job->device->trace) {
        CT_TRY(ct_comm_agree(t->job->comm, CT_OK));
        return ct_trace_start(t->job->device);
    }
    return !wanted && t->job->device->trace ? write_trace(t) : CT_OK;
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
    ct_metric metrics[] = {{"loss", step->loss},
                           {"grad_norm", step->norm},
                           {"lr", step->rate},
                           {"tokens", (double)t->position.tokens, true},
                           {"tokens_per_s", speed},
                           {"mfu", step->mfu},
                           {"memory_bytes", (double)job->peak_bytes, true}};
    ct_output_write(&t->output, t->position.step, metrics, CT_COUNT(metrics));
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
    *outcome = (ct_outcome){.flags = {[FLAG_STOP] = *t->observer->stop || out_of_time(t, seconds),
                                      [FLAG_SAVING] = ct_saver_busy(t->saver),
                                      [FLAG_BAD_DATA] = next != CT_OK}};
    CT_TRY(ct_job_total(job, outcome));

    ct_step_report step = {
        .loss = taken.scored ? outcome->loss / (double)taken.scored : 0,
        .norm = outcome->norm,
        .rate = ct_learning_rate(job->spec->optimizer, t->position.step + 1, t->steps),
        .tokens = taken.tokens};
    CT_TRY(update(t, &step, taken.scored));
    t->position.step++;
    t->position.tokens += taken.tokens;
    t->position.samples = taken.next_cursor;
    t->packed_tokens += taken.tokens;
    t->packed_rows += taken.rows;
    step.seconds = t->step_seconds = ct_now() - began;
    report(t, &step);
    if (!outcome->flags[FLAG_BAD_DATA])
        return CT_OK;
    /* The steps so far are sound, so they are kept. */
    ct_job_set_timeout(job, CT_LONG_TIMEOUT);
    CT_TRY(ct_saver_save(t->saver, t->position, true));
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

/* A request to stop cuts it short, as the save matters more. */
static ct_status validate(ct_trainer *t) {
    ct_evaluation result = {.must_stop = must_stop, .context = t};
    CT_TRY(ct_job_evaluate(t->job, t->validation, &result));
    t->interrupted = result.stopped && t->position.step < t->last_step;
    if (result.stopped)
        return CT_OK;
    ct_output_write(&t->output, t->position.step, &(ct_metric){"val_loss", result.loss}, 1);
    t->observer->validated(t, result.loss);
    return CT_OK;
}

static ct_status between_steps(ct_trainer *t, const ct_outcome *outcome) {
    const ct_spec *spec = t->job->spec;
    t->interrupted = outcome->flags[FLAG_STOP] && t->position.step < t->last_step;
    if (t->validation && !t->interrupted &&
        (t->position.step == t->steps || is_due(t, spec->train, "validate_every")))
        CT_TRY(validate(t));
    bool ending = t->interrupted || t->position.step == t->last_step;
    CT_TRY(follow_trace(t, ending));
    ct_job_set_timeout(t->job, CT_LONG_TIMEOUT);
    if (!outcome->flags[FLAG_SAVING])
        CT_TRY(ct_saver_advance(t->saver));
    if (ending || is_due(t, spec->checkpoint, "every"))
        CT_TRY(ct_saver_save(t->saver, t->position, ending));
    return CT_OK;
}

static ct_status run_steps(ct_trainer *t) {
    const ct_step_data *data = NULL;
    CT_TRY(ct_comm_agree(t->job->comm, ct_feed_read(t->feed, t->position.samples, &data)));
    CT_TRY(follow_trace(t, false));
    while (t->position.step < t->last_step && !t->interrupted) {
        ct_outcome outcome;
        ct_job_set_timeout(t->job, CT_STEP_TIMEOUT);
        CT_TRY(take_step(t, &data, ct_now(), &outcome));
        CT_TRY(between_steps(t, &outcome));
    }
    return CT_OK;
}

/* Ranks that failed together can still commit the save that was under way. If only the last save
 * failed, the export may still keep the weights. */
static ct_status rescue_saves(ct_trainer *t, ct_status status) {
    CT_SCOPED char *message = ct_format("%s", ct_error());
    ct_job_set_timeout(t->job, CT_LONG_TIMEOUT);
    CT_TRY(ct_saver_finish(t->saver));
    if (t->position.step >= t->steps && ct_saver_export(t->saver, t->position, true) != CT_OK)
        ct_warn("%s", ct_error());
    t->job->comm->agreed = true;
    return ct_fail(status, "%s", message);
}

static ct_status train(ct_trainer *t) {
    CT_TRY(set_up(t));
    t->observer->started(t);
    bool trains = t->position.step < t->last_step;
    ct_status status = trains ? run_steps(t) : CT_OK;
    if (status != CT_OK)
        return ct_comm_recover(t->job->comm) ? rescue_saves(t, status) : status;
    if (t->position.step >= t->steps)
        CT_TRY(ct_saver_export(t->saver, t->position, trains));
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
    free(t->origin.resumed);
    return status;
}
