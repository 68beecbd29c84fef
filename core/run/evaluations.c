/* {"version": 1,
 *  "run": {"name", "start", "validation", "owed"},
 *  "before": [{"start", "validation", "data", "metrics": {NAME: LOSS}}]}
 * A "start" names initial weights and their model, and a "validation" is a fingerprint. */
#include "core/run/evaluations.h"

#include "core/stored/history.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { EVALUATIONS_VERSION = 1 };

ct_measured ct_measured_of(ct_feed *feed, bool held_out) {
    ct_measured measured = {.held_out = held_out,
                            .mixed = feed && ct_feed_walk(feed)->data.count > 1};
    if (feed)
        snprintf(measured.fingerprint, sizeof measured.fingerprint, "%016llx",
                 (unsigned long long)ct_walk_fingerprint(ct_feed_walk(feed)));
    return measured;
}

static char *path_of(const ct_spec *spec) {
    return ct_format("%s/evaluations.json", ct_option_text(spec->run, "output"));
}

/* Always an object, which is empty if the file is not there or of no use. */
static json_t *read_file(const ct_spec *spec) {
    CT_SCOPED char *path = path_of(spec);
    json_t *file = json_load_file(path, 0, NULL);
    if (json_integer_value(json_object_get(file, "version")) == EVALUATIONS_VERSION)
        return file;
    json_decref(file);
    return json_object();
}

static void write_file(const ct_spec *spec, json_t *file) {
    CT_SCOPED char *path = path_of(spec);
    json_object_set_new(file, "version", json_integer(EVALUATIONS_VERSION));
    CT_SCOPED char *body = json_dumps(file, JSON_INDENT(2) | JSON_SORT_KEYS);
    CT_SCOPED char *text = ct_format("%s\n", body);
    if (ct_storage_write(path, text, (int64_t)strlen(text)) != CT_OK)
        ct_warn("%s", ct_error());
}

