#include "core/run/export.h"

#include "core/plan/formats.h"
#include "core/state/export.h"
#include "core/stored/history.h"

#include <stdlib.h>
#include <string.h>

/* The caller frees it. */
static char *export_path(const ct_spec *spec, int index) {
    const char *output = ct_option_text(spec->run, "output");
    return index ? ct_format("%s/export-%s", output, spec->exports[index]->name)
                 : ct_format("%s/export", output);
}

static ct_save_setup in_format(ct_save_setup setup, const ct_spec *spec, const ct_plugin *format) {
    ct_export_type type = ct_spec_export_type(spec, format);
    setup.format = format;
    setup.weight_dtype = type.dtype;
    setup.encoding = type.encoding;
    return setup;
}

ct_status ct_exports_check(const ct_trainer *t) {
    const ct_spec *spec = t->job->spec;
    for (int i = 0; i < spec->export_count; i++) {
        ct_save_setup setup =
            in_format(ct_saver_export_setup(t->saver, t->position), spec, spec->exports[i]);
        if (ct_export_check(spec, &setup) != CT_OK ||
            ct_export_check_start(t->job->rank->layout, setup.format) != CT_OK)
            return ct_option_fail(spec->checkpoint, "export", "cannot be done: %s", ct_error());
    }
    return CT_OK;
}

/* ---- What is there already ---- */

/* Release 1 gave an export no serial. */
static bool is_of_weights(const ct_manifest *manifest, const ct_save_setup *wanted) {
    return manifest->json && !strcmp(manifest->run, wanted->run) &&
           manifest->position.step == wanted->position.step &&
           (!manifest->serial || manifest->serial == wanted->serial);
}

static bool has_same_settings(const ct_layout *layout, const ct_manifest *manifest,
                              const ct_plugin *format) {
    json_auto_t *theirs = json_loads(manifest->model_config, 0, NULL);
    json_auto_t *ours = json_loads(ct_model_config(layout->model), 0, NULL);
    bool same = ours ? json_equal(theirs, ours)
                     : !strcmp(manifest->model_config, ct_model_config(layout->model));
    for (const ct_option *option = format->options; same && option && option->name; option++) {
        CT_SCOPED char *was = ct_config_recorded(manifest->config, "checkpoint", option->name);
        same = was ? ct_option_is(layout->spec->checkpoint, option->name, was)
                   : !ct_option_given(layout->spec->checkpoint, option->name);
    }
    return same;
}

static bool was_set_alike(const ct_spec *spec, const ct_manifest *manifest, const char *key) {
    CT_SCOPED char *was = ct_config_recorded(manifest->config, "checkpoint", key);
    return !was || ct_option_is(spec->checkpoint, key, was);
}

/* Where the format can be read, the export must open, and shows its own type. */
static bool is_whole_in_type(const ct_layout *layout, const ct_manifest *manifest,
                             const ct_save_setup *wanted) {
    if (!ct_format_ops(wanted->format)->open || wanted->encoding) {
        ct_source_files files;
        bool whole = ct_files_find(wanted->url, NULL, &files) == CT_OK;
        ct_files_free(&files);
        return whole && was_set_alike(layout->spec, manifest, "export_dtype");
    }
    ct_checkpoint *found;
    if (ct_checkpoint_open(wanted->url, ct_model_config(layout->model), wanted->format, &found) !=
        CT_OK)
        return false;
    bool same = found->tensors[0].pieces->piece.dtype == wanted->weight_dtype;
    ct_checkpoint_close(found);
    return same;
}

/* Whether it is whole, and of the weights, model, format, options and type that are wanted. */
static bool is_current(const ct_layout *layout, const ct_save_setup *wanted) {
    ct_manifest manifest;
    bool current = ct_manifest_read(wanted->url, &manifest) == CT_OK &&
                   is_of_weights(&manifest, wanted) &&
                   !strcmp(manifest.format, wanted->format->name) &&
                   has_same_settings(layout, &manifest, wanted->format) &&
                   was_set_alike(layout->spec, &manifest, "merge_into") &&
                   is_whole_in_type(layout, &manifest, wanted);
    ct_manifest_free(&manifest);
    return current;
}

void ct_exports_review(const ct_trainer *t) {
    ct_save_setup wanted = ct_saver_export_setup(t->saver, t->position);
    CT_SCOPED char *path = export_path(t->job->spec, 0);
    ct_manifest manifest;
    if (ct_manifest_read(path, &manifest) == CT_OK && !is_of_weights(&manifest, &wanted))
        ct_warn("%s holds step %lld of %s run, and not the weights of step %lld", path,
                (long long)manifest.position.step,
                strcmp(manifest.run, wanted.run) != 0 ? "an earlier" : "this",
                (long long)wanted.position.step);
    ct_manifest_free(&manifest);
}

