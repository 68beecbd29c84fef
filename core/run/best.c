#include "core/run/best.h"

#include <math.h>
#include <string.h>

/* False if there is no record; with `must_compare`, also if it was measured on other samples. */
static bool read_record(ct_best *best, json_t *record, bool must_compare) {
    json_int_t step, since, validated;
    const char *data;
    double loss;
    if (json_unpack(record, "{sI sF sI sI ss}", "step", &step, "loss", &loss, "since", &since,
                    "validated", &validated, "data", &data) != 0 ||
        (must_compare && strcmp(data, best->on.fingerprint) != 0))
        return false;
    best->step = step;
    best->loss = loss;
    best->since = since;
    best->validated = validated;
    return true;
}

static void resume(ct_best *best, const json_t *progress, bool trains) {
    json_t *record = json_object_get(progress, "best"),
           *spared = json_object_get(progress, "spared");
    bool was_kept = json_is_true(json_object_get(record, "kept"));
    long long step = json_integer_value(json_object_get(record, "step"));
    /* A run that only had patience kept no checkpoint of its best. */
    bool goes_on = best->tracked && (was_kept || !best->kept) && read_record(best, record, trains);
    bool still_kept = goes_on && best->kept;
    for (size_t i = 0; i < json_array_size(spared); i++)
        if (!still_kept || json_integer_value(json_array_get(spared, i)) != step)
            json_array_append(best->earlier, json_array_get(spared, i));
    if (was_kept && !still_kept)
        ct_warn(
            "step %lld was the best checkpoint, and %s; it stays, but is no longer what the run "
            "exports",
            step,
            best->kept ? "the validation samples or their objective have changed"
                       : "keep_best is now off");
}

ct_status ct_best_start(ct_best *best, const ct_spec *spec, const ct_origin *origin,
                        ct_feed *validation, bool trains) {
    static const char lacking[] = "needs validation data, and [data] has none";
    bool keeps = ct_option_bool(spec->checkpoint, "keep_best");
    *best = (ct_best){.tracked = keeps || ct_option_given(spec->train, "patience"),
                      .kept = keeps,
                      .step = -1,
                      .validated = -1,
                      .earlier = json_array()};
    if (best->tracked && !validation)
        return keeps ? ct_option_fail(spec->checkpoint, "keep_best", "%s", lacking)
                     : ct_option_fail(spec->train, "patience", "%s", lacking);
    if (best->tracked)
        best->on = ct_measured_of(validation, true);
    if (!origin->branched)
        resume(best, origin->progress, trains);
    return CT_OK;
}

void ct_best_free(ct_best *best) {
    json_decref(best->earlier);
    best->earlier = NULL;
}

void ct_best_add(ct_best *best, int64_t step, double loss) {
    if (!best->tracked || step == best->validated)
        return;
    best->validated = step;
    if (isfinite(loss) && (best->step < 0 || loss < best->loss)) {
        best->step = step;
        best->loss = loss;
        best->since = 0;
    } else {
        best->since++;
    }
}

bool ct_best_is_out_of_patience(const ct_best *best, const ct_spec *spec) {
    return best->since >= ct_spec_limit(spec, "patience");
}

void ct_best_record(const ct_best *best, json_t *progress) {
    json_auto_t *spared = json_deep_copy(best->earlier);
    if (best->kept && best->step >= 0)
        json_array_append_new(spared, json_integer(best->step));
    if (json_array_size(spared))
        json_object_set(progress, "spared", spared);
    if (best->step < 0)
        return;
    json_object_set_new(progress, "best",
                        json_pack("{sI sf sI sI ss sb}", "step", (json_int_t)best->step, "loss",
                                  best->loss, "since", (json_int_t)best->since, "validated",
                                  (json_int_t)best->validated, "data", best->on.fingerprint, "kept",
                                  best->kept));
}
