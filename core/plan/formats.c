#include "core/plan/formats.h"

#include "lib/common/buffer.h"

#include <string.h>

/* ---- Types ---- */

bool ct_dtype_parse(const char *name, ct_dtype *dtype) {
    static const char *const spellings[][3] = {[CT_F32] = {"fp32", "float32", "f32"},
                                               [CT_BF16] = {"bf16", "bfloat16", "bf16"},
                                               [CT_F16] = {"fp16", "float16", "f16"}};
    for (int type = 0; type < CT_COUNT(spellings); type++)
        for (int i = 0; i < CT_COUNT(spellings[type]); i++)
            if (!strcasecmp(name, spellings[type][i])) {
                *dtype = type;
                return true;
            }
    return false;
}

bool ct_export_type_parse(const ct_plugin *format, const char *name, ct_export_type *type) {
    for (const char *const *own = ct_format_ops(format)->encodings; own && *own; own++)
        if (!strcasecmp(name, *own)) {
            *type = (ct_export_type){.dtype = CT_F32, .encoding = *own};
            return true;
        }
    if (!ct_dtype_parse(name, &type->dtype))
        return false;
    type->encoding = NULL;
    return true;
}

ct_export_type ct_export_type_usual(const ct_plugin *format, ct_dtype precision) {
    ct_export_type type = {.dtype = precision};
    if (ct_format_ops(format)->usual_type)
        ct_export_type_parse(format, ct_format_ops(format)->usual_type, &type);
    return type;
}

ct_export_type ct_spec_export_type(const ct_spec *spec, const ct_plugin *format) {
    ct_export_type type;
    if (ct_export_type_parse(format, ct_option_text(spec->checkpoint, "export_dtype"), &type))
        return type;
    return ct_export_type_usual(format, spec->dtype);
}

char *ct_export_type_names(const ct_plugin *format) {
    text_buffer names = {0};
    text_add(&names, "fp32, bf16, fp16");
    for (const char *const *own = ct_format_ops(format)->encodings; own && *own; own++) {
        text_add(&names, ", ");
        text_add(&names, *own);
    }
    return names.bytes;
}

/* An encoding applies to the formats that have it, and one must. */
static ct_status check_export_type(const ct_spec *spec) {
    const char *name = ct_option_text(spec->checkpoint, "export_dtype");
    ct_export_type type;
    bool known = !strcasecmp(name, "auto") || ct_dtype_parse(name, &type.dtype);
    for (int i = 0; i < spec->export_count; i++)
        known |= ct_export_type_parse(spec->exports[i], name, &type);
    if (known)
        return CT_OK;
    return ct_option_fail(
        spec->checkpoint, "export_dtype",
        "is not one of auto, fp32, bf16, fp16, nor a type of a format in `export`");
}

/* ---- Formats ---- */

bool ct_spec_exports_live(const ct_spec *spec, const ct_plugin *format) {
    const ct_checkpoint_ops *ops = ct_format_ops(format);
    return ops->open && !ops->main_file && !spec->adapter.plugin && !spec->freeze &&
           !ct_option_bool(spec->checkpoint, "keep_best");
}

static ct_status load_checkpoint_format(ct_spec *spec) {
    const ct_options *options = spec->checkpoint;
    if (ct_option_is(options, "format", "none"))
        return ct_option_bool(options, "keep_best")
                   ? ct_option_fail(options, "keep_best", "needs checkpoints, and format = none")
                   : CT_OK;
    CT_TRY(ct_option_plugin(options, "format", CT_KIND_CHECKPOINT, &spec->format));
    const ct_checkpoint_ops *ops = ct_format_ops(spec->format);
    if (!ops->write)
        return ct_option_fail(options, "format", "is a format that can only be read");
    if (!ops->open || ops->holds_adapter)
        return ct_option_fail(options, "format",
                              "cannot hold a run's state; it is for `export` or `ctrain export`");
    return CT_OK;
}

static ct_status add_export(ct_spec *spec, const char *name) {
    ct_options *options = spec->checkpoint;
    const ct_plugin *format;
    if (ct_plugin_load(CT_KIND_CHECKPOINT, name, &format) != CT_OK)
        return ct_option_fail(options, "export", "cannot be used: %s", ct_error());
    if (!ct_format_ops(format)->write)
        return ct_option_fail(options, "export", "names %s, a format that can only be read", name);
    if (ct_format_ops(format)->holds_adapter && !spec->adapter.plugin)
        return ct_option_fail(options, "export",
                              "names %s, which holds an adapter, and the run has no [adapter]",
                              name);
    for (int i = 0; i < spec->export_count; i++)
        if (!strcmp(spec->exports[i]->name, format->name))
            return ct_option_fail(options, "export", "names %s twice", format->name);
    CT_APPEND(spec->exports, spec->export_count, format);
    return ct_options_bind(options, format->options);
}

/* A path may have spaces in it. It is recorded whole, to mean the same from any folder. */
static ct_status load_exports(ct_spec *spec) {
    const char *given = ct_option_text(spec->checkpoint, "export");
    if (!given || !strcasecmp(given, "none"))
        return CT_OK;
    CT_SCOPED char *list = ct_format("%s", given);
    CT_SCOPED char *resolved = NULL;
    const char *separators = strchr(given, '/') ? "," : ", \t";
    char *rest;
    for (char *item = strtok_r(list, separators, &rest); item;
         item = strtok_r(NULL, separators, &rest)) {
        item += strspn(item, " \t");
        CT_SCOPED char *name = strchr(item, '/')
                                   ? ct_option_resolve(spec->checkpoint, "export", item)
                                   : ct_format("%.*s", (int)strcspn(item, " \t"), item);
        CT_TRY(add_export(spec, name));
        CT_SCOPED char *before = resolved;
        resolved = before ? ct_format("%s, %s", before, name) : ct_format("%s", name);
    }
    if (resolved)
        ct_option_record(spec->checkpoint, "export", resolved);
    return CT_OK;
}

/* Whether an export can be written live may depend on the model, which is not known yet. */
static ct_status choose_staging_format(ct_spec *spec) {
    spec->staging_format = spec->format;
    if (!spec->export_count || spec->format)
        return CT_OK;
    CT_TRY(ct_plugin_load(CT_KIND_CHECKPOINT, CT_DEFAULT_FORMAT, &spec->staging_format));
    return ct_options_bind(spec->checkpoint, spec->staging_format->options);
}

ct_status ct_spec_load_formats(ct_spec *spec) {
    CT_TRY(load_checkpoint_format(spec));
    CT_TRY(load_exports(spec));
    CT_TRY(check_export_type(spec));
    return choose_staging_format(spec);
}
