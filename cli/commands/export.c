/* ctrain export */
#include "cli/commands/stored.h"

#include "core/base/loader.h"
#include "core/plan/formats.h"
#include "core/state/export.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct exporting {
    const cli_arguments *arguments;
    const ct_plugin *format;
    ct_checkpoint *input;
    ct_spec *spec;
    ct_companions companions;
    char *folder; /* that the files go in */
} exporting;

/* The installed format whose one file has OUT's extension; or else hf. */
static ct_status guess_format(const char *out, const ct_plugin **guess) {
    char **names = ct_plugin_names(CT_KIND_CHECKPOINT);
    for (char **name = names; *name; name++) {
        const ct_plugin *format;
        if (ct_plugin_load(CT_KIND_CHECKPOINT, *name, &format) != CT_OK)
            continue;
        const char *file = ct_format_ops(format)->main_file;
        if (file && strrchr(file, '.') && text_ends_with_any_case(out, strrchr(file, '.')))
            *guess = format;
    }
    text_list_free(names);
    return *guess ? CT_OK : ct_plugin_load(CT_KIND_CHECKPOINT, "hf", guess);
}

static ct_status choose_format(exporting *e, const char *out) {
    const char *name = cli_value(e->arguments, "format");
    if (!name)
        CT_TRY(guess_format(out, &e->format));
    else if (ct_plugin_load(CT_KIND_CHECKPOINT, name, &e->format) != CT_OK)
        return ct_fail_in(CT_INVALID, "--format");
    if (!ct_format_ops(e->format)->write)
        return ct_fail(CT_INVALID, "--format %s is a format that can only be read",
                       e->format->name);
    return CT_OK;
}

/* The run's value of a key of [checkpoint], for the caller to free; or NULL. */
static char *recorded(const exporting *e, const char *key) {
    const ct_manifest *manifest = &e->input->files.manifest;
    return manifest->json ? ct_config_recorded(manifest->config, "checkpoint", key) : NULL;
}

static ct_status open_spec(exporting *e) {
    ct_config *config = ct_config_create();
    ct_options *section = ct_config_section(config, "checkpoint");
    CT_SCOPED char *merge_into = recorded(e, "merge_into");
    if (merge_into)
        ct_options_put(section, "merge_into", merge_into, e->input->files.url, ".");
    ct_status status = cli_apply_overrides(e->arguments, config);
    ct_config_drop(config, "parallel.");
    if (status == CT_OK && ct_options_entry(section, "export_dtype"))
        status = ct_fail(CT_INVALID, "--set checkpoint.export_dtype: give the type with --dtype");
    if (status == CT_OK)
        status = ct_options_bind(section, e->format->options);
    if (status != CT_OK) {
        ct_config_destroy(config);
        return status;
    }
    return cli_spec_for_checkpoint(e->input, config, CT_FOR_STATE, &e->spec);
}

/* By default, what the run would have exported. */
static ct_status choose_type(const exporting *e, ct_save_setup *setup) {
    const char *name = cli_value(e->arguments, "dtype");
    const char *precision = json_string_value(json_object_get(setup->progress, "precision"));
    if (precision)
        ct_dtype_parse(precision, &setup->weight_dtype);
    ct_export_type type = ct_export_type_usual(e->format, setup->weight_dtype);
    CT_SCOPED char *of_run = recorded(e, "export_dtype");
    if (of_run)
        ct_export_type_parse(e->format, of_run, &type);
    if (name && !ct_export_type_parse(e->format, name, &type)) {
        CT_SCOPED char *names = ct_export_type_names(e->format);
        return ct_fail(CT_INVALID, "--dtype %s is not one of the %s format's types: %s", name,
                       e->format->name, names);
    }
    setup->weight_dtype = type.dtype;
    setup->encoding = type.encoding;
    return CT_OK;
}

static bool is_folder(const char *url) {
    ct_source_files files;
    bool listed = ct_files_list(url, &files) == CT_OK && !ct_is_url(url);
    ct_files_free(&files);
    return listed || text_ends_with(url, "/");
}

static ct_status choose_place(exporting *e, const char *out, ct_save_setup *setup) {
    const char *file = ct_format_ops(e->format)->main_file, *slash = strrchr(out, '/');
    if (file && is_folder(out))
        return ct_fail(CT_INVALID,
                       "%s is a folder, and the %s format is one file; name it, as %s%s%s", out,
                       e->format->name, out, text_ends_with(out, "/") ? "" : "/", file);
    CT_TRY(cli_check_unused(e->arguments, out));
    if (!file)
        e->folder = ct_format("%s", out);
    else
        e->folder = slash ? ct_format("%.*s", (int)ct_max(1, slash - out), out) : ct_format(".");
    setup->url = e->folder;
    setup->file_name = file ? text_base_name(out) : NULL;
    return CT_OK;
}

static ct_status export(exporting *e) {
    const cli_arguments *arguments = e->arguments;
    const char *out = arguments->operands[1];
    CT_TRY(cli_configure_storage(arguments, false));
    CT_TRY(choose_format(e, out));
    CT_TRY(cli_open_model(arguments, &e->input));
    const char *url = e->input->files.url;
    if (ct_format_ops(e->format)->holds_adapter && !e->input->adapter)
        return ct_fail(CT_INVALID, "%s has no adapter for the %s format to hold; try --format hf",
                       url, e->format->name);
    ct_save_setup setup = cli_save_setup_of(e->input);
    setup.format = e->format;
    setup.companions = &e->companions;
    setup.finite = true;
    CT_TRY(choose_type(e, &setup));
    CT_TRY(choose_place(e, out, &setup));
    CT_TRY(open_spec(e));
    CT_TRY(cli_read_companions(arguments, e->input, &e->companions));

    CT_TRY(ct_export_check(e->spec, &setup));

    double began = ct_now();
    CT_TRY(ct_export_write(e->spec, &setup, e->input->location, cli_value(arguments, "model")));
    ct_note("exported %s (%s in %s, of %s, in %.1f s)", out, e->format->name,
            setup.encoding ? setup.encoding : ct_dtype_name(setup.weight_dtype), url,
            ct_now() - began);
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    exporting e = {arguments};
    ct_status status = export(&e);
    free(e.folder);
    ct_companions_free(&e.companions);
    ct_spec_close(e.spec);
    ct_checkpoint_close(e.input);
    return status;
}

static const cli_flag flags[] = {
    {"format", "FORMAT", "hf, peft, gguf or any plugin (default: gguf for OUT.gguf, or else hf)"},
    {"dtype", "TYPE", "fp32, bf16, fp16, or for gguf q8_0 (default: as the run would export)"},
    {"model", "DIR", "the base model, if it has moved; or the config.json that CHECKPOINT lacks"},
    {"set", "SECTION.KEY=VALUE", "an option of the format or of storage; may be repeated"},
    {0}};

const cli_command cli_export_command = {
    "export",
    "CHECKPOINT OUT",
    "Write a model for use elsewhere, with its tokenizer and chat template.\n"
    "hf and gguf merge an adapter into its base; peft is the adapter alone. For gguf, OUT is\n"
    "the file. It streams through little memory, needs no GPU, and never overwrites.",
    2,
    2,
    .flags = flags,
    .run = run};
