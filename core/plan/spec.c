/* Binds a configuration to the core's tables and to those of the plugins that it names. */
#include "core/plan/spec.h"

#include "core/base/loader.h"
#include "core/plan/adapter.h"
#include "core/plan/formats.h"
#include "core/ports/storage.h"
#include "core/stored/locate.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ROWS = 1 << 30, DEFAULT_MICRO_BATCH_TOKENS = 2048 };

static const ct_device_ops typical_accelerator = {
    .precision = "bf16", .row_multiple = 128, .logits_bytes = 1 << 30};

static ct_status load_plugins(ct_spec *spec) {
    CT_TRY(ct_storage_configure(spec->config));
    CT_TRY(ct_option_plugin(spec->model, "plugin", CT_KIND_MODEL, &spec->model_plugin));
    CT_TRY(ct_option_plugin(spec->data, "plugin", CT_KIND_DATA, &spec->data_plugin));
    CT_TRY(ct_option_plugin(spec->optimizer, "plugin", CT_KIND_OPTIMIZER, &spec->optimizer_plugin));
    CT_TRY(ct_option_plugin(spec->objective.options, "plugin", CT_KIND_OBJECTIVE,
                            &spec->objective.plugin));
    spec->freeze = ct_option_text(spec->train, "freeze");
    CT_TRY(ct_spec_load_adapter(spec));
    CT_TRY(ct_spec_load_formats(spec));
    const ct_plugin **logs;
    ct_status status = ct_spec_log_plugins(spec, &logs);
    free(logs);
    return status;
}

ct_status ct_spec_log_plugins(const ct_spec *spec, const ct_plugin ***plugins) {
    char **names = ct_split_list(ct_option_text(spec->log, "plugins"));
    ct_status status = CT_OK;
    int count = 0;
    *plugins = NULL;
    for (char **name = names; *name && status == CT_OK; name++) {
        CT_SCOPED char *path =
            strchr(*name, '/') ? ct_option_resolve(spec->log, "plugins", *name) : NULL;
        const ct_plugin *plugin = NULL;
        status = ct_plugin_load(CT_KIND_LOG, path ? path : *name, &plugin) == CT_OK
                     ? ct_options_bind(spec->log, plugin->options)
                     : ct_option_fail(spec->log, "plugins", "cannot be used: %s", ct_error());
        CT_APPEND(*plugins, count, plugin);
    }
    CT_APPEND(*plugins, count, NULL);
    text_list_free(names);
    return status;
}

const char *ct_spec_precision(const ct_spec *spec) {
    return spec->fp8 ? "fp8" : ct_dtype_name(spec->dtype);
}

ct_data_setup ct_spec_data_setup(const ct_spec *spec, int64_t vocabulary, bool validation) {
    return (ct_data_setup){.size = sizeof(ct_data_setup),
                           .sequence = spec->sequence,
                           .vocabulary = vocabulary,
                           .model = spec->model_folder,
                           .output = ct_option_text(spec->run, "output"),
                           .validation = validation,
                           .saves_no_model = spec->purpose != CT_FOR_TRAINING};
}

bool ct_spec_has_unscored(const ct_spec *spec) {
    return ((const ct_data_ops *)spec->data_plugin->ops)->measure || spec->objective.judge;
}

const char *ct_recompute_name(ct_recompute recompute) {
    return (const char *[]){"none", "selective", "full"}[recompute];
}

static ct_status read_batch(ct_spec *spec) {
    static const char *const required[] = {"seq_len", "global_batch"};
    for (int i = 0; i < CT_COUNT(required) && spec->purpose != CT_FOR_STATE; i++)
        if (!ct_option_given(spec->train, required[i]))
            return ct_option_fail(spec->train, required[i], "is required");
    spec->sequence = ct_max(1, ct_option_int(spec->train, "seq_len"));
    spec->global_batch = ct_max(1, ct_option_int(spec->train, "global_batch"));
    int64_t sample = ct_spec_sample_tokens(spec);
    spec->micro_batch = ct_option_given(spec->train, "micro_batch")
                            ? ct_option_int(spec->train, "micro_batch")
                            : ct_max(1, DEFAULT_MICRO_BATCH_TOKENS / sample);
    if (ct_min(spec->micro_batch, spec->global_batch) * sample > MOST_ROWS)
        return ct_option_fail(spec->train, "micro_batch", "makes more than 2^30 tokens at once");
    for (ct_recompute mode = CT_RECOMPUTE_NONE; mode <= CT_RECOMPUTE_FULL; mode++)
        if (ct_option_is(spec->train, "recompute", ct_recompute_name(mode)))
            spec->recompute = mode;
    return CT_OK;
}

/* The shape comes from `config` if there is one, else from beside the weights. */
static ct_status read_model_source(ct_spec *spec) {
    const char *weights = ct_option_text(spec->model, "weights");
    const char *config = ct_option_text(spec->model, "config");
    if (weights && ct_checkpoint_locate_best(weights, &spec->weights) != CT_OK)
        return ct_option_fail(spec->model, "weights", "cannot be used: %s", ct_error());
    if (!config && !weights)
        return CT_OK;
    ct_status status = ct_model_config_read(config ? config : spec->weights, &spec->model_config,
                                            &spec->model_origin, &spec->model_folder);
    if (!config && status == CT_NOT_FOUND)
        return ct_spec_check_weights_are_no_adapter(spec);
    if (status == CT_OK)
        return CT_OK;
    return ct_option_fail(spec->model, config ? "config" : "weights", "cannot be used: %s",
                          ct_error());
}

