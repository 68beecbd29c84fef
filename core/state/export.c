#include "core/state/export.h"

#include "core/plan/adapter.h"
#include "core/plan/formats.h"
#include "core/state/carried.h"
#include "core/state/commit.h"
#include "core/state/match.h"
#include "core/state/merge.h"
#include "core/state/weights.h"
#include "core/stored/locate.h"

static bool holds_adapter(const ct_save_setup *setup) {
    return ct_format_ops(setup->format)->holds_adapter;
}

static ct_spec spec_of_export(const ct_spec *spec, const ct_save_setup *setup) {
    ct_spec plain = ct_spec_plain(spec);
    if (holds_adapter(setup))
        plain.adapter = spec->adapter;
    return plain;
}

/* The first line of the model's identity that it would not have from `config` alone, for the caller
 * to free; or NULL. */
static char *setting_beyond(const ct_layout *layout, const char *config, const char *origin) {
    const ct_plugin *plugin = layout->spec->model_plugin;
    ct_model own = {plugin->ops};
    ct_options *none;
    char *line = NULL;
    if (ct_options_create(plugin->options, NULL, &none) != CT_OK)
        return NULL;
    if (own.ops->open(none, config, origin, &own.self) == CT_OK) {
        line = ct_first_other_line(ct_model_identity(layout->model), ct_model_identity(own));
        own.ops->close(own.self);
    }
    ct_options_destroy(none);
    return line;
}

/* A format with no `probe` is never found without a manifest, and so is ctrain's own. */
static bool is_only_for_ctrain(const char *url) {
    ct_manifest manifest;
    const ct_plugin *format;
    bool own = ct_manifest_read(url, &manifest) == CT_OK &&
               (manifest.base || (ct_manifest_format(&manifest, url, NULL, &format) == CT_OK &&
                                  !ct_format_ops(format)->probe));
    ct_manifest_free(&manifest);
    return own;
}

/* Another program will put the adapter on its base as that is stored. */
static void review_base(const ct_layout *layout, const ct_save_setup *setup) {
    const char *base = json_string_value(json_object_get(setup->base, "weights"));
    CT_SCOPED char *config = NULL;
    CT_SCOPED char *origin = NULL;
    CT_SCOPED char *folder = NULL;
    if (!base || ct_model_config_read(base, &config, &origin, &folder) != CT_OK)
        return;
    if (is_only_for_ctrain(base))
        ct_warn("the %s export's base, %s, is a checkpoint that other programs cannot read; give "
                "them a `ctrain export` of it",
                setup->format->name, base);
    CT_SCOPED char *setting = setting_beyond(layout, config, origin);
    if (setting)
        ct_warn(
            "the model has %s, which its base does not, and the %s export cannot say so; whoever "
            "loads it must change the base alike, or else use a merged export",
            setting, setup->format->name);
}

bool ct_export_carries(const ct_plan *plan, const ct_plugin *format) {
    return plan->carried && ct_format_ops(format)->carries;
}

ct_status ct_export_check_start(const ct_layout *layout, const ct_plugin *format) {
    ct_checkpoint *found = NULL;
    if (ct_export_carries(&layout->plan, format))
        CT_TRY(ct_carried_find(layout, NULL, layout->spec->weights, &found));
    ct_checkpoint_close(found);
    return CT_OK;
}

ct_status ct_export_check(const ct_spec *spec, const ct_save_setup *setup) {
    if (spec->adapter.plugin && !holds_adapter(setup))
        CT_TRY(ct_adapter_check_merges(spec->adapter.plugin));
    ct_spec plain = spec_of_export(spec, setup);
    ct_state_table *state;
    CT_TRY(ct_state_plan(&plain, 0, &state));
    if (holds_adapter(setup))
        review_base(state->layout, setup);
    ct_status status = ct_save_check(setup, state);
    ct_state_close(state);
    return status;
}

static ct_status write_adapter(const ct_state_table *state, ct_save_setup setup, const char *url) {
    ct_checkpoint *checkpoint;
    ct_contents contents;
    CT_TRY(ct_checkpoint_open_adapter(url, state->layout->spec->staging_format, &checkpoint));
    ct_status status = ct_state_match(state, checkpoint, &contents);
    setup.base = checkpoint->base;
    if (status == CT_OK)
        status = ct_save_all_ranks(&setup, state, ct_checkpoint_reader(checkpoint));
    ct_checkpoint_close(checkpoint);
    return status;
}

static ct_status write_model(const ct_state_table *state, ct_save_setup setup, const char *url,
                             const char *moved_base) {
    ct_weights *weights;
    ct_status status = ct_weights_open(state->layout, url, 0, moved_base, &weights);
    setup.base = NULL;
    if (weights->merger && ct_option_is(state->layout->spec->checkpoint, "merge_into", "original"))
        ct_merger_keep_original(weights->merger);
    if (status == CT_OK)
        status = ct_weights_check_whole(weights, NULL);
    ct_checkpoint *release = NULL;
    if (status == CT_OK && ct_export_carries(state->plan, setup.format))
        status = ct_carried_find(state->layout, url, moved_base, &release);
    setup.carried_from = release ? &release->files : NULL;
    if (status == CT_OK)
        status = ct_save_all_ranks(&setup, state, ct_weights_reader(weights));
    ct_checkpoint_close(release);
    ct_weights_close(weights);
    return status;
}

ct_status ct_export_write(const ct_spec *spec, const ct_save_setup *setup, const char *url,
                          const char *moved_base) {
    ct_spec plain = spec_of_export(spec, setup);
    ct_state_table *state;
    CT_TRY(ct_state_plan(&plain, 0, &state));
    ct_status status = holds_adapter(setup) ? write_adapter(state, *setup, url)
                                            : write_model(state, *setup, url, moved_base);
    ct_state_close(state);
    return status;
}
