/* Cuts each state's tensors into files, and deals the files to the ranks. Every rank works out the
 * same cut from the shapes alone. */
#include "plugins/ckpt/hf/hf.h"

#include <stdlib.h>
#include <string.h>

typedef struct shard {
    ct_state state;
    int32_t number, of; /* from 1, among that state's files */
    ct_range tensors;
    int64_t bytes;
} shard;

typedef struct layout {
    safetensors_entry *tensors; /* their `pieces` count plan->parameters */
    shard *shards;              /* the weights' come first */
    int64_t tensor_count, shard_count;
    hf_carried carried;
} layout;

static void free_layout(layout *all) {
    free(all->tensors);
    free(all->shards);
    hf_carried_free(&all->carried);
}

static ct_piece whole_piece(const ct_save *save, int64_t index, ct_state state) {
    const ct_parameter *parameter = save->plan->parameters[index];
    ct_box box = {{0, parameter->rows}, {0, parameter->columns}};
    return ct_save_piece(save, parameter, state, box, (ct_range){0, ct_box_count(box)});
}

static int64_t bytes_of(const safetensors_entry *t) {
    return safetensors_entry_count(t) * ct_dtype_size(t->dtype);
}

/* A tensor is never split, even one above the limit. */
static void add_tensor(int64_t limit, ct_state state, safetensors_entry next, layout *all) {
    const shard *last = all->shard_count ? &all->shards[all->shard_count - 1] : NULL;
    int32_t files = last && last->state == state ? last->number : 0;
    if (!files || last->bytes + bytes_of(&next) > limit)
        CT_APPEND(all->shards, all->shard_count,
                  (shard){state, files + 1, .tensors = {all->tensor_count}});
    CT_APPEND(all->tensors, all->tensor_count, next);
    all->shards[all->shard_count - 1].tensors.count++;
    all->shards[all->shard_count - 1].bytes += bytes_of(&next);
}

static void lay_out_state(const ct_save *save, ct_state state, layout *all) {
    int64_t limit = ct_option_int(save->options, "shard_size"), first_shard = all->shard_count;
    for (int32_t i = 0; i < save->plan->parameter_count;) {
        safetensors_entry next = safetensors_entry_at(save, i, state);
        if (ct_save_has(save, save->plan->parameters[i], state))
            add_tensor(limit, state, next, all);
        i += (int32_t)next.pieces.count;
    }
    for (int64_t i = 0; i < all->carried.count && state == CT_WEIGHT; i++)
        add_tensor(limit, state, all->carried.entries[i], all);
    for (int64_t i = first_shard; i < all->shard_count; i++)
        all->shards[i].of = (int32_t)(all->shard_count - first_shard);
}

/* Free it even after a failure. */
static ct_status lay_out(const ct_save *save, layout *all) {
    *all = (layout){0};
    CT_TRY(hf_carried_find(save, &all->carried));
    for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++)
        lay_out_state(save, state, all);
    return CT_OK;
}

/* Fewer files than ranks are spaced out, so that they fall on different hosts. */
static bool is_mine(const ct_plan *plan, int64_t index, int64_t count) {
    return index * plan->ranks / count == plan->rank;
}

static char *shard_name(const shard *file) {
    const char *stem = file->state == CT_WEIGHT ? "model" : ct_state_name(file->state);
    const char *suffix = file->state == CT_WEIGHT ? HF_WEIGHTS_SUFFIX : HF_MOMENTS_SUFFIX;
    if (file->of == 1)
        return ct_format("%s%s", stem, suffix);
    return ct_format("%s-%05d-of-%05d%s", stem, file->number, file->of, suffix);
}

ct_status hf_assign(const ct_save *save, ct_piece_sink emit, void *context) {
    layout all;
    ct_status status = lay_out(save, &all);
    for (int64_t i = 0; i < all.shard_count; i++) {
        const shard *file = &all.shards[i];
        for (int64_t t = 0; t < file->tensors.count && is_mine(save->plan, i, all.shard_count);
             t++) {
            ct_range parameters = all.tensors[file->tensors.first + t].pieces;
            for (int64_t p = parameters.first; p < parameters.first + parameters.count; p++) {
                ct_piece piece = whole_piece(save, p, file->state);
                emit(context, &piece);
            }
        }
    }
    free_layout(&all);
    return status;
}

/* Moves `*next_piece` past the file's. */
static ct_status write_shard(const ct_save *save, const layout *all, const shard *file,
                             int64_t *next_piece) {
    int64_t count = file->tensors.count;
    CT_SCOPED safetensors_entry *entries = ct_allocate(count, sizeof *entries);
    for (int64_t i = 0; i < count; i++) {
        entries[i] = all->tensors[file->tensors.first + i];
        entries[i].pieces.first = *next_piece;
        *next_piece += entries[i].pieces.count;
    }
    json_auto_t *metadata = json_pack("{ss}", "format", "pt");
    if (file->state != CT_WEIGHT)
        json_object_set_new(metadata, "state", json_string(ct_state_name(file->state)));
    CT_SCOPED char *name = shard_name(file);
    return safetensors_write(save, name, entries, count, metadata);
}

static ct_status write_index(const ct_save *save, const layout *all) {
    const shard *shards = all->shards;
    json_t *map = json_object();
    json_int_t elements = 0, bytes = 0;
    for (const shard *file = shards; file < shards + shards[0].of; file++) {
        CT_SCOPED char *name = shard_name(file);
        for (int64_t i = 0; i < file->tensors.count; i++) {
            const safetensors_entry *t = &all->tensors[file->tensors.first + i];
            json_object_set_new(map, t->name, json_string(name));
            elements += safetensors_entry_count(t);
            bytes += bytes_of(t);
        }
    }
    json_auto_t *index = json_pack("{s{sI sI} so}", "metadata", "total_parameters", elements,
                                   "total_size", bytes, "weight_map", map);
    CT_SCOPED char *text = json_dumps(index, JSON_INDENT(2));
    if (!text)
        return ct_fail(CT_FAILED, "no memory for %s", HF_INDEX);
    ct_writer *writer;
    CT_TRY(ct_save_create(save, HF_INDEX, (int64_t)strlen(text), &writer));
    return ct_writer_finish(writer, ct_writer_append(writer, text, (int64_t)strlen(text)));
}

ct_status hf_write(const ct_save *save) {
    layout all;
    ct_status status = lay_out(save, &all);
    for (int64_t i = 0, next_piece = 0; i < all.shard_count && status == CT_OK; i++)
        if (is_mine(save->plan, i, all.shard_count))
            status = write_shard(save, &all, &all.shards[i], &next_piece);
    if (status == CT_OK && save->plan->rank == 0 && all.shard_count > 0 && all.shards[0].of > 1)
        status = write_index(save, &all);
    free_layout(&all);
    return status;
}
