#include "core/run/reference.h"

#include "core/run/reference_file.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { SECONDS_BETWEEN_SAVES = 120 };

static bool is_needed(const ct_job *job) { return job->spec->objective.info.needs_reference; }

/* ---- Which weights ---- */

static ct_hash_text text_of(uint64_t hash) {
    ct_hash_text made;
    snprintf(made.text, sizeof made.text, "%016llx", (unsigned long long)hash);
    return made;
}

/* A seed's weights also depend on their distributions. */
static ct_hash_text hash_start(const ct_plan *plan, const char *name) {
    uint64_t hash = XXH3_64bits(name, strlen(name));
    bool from_seed = ct_weights_name_is_of_seed(name);
    for (int32_t i = 0; from_seed && i < plan->parameter_count; i++) {
        float distribution[] = {plan->parameters[i]->mean, plan->parameters[i]->deviation};
        hash = XXH3_64bits_withSeed(distribution, sizeof distribution, hash);
    }
    return text_of(hash);
}

/* Hashes the start with all else that decides the scores, so that a file never mixes settings. */
static ct_hash_text hash_scores(const ct_layout *layout, ct_hash_text start) {
    const ct_adapter *adapter = &layout->adapter;
    CT_SCOPED char *all = ct_format("%s\n%s\n%s\n%s", start.text, ct_spec_precision(layout->spec),
                                    ct_model_identity(layout->model),
                                    adapter->opened ? adapter->ops->identity(adapter->self) : "");
    return text_of(XXH3_64bits(all, strlen(all)));
}

/* What `ctrain seed` wrote records no reference, and is itself the start. */
static ct_status take_record(ct_reference *r) {
    const ct_origin *origin = r->origin;
    const char *recorded = json_string_value(json_object_get(origin->progress, "reference"));
    const char *initial = json_string_value(json_object_get(origin->progress, "initial_weights"));
    r->on_device = !recorded && initial && origin->position.step == 0;
    if (recorded)
        snprintf(r->start.text, sizeof r->start.text, "%s", recorded);
    else if (r->on_device)
        r->start = hash_start(r->job->rank->plan, initial);
    else
        return ct_fail(CT_INVALID,
                       "%s was not trained against a reference, and the %s objective needs one; to "
                       "start from its weights, name it in model.weights and choose another "
                       "run.output",
                       origin->resumed, r->job->spec->objective.plugin->name);
    return CT_OK;
}

void ct_reference_record(const ct_reference *reference, json_t *progress) {
    if (*reference->start.text)
        json_object_set_new(progress, "reference", ct_json_text(reference->start.text));
}

static ct_status check_same_start(const ct_reference *r, ct_weights_name loaded) {
    if (!strcmp(hash_start(r->job->rank->plan, loaded.text).text, r->start.text))
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "the reference has yet to score some samples, and it is the model that the run "
                   "of %s started from, which this configuration's is not; name that in "
                   "model.weights, or start a new run from the checkpoint by naming it there",
                   r->origin->resumed);
}

static ct_status load_start(ct_reference *r) {
    ct_job *job = r->job;
    ct_origin start = {0};
    ct_status status = ct_load_start(job->rank->state, job->comm, &start);
    ct_weights_name name = start.initial_weights;
    ct_origin_free(&start);
    CT_TRY(status);
    CT_TRY(ct_comm_agree(job->comm, check_same_start(r, name)));
    r->on_device = true;
    return ct_rank_publish(job->rank);
}

ct_status ct_reference_open(ct_reference *reference, ct_job *job, const ct_origin *origin) {
    reference->job = job;
    reference->origin = origin;
    reference->on_device = !origin->resumed;
    if (!is_needed(job))
        return CT_OK;
    if (origin->resumed)
        CT_TRY(ct_comm_agree(job->comm, take_record(reference)));
    else
        reference->start = hash_start(job->rank->plan, origin->initial_weights.text);
    if (job->spec->fp8)
        ct_warn("in FP8 a sample's score depends on those packed with it, by enough to hide small "
                "changes from the reference; prefer run.precision = bf16");
    reference->key = hash_scores(job->rank->layout, reference->start);
    return ct_reference_file_read(job, reference->key.text);
}

/* ---- Scoring ---- */

