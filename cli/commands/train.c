/* ctrain train: the summary, a line for each step, and the signals that end a run with a save. */
#include "cli/console.h"
#include "cli/run.h"

#include "core/ports/device.h"
#include "core/run/trainer.h"

#include <math.h>
#include <stdlib.h>

static volatile sig_atomic_t stop_requested;
static double typical_seconds; /* of a step */

static void request_stop(int signal_number) {
    /* A second Ctrl-C means now. */
    if (signal_number == SIGINT)
        signal(SIGINT, SIG_DFL);
    stop_requested = 1;
}

static bool is_first(const ct_trainer *t) { return t->job->comm->world.rank == 0; }

static void print_summary(const ct_trainer *t) {
    static const char *const recomputes[] = {"", ", selective recomputation",
                                             ", full recomputation"};
    const ct_job *job = t->job;
    const ct_spec *spec = job->spec;
    const ct_plan *plan = job->rank->plan;
    CT_SCOPED char *layout = ct_spec_axis_sizes(spec);
    console_line("model       %s, %s parameters: %d layers of width %lld, %d heads (%d kv), "
                 "vocabulary %lld",
                 spec->model_plugin->name,
                 ct_figure_count((double)ct_plan_parameter_total(plan)).text, plan->unit_count - 2,
                 (long long)plan->hidden, plan->heads, plan->kv_heads, (long long)plan->vocabulary);
    console_line("device      %s (%s), %s%s", job->device->plugin->name,
                 ct_device_describe(job->device)->description,
                 spec->fp8 ? "fp8" : ct_dtype_name(spec->dtype), recomputes[spec->recompute]);
    if (spec->ranks > 1)
        console_line("layout      %s: %d ranks over %s", layout, spec->ranks,
                     job->comm->plugin->name);
    console_line("data        %s: %s; %lld samples an epoch", spec->data_plugin->name,
                 ct_feed_describe(t->feed)->description,
                 (long long)ct_feed_describe(t->feed)->samples);
    console_line("batch       %lld samples of up to %lld tokens, for %lld steps",
                 (long long)spec->global_batch, (long long)spec->sequence, (long long)t->steps);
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
    if (is_first(t))
        print_summary(t);
}

static void stepped(const ct_trainer *t, const ct_step_report *step) {
    if (!is_first(t))
        return;
    int64_t done = t->position.step - t->origin.position.step;
    typical_seconds += (step->seconds - typical_seconds) / (double)ct_min(ct_max(1, done - 1), 50);
    double speed = (double)step->tokens / step->seconds;
    ct_figure left = console_duration(typical_seconds * (double)(t->last_step - t->position.step));
    console_line("step %lld/%lld  loss %.4f  grad %.3f  lr %.2e  %s tok  %s tok/s (%s/device)  "
                 "%s seen  mfu %.1f%%  %s  %s left",
                 (long long)t->position.step, (long long)t->steps, step->loss, step->norm,
                 step->rate, ct_figure_count((double)step->tokens).text,
                 ct_figure_count(speed).text, ct_figure_count(speed / t->job->spec->ranks).text,
                 ct_figure_count((double)t->position.tokens).text, 100 * step->mfu,
                 ct_figure_bytes((double)t->job->peak_bytes).text, left.text);
    CT_SCOPED char *text = ct_format("%s left", left.text);
    console_bar(text, (double)t->position.step / (double)t->steps);
}

static void validated(const ct_trainer *t, double loss) {
    if (is_first(t))
        console_line("step %lld/%lld  validation loss %.4f  perplexity %.2f",
                     (long long)t->position.step, (long long)t->steps, loss, exp(loss));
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
    if (step == t->origin.position.step)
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
    if (is_first(&trainer))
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
