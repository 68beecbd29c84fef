/* An adapter as PEFT stores it: its configuration, and one file of tensors whose names are the
 * parameters' after a prefix. */
#include "lib/common/python_json.h"
#include "lib/common/text.h"
#include "lib/safetensors/catalog.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char config_name[] = "adapter_config.json",
                  tensors_name[] = "adapter_model.safetensors";
static const char prefix[] = "base_model.model.", hub[] = "hf://";
static const char base_key[] = "base_model_name_or_path";

/* ---- Reading ---- */

typedef struct opened {
    void *catalog;
    char *config, *base;
} opened;

static bool probe(const ct_source_files *files) { return ct_files_have(files, config_name); }

static ct_status list_tensors(const catalog_file *file, const void *context) {
    (void)context;
    for (int64_t i = 0; i < file->header.count; i++) {
        const safetensors_tensor *tensor = &file->header.tensors[i];
        if (!tensor->real || tensor->dimensions < 1)
            return ct_fail(CT_INVALID, "%s: \"%.200s\" is not a vector or a matrix of floats",
                           ct_reader_url(file->reader), tensor->name);
        bool prefixed = text_starts_with(tensor->name, prefix);
        const char *name = tensor->name + (prefixed ? strlen(prefix) : 0);
        CT_TRY(catalog_add_whole(file, tensor, name, CT_WEIGHT));
    }
    return CT_OK;
}

/* As for transformers, OWNER/NAME is on the Hub unless it is a folder here. NULL if none is named.
 */
static char *base_of(const char *text) {
    CT_SCOPED char *standard = python_json_standardize(text);
    json_auto_t *config = json_loads(standard, 0, NULL);
    const char *name = json_string_value(json_object_get(config, base_key));
    const char *revision = json_string_value(json_object_get(config, "revision"));
    if (!name || !*name)
        return NULL;
    const char *slash = strchr(name, '/');
    bool on_hub = slash && !strchr("./~", *name) && !strchr(slash + 1, '/') && access(name, F_OK);
    if (!on_hub)
        return ct_format("%s", name);
    return ct_format("%s%s%s%s", hub, name, revision ? "@" : "", revision ? revision : "");
}

static void close_peft(void *handle) {
    opened *self = handle;
    if (self->catalog)
        catalog_close(self->catalog);
    free(self->config);
    free(self->base);
    free(self);
}

static ct_status read_folder(ct_source_files *files, ct_stored_sink report, void *context,
                             opened *self) {
    if (!ct_files_have(files, tensors_name))
        return ct_fail(CT_INVALID, "%s has no %s%s", ct_files_url(files), tensors_name,
                       ct_files_have(files, "adapter_model.bin")
                           ? "; have PEFT load its adapter_model.bin and save it again"
                           : "");
    CT_SCOPED char *url = ct_format("%s/%s", ct_files_url(files), config_name);
    CT_TRY(ct_storage_read(url, &self->config, NULL));
    self->base = base_of(self->config);
    catalog *found = catalog_create(files, report, context);
    return catalog_finish(found, catalog_scan(found, tensors_name, list_tensors, NULL),
                          &self->catalog);
}

static ct_status open_peft(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                           void *context, void **handle) {
    opened *self = ct_allocate(1, sizeof *self);
    ct_status status = read_folder(files, report, context, self);
    if (status != CT_OK) {
        close_peft(self);
        return status;
    }
    info->adapter = "lora";
    info->adapter_config = self->config;
    info->base = self->base;
    *handle = self;
    return CT_OK;
}

static ct_status read_peft(void *handle, int64_t piece, ct_range elements, void *to) {
    return catalog_read(((opened *)handle)->catalog, piece, elements, to);
}

/* ---- Writing ---- */

static ct_status check(const ct_save *save) {
    json_auto_t *config = json_loads(save->adapter_config ? save->adapter_config : "", 0, NULL);
    if (!json_object_get(config, "peft_type"))
        return ct_fail(CT_INVALID, "the peft format holds only an adapter that PEFT knows");
    /* transformers renames and stacks these as it loads, so PEFT would miss them, in silence. */
    for (int32_t i = 0; i < save->plan->parameter_count; i++) {
        const ct_parameter *p = save->plan->parameters[i];
        if (ct_parameter_in_mixture(p))
            return ct_fail(CT_INVALID,
                           "the peft format cannot hold a trained router or expert, as \"%s\" is; "
                           "export to hf, which merges the adapter into the model",
                           p->name);
        if (p->dimensions == 1 && p->row_role == CT_ROLE_DELTA_VALUES)
            return ct_fail(CT_INVALID,
                           "PEFT cannot run a delta layer that trains whole, as \"%s\" does; "
                           "export to hf, which merges the adapter into the model",
                           p->name);
    }
    return CT_OK;
}

