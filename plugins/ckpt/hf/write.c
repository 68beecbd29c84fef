/* Cuts each state's tensors into files, and deals the files to the ranks. Every rank works out the
 * same cut from the shapes alone. */
#include "plugins/ckpt/hf/hf.h"

#include <stdlib.h>
#include <string.h>

typedef struct shard {
    ct_state state;
    int32_t number, of;  /* from 1, among that state's files */
    ct_range parameters; /* of plan->parameters; those that lack the state are left out */
    int64_t tensors;
} shard;

static ct_piece whole_piece(const ct_save *save, int64_t index, ct_state state) {
    const ct_parameter *parameter = save->plan->parameters[index];
    ct_box box = {{0, parameter->rows}, {0, parameter->columns}};
    return ct_save_piece(save, parameter, state, box, (ct_range){0, ct_box_count(box)});
}

static bool is_saved(const ct_save *save, int64_t index, ct_state state) {
    return ct_save_has(save, save->plan->parameters[index], state);
}

static int64_t piece_bytes(ct_piece piece) {
    return piece.range.count * ct_dtype_size(piece.dtype);
}

/* The weights' files come first. A tensor is never split, even one above the limit. */
static shard *cut_shards(const ct_save *save, int64_t *count) {
    int64_t limit = ct_option_int(save->options, "shard_size");
    shard *shards = NULL;
    *count = 0;
    for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++) {
        int32_t files = 0;
        int64_t filled = 0;
        for (int32_t i = 0; i < save->plan->parameter_count; i++) {
            if (!is_saved(save, i, state))
                continue;
            int64_t bytes = piece_bytes(whole_piece(save, i, state));
            if (files == 0 || filled + bytes > limit) {
                files++;
                CT_APPEND(shards, *count, (shard){state, files, 0, {i, 0}});
                filled = 0;
            }
            shard *file = &shards[*count - 1];
            file->parameters.count = i + 1 - file->parameters.first;
            file->tensors++;
            filled += bytes;
        }
        for (int64_t i = *count - files; i < *count; i++)
            shards[i].of = files;
    }
    return shards;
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
    int64_t count;
    CT_SCOPED shard *shards = cut_shards(save, &count);
    for (int64_t i = 0; i < count; i++) {
        if (!is_mine(save->plan, i, count))
            continue;
        for (int64_t j = 0; j < shards[i].parameters.count; j++) {
            int64_t index = shards[i].parameters.first + j;
            ct_piece piece = whole_piece(save, index, shards[i].state);
            if (is_saved(save, index, piece.state))
                emit(context, &piece);
        }
    }
    return CT_OK;
}

static ct_status write_shard(const ct_save *save, const shard *file, int64_t first_piece) {
    int64_t count = file->tensors;
    CT_SCOPED safetensors_entry *entries = ct_allocate(count, sizeof *entries);
    for (int64_t i = 0; i < count; i++) {
        const ct_piece *piece = &save->pieces[first_piece + i];
        entries[i] = (safetensors_entry){.name = piece->name,
                                         .dtype = piece->dtype,
                                         .dimensions = piece->dimensions,
                                         .shape = {piece->rows, piece->columns},
                                         .pieces = {first_piece + i, 1}};
    }
    json_auto_t *metadata = json_pack("{ss}", "format", "pt");
    if (file->state != CT_WEIGHT)
        json_object_set_new(metadata, "state", json_string(ct_state_name(file->state)));
    CT_SCOPED char *name = shard_name(file);
    return safetensors_write(save, name, entries, count, metadata);
}

static ct_status write_index(const ct_save *save, const shard *shards) {
    json_t *map = json_object();
    json_int_t elements = 0, bytes = 0;
    for (const shard *file = shards; file < shards + shards[0].of; file++) {
        CT_SCOPED char *name = shard_name(file);
        for (int64_t i = 0; i < file->parameters.count; i++) {
            ct_piece piece = whole_piece(save, file->parameters.first + i, CT_WEIGHT);
            json_object_set_new(map, piece.name, json_string(name));
            elements += piece.range.count;
            bytes += piece_bytes(piece);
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
    int64_t count, next_piece = 0;
    CT_SCOPED shard *shards = cut_shards(save, &count);
    for (int64_t i = 0; i < count; i++) {
        if (!is_mine(save->plan, i, count))
            continue;
        CT_TRY(write_shard(save, &shards[i], next_piece));
        next_piece += shards[i].tensors;
    }
    if (save->plan->rank == 0 && count > 0 && shards[0].of > 1)
        return write_index(save, shards);
    return CT_OK;
}
