/* ctrain train: the summary, a line for each step, and the signals that end a run with a save. */
#include "cli/commands/figures.h"
#include "cli/console.h"
#include "cli/run.h"

#include "core/ports/device.h"
#include "core/run/trainer.h"
#include "lib/common/buffer.h"
#include "lib/common/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile sig_atomic_t stop_requested;
static double typical_seconds; /* of a step */

static void request_stop(int signal_number) {
    /* A second Ctrl-C means now. */
    if (signal_number == SIGINT)
        signal(SIGINT, SIG_DFL);
    stop_requested = 1;
}

/* The passes are those that the whole run will have made by its last step. */
static void print_data(const ct_trainer *t) {
    const ct_walk *walk = ct_feed_walk(t->feed);
    const ct_order *order = &walk->order;
    int64_t end = ct_walk_after(walk, t->position.samples, t->steps - t->position.step);
    CT_SCOPED int64_t *cursors = ct_order_cursors(order, end);
    console_line("data        %s: %s; %lld samples an epoch", t->job->spec->data_plugin->name,
                 walk->data.info.description, (long long)order->epoch);
    for (int32_t i = 0; i < order->count; i++) {
        const ct_dataset_source *source = &walk->data.sources[i];
        const ct_strand *strand = &order->strands[i];
        double used = (double)strand->samples / (double)source->samples;
        console_line("            %5.1f%% %s: %s tokens, %.4g passes",
                     100.0 * (double)strand->share / (double)order->epoch, source->label,
                     ct_figure_count(used * (double)source->tokens).text,
                     strand->samples ? (double)cursors[i] / (double)strand->samples : 0);
    }
}

static void print_summary(const ct_trainer *t) {
    static const char *const recomputes[] = {"", ", selective recomputation",
                                             ", full recomputation"};
    const ct_job *job = t->job;
    const ct_spec *spec = job->spec;
    const ct_plan *plan = job->rank->plan;
    double trained = (double)ct_plan_trained_total(plan);
    CT_SCOPED char *layout = ct_spec_axis_sizes(spec);
    json_auto_t *config = json_loads(ct_model_config(job->rank->layout->model), 0, NULL);
    const char *family = member_text(config, "model_type");
    console_line("model       %s, %s parameters: %d layers of width %lld, %d heads (%d kv), "
                 "vocabulary %lld",
                 family ? family : spec->model_plugin->name,
                 ct_figure_count((double)ct_plan_parameter_total(plan)).text, plan->unit_count - 2,
                 (long long)plan->hidden, plan->heads, plan->kv_heads, (long long)plan->vocabulary);
    if (job->rank->state->view)
        console_line("training    %s%s%s parameters (%.2f%%)",
                     spec->adapter.plugin ? spec->adapter.plugin->name : "",
                     spec->adapter.plugin ? ", " : "", ct_figure_count(trained).text,
                     100 * trained / (double)ct_plan_parameter_total(plan));
    console_line("device      %s (%s), %s%s", job->device->plugin->name,
                 ct_device_describe(job->device)->description, ct_spec_precision(spec),
                 recomputes[spec->recompute]);
    if (spec->ranks > 1)
        console_line("layout      %s: %d ranks over %s", layout, spec->ranks,
                     job->comm->plugin->name);
    print_data(t);
    console_line("batch       %lld samples of up to %s tokens, for %lld steps",
                 (long long)spec->global_batch, cli_sample_size(spec).text, (long long)t->steps);
    if (strcmp(spec->objective.plugin->name, CT_DEFAULT_OBJECTIVE) != 0)
        console_line("objective   %s", spec->objective.plugin->name);
    if (strcmp(spec->optimizer_plugin->name, CT_DEFAULT_OPTIMIZER) != 0)
        console_line("optimizer   %s", spec->optimizer_plugin->name);
    console_line("memory      %s%s", ct_figure_bytes((double)job->peak_bytes).text,
                 spec->ranks > 1 ? " on the largest rank" : "");
    console_line("output      %s, %s checkpoints", ct_option_text(spec->run, "output"),
                 spec->format ? spec->format->name : "no");
    if (t->origin.resumed)
        console_line("resuming    %s at step %lld", t->origin.resumed, (long long)t->position.step);
    else if (spec->weights)
        console_line("weights     %s", spec->weights);
}

static void started(const ct_trainer *t) {
    launch_on_stop_signals(request_stop);
    if (ct_trainer_is_first(t))
        print_summary(t);
}

/* Fields go, from the last, until the line fits. */
static void print_step(const ct_trainer *t, const ct_step_report *step, const char *left) {
    enum { WIDTH = 100, FIELD_BYTES = 48, OBJECTIVE_FIELDS = 2 };
    const ct_objective *objective = &t->job->spec->objective;
    char fields[OBJECTIVE_FIELDS + 5][FIELD_BYTES];
    int count = 0;
    for (int i = 0; i < ct_min(objective->metric_count, OBJECTIVE_FIELDS); i++)
        snprintf(fields[count++], FIELD_BYTES, "  %s %s", objective->info.metrics[i],
                 cli_decimals(step->metrics[i], 3).text);
    snprintf(fields[count++], FIELD_BYTES, "  grad %s", cli_decimals(step->norm, 3).text);
    snprintf(fields[count++], FIELD_BYTES, "  lr %.2e", step->rate);
    snprintf(fields[count++], FIELD_BYTES, "  %s tok/s",
             ct_figure_count((double)step->tokens / step->seconds).text);
    snprintf(fields[count++], FIELD_BYTES, "  mfu %.1f%%", 100 * step->mfu);
    snprintf(fields[count++], FIELD_BYTES, "  %s seen",
             ct_figure_count((double)t->position.tokens).text);
    CT_SCOPED char *start = ct_format("step %lld/%lld  loss %s", (long long)t->position.step,
                                      (long long)t->steps, cli_decimals(step->loss, 4).text);
    text_buffer line = {0};
    text_add(&line, start);
    for (int i = 0; i < count; i++) {
        if (line.length + strlen(fields[i]) + strlen("  ") + strlen(left) > WIDTH)
            break;
        text_add(&line, fields[i]);
    }
    console_line("%s  %s", line.bytes, left);
    free(line.bytes);
}

