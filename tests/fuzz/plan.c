/* Any bytes as the configuration of the plugin that is compiled in, a model's config.json or an
 * adapter's adapter_config.json, and then a rank's layout for it. */
#include "core/plan/layout.h"
#include "tests/fuzz/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ct_spec *opened;
    const ct_plugin *plugin = ctrain_plugin_v1();
    bool is_model = plugin->kind == CT_KIND_MODEL;
    if (!opened)
        opened = fuzz_spec(is_model ? "llama" : "lora", (const char *const[]){NULL});
    CT_SCOPED char *text = strndup((const char *)data, size);
    ct_spec spec = *opened;
    *(is_model ? &spec.model_plugin : &spec.adapter.plugin) = plugin;
    *(is_model ? &spec.model_config : &spec.adapter.config) = text;
    ct_layout *layout;
    if (ct_layout_plan(&spec, 0, &layout) != CT_OK)
        return 0;
    /* What a checkpoint holds must be read again. */
    CT_SCOPED char *saved =
        strdup(is_model ? ct_model_config(layout->model) : ct_adapter_config(layout->adapter));
    ct_layout_close(layout);
    *(is_model ? &spec.model_config : &spec.adapter.config) = saved;
    fuzz_require(ct_layout_plan(&spec, 0, &layout));
    ct_layout_close(layout);
    return 0;
}
