#include "plugins/ckpt/torch/torch.h"
#include "lib/weight_map/weight_map.h"

#include <fnmatch.h>
#include <stdlib.h>

#define SINGLE "pytorch_model.bin"
#define INDEX "pytorch_model.bin.index.json"
#define METASEQ_FILES "*-model_part-*.pt"
#define DISTRIBUTED_FILES "*.distcp"

ct_status torch_scan(torch_checkpoint *self, const char *name,
                     ct_status (*list)(const torch_file *file, void *context), void *context) {
    ct_reader *reader;
    CT_TRY(ct_files_open(self->files, name, &reader));
    torch_file file = {.checkpoint = self, .name = name, .url = ct_reader_url(reader)};
    CT_TRY(archive_open(reader, &file.archive));
    CT_APPEND(self->archives, self->archive_count, file.archive);
    pickle parsed;
    ct_status status = archive_parse(file.archive, &parsed);
    file.root = parsed.root;
    if (status == CT_OK)
        status = list(&file, context);
    pickle_free(&parsed);
    return status;
}

ct_status torch_add(const torch_file *file, const pickle_value *tensor, const char *parameter,
                    ct_state state, torch_slice slice) {
    view stored;
    if (view_parse(tensor, &stored) != CT_OK || view_attach(&stored, file->archive) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s: %s of %.200s", file->url, ct_state_name(state),
                          parameter);
    ct_piece piece = {.name = parameter,
                      .state = state,
                      .dtype = stored.dtype,
                      .dimensions = stored.dimensions,
                      .rows = stored.rows,
                      .columns = stored.columns,
                      .box = {{0, stored.rows}, {0, stored.columns}},
                      .range = {0, stored.rows * stored.columns}};
    if (piece.range.count > INT64_MAX / 8 / slice.count)
        return ct_fail(CT_INVALID, "%s: %.200s is impossibly large", file->url, parameter);
    ct_range *cut = slice.of_columns ? &piece.box.columns : &piece.box.rows;
    cut->first = slice.index * cut->count;
    *(slice.of_columns ? &piece.columns : &piece.rows) *= slice.count;

    torch_checkpoint *self = file->checkpoint;
    CT_APPEND(self->views, self->view_count, stored);
    return self->report(self->context, &piece, file->name, self->view_count - 1);
}

static ct_status refuse_metaseq(const char *url) {
    return ct_fail(CT_INVALID,
                   "%s is a metaseq checkpoint; it holds an OPT model, which ctrain does not train",
                   url);
}

/* A state_dict with Hugging Face's names, bare or under the key that training scripts use. */
static ct_status list_state_dict(const torch_file *file, void *context) {
    (void)context;
    if (pickle_get(file->root, "shard_metadata") || pickle_get(file->root, "optimizer_history"))
        return refuse_metaseq(file->url);
    if (pickle_get(file->root, "trained_steps"))
        return ct_fail(CT_INVALID,
                       "%s is from picotron; give its step's folder, with the files' own names",
                       file->url);
    const pickle_value *tensors = file->root;
    static const char *const wrappers[] = {"model", "state_dict", "model_state_dict"};
    for (int i = 0; i < CT_COUNT(wrappers); i++)
        if (pickle_pair_count(pickle_get(file->root, wrappers[i])))
            tensors = pickle_get(file->root, wrappers[i]);

    int64_t before = file->checkpoint->view_count;
    for (int64_t i = 0; i < pickle_pair_count(tensors); i++) {
        const char *name = pickle_text(tensors->items[2 * i]);
        const pickle_value *tensor = tensors->items[2 * i + 1];
        if (!name || !view_is_tensor(tensor) || view_is_image_kernel(tensor))
            continue;
        if (view_parse(tensor, &(view){0}) == CT_OK || !weight_map_may_skip(name))
            CT_TRY(torch_add(file, tensor, name, CT_WEIGHT, TORCH_WHOLE));
    }
    if (file->checkpoint->view_count == before)
        return ct_fail(CT_INVALID, "%s holds no named tensors; save the model's state_dict()",
                       file->url);
    return CT_OK;
}

static ct_status scan_index(torch_checkpoint *self) {
    json_auto_t *by_file = NULL;
    CT_TRY(weight_map_read(self->files, INDEX, &by_file));
    for (void *at = json_object_iter(by_file); at; at = json_object_iter_next(by_file, at))
        CT_TRY(torch_scan(self, json_object_iter_key(at), list_state_dict, NULL));
    return CT_OK;
}

static const char *find_match(const ct_source_files *files, const char *pattern) {
    for (int32_t i = 0; i < ct_files_count(files); i++)
        if (fnmatch(pattern, ct_files_name(files, i), 0) == 0)
            return ct_files_name(files, i);
    return NULL;
}

static bool is_lone_file(const ct_source_files *files) {
    return ct_files_count(files) == 1 &&
           (find_match(files, "*.pt") || find_match(files, "*.pth") || find_match(files, "*.bin"));
}

/* It also claims what it can only refuse, to say why. */
static bool torch_probe(const ct_source_files *files) {
    if (ct_files_have(files, "model.safetensors") ||
        ct_files_have(files, "model.safetensors.index.json"))
        return false;
    return picotron_probe(files) || ct_files_have(files, SINGLE) || ct_files_have(files, INDEX) ||
           is_lone_file(files) || find_match(files, METASEQ_FILES) ||
           find_match(files, DISTRIBUTED_FILES);
}

static ct_status scan_all(torch_checkpoint *self, ct_foreign_info *info) {
    const ct_source_files *files = self->files;
    if (picotron_probe(files))
        return picotron_open(self, info);
    if (find_match(files, METASEQ_FILES))
        return refuse_metaseq(ct_files_url(files));
    if (find_match(files, DISTRIBUTED_FILES))
        return ct_fail(CT_INVALID,
                       "%s is a torch.distributed.checkpoint folder; convert it to Hugging Face's "
                       "format with the program that wrote it",
                       ct_files_url(files));
    if (ct_files_have(files, INDEX) && !ct_files_have(files, SINGLE))
        return scan_index(self);
    const char *name = is_lone_file(files) ? ct_files_name(files, 0) : SINGLE;
    return torch_scan(self, name, list_state_dict, NULL);
}

static void torch_close(void *context) {
    torch_checkpoint *self = context;
    for (int64_t i = 0; i < self->archive_count; i++)
        archive_close(self->archives[i]);
    free(self->archives);
    free(self->views);
    free(self->layout);
    free(self);
}

static ct_status torch_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                            void *context, void **result) {
    torch_checkpoint *self = ct_allocate(1, sizeof *self);
    *self = (torch_checkpoint){.files = files, .report = report, .context = context};
    ct_status status = scan_all(self, info);
    if (status == CT_OK)
        *result = self;
    else
        torch_close(self);
    return status;
}

static ct_status torch_read(void *self, int64_t handle, ct_range elements, void *to) {
    return view_read(&((const torch_checkpoint *)self)->views[handle], elements, to);
}

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = 1,
    .probe = torch_probe,
    .open = torch_open,
    .read = torch_read,
    .close = torch_close,
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "torch", .version = PACKAGE_VERSION,
          .summary = "Reads picotron's checkpoints and pytorch_model.bin, and executes nothing",
          .ops = &ops)
