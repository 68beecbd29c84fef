/* Cuts each state's tensors into files, and deals the files to the ranks. Every rank works out the
 * same cut from the shapes alone. */
#include "plugins/ckpt/hf/hf.h"

#include <stdlib.h>
#include <string.h>

/* What a file holds under one name: a parameter, or a stack of them. */
typedef struct tensor {
    safetensors_entry entry; /* its `pieces` count plan->parameters */
    int64_t elements;
} tensor;

typedef struct shard {
    ct_state state;
    int32_t number, of; /* from 1, among that state's files */
    ct_range tensors;
} shard;

typedef struct layout {
    tensor *tensors;
    shard *shards; /* the weights' come first */
    int64_t tensor_count, shard_count;
} layout;

static void free_layout(layout *all) {
    free(all->tensors);
    free(all->shards);
}

static ct_piece whole_piece(const ct_save *save, int64_t index, ct_state state) {
    const ct_parameter *parameter = save->plan->parameters[index];
    ct_box box = {{0, parameter->rows}, {0, parameter->columns}};
    return ct_save_piece(save, parameter, state, box, (ct_range){0, ct_box_count(box)});
}

/* The tensor that starts at this parameter. A stack that the save has only part of goes by its
 * parameters' names. */
static tensor tensor_at(const ct_save *save, int32_t first, ct_state state) {
    const ct_plan *plan = save->plan;
    const ct_stack *stack = plan->parameters[first]->stack;
    ct_piece piece = whole_piece(save, first, state);
    int64_t rows = 0, end = first;
    while (stack && stack->required && end < plan->parameter_count &&
           plan->parameters[end]->stack == stack && ct_save_has(save, plan->parameters[end], state))
        rows += plan->parameters[end++]->rows;
    if (rows > 0 && rows == stack->count * stack->rows)
        return (tensor){{.name = stack->names[0],
                         .dtype = piece.dtype,
                         .dimensions = 3,
                         .shape = {stack->count, stack->rows, piece.columns},
                         .pieces = {first, end - first}},
                        rows * piece.columns};
    return (tensor){{.name = piece.name,
                     .dtype = piece.dtype,
                     .dimensions = piece.dimensions,
                     .shape = {piece.rows, piece.columns},
                     .pieces = {first, 1}},
                    piece.range.count};
}

static int64_t bytes_of(const tensor *t) { return t->elements * ct_dtype_size(t->entry.dtype); }

/* A tensor is never split, even one above the limit. */
static void lay_out_state(const ct_save *save, ct_state state, layout *all) {
    int64_t limit = ct_option_int(save->options, "shard_size"), filled = 0;
    int32_t files = 0;
    for (int32_t i = 0; i < save->plan->parameter_count;) {
        if (!ct_save_has(save, save->plan->parameters[i], state)) {
            i++;
            continue;
        }
        tensor next = tensor_at(save, i, state);
        if (files == 0 || filled + bytes_of(&next) > limit) {
            files++;
            CT_APPEND(all->shards, all->shard_count, (shard){state, files, 0, {all->tensor_count}});
            filled = 0;
        }
        CT_APPEND(all->tensors, all->tensor_count, next);
        all->shards[all->shard_count - 1].tensors.count++;
        filled += bytes_of(&next);
        i += (int32_t)next.entry.pieces.count;
    }
    for (int64_t i = all->shard_count - files; i < all->shard_count; i++)
        all->shards[i].of = files;
}

static layout lay_out(const ct_save *save) {
    layout all = {0};
    for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++)
        lay_out_state(save, state, &all);
    return all;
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
    layout all = lay_out(save);
    for (int64_t i = 0; i < all.shard_count; i++) {
        const shard *file = &all.shards[i];
        for (int64_t t = 0; t < file->tensors.count && is_mine(save->plan, i, all.shard_count);
             t++) {
            ct_range parameters = all.tensors[file->tensors.first + t].entry.pieces;
            for (int64_t p = parameters.first; p < parameters.first + parameters.count; p++) {
                ct_piece piece = whole_piece(save, p, file->state);
                emit(context, &piece);
            }
        }
    }
    free_layout(&all);
    return CT_OK;
}

/* Moves `*next_piece` past the file's. */
static ct_status write_shard(const ct_save *save, const layout *all, const shard *file,
                             int64_t *next_piece) {
    int64_t count = file->tensors.count;
    CT_SCOPED safetensors_entry *entries = ct_allocate(count, sizeof *entries);
    for (int64_t i = 0; i < count; i++) {
        entries[i] = all->tensors[file->tensors.first + i].entry;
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
            const tensor *t = &all->tensors[file->tensors.first + i];
            json_object_set_new(map, t->entry.name, json_string(name));
            elements += t->elements;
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
    layout all = lay_out(save);
    ct_status status = CT_OK;
    for (int64_t i = 0, next_piece = 0; i < all.shard_count && status == CT_OK; i++)
        if (is_mine(save->plan, i, all.shard_count))
            status = write_shard(save, &all, &all.shards[i], &next_piece);
    if (status == CT_OK && save->plan->rank == 0 && all.shard_count > 0 && all.shards[0].of > 1)
        status = write_index(save, &all);
    free_layout(&all);
    return status;
}