/* ---- Writing ---- */

typedef struct exporting {
    ct_trainer *trainer;
    ct_save_setup setup; /* with no format yet */
    char *checkpoint;    /* that has those weights, or NULL */
    bool staged;         /* it was written just for this */
    ct_history history;  /* holds the best's progress */
} exporting;

/* For the first rank. */
static ct_status find_best(exporting *e) {
    const ct_trainer *t = e->trainer;
    CT_SCOPED char *directory = ct_spec_checkpoint_directory(t->job->spec);
    CT_TRY(ct_history_read(directory, &e->history));
    const ct_past_save *save = ct_history_find(&e->history, e->setup.run, t->best.step);
    if (!save)
        return ct_fail(CT_FAILED,
                       "the best checkpoint, of step %lld, is no longer in %s; to export the last "
                       "one, set checkpoint.keep_best = false",
                       (long long)t->best.step, directory);
    e->checkpoint = ct_format("%s", save->url);
    e->setup.position = save->manifest.position;
    e->setup.serial = save->manifest.serial;
    e->setup.progress = save->manifest.progress;
    return CT_OK;
}

static ct_status find_checkpoint(exporting *e) {
    const ct_trainer *t = e->trainer;
    ct_comm *comm = t->job->comm;
    if (t->best.kept && t->best.step >= 0 && t->best.step != t->position.step) {
        CT_TRY(ct_comm_agree(comm, ct_trainer_is_first(t) ? find_best(e) : CT_OK));
        return ct_host_broadcast_text(comm, 0, &e->checkpoint);
    }
    if (ct_saver_last_url(t->saver))
        e->checkpoint = ct_format("%s", ct_saver_last_url(t->saver));
    return CT_OK;
}

static ct_status stage(exporting *e) {
    const ct_spec *spec = e->trainer->job->spec;
    ct_save_setup setup = e->setup;
    setup.url = e->checkpoint = ct_format("%s/for-export", ct_option_text(spec->run, "output"));
    setup.format = spec->staging_format;
    CT_TRY(ct_saver_export(e->trainer->saver, &setup));
    e->staged = true;
    return CT_OK;
}

static ct_status write_from_files(const exporting *e, const ct_save_setup *setup) {
    const ct_spec *spec = e->trainer->job->spec;
    double began = ct_now();
    if (ct_export_write(spec, setup, e->checkpoint, spec->weights) != CT_OK)
        return ct_fail(CT_FAILED,
                       "%s was not saved: %s (the weights are in %s, for `ctrain export`)",
                       setup->url, ct_error(), e->checkpoint);
    ct_note("exported %s (%s, of step %lld, in %.2f s)", setup->url, setup->format->name,
            (long long)setup->position.step, ct_now() - began);
    return CT_OK;
}

static ct_status write_one(exporting *e, int index) {
    const ct_trainer *t = e->trainer;
    const ct_spec *spec = t->job->spec;
    bool first = ct_trainer_is_first(t), trained = t->position.step != t->origin.position.step;
    CT_SCOPED char *path = export_path(spec, index);
    ct_save_setup setup = in_format(e->setup, spec, spec->exports[index]);
    setup.url = path;
    int64_t present = !trained && first && is_current(t->job->rank->layout, &setup);
    CT_TRY(ct_host_reduce(t->job->comm, &present, 1, CT_MAX));
    if (present)
        return CT_OK;
    if (ct_spec_exports_live(spec, setup.format) &&
        !ct_export_carries(t->job->rank->plan, setup.format))
        return ct_saver_export(t->saver, &setup);
    if (!e->checkpoint)
        CT_TRY(stage(e));
    return ct_comm_agree(t->job->comm, first ? write_from_files(e, &setup) : CT_OK);
}

ct_status ct_exports_write(ct_trainer *t, ct_position position, json_t *progress) {
    exporting e = {.trainer = t, .setup = ct_saver_export_setup(t->saver, position)};
    e.setup.progress = progress;
    ct_status status = t->job->spec->export_count ? find_checkpoint(&e) : CT_OK;
    for (int i = 0; i < t->job->spec->export_count && status == CT_OK; i++)
        status = write_one(&e, i);
    /* After a failure, it is all that there is of the weights. */
    if (e.staged && status == CT_OK && ct_trainer_is_first(t))
        ct_storage_remove(e.checkpoint);
    ct_history_free(&e.history);
    free(e.checkpoint);
    return status;
}
