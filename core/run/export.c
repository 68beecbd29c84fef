#include "core/run/export.h"

#include "core/stored/checkpoint.h"

#include <string.h>

char *ct_export_path(const ct_spec *spec) {
    return ct_format("%s/export", ct_option_text(spec->run, "output"));
}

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

bool ct_export_is_current(const ct_layout *layout, const ct_save_setup *wanted) {
    CT_SCOPED char *path = ct_export_path(layout->spec);
    ct_checkpoint *found;
    if (ct_checkpoint_open(path, ct_model_config(layout->model), wanted->format, &found) != CT_OK)
        return false;
    bool current = is_of_weights(&found->files.manifest, wanted) &&
                   !strcmp(found->format->name, wanted->format->name) && found->tensor_count &&
                   found->tensors[0].pieces->piece.dtype == wanted->weight_dtype &&
                   has_same_settings(layout, &found->files.manifest, wanted->format);
    ct_checkpoint_close(found);
    return current;
}

void ct_export_warn_if_stale(const ct_spec *spec, const ct_save_setup *wanted) {
    CT_SCOPED char *path = ct_export_path(spec);
    ct_manifest manifest;
    if (ct_manifest_read(path, &manifest) == CT_OK && !is_of_weights(&manifest, wanted))
        ct_warn("%s holds step %lld of %s run, and not the weights of step %lld", path,
                (long long)manifest.position.step,
                strcmp(manifest.run, wanted->run) != 0 ? "an earlier" : "this",
                (long long)wanted->position.step);
    ct_manifest_free(&manifest);
}
