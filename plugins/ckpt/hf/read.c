/* Finds a model's weights as transformers does, and any moments beside them. */
#include "lib/common/text.h"
#include "lib/weight_map/weight_map.h"
#include "plugins/ckpt/hf/hf.h"

#include <string.h>

/* The first name that ends in .safetensors, or NULL, and how many do. */
static const char *find_weights(const ct_source_files *files, int32_t *count) {
    const char *first = NULL;
    *count = 0;
    for (int32_t i = 0; i < ct_files_count(files); i++)
        if (text_ends_with(ct_files_name(files, i), HF_WEIGHTS_SUFFIX) && (*count)++ == 0)
            first = ct_files_name(files, i);
    return first;
}

bool hf_probe(const ct_source_files *files) {
    if (ct_files_have(files, HF_SINGLE) || ct_files_have(files, HF_INDEX))
        return true;
    /* Beside a pickled model, a file of another name is something else. */
    int32_t count;
    const char *name = find_weights(files, &count);
    bool is_adapter = name && count == 1 && !strcmp(name, "adapter_model.safetensors") &&
                      ct_files_have(files, "adapter_config.json");
    return name && !is_adapter && !ct_files_have(files, "pytorch_model.bin") &&
           !ct_files_have(files, "pytorch_model.bin.index.json");
}

static ct_status add_tensor(const catalog_file *file, const safetensors_tensor *tensor,
                            ct_state state) {
    const char *url = ct_reader_url(file->reader);
    if (!(tensor->real && tensor->dimensions > 0) && weight_map_may_skip(tensor->name))
        return CT_OK;
    if (!tensor->real)
        return ct_fail(CT_INVALID, "%s: \"%.200s\" is %s; use a model that is not quantized", url,
                       tensor->name, tensor->type);
    if (!tensor->dimensions)
        return ct_fail(CT_INVALID, "%s: \"%.200s\" has no dimensions", url, tensor->name);
    return catalog_add_whole(file, tensor, tensor->name, state);
}

static ct_status add_all(const catalog_file *file, ct_state state) {
    for (int64_t i = 0; i < file->header.count; i++)
        CT_TRY(add_tensor(file, &file->header.tensors[i], state));
    return CT_OK;
}

static ct_status list_whole_model(const catalog_file *file, const void *files) {
    const char *url = ct_reader_url(file->reader);
    if (safetensors_metadata(&file->header, "ctrain"))
        return ct_fail(CT_INVALID,
                       "%s is one rank's part of a checkpoint; give a folder that has ctrain.json, "
                       "which a finished save writes",
                       url);
    int32_t count;
    find_weights(files, &count);
    bool is_shard = strncmp(file->name, "model-", 6) == 0 && strstr(file->name, "-of-");
    if (strcmp(file->name, HF_SINGLE) != 0 && (count > 1 || is_shard))
        return ct_fail(CT_INVALID,
                       "%s may be only part of a model; give a folder that has %s or %s", url,
                       HF_SINGLE, HF_INDEX);
    return add_all(file, CT_WEIGHT);
}

/* Only the tensors that the index assigns to this file. */
static ct_status list_shard(const catalog_file *file, const void *context) {
    const json_t *names = context;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const safetensors_tensor *tensor = safetensors_find(&file->header, name);
        if (!tensor)
            return ct_fail(CT_INVALID, "%s lacks \"%.200s\", which %s puts there",
                           ct_reader_url(file->reader), name, HF_INDEX);
        CT_TRY(add_tensor(file, tensor, CT_WEIGHT));
    }
    return CT_OK;
}

static ct_status list_moments(const catalog_file *file, const void *context) {
    (void)context;
    const char *name = safetensors_metadata(&file->header, "state");
    for (ct_state state = CT_FIRST_MOMENT; name && state <= CT_SECOND_MOMENT; state++)
        if (strcmp(name, ct_state_name(state)) == 0)
            return add_all(file, state);
    return ct_fail(CT_INVALID, "%s: its metadata does not say which moment it holds",
                   ct_reader_url(file->reader));
}

const char *hf_single_file(const ct_source_files *files) {
    if (ct_files_have(files, HF_SINGLE))
        return HF_SINGLE;
    if (ct_files_have(files, HF_INDEX))
        return NULL;
    int32_t count;
    const char *name = find_weights(files, &count);
    return name ? name : HF_SINGLE;
}

static ct_status scan_weights(ct_source_files *files, catalog *found) {
    if (hf_single_file(files))
        return catalog_scan(found, hf_single_file(files), list_whole_model, files);
    json_auto_t *by_file = NULL;
    CT_TRY(weight_map_read(files, HF_INDEX, &by_file));
    const char *name;
    json_t *tensors;
    json_object_foreach (by_file, name, tensors) {
        CT_TRY(catalog_scan(found, name, list_shard, tensors));
    }
    return CT_OK;
}

ct_status hf_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                  void *context, void **self) {
    (void)info;
    catalog *found = catalog_create(files, report, context);
    ct_status status = scan_weights(files, found);
    for (int32_t i = 0; i < ct_files_count(files) && status == CT_OK; i++)
        if (text_ends_with(ct_files_name(files, i), HF_MOMENTS_SUFFIX))
            status = catalog_scan(found, ct_files_name(files, i), list_moments, NULL);
    return catalog_finish(found, status, self);
}
