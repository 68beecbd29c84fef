/* {"version": 1,
 *  "run": {"name", "start", "validation", "owed"},
 *  "before": [{"start", "validation", "data", "metrics": {NAME: LOSS}}]}
 * A "start" names initial weights and their model, and a "validation" is a fingerprint. */
#include "core/run/evaluations.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { EVALUATIONS_VERSION = 1 };

ct_measured ct_measured_of(ct_feed *feed, bool held_out) {
    ct_measured measured = {.held_out = held_out};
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

void ct_evaluations_begin(ct_output *output, const ct_layout *layout, const ct_origin *origin,
                          ct_measured validation) {
    json_auto_t *file = read_file(layout->spec);
    json_t *run = json_object_get(file, "run"), *before = json_object_get(file, "before");
    CT_SCOPED char *start = start_of(layout, origin);
    for (size_t i = 0; origin->position.step == 0 && i < json_array_size(before); i++)
        if (has(json_array_get(before, i), "start", start))
            replay(output, json_array_get(before, i), validation);

    bool goes_on = origin->position.step > 0 && has(run, "name", origin->saved_by);
    if (goes_on && *text_in(run, "validation") && *validation.fingerprint &&
        !has(run, "validation", validation.fingerprint))
        ct_warn("the validation samples have changed, so losses after step %lld do not compare "
                "with those before",
                (long long)origin->position.step);
    json_int_t owed =
        has(run, "name", origin->run) ? json_integer_value(json_object_get(run, "owed")) : 0;
    json_object_set_new(file, "run",
                        json_pack("{ss ss ss sI}", "name", origin->run, "start", start,
                                  "validation", validation.fingerprint, "owed", owed));
    write_file(layout->spec, file);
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

static bool changes_validation(const ct_change *change) {
    static const char *const training_only[] = {"shuffle", "skip", "max_samples", "reader"};
    for (int i = 0; i < CT_COUNT(training_only); i++)
        if (!strcmp(change->key, training_only[i]))
            return false;
    return !strcmp(change->section, "data") || !strcmp(change->key, "seq_len") ||
           !strcmp(change->key, "validation_samples");
}

/* In an output of release 1, only the checkpoint's settings tell what its run validated on. */
static bool is_runs_own(const ct_spec *spec, const json_t *run, const ct_origin *origin,
                        ct_measured measured) {
    if (run)
        return has(run, "validation", measured.fingerprint);
    return measured.held_out && (!origin->config || ct_config_changes(spec->config, origin->config,
                                                                      changes_validation) <= 0);
}

ct_status ct_evaluations_add(const ct_layout *layout, const ct_origin *origin, ct_feed *feed,
                             ct_measured measured, const ct_validation *result) {
    const ct_spec *spec = layout->spec;
    ct_output output = {0};
    CT_TRY(ct_output_open(&output, spec, false));
    json_auto_t *file = read_file(spec);
    json_auto_t *data = name_data(feed);
    const json_t *run = json_object_get(file, "run");
    CT_SCOPED char *start = start_of(layout, origin);
    bool untrained = origin->position.step == 0;
    if (untrained) {
        keep(file, start, measured, data, result);
        write_file(spec, file);
    }
    if (run && !(untrained ? has(run, "start", start) : has(run, "name", origin->saved_by))) {
        ct_note("the loss is not added to the metrics in %s, which are of other weights",
                ct_option_text(spec->run, "output"));
        return CT_OK;
    }
    ct_status status = ct_output_start_logs(&output, run ? text_in(run, "name") : origin->run, -1);
    ct_output_write(&output, origin->position.step,
                    is_runs_own(spec, run, origin, measured) ? NULL : json_string_value(data),
                    result->metrics, result->count);
    if (status == CT_OK)
        status = ct_output_check(&output);
    ct_output_close(&output);
    return status;
}
