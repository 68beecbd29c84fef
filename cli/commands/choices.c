/* ctrain eval --choices. Each choice is a sample, and the job scores it as it would for an
 * objective that judges samples; so the program brings a data plugin and an objective of its own.
 */
#include "cli/commands/eval.h"
#include "cli/commands/questions.h"
#include "lib/dataset/paths.h"

#include <ctrain/storage.h>

#include <math.h>
#include <stdio.h>

typedef struct exam {
    questions read; /* on the first rank */
    ct_origin origin;
    char *encoded;           /* as from questions_encode, on every rank */
    const int32_t **choices; /* where each starts in that */
    int64_t count;
    ct_feed *feed;
    double *scores; /* each choice's log-probability */
} exam;

/* ---- The two plugins ---- */

enum { TOKEN_COUNT, SCORED_COUNT, FIRST_TOKEN };

static exam *current; /* as `open` has no argument for it */

static ct_status open_choices(const ct_options *options, const ct_data_setup *setup,
                              ct_data_info *info, void **self) {
    (void)options, (void)setup;
    info->samples = current->count;
    *self = current;
    return CT_OK;
}

static void close_nothing(void *self) { (void)self; }

static void measure_choice(void *self, int64_t index, int64_t *length, int64_t *scored) {
    const int32_t *choice = ((const exam *)self)->choices[index];
    *length = choice[TOKEN_COUNT] - 1;
    *scored = choice[SCORED_COUNT];
}

static ct_status read_choice(void *self, int64_t index, const ct_sample *sample) {
    const int32_t *tokens = ((const exam *)self)->choices[index] + FIRST_TOKEN;
    int64_t length, scored;
    measure_choice(self, index, &length, &scored);
    for (int64_t t = 0; t < length; t++) {
        sample->inputs[t] = tokens[t];
        sample->targets[t] = t < length - scored ? CT_NO_TARGET : tokens[t + 1];
    }
    return CT_OK;
}

static ct_status open_scoring(const ct_options *options, ct_objective_info *info, void **self) {
    (void)options, (void)info, (void)self;
    return CT_OK;
}

static void judge_nothing(void *self, ct_judgement *sample) { (void)self, (void)sample; }

static const ct_plugin choices_data = {.name = "choices",
                                       .ops = CT_ARGS(ct_data_ops, .open = open_choices,
                                                      .close = close_nothing, .read = read_choice,
                                                      .measure = measure_choice)};
static const ct_plugin scoring = {.name = "choices",
                                  .ops = CT_ARGS(ct_objective_ops, .open = open_scoring,
                                                 .close = close_nothing, .judge = judge_nothing)};

/* ---- Scoring ---- */

static ct_status encode(const ct_spec *spec, const cli_arguments *arguments, const exam *e,
                        token_list *encoded) {
    const char *named = cli_value(arguments, "tokenizer");
    if (named)
        return questions_encode(&e->read, &named, 1, spec->sequence, encoded);
    bool of_data = ct_options_declare(spec->data, "tokenizer");
    const char *places[] = {e->origin.resumed,
                            of_data ? ct_option_text(spec->data, "tokenizer") : NULL, spec->weights,
                            spec->model_folder};
    return questions_encode(&e->read, places, CT_COUNT(places), spec->sequence, encoded);
}

static ct_status share_tokens(ct_job *job, const cli_arguments *arguments, exam *e) {
    token_list mine = {0};
    ct_status status = job->comm->world.rank == 0 ? encode(job->spec, arguments, e, &mine) : CT_OK;
    CT_SCOPED int32_t *ids = mine.ids;
    CT_SCOPED int64_t *ends = ct_allocate(job->comm->world.size, sizeof *ends);
    CT_TRY(ct_comm_agree(job->comm, status));
    CT_TRY(
        ct_host_gather(job->comm, -1, ids, mine.count * (int64_t)sizeof *ids, &e->encoded, ends));
    const int32_t *at = (const int32_t *)e->encoded, *end = (const int32_t *)(e->encoded + ends[0]);
    for (; at < end; at += FIRST_TOKEN + at[TOKEN_COUNT])
        CT_APPEND(e->choices, e->count, at);
    return CT_OK;
}