static ct_status add_scores(ct_job *job, const ct_step_data *data) {
    ct_scores *scores = &job->rank->judge.references;
    CT_SCOPED double *found = NULL;
    CT_TRY(ct_job_score(job, data, &found));
    ct_status status = CT_OK;
    for (int64_t d = 0; d < data->judged_count && status == CT_OK; d++) {
        if (!isfinite(found[d]))
            status = ct_fail(CT_FAILED, "the reference's score of sample %lld is not finite",
                             (long long)data->judged[d].sample);
        else if (!ct_scores_find(scores, data->judged[d].key))
            CT_APPEND(scores->all, scores->count, (ct_score){data->judged[d].key, found[d]});
    }
    return ct_comm_agree(job->comm, status);
}

ct_status ct_reference_add(ct_job *job, const ct_step_data *data) {
    if (is_needed(job))
        CT_TRY(add_scores(job, data));
    ct_scores_sort(&job->rank->judge.references);
    return CT_OK;
}

static void save(ct_reference *r) {
    ct_scores_sort(&r->job->rank->judge.references);
    if (r->job->rank->plan->training && r->job->comm->world.rank == 0)
        ct_reference_file_write(r->job, r->key.text);
    r->saved = ct_now();
}

static ct_status score_step(ct_reference *r, const ct_step_data *data) {
    ct_job *job = r->job;
    if (!r->added) {
        ct_note("scoring the samples with the model as it is before step 1, the reference");
        r->began = r->saved = ct_now();
    }
    if (!r->on_device)
        CT_TRY(load_start(r));
    ct_job_set_timeout(job, CT_STEP_TIMEOUT);
    CT_TRY(add_scores(job, data));
    ct_job_set_timeout(job, CT_LONG_TIMEOUT);
    r->added += data->samples;
    enum { STOPS, SAVES };
    int64_t flags[] = {[STOPS] = r->must_stop && r->must_stop(r->context),
                       [SAVES] = ct_now() - r->saved > SECONDS_BETWEEN_SAVES};
    CT_TRY(ct_host_reduce(job->comm, flags, CT_COUNT(flags), CT_MAX));
    r->stopped = flags[STOPS];
    if (flags[SAVES]) {
        save(r);
        ct_note("the reference has scored %lld samples so far", (long long)r->added);
    }
    return CT_OK;
}

/* The samples that a walk has come to, so that later passes over them can be left out. */
typedef struct visits {
    bool *made; /* by the data plugin's index */
    int64_t left;
} visits;

/* Marks the step's samples, and says whether any needs scoring. */
static bool visit(const ct_job *job, const ct_step_data *data, visits *v) {
    bool unknown = false;
    for (int64_t d = 0; d < data->judged_count; d++)
        unknown |= !v->made[data->judged[d].sample] &&
                   !ct_scores_find(&job->rank->judge.references, data->judged[d].key);
    for (int64_t d = 0; d < data->judged_count; d++) {
        v->left -= !v->made[data->judged[d].sample];
        v->made[data->judged[d].sample] = true;
    }
    return unknown;
}

ct_status ct_reference_cover(ct_reference *reference, ct_feed *feed, int64_t cursor,
                             int64_t steps) {
    ct_job *job = reference->job;
    if (!feed || !is_needed(job))
        return CT_OK;
    const ct_walk *walk = ct_feed_walk(feed);
    CT_SCOPED bool *made = ct_allocate(walk->data.info.samples, sizeof *made);
    visits v = {made, 0};
    for (int32_t i = 0; i < walk->order.count; i++)
        v.left += walk->order.strands[i].samples;
    for (; steps > 0 && v.left > 0 && cursor < ct_feed_end(feed) && !reference->stopped; steps--) {
        const ct_step_data *data = NULL;
        CT_TRY(ct_comm_agree(job->comm, ct_feed_read(feed, cursor, &data)));
        if (visit(job, data, &v))
            CT_TRY(score_step(reference, data));
        cursor = data->next_cursor;
    }
    ct_scores_sort(&job->rank->judge.references);
    return CT_OK;
}

ct_status ct_reference_finish(ct_reference *reference) {
    ct_job *job = reference->job;
    const char *resumed = reference->origin->resumed;
    if (!reference->added)
        return CT_OK;
    save(reference);
    ct_note("the reference scored %lld samples in %.1f s", (long long)reference->added,
            ct_now() - reference->began);
    if (!resumed)
        return CT_OK;
    reference->on_device = false;
    CT_TRY(ct_load_to_resume(job->rank->state, job->comm, resumed, NULL));
    return ct_rank_publish(job->rank);
}
