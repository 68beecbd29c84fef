/* The trainer's order of saving, timed. There is no state to copy, so a background writer makes its
 * bytes as it goes, and a wait stands in for the snapshot. */
#include "cli/iobench/iobench.h"

#include "lib/common/task.h"
#include "lib/dataset/paths.h"

#include <stdlib.h>

struct saver {
    trial *t;
    ct_companions companions;
    int64_t share_bytes;
    int64_t *saved; /* the steps, oldest first */
    int64_t saved_count;

    background_task task; /* writing, and then the commit */

    /* The save under way. */
    ct_save_setup setup;
    json_t *mine, *all; /* receipts */
    bool writing, in_background;
    double began;

    /* Seconds, summed over the saves. */
    double stalled, written, committed;
    double occupied;      /* by the slowest rank's writing, and by the commit */
    int64_t microseconds; /* of the latest writing: this rank's, then the slowest's */
};

ct_status saver_open(trial *t, saver **opened) {
    saver *s = *opened = ct_allocate(1, sizeof *s);
    s->t = t;
    ct_status status = share_bytes(t, t->rank->plan->rank, &s->share_bytes);
    if (status == CT_OK && trial_leads(t))
        status = ct_companions_read(ct_feed_describe(t->feed)->tokenizer, t->spec->model_folder,
                                    &s->companions);
    return ct_comm_agree(t->comm, status);
}

void saver_close(saver *s) {
    if (!s)
        return;
    task_discard(&s->task);
    ct_companions_free(&s->companions);
    json_decref(s->mine);
    json_decref(s->all);
    free(s->saved);
    free(s);
}

static ct_status write_mine(void *argument) {
    saver *s = argument;
    CT_TRY(shares_write(s->t, &s->setup, s->mine));
    s->written += ct_now() - s->began;
    s->microseconds = (int64_t)(1e6 * (ct_now() - s->began));
    return CT_OK;
}

/* Each save pushes one out of the newest `keep`. */
static ct_status prune(saver *s) {
    int64_t keep = ct_option_int(s->t->spec->checkpoint, "keep");
    int64_t keep_every = ct_option_int(s->t->spec->checkpoint, "keep_every");
    CT_APPEND(s->saved, s->saved_count, s->setup.position.step);
    if (!keep || s->saved_count <= keep)
        return CT_OK;
    int64_t step = s->saved[s->saved_count - keep - 1];
    CT_SCOPED char *url = ct_format("%s/step-%lld", s->t->directory, (long long)step);
    return keep_every && step % keep_every == 0 ? CT_OK : folder_remove(url);
}

static ct_status commit(void *argument) {
    saver *s = argument;
    trial *t = s->t;
    CT_SCOPED char *manifest = ct_format("%s/" CT_MANIFEST_NAME, s->setup.url);
    int64_t manifest_bytes = 0;
    double began = ct_now();
    if (trial_is_whole(t))
        CT_TRY(folder_commit(t, &s->setup, s->all));
    double seconds = ct_now() - s->began, committing = ct_now() - began;
    if (trial_is_whole(t))
        CT_TRY(file_exists(manifest, &manifest_bytes));
    json_t *files = json_object_get(s->all, "files");
    s->committed += seconds;
    s->occupied += 1e-6 * (double)s->microseconds + committing;
    t->job[SAVE_BYTES] = (double)(files_bytes(files) + manifest_bytes);
    t->job[SAVE_FILES] = (double)(json_object_size(files) + trial_is_whole(t));
    ct_note("wrote %s (%s in %.2f s)", s->setup.url, ct_figure_bytes(t->job[SAVE_BYTES]).text,
            seconds);
    return prune(s);
}

static ct_status end_writing(saver *s) {
    if (!s->writing)
        return CT_OK;
    s->writing = false;
    CT_TRY(ct_comm_agree(s->t->comm, task_join(&s->task)));
    CT_TRY(ct_host_reduce(s->t->comm, &s->microseconds, 1, CT_MAX));
    CT_TRY(ct_receipts_gather(s->t->comm, s->all, s->mine));
    if (trial_leads(s->t))
        task_start(&s->task, commit, s, s->in_background);
    return s->in_background ? CT_OK : ct_comm_agree(s->t->comm, task_join(&s->task));
}

ct_status saver_advance(saver *s) {
    double began = ct_now();
    CT_TRY(end_writing(s));
    s->stalled += ct_now() - began;
    return CT_OK;
}

bool saver_busy(const saver *s) { return s->writing && s->task.running; }

static ct_status begin(saver *s, ct_position position, bool last) {
    trial *t = s->t;
    const ct_options *options = t->spec->checkpoint;
    free(t->newest);
    json_decref(s->mine);
    json_decref(s->all);
    s->mine = json_pack("{s{}}", "files");
    s->all = json_object();
    s->setup = trial_save_setup(t);
    s->setup.url = t->newest = ct_format("%s/step-%lld", t->directory, (long long)position.step);
    s->setup.position = position;
    s->setup.serial = ++t->saves;
    s->setup.companions = &s->companions;
    s->in_background = !last && ct_option_bool(options, "async");
    s->began = ct_now();
    CT_TRY(ct_comm_agree(t->comm, trial_leads(t) ? folder_mark(t->newest) : CT_OK));
    if (s->in_background)
        wait_until(ct_now() +
                   (double)s->share_bytes / (double)ct_option_int(t->options, "copy_rate"));
    s->writing = true;
    task_start(&s->task, write_mine, s, s->in_background);
    return s->in_background ? CT_OK : end_writing(s);
}

static void record(const saver *s, double stall) {
    trial *t = s->t;
    t->written = json_incref(json_object_get(s->mine, "files"));
    t->mine[SAVE_BYTES] = (double)files_bytes(t->written);
    t->mine[SAVE_FILES] = (double)json_object_size(t->written);
    t->mine[STALL] = stall;
    if (json_object_size(t->written)) {
        t->mine[DURABLE] = s->written / (double)t->saves;
        t->mine[WRITE_RATE] = t->mine[SAVE_BYTES] / t->mine[DURABLE];
    }
    if (trial_leads(t)) {
        t->job[DURABLE] = s->committed / (double)t->saves;
        t->job[WRITE_RATE] = t->job[SAVE_BYTES] * (double)t->saves / s->occupied;
    }
}

ct_status saver_save(saver *s, ct_position position, bool last) {
    if (!s->t->spec->format)
        return CT_OK;
    double began = ct_now();
    CT_TRY(end_writing(s));
    CT_TRY(ct_comm_agree(s->t->comm, task_join(&s->task)));
    /* A run always waits for its last save, whose stall so says nothing of the others'. */
    double earlier = s->stalled + ct_now() - began;
    CT_TRY(begin(s, position, last));
    s->stalled += ct_now() - began;
    if (last)
        record(s, s->t->saves > 1 ? earlier / (double)(s->t->saves - 1) : s->stalled);
    return CT_OK;
}