static ct_status assign(const ct_save *save, ct_piece_sink emit, void *context) {
    for (int32_t i = 0; i < save->plan->parameter_count && save->plan->rank == 0; i++) {
        const ct_parameter *p = save->plan->parameters[i];
        ct_box box = {{0, p->rows}, {0, p->columns}};
        ct_piece piece = ct_save_piece(save, p, CT_WEIGHT, box, (ct_range){0, ct_box_count(box)});
        emit(context, &piece);
    }
    return CT_OK;
}

/* Whether the embedding is the head too. PEFT wants it under both names. */
static bool is_tied(const ct_plan *plan, const ct_parameter *p) {
    const ct_unit *head = plan->units[plan->unit_count - 1];
    for (int32_t i = 0; i < head->parameter_count; i++)
        if (head->parameters[i] == p)
            return p->home != head->index;
    return false;
}

static safetensors_entry renamed(safetensors_entry entry, const char *name) {
    entry.name = ct_format("%s%s", prefix, name);
    return entry;
}

/* There is a piece for each parameter. PEFT goes by the modules' names, never by those in files. */
static ct_status write_tensors(const ct_save *save) {
    CT_SCOPED safetensors_entry *entries = NULL;
    int64_t count = 0;
    for (int32_t i = 0; i < save->piece_count;) {
        const ct_parameter *p = save->plan->parameters[i];
        safetensors_entry entry = safetensors_entry_at(save, i, CT_WEIGHT);
        CT_APPEND(entries, count, renamed(entry, p->stack ? entry.name : p->name));
        if (is_tied(save->plan, p))
            CT_APPEND(entries, count, renamed(entry, "lm_head.weight"));
        i += (int32_t)entry.pieces.count;
    }
    if (save->plan->carried)
        ct_note(
            "this adapter is for the multimodal class, so load its base with "
            "AutoModelForImageTextToText; on a text-only class PEFT would not find its tensors");
    json_auto_t *metadata = json_pack("{ss}", "format", "pt");
    ct_status status = safetensors_write(save, tensors_name, entries, count, metadata);
    for (int64_t i = 0; i < count; i++)
        free((char *)entries[i].name);
    return status;
}

static void name_base(json_t *config, const char *base) {
    bool on_hub = base && text_starts_with(base, hub);
    const char *name = on_hub ? base + strlen(hub) : base;
    const char *at = on_hub ? strchr(name, '@') : NULL;
    json_t *text = name ? json_stringn(name, at ? (size_t)(at - name) : strlen(name)) : NULL;
    json_object_set_new(config, base_key, text ? text : json_null());
    if (at)
        json_object_set_new(config, "revision", json_string(at + 1));
}

static ct_status write_peft(const ct_save *save) {
    if (save->plan->rank > 0)
        return CT_OK;
    CT_TRY(check(save));
    CT_TRY(write_tensors(save));
    json_auto_t *config = json_loads(save->adapter_config, 0, NULL);
    name_base(config, save->base);
    CT_SCOPED char *body = json_dumps(config, JSON_INDENT(2) | JSON_SORT_KEYS);
    CT_SCOPED char *text = ct_format("%s\n", body);
    ct_writer *writer;
    CT_TRY(ct_save_create(save, config_name, (int64_t)strlen(text), &writer));
    return ct_writer_finish(writer, ct_writer_append(writer, text, (int64_t)strlen(text)));
}

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = 1,
    .probe = probe,
    .open = open_peft,
    .read = read_peft,
    .close = close_peft,
    .assign = assign,
    .write = write_peft,
    .check = check,
    .usual_type = "fp32",
    .holds_adapter = 1,
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "peft", .version = PACKAGE_VERSION,
          .summary = "An adapter's folder, which PEFT and vLLM load as it is", .ops = &ops)
