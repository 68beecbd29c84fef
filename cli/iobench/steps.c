/* One trial: the checks before it, and the trainer's loop with a wait for the compute. */
#include "cli/iobench/iobench.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

void wait_until(double time) {
    for (double left; (left = time - ct_now()) > 0;)
        nanosleep(&(struct timespec){(time_t)left, (long)(fmod(left, 1) * 1e9)}, NULL);
}

/* The most checkpoints that exist at once, the one being written included. */
static int64_t most_at_once(const trial *t) {
    const ct_options *options = t->spec->checkpoint;
    int64_t every = ct_option_int(options, "every"), keep = ct_option_int(options, "keep");
    int64_t keep_every = ct_option_int(options, "keep_every");
    int64_t saves = every ? ct_divide_up(t->steps, every) : 1, count = keep + 1;
    if (!keep || saves <= count)
        return saves;
    int64_t divisor = every;
    for (int64_t other = keep_every, rest; other; divisor = other, other = rest)
        rest = divisor % other;
    return count + (keep_every ? (saves - count) / (keep_every / divisor) : 0);
}

static ct_status check_room(const trial *t, int64_t checkpoints) {
    int64_t bytes, needed;
    CT_TRY(ct_comm_agree(t->comm, share_bytes(t, t->rank->plan->rank, &bytes)));
    CT_TRY(ct_host_reduce(t->comm, &bytes, 1, CT_SUM));
    if (__builtin_mul_overflow(bytes, checkpoints, &needed))
        needed = INT64_MAX;
    CT_SCOPED char *what = checkpoints == 1
                               ? ct_format("a checkpoint takes")
                               : ct_format("%lld checkpoints at once take", (long long)checkpoints);
    const char *advice = checkpoints == 1 ? "set checkpoint.directory, or play fewer iobench.ranks"
                                          : "lower checkpoint.keep, or play fewer iobench.ranks";
    return ct_comm_agree(t->comm, trial_leads(t) && bytes
                                      ? folder_check_room(t->directory, needed, what, advice)
                                      : CT_OK);
}

static ct_status choose_directory(trial *t) {
    if (!t->spec->format)
        return CT_OK;
    CT_TRY(folders_choose(t, &t->directory));
    CT_SCOPED char *probe = ct_format("%s/probe-iobench", t->directory);
    if (ct_storage_write(probe, "", 0) != CT_OK)
        return ct_fail_in(CT_INVALID, "checkpoints cannot be written");
    return ct_storage_remove(probe);
}

static ct_status set_up(trial *t) {
    ct_comm *comm = t->comm;
    CT_TRY(ct_comm_agree(comm, ct_rank_plan(t->spec, t->played[comm->world.rank], &t->rank)));
    CT_TRY(ct_comm_agree(comm, trial_leads(t) ? choose_directory(t) : CT_OK));
    CT_TRY(ct_host_broadcast_text(comm, 0, &t->directory));
    /* Once before the data, which may take long to generate, and once with it in place. */
    CT_TRY(check_room(t, 1));
    CT_TRY(dataset_prepare(t));
    CT_TRY(ct_comm_agree(comm, ct_feed_open(t->rank->layout, CT_FEED_TRAINING, &t->feed)));
    t->steps = ct_min(ct_walk_steps(ct_feed_walk(t->feed), 0, ct_spec_limit(t->spec, "max_tokens"),
                                    ct_spec_limit(t->spec, "steps")),
                      ct_spec_limit(t->spec, "stop_at_step"));
    CT_TRY(ct_host_reduce(comm, &t->steps, 1, CT_MIN));
    CT_TRY(check_room(t, most_at_once(t)));
    ct_note("%lld steps on %d of %d ranks, over %s", (long long)t->steps, t->players,
            t->spec->ranks, ct_feed_describe(t->feed)->description);
    return CT_OK;
}

typedef struct tally {
    ct_position position;
    double samples;             /* the job's */
    double own_samples, tokens; /* this player's */
    double waited, seconds;     /* for data, and in steps */
    /* Without the first step after the start or a save, which DLIO leaves out. */
    double steady_steps, steady_seconds;
} tally;