static void stepped(const ct_trainer *t, const ct_step_report *step) {
    if (!ct_trainer_is_first(t))
        return;
    int64_t done = t->position.step - t->origin.position.step;
    typical_seconds += (step->seconds - typical_seconds) / (double)ct_min(ct_max(1, done - 1), 50);
    CT_SCOPED char *left = ct_format(
        "%s left",
        console_duration(typical_seconds * (double)(t->last_step - t->position.step)).text);
    if (done == 1 || t->position.step == t->last_step ||
        t->position.step % ct_option_int(t->job->spec->log, "every") == 0)
        print_step(t, step, left);
    console_bar(left, (double)t->position.step / (double)t->steps);
}

static void validated(const ct_trainer *t, const ct_validation *result) {
    const ct_spec *spec = t->job->spec;
    for (int32_t i = 0; ct_trainer_is_first(t) && i < result->losses; i++) {
        const ct_metric *loss = &result->metrics[i];
        const char *source = strchr(loss->name, '/');
        CT_SCOPED char *more = NULL;
        if (!spec->objective.judge)
            more = ct_format("  perplexity %s", cli_decimals(exp(loss->value), 2).text);
        else if (!source)
            more = cli_objective_metrics(spec, result);
        console_line("step %lld/%lld  validation loss %s%s%s%s", (long long)t->position.step,
                     (long long)t->steps, cli_decimals(loss->value, 4).text, more ? more : "",
                     source ? "  on " : "", source ? source + 1 : "");
    }
}

static const char *how_to_go_on(const ct_spec *spec) {
    if (!spec->format)
        return ", with nothing saved";
    if (ct_option_is(spec->checkpoint, "resume", "never"))
        return "; to go on, set checkpoint.resume = auto";
    return "; run it again to resume";
}

static void print_ending(const ct_trainer *t, double seconds) {
    const ct_spec *spec = t->job->spec;
    long long step = t->position.step;
    console_bar(NULL, 0);
    if (t->packed_rows && ((const ct_data_ops *)spec->data_plugin->ops)->measure)
        console_line(
            "packing efficiency %.1f%%: the share of rows, waits for fuller ranks included, "
            "that held tokens",
            100.0 * (double)t->packed_tokens / (double)t->packed_rows);
    if (t->best.step >= 0)
        console_line("best validation loss %s, at step %lld%s", cli_decimals(t->best.loss, 4).text,
                     (long long)t->best.step, t->best.step ? "" : ": training made it no better");
    if (t->ended_early && ct_best_is_out_of_patience(&t->best, spec))
        console_line("ended at step %lld of %lld, after %lld validations with no better loss", step,
                     (long long)t->steps, (long long)t->best.since);
    else if (t->ended_early)
        console_line("ended at step %lld of %lld, as a log asked", step, (long long)t->steps);
    else if (t->reference.stopped)
        console_line("stopped while the reference scored the samples; run it again to go on");
    else if (t->owes_validation && t->interrupted)
        console_line("stopped at step %lld of %lld, before its validation%s", step,
                     (long long)t->steps, how_to_go_on(spec));
    else if (step == t->origin.position.step)
        console_line("nothing to do: the run has already reached step %lld", step);
    else if (step < t->steps)
        console_line("stopped at step %lld of %lld%s", step, (long long)t->steps,
                     how_to_go_on(spec));
    else
        console_line("finished %lld steps in %s", step, console_duration(seconds).text);
}

/* Other launchers know neither when the job first began nor what status 75 means. */
static void advise_on_restarts(const ct_spec *spec) {
    const char *launcher = launch_restarted_by();
    if (launcher && ct_option_is(spec->checkpoint, "resume", "never"))
        ct_warn("%s has restarted this job, and checkpoint.resume = never takes it back to step 1 "
                "each time; set checkpoint.resume = auto to go on from the last save",
                launcher);
    if (launch_restarts_after_stop() && ct_option_real(spec->train, "time_limit") > 0)
        ct_warn("torchrun takes a stop at train.time_limit for a failure, and will start the run "
                "again with a fresh limit; pass --max-restarts 0 to end there");
}

static double launched; /* by ct_now */

static ct_status train(ct_job *job, cli_arguments *arguments) {
    ct_observer observer = {.started = started,
                            .stepped = stepped,
                            .validated = validated,
                            .stop = &stop_requested,
                            .launched = launched,
                            .restarted_after =
                                getenv("CTRAIN_RESTARTS") ? (int64_t)cli_launch_time() : 0};
    ct_trainer trainer;
    advise_on_restarts(job->spec);
    CT_TRY(ct_train(job, &observer, &trainer));
    if (ct_trainer_is_first(&trainer))
        print_ending(&trainer, ct_now() - launched);
    arguments->exit_status = trainer.interrupted ? EXIT_REQUEUE : EXIT_DONE;
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    launched = ct_now() - cli_seconds_since_launch();
    return cli_run_on_ranks(arguments, &(cli_work){CT_FOR_TRAINING, train, .restartable = true});
}

const cli_command cli_train_command = {
    "train",
    .summary = "Train; the command's name may be left out.\n"
               "Starts its own ranks on this host when the layout needs several and no launcher "
               "did,\nand resumes from the newest checkpoint in the output.",
    .takes_config = true, .run = run};