static const char *text_in(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool has(const json_t *object, const char *key, const char *text) {
    return !strcmp(text_in(object, key), text);
}

static char *start_of(const ct_layout *layout, const ct_origin *origin) {
    const char *identity = ct_model_identity(layout->model);
    return ct_format("%s, model %016llx", origin->initial_weights.text,
                     (unsigned long long)XXH3_64bits(identity, strlen(identity)));
}

static bool changes_validation(const ct_change *change) {
    static const char *const training_only[] = {"shuffle", "skip", "max_samples", "reader"};
    for (int i = 0; i < CT_COUNT(training_only); i++)
        if (!strcmp(change->key, training_only[i]))
            return false;
    return !strcmp(change->section, "data") || !strcmp(change->key, "seq_len") ||
           !strcmp(change->key, "validation_samples");
}

/* Release 1 left only its settings to tell what it validated on, and weighted a mix's sources. */
static bool validates_like_release_1(const ct_spec *spec, const char *config,
                                     ct_measured measured) {
    return measured.held_out && !measured.mixed &&
           ct_config_changes(spec->config, config, changes_validation) == 0;
}

/* ---- For training ---- */

static void replay(ct_output *output, json_t *record, ct_measured validation) {
    CT_SCOPED ct_metric *metrics = NULL;
    int32_t count = 0;
    const char *name;
    json_t *loss;
    json_object_foreach (json_object_get(record, "metrics"), name, loss) {
        CT_APPEND(metrics, count,
                  (ct_metric){name, json_is_number(loss) ? json_number_value(loss) : NAN});
    }
    bool own = has(record, "validation", validation.fingerprint);
    ct_output_write(output, 0, own ? NULL : text_in(record, "data"), metrics, count);
}

static bool validation_changed(const ct_spec *spec, const json_t *run, const ct_origin *origin,
                               ct_measured now) {
    if (origin->position.step == 0 || !*now.fingerprint)
        return false;
    if (run)
        return has(run, "name", origin->saved_by) && *text_in(run, "validation") &&
               !has(run, "validation", now.fingerprint);
    CT_SCOPED char *apart = ct_config_recorded(origin->config, "data", "validation");
    CT_SCOPED char *split = ct_config_recorded(origin->config, "data", "validation_split");
    bool had_some = apart || (split && strtod(split, NULL) > 0);
    return had_some && !origin->progress && !validates_like_release_1(spec, origin->config, now);
}

bool ct_evaluations_begin(ct_output *output, const ct_layout *layout, const ct_origin *origin,
                          ct_measured validation) {
    json_auto_t *file = read_file(layout->spec);
    json_t *run = json_object_get(file, "run"), *before = json_object_get(file, "before");
    CT_SCOPED char *start = start_of(layout, origin);
    bool has_own = false;
    for (size_t i = 0; origin->position.step == 0 && i < json_array_size(before); i++) {
        json_t *record = json_array_get(before, i);
        if (!has(record, "start", start))
            continue;
        replay(output, record, validation);
        has_own |= has(record, "validation", validation.fingerprint);
    }

    if (validation_changed(layout->spec, run, origin, validation))
        ct_warn("the validation samples have changed, or their objective, so losses after step "
                "%lld do not compare with those before",
                (long long)origin->position.step);
    bool goes_on = has(run, "name", origin->run);
    json_int_t owed = goes_on ? json_integer_value(json_object_get(run, "owed")) : 0;
    json_object_set_new(file, "run",
                        json_pack("{ss ss ss sI}", "name", origin->run, "start",
                                  goes_on ? text_in(run, "start") : start, "validation",
                                  validation.fingerprint, "owed", owed));
    write_file(layout->spec, file);
    return has_own;
}

int64_t ct_evaluations_owed(const ct_spec *spec, const char *run) {
    json_auto_t *file = read_file(spec);
    json_t *record = json_object_get(file, "run");
    return has(record, "name", run) ? json_integer_value(json_object_get(record, "owed")) : 0;
}

void ct_evaluations_owe(const ct_spec *spec, const char *run, int64_t step) {
    json_auto_t *file = read_file(spec);
    if (!has(json_object_get(file, "run"), "name", run))
        json_object_set_new(file, "run", json_pack("{ss}", "name", run));
    json_object_set_new(json_object_get(file, "run"), "owed", json_integer(step));
    write_file(spec, file);
}

/* ---- For an evaluation by itself ---- */

static json_t *name_data(ct_feed *feed) {
    const ct_dataset *data = &ct_feed_walk(feed)->data;
    CT_SCOPED char *names = ct_format("%s", data->sources[0].name);
    for (int32_t i = 1; i < data->count; i++) {
        CT_SCOPED char *earlier = names;
        names = ct_format("%s, %s", earlier, data->sources[i].name);
    }
    return ct_json_text(names);
}

/* Measuring the same weights on the same samples again replaces the record. */
static void keep(json_t *file, const char *start, ct_measured measured, json_t *data,
                 const ct_validation *result) {
    json_t *kept = json_array(), *before = json_object_get(file, "before");
    for (size_t i = 0; i < json_array_size(before); i++) {
        json_t *record = json_array_get(before, i);
        if (!has(record, "start", start) || !has(record, "validation", measured.fingerprint))
            json_array_append(kept, record);
    }
    json_t *metrics = json_object();
    for (const ct_metric *m = result->metrics; m < result->metrics + result->count; m++)
        json_object_set_new(metrics, m->name,
                            isfinite(m->value) ? json_real(m->value) : json_null());
    json_array_append_new(kept, json_pack("{ss ss sO so}", "start", start, "validation",
                                          measured.fingerprint, "data", data, "metrics", metrics));
    json_object_set_new(file, "before", kept);
}

/* What this file would say of a run of release 1, which has its newest checkpoint in the output;
 * or NULL if there is none. */
static json_t *infer_run(const ct_spec *spec, ct_measured measured) {
    CT_SCOPED char *directory = ct_spec_checkpoint_directory(spec);
    ct_history history;
    const ct_past_save *newest =
        ct_history_read(directory, &history) == CT_OK ? ct_history_newest(&history) : NULL;
    json_t *run = NULL;
    if (newest && *newest->manifest.run)
        run = json_pack("{ss ss}", "name", newest->manifest.run, "validation",
                        validates_like_release_1(spec, newest->manifest.config, measured)
                            ? measured.fingerprint
                            : "");
    ct_history_free(&history);
    return run;
}

ct_status ct_evaluations_add(const ct_layout *layout, const ct_origin *origin, ct_feed *feed,
                             ct_measured measured, const ct_validation *result) {
    const ct_spec *spec = layout->spec;
    ct_output output = {0};
    CT_TRY(ct_output_open(&output, spec, false));
    json_auto_t *file = read_file(spec);
    json_auto_t *data = name_data(feed);
    json_auto_t *run = json_incref(json_object_get(file, "run"));
    if (!run)
        run = infer_run(spec, measured);
    CT_SCOPED char *start = start_of(layout, origin);
    bool untrained = origin->position.step == 0;
    if (untrained) {
        keep(file, start, measured, data, result);
        write_file(spec, file);
    }
    bool of_run = untrained ? has(run, "start", start)
                            : has(run, "name", origin->saved_by) && !origin->other_model;
    if (run && !of_run) {
        ct_note("the loss is not added to the metrics in %s, which are of another model",
                ct_option_text(spec->run, "output"));
        return CT_OK;
    }
    bool own_data = run ? has(run, "validation", measured.fingerprint) : measured.held_out;
    ct_status status = ct_output_start_logs(&output, run ? text_in(run, "name") : origin->run, -1);
    ct_output_write(&output, origin->position.step, own_data ? NULL : json_string_value(data),
                    result->metrics, result->count);
    if (status == CT_OK)
        status = ct_output_check(&output);
    ct_output_close(&output);
    return status;
}
