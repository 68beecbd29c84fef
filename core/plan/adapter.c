#include "core/plan/adapter.h"

#include "core/plan/vocabulary.h"
#include "core/stored/locate.h"
#include "lib/common/json.h"

#include <stdlib.h>
#include <string.h>

/* As --set adapter.rank= does, which asks for no adapter. */
static bool only_unsets(const ct_options *section) {
    for (int i = 0; i < section->entry_count; i++)
        if (*section->entries[i].value)
            return false;
    return section->place && !strcmp(section->place, "--set");
}

ct_status ct_spec_load_adapter(ct_spec *spec) {
    ct_options *section = ct_config_find(spec->config, "adapter");
    if (section && only_unsets(section))
        ct_config_drop(spec->config, "adapter");
    section = ct_config_find(spec->config, "adapter");
    if (!section || !section->place)
        return CT_OK;
    spec->adapter.options = section;
    CT_TRY(ct_options_bind(section, ct_adapter_options));
    CT_TRY(ct_option_plugin(section, "plugin", CT_KIND_ADAPTER, &spec->adapter.plugin));
    spec->known_adapter = spec->adapter.plugin;
    return CT_OK;
}

ct_status ct_spec_check_weights_are_no_adapter(const ct_spec *spec) {
    ct_checkpoint *stored;
    if (ct_checkpoint_open_adapter(spec->weights, NULL, &stored) != CT_OK)
        return CT_OK;
    ct_checkpoint_close(stored);
    return ct_option_fail(spec->model, "weights",
                          "is an adapter; name it in [adapter] weights, and its base model here");
}

ct_status ct_adapter_check_merges(const ct_plugin *plugin) {
    if (((const ct_adapter_ops *)plugin->ops)->merge)
        return CT_OK;
    return ct_fail(CT_INVALID, "the %s adapter cannot be merged into a model", plugin->name);
}

static void take_config(ct_adapter_spec *adapter, const ct_checkpoint *checkpoint) {
    adapter->config = ct_format("%s", member_text(checkpoint->adapter, "config"));
    adapter->origin = ct_format("%s", checkpoint->files.url);
}

static ct_status read_stored(ct_spec *spec, const char *given) {
    ct_adapter_spec *adapter = &spec->adapter;
    ct_checkpoint *stored;
    CT_TRY(ct_checkpoint_locate_best(given, &adapter->weights));
    CT_TRY(ct_checkpoint_open_adapter(adapter->weights, spec->format, &stored));
    take_config(adapter, stored);
    /* It was trained with its own tokenizer and chat template, if it has them. */
    if (ct_files_have(&stored->files, "tokenizer.json")) {
        free(spec->model_folder);
        spec->model_folder = ct_format("%s", stored->files.url);
    } else if (ct_files_have(&stored->files, "chat_template.jinja")) {
        ct_warn("%s has a chat template and no tokenizer.json, so the base's are used; to use its "
                "own, name it in data.chat_template",
                stored->files.url);
    }
    const char *plugin = member_text(stored->adapter, "plugin");
    ct_status status = CT_OK;
    if (strcmp(plugin, adapter->plugin->name) != 0)
        status = ct_fail(CT_INVALID, "it is for the plugin \"%s\"", plugin);
    else
        status = ct_spec_fit_stored_vocabulary(spec, stored);
    ct_checkpoint_close(stored);
    return status;
}

ct_status ct_spec_read_adapter(ct_spec *spec) {
    ct_options *section = spec->adapter.options;
    const char *given = section ? ct_option_text(section, "weights") : NULL;
    if (given && read_stored(spec, given) != CT_OK)
        return ct_option_fail(section, "weights", "cannot be used: %s", ct_error());
    return CT_OK;
}

ct_status ct_adapter_spec_of_checkpoint(const ct_checkpoint *checkpoint, const ct_plugin *preferred,
                                        ct_options *section, ct_adapter_spec *adapter) {
    const char *url = checkpoint->files.url, *name = member_text(checkpoint->adapter, "plugin"),
               *key;
    *adapter = (ct_adapter_spec){.plugin = preferred, .options = section};
    if ((!preferred || strcmp(preferred->name, name) != 0) &&
        ct_plugin_load(CT_KIND_ADAPTER, name, &adapter->plugin) != CT_OK)
        return ct_fail(CT_INVALID, "%s: %s; add its folder to CTRAIN_PLUGIN_PATH", url, ct_error());
    json_t *value;
    json_object_foreach (json_object_get(checkpoint->adapter, "options"), key, value) {
        if (json_is_string(value))
            ct_options_put(section, key, json_string_value(value), url, ".");
    }
    take_config(adapter, checkpoint);
    CT_TRY(ct_options_bind(section, adapter->plugin->options));
    return ct_options_check(section, NULL);
}

json_t *ct_adapter_spec_options(const ct_adapter_spec *adapter) {
    json_t *given = json_object();
    for (const ct_option *option = adapter->plugin->options; option && option->name; option++)
        if (ct_option_given(adapter->options, option->name))
            json_object_set_new(given, option->name,
                                ct_json_text(ct_option_text(adapter->options, option->name)));
    return given;
}

void ct_adapter_spec_free(ct_adapter_spec *adapter) {
    free(adapter->weights);
    free(adapter->config);
    free(adapter->origin);
    *adapter = (ct_adapter_spec){0};
}