static void choose_precision(ct_spec *spec) {
    const char *precision = ct_option_is(spec->run, "precision", "auto")
                                ? spec->device->precision
                                : ct_option_text(spec->run, "precision");
    spec->dtype = strcmp(precision, "fp32") ? CT_BF16 : CT_F32;
    spec->fp8 = !strcmp(precision, "fp8");
}

static ct_status read_spec(ct_spec *spec) {
    ct_options **sections[] = {
        &spec->run,       &spec->model,      &spec->data, &spec->train, &spec->objective.options,
        &spec->optimizer, &spec->checkpoint, &spec->log};
    for (int i = 0; i < CT_COUNT(sections); i++) {
        *sections[i] = ct_config_section(spec->config, ct_core_sections[i].name);
        CT_TRY(ct_options_bind(*sections[i], ct_core_sections[i].options));
    }
    ct_config_section(spec->config, "device")->deferred = true;
    ct_config_section(spec->config, "comm")->deferred = true;
    CT_TRY(load_plugins(spec));
    CT_TRY(ct_spec_read_axes(spec));
    CT_TRY(ct_config_check(spec->config));
    if (ct_option_given(spec->optimizer, "warmup_ratio") &&
        ct_option_int(spec->optimizer, "warmup_steps"))
        return ct_option_fail(spec->optimizer, "warmup_ratio",
                              "stands in place of warmup_steps; keep one of the two");
    CT_TRY(ct_objective_open(&spec->objective));
    CT_TRY(read_batch(spec));
    choose_precision(spec);
    spec->first_rank_writes = ct_option_is(spec->checkpoint, "writers", "rank0");
    CT_TRY(read_model_source(spec));
    return ct_spec_read_adapter(spec);
}

ct_status ct_spec_open(ct_config *config, ct_purpose purpose, ct_spec **opened) {
    ct_spec *spec = ct_allocate(1, sizeof *spec);
    *spec = (ct_spec){config, purpose, .spendable = 0.9, .device = &typical_accelerator};
    ct_status status = read_spec(spec);
    *opened = status == CT_OK ? spec : NULL;
    if (status != CT_OK)
        ct_spec_close(spec);
    return status;
}

void ct_spec_close(ct_spec *spec) {
    if (!spec)
        return;
    ct_objective_close(&spec->objective);
    ct_config_destroy(spec->config);
    ct_adapter_spec_free(&spec->adapter);
    free(spec->exports);
    free(spec->weights);
    free(spec->model_config);
    free(spec->model_origin);
    free(spec->model_folder);
    free(spec);
}

void ct_spec_set_model(ct_spec *spec, const char *config, const char *origin) {
    free(spec->model_config);
    free(spec->model_origin);
    spec->model_config = ct_format("%s", config);
    spec->model_origin = ct_format("%s", origin);
}

ct_spec ct_spec_plain(const ct_spec *spec) {
    ct_spec plain = *spec;
    plain.purpose = CT_FOR_INFERENCE;
    plain.axis_count = 0;
    plain.ranks = 1;
    plain.adapter = (ct_adapter_spec){0};
    plain.freeze = NULL;
    return plain;
}

ct_status ct_spec_use_device(ct_spec *spec, const ct_plugin *device) {
    ct_options *section = ct_config_section(spec->config, "device");
    spec->device = device->ops;
    choose_precision(spec);
    CT_TRY(ct_options_bind(section, device->options));
    return ct_options_check(section, spec->config);
}

/* CT_NOT_FOUND if the plugin does not load, or finds no hardware. */
static ct_status open_named_device(ct_spec *spec, const char *name, const ct_device_setup *setup,
                                   ct_device **device) {
    ct_options *section = ct_config_section(spec->config, "device");
    const ct_plugin *plugin;
    if (ct_plugin_load(CT_KIND_DEVICE, name, &plugin) != CT_OK)
        return CT_NOT_FOUND;
    CT_TRY(ct_options_bind(section, plugin->options));
    ct_status status = ct_device_open(plugin, section, setup, device);
    if (status == CT_OK)
        return ct_spec_use_device(spec, plugin);
    if (status != CT_NOT_FOUND)
        ct_option_error(spec->run, "device", "cannot be used: %s", ct_error());
    return status;
}

ct_status ct_spec_open_device(ct_spec *spec, int32_t local_rank, int32_t local_ranks,
                              ct_device **device) {
    ct_device_setup setup = {sizeof setup, local_rank, local_ranks,
                             ct_option_bool(spec->run, "share_gpu"),
                             ct_option_bool(spec->run, "deterministic")};
    bool automatic = ct_option_is(spec->run, "device", "auto");
    const char *name = automatic ? "cuda" : ct_option_text(spec->run, "device");
    ct_status status = open_named_device(spec, name, &setup, device);
    if (status == CT_NOT_FOUND && automatic)
        status = open_named_device(spec, "cpu", &setup, device);
    if (status == CT_NOT_FOUND)
        ct_option_error(spec->run, "device", "cannot be used: %s", ct_error());
    return status;
}

char *ct_spec_checkpoint_directory(const ct_spec *spec) {
    const char *given = ct_option_text(spec->checkpoint, "directory");
    return given ? text_without_slashes(given)
                 : ct_format("%s/checkpoints", ct_option_text(spec->run, "output"));
}

int64_t ct_spec_limit(const ct_spec *spec, const char *name) {
    return ct_option_given(spec->train, name) ? ct_option_int(spec->train, name) : INT64_MAX;
}

ct_status ct_spec_check_limit(const ct_spec *spec) {
    if (ct_option_given(spec->train, "steps") || ct_option_given(spec->train, "max_tokens") ||
        ct_option_given(spec->train, "epochs"))
        return CT_OK;
    return ct_option_fail(spec->train, "steps", "is required, or else max_tokens or epochs");
}
