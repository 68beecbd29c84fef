#include "core/run/advice.h"

#include "core/stored/tokenizer.h"
#include "lib/common/model_config.h"

#include <string.h>

static void advise_on_schedule(const ct_trainer *t) {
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

/* The checkpoint's run's length, and where its decay started or 0. Release 1 recorded neither, but
 * its settings tell if they give the steps. */
static long long old_decay_start(const ct_origin *origin, int64_t *steps) {
    *steps = json_integer_value(json_object_get(origin->progress, "steps"));
    if (origin->progress || !origin->config)
        return json_integer_value(json_object_get(origin->progress, "decay_start"));
    CT_SCOPED char *schedule = ct_config_recorded(origin->config, "optimizer", "schedule");
    int64_t length = ct_config_recorded_int(origin->config, "optimizer", "decay_steps");
    *steps = ct_config_recorded_int(origin->config, "train", "steps");
    if (!schedule || strcmp(schedule, "wsd") != 0)
        return 0;
    return *steps - (length ? length : ct_divide_up(*steps, 10));
}

/* A run is best extended from where its rate had not yet fallen. */
static void advise_on_extension(const ct_trainer *t) {
    const ct_origin *origin = &t->origin;
    int64_t steps;
    long long start = old_decay_start(origin, &steps);
    if (start < 1 || origin->position.step <= start ||
        (t->steps <= steps && t->decay_start <= start))
        return;
    const char *slash = strrchr(origin->resumed, '/');
    CT_SCOPED char *url = ct_format("%.*sstep-%lld", slash ? (int)(slash + 1 - origin->resumed) : 0,
                                    origin->resumed, start);
    ct_manifest manifest;
    bool kept = ct_manifest_read(url, &manifest) == CT_OK;
    ct_manifest_free(&manifest);
    ct_warn("the rate had been falling since step %lld, and will now jump back up; to extend the "
            "run from before the decay, set checkpoint.resume %s %s",
            start, kept ? "=" : "to a copy, if you have one, of", url);
}

static void advise_on_idle_run(const ct_trainer *t) {
    long long asked = ct_spec_limit(t->job->spec, "steps");
    if (t->position.step > asked)
        ct_warn("%s is past train.steps = %lld; for that step's weights, name its checkpoint in "
                "checkpoint.resume",
                t->origin.resumed, asked);
}

/* NULL if the unit has no such matrix. */
static const ct_parameter *vocabulary_matrix(const ct_unit *unit) {
    for (int32_t i = 0; i < unit->parameter_count; i++)
        if (unit->parameters[i]->row_role == CT_ROLE_VOCABULARY && !unit->parameters[i]->added)
            return unit->parameters[i];
    return NULL;
}

/* A base model's rows for a chat's tokens are untrained, and alike, so a frozen head cannot single
 * one out. So are the rows that a vocabulary has grown by. */
static void advise_on_frozen_rows(const ct_trainer *t) {
    const ct_spec *spec = t->job->spec;
    const ct_plan *plan = t->job->rank->plan;
    const ct_parameter *head = vocabulary_matrix(plan->units[plan->unit_count - 1]);
    const ct_parameter *embedding = vocabulary_matrix(plan->units[0]);
    if (spec->adapter.plugin && !spec->weights)
        ct_warn("the adapter trains over frozen random weights, as model.weights is not set");
    if (!head || !embedding || !spec->weights)
        return;
    const char *way_out = spec->adapter.plugin
                              ? "train the head and the embedding whole, as with [adapter] train = "
                                "embed_tokens, lm_head"
                              : "leave the head and the embedding out of train.freeze";
    json_auto_t *config = json_loads(spec->model_config ? spec->model_config : "{}", 0, NULL);
    long long had = json_integer_value(json_object_get(model_config_text(config), "vocab_size"));
    ct_save_setup setup = ct_saver_export_setup(t->saver, t->position);
    CT_SCOPED char *stop = head->frozen
                               ? ct_tokenizer_new_stop(setup.companions, spec->model_folder,
                                                       model_config_get(config, "eos_token_id"))
                               : NULL;
    if (stop)
        ct_warn("replies end with %s, which the base model does not stop at, and the head is "
                "frozen: such a model may never stop; %s",
                stop, way_out);
    else if (had && had < plan->vocabulary && (head->frozen || embedding->frozen))
        ct_warn("the %s is frozen, so the model cannot learn to %s its %lld new tokens; %s",
                head->frozen ? "head" : "embedding", head->frozen ? "write" : "tell apart",
                (long long)plan->vocabulary - had, way_out);
}

void ct_trainer_advise(const ct_trainer *t) {
    advise_on_schedule(t);
    if (t->position.step >= t->last_step) {
        advise_on_idle_run(t);
        return;
    }
    advise_on_extension(t);
    advise_on_frozen_rows(t);
}