static ct_status score_choices(ct_job *job, exam *e) {
    current = e;
    job->spec->data_plugin = &choices_data;
    CT_TRY(ct_comm_agree(job->comm, ct_feed_open(job->rank->layout, CT_FEED_VALIDATION, &e->feed)));
    /* All of them, whatever train.validation_samples says. */
    ct_walk *walk = ct_feed_walk(e->feed);
    ct_order_free(&walk->order);
    ct_order_in_turn(&walk->order, &walk->data, NULL, INT64_MAX);
    e->scores = ct_allocate(e->count, sizeof *e->scores);
    ct_job_set_timeout(job, CT_STEP_TIMEOUT);
    for (int64_t cursor = 0; cursor < ct_feed_end(e->feed);) {
        const ct_step_data *data = NULL;
        CT_SCOPED double *found = NULL;
        CT_TRY(ct_comm_agree(job->comm, ct_feed_read(e->feed, cursor, &data)));
        CT_TRY(ct_job_score(job, data, &found));
        for (int64_t i = 0; i < data->samples; i++)
            e->scores[data->judged[i].sample] = found[i];
        cursor = data->next_cursor;
    }
    ct_job_set_timeout(job, CT_LONG_TIMEOUT);
    return CT_OK;
}

/* ---- Results, on the first rank ---- */

/* A tie goes to the earlier choice. */
static int32_t best_choice(const question *q, const double *scores, bool per_byte) {
    int32_t best = 0;
    double highest = -INFINITY;
    for (size_t c = 0; c < json_array_size(q->choices); c++) {
        double bytes = per_byte ? (double)json_string_length(json_array_get(q->choices, c)) : 1;
        if (scores[c] / bytes > highest) {
            highest = scores[c] / bytes;
            best = (int32_t)c;
        }
    }
    return best;
}

static ct_status write_scores(const exam *e, const char *url) {
    text_buffer text = {0};
    const double *score = e->scores;
    for (const question *q = e->read.all; q < e->read.all + e->read.count; q++) {
        json_t *list = json_array();
        for (size_t c = 0; c < json_array_size(q->choices); c++)
            json_array_append_new(list, json_real(*score++));
        json_auto_t *object = json_pack("{so si}", "log_probabilities", list, "answer", q->answer);
        CT_SCOPED char *line = json_dumps(object, JSON_REAL_PRECISION(9));
        text_add(&text, line);
        text_add(&text, "\n");
    }
    CT_SCOPED char *bytes = text.bytes;
    return ct_storage_write(url, bytes, text.length);
}

static ct_status report(const exam *e, const char *scores_url) {
    int64_t by_sum = 0, by_byte = 0;
    const double *scores = e->scores;
    for (const question *q = e->read.all; q < e->read.all + e->read.count; q++) {
        for (size_t c = 0; c < json_array_size(q->choices); c++)
            if (!isfinite(scores[c]))
                return ct_fail(CT_FAILED, "%s: the score of choice %zu is not finite", q->place, c);
        by_sum += best_choice(q, scores, false) == q->answer;
        by_byte += best_choice(q, scores, true) == q->answer;
        scores += json_array_size(q->choices);
    }
    double count = (double)e->read.count;
    printf("accuracy %.4f  per-byte accuracy %.4f  (%lld questions, step %lld)\n",
           (double)by_sum / count, (double)by_byte / count, (long long)e->read.count,
           (long long)e->origin.position.step);
    fflush(stdout);
    return scores_url ? write_scores(e, scores_url) : CT_OK;
}

static ct_status check_scores_file(const char *url) {
    if (url && file_exists(url, NULL) == CT_OK)
        return ct_fail(CT_INVALID, "--scores %s already exists, and is never overwritten", url);
    return CT_OK;
}

static ct_status sit(ct_job *job, const cli_arguments *arguments, exam *e) {
    ct_objective *objective = &job->spec->objective;
    bool first = job->comm->world.rank == 0;
    const char *scores = cli_value(arguments, "scores");
    CT_TRY(ct_comm_agree(job->comm, first ? check_scores_file(scores) : CT_OK));
    CT_TRY(ct_comm_agree(
        job->comm, first ? questions_read(cli_value(arguments, "choices"), &e->read) : CT_OK));
    ct_objective_close(objective);
    objective->plugin = &scoring;
    CT_TRY(ct_objective_open(objective));
    CT_TRY(eval_plan(job));
    CT_TRY(eval_start(job, NULL, &e->origin));
    CT_TRY(share_tokens(job, arguments, e));
    CT_TRY(score_choices(job, e));
    return ct_comm_agree(job->comm, first ? report(e, scores) : CT_OK);
}

ct_status eval_choices(ct_job *job, const cli_arguments *arguments) {
    exam e = {0};
    ct_status status = sit(job, arguments, &e);
    current = NULL;
    ct_feed_close(e.feed);
    ct_origin_free(&e.origin);
    questions_free(&e.read);
    free(e.encoded);
    free(e.choices);
    free(e.scores);
    return status;
}