static void count_step(const trial *t, const ct_step_data *data, tally *so_far) {
    int64_t samples = ct_min(t->spec->global_batch, data->next_cursor - so_far->position.samples);
    double tokens = 0;
    for (int32_t m = 0; m < data->micro_batch_count; m++)
        for (int32_t d = 0; d < data->micro_batches[m].document_count; d++)
            tokens += data->micro_batches[m].documents[d];
    so_far->samples += (double)samples;
    so_far->own_samples += (double)samples * tokens / (double)ct_max(1, data->tokens);
    so_far->tokens += tokens;
    so_far->position.updates = ++so_far->position.step;
    so_far->position.tokens += data->tokens;
    so_far->position.samples = data->next_cursor;
}

/* As in training, the next step's data is taken while this one computes, and the ranks meet at the
 * end. `*saving` comes back as whether any is still writing. */
static ct_status take_step(trial *t, saver *s, const ct_step_data **data, tally *so_far,
                           bool *saving) {
    double computed = ct_now() + ct_option_real(t->options, "compute_time");
    count_step(t, *data, so_far);
    ct_status status = so_far->position.step < t->steps
                           ? ct_feed_read(t->feed, so_far->position.samples, data)
                           : CT_OK;
    CT_SCOPED char *fault = status == CT_OK ? NULL : ct_format("%s", ct_error());
    so_far->waited += fmax(0, ct_now() - computed);
    wait_until(computed);
    int64_t flags[] = {saver_busy(s), status != CT_OK};
    CT_TRY(ct_host_reduce(t->comm, flags, CT_COUNT(flags), CT_MAX));
    *saving = flags[0];
    return flags[1] ? ct_comm_agree(t->comm, fault ? ct_fail(status, "%s", fault) : CT_OK) : CT_OK;
}

static void record(trial *t, const tally *all, double seconds) {
    double compute = ct_option_real(t->options, "compute_time");
    t->job[SAMPLE_RATE] = all->samples / all->seconds;
    t->mine[SAMPLE_RATE] = all->own_samples / all->seconds;
    t->mine[READ_RATE] = all->tokens * (double)t->token_bytes / all->seconds;
    t->mine[DATA_WAIT] = all->waited;
    if (compute > 0 && all->steady_steps > 0)
        t->mine[UTILIZATION] = 100 * compute * all->steady_steps / all->steady_seconds;
    if (compute > 0)
        t->mine[OVERALL_UTILIZATION] = 100 * compute * (double)t->steps / seconds;
}

static ct_status run_steps(trial *t, saver *s) {
    int64_t every = t->spec->format ? ct_option_int(t->spec->checkpoint, "every") : 0;
    const ct_step_data *data = NULL;
    double started = ct_now();
    ct_status status = ct_feed_read(t->feed, 0, &data);
    tally so_far = {.waited = ct_now() - started};
    CT_TRY(ct_comm_agree(t->comm, status));
    so_far.seconds = ct_now() - started;
    for (bool steady = false, saving, last = false; !last;) {
        double began = ct_now();
        CT_TRY(take_step(t, s, &data, &so_far, &saving));
        double seconds = ct_now() - began;
        so_far.seconds += seconds;
        so_far.steady_seconds += steady ? seconds : 0;
        so_far.steady_steps += steady;
        last = so_far.position.step >= t->steps;
        steady = !last && (!every || so_far.position.step % every);
        if (!saving)
            CT_TRY(saver_advance(s));
        if (!steady)
            CT_TRY(saver_save(s, so_far.position, last));
    }
    record(t, &so_far, ct_now() - started);
    return CT_OK;
}

ct_status trial_run(trial *t) {
    saver *s = NULL;
    CT_TRY(set_up(t));
    ct_status status = saver_open(t, &s);
    status = status == CT_OK ? run_steps(t, s) : status;
    saver_close(s);
    CT_TRY(status);
    return t->saves && ct_option_bool(t->options, "read_back") ? trial_read_back(t) : CT_OK;
}
