#include "core/checkpoint/write.h"

#include "core/checkpoint/history.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

ct_target ct_target_of_run(const ct_rank *rank, const char *run) {
    ct_dtype dtype = rank->plan.state_dtype;
    return (ct_target){NULL, rank->spec->format, dtype, dtype, 3, .run = run, .finite = true};
}

ct_piece ct_save_piece(const ct_save *save, const ct_parameter *parameter, ct_state state,
                       ct_box box, ct_range range) {
    ct_piece piece = ct_piece_of(
        parameter, state, state == CT_WEIGHT ? save->weight_dtype : save->moment_dtype, range);
    piece.box = box;
    return piece;
}

ct_status ct_save_create(const ct_save *save, const char *name, int64_t bytes, ct_writer **writer) {
    const ct_part *part = (const ct_part *)save;
    return ct_summed_create(part->target->url, name, bytes, json_object_get(part->receipt, "files"),
                            writer);
}

/* True unless some exponent is all ones. */
static bool all_finite(const void *data, ct_dtype dtype, int64_t count) {
    int found = 0;
    if (dtype == CT_F32)
        for (int64_t i = 0; i < count; i++)
            found |= (((const uint32_t *)data)[i] & 0x7f800000) == 0x7f800000;
    uint16_t exponent = dtype == CT_BF16 ? 0x7f80 : 0x7c00;
    if (dtype == CT_BF16 || dtype == CT_F16)
        for (int64_t i = 0; i < count; i++)
            found |= (((const uint16_t *)data)[i] & exponent) == exponent;
    return !found;
}

ct_status ct_save_append(const ct_save *save, int64_t index, ct_writer *writer) {
    ct_part *part = (ct_part *)save;
    const ct_piece *piece = &save->pieces[index];
    const void *memory = part->memory[index];
    int64_t size = ct_dtype_size(piece->dtype);
    CT_SCOPED char *buffer =
        memory ? NULL : ct_allocate(ct_min(piece->range.count, CT_STEP_ELEMENTS), size);
    for (int64_t done = 0; done < piece->range.count; done += CT_STEP_ELEMENTS) {
        ct_piece some = ct_piece_part(piece, done, CT_STEP_ELEMENTS);
        const void *data = memory ? ct_element(memory, piece->dtype, done) : buffer;
        if (!memory)
            CT_TRY(part->supply.fetch(part->supply.context, &some, buffer));
        if (part->target->finite && piece->state == CT_WEIGHT &&
            !all_finite(data, piece->dtype, some.range.count))
            return ct_fail(CT_FAILED, "\"%s\" is not finite in %s", piece->name,
                           ct_dtype_name(piece->dtype));
        CT_TRY(ct_writer_append(writer, data, some.range.count * size));
    }
    part->elements += piece->range.count;
    return CT_OK;
}

static void add_piece(void *context, const ct_piece *piece) {
    ct_part *part = context;
    CT_APPEND(part->pieces, part->save.piece_count, *piece);
}

static ct_status assign_canonical(const ct_save *save, ct_piece_sink emit, void *context) {
    for (int i = 0; i < save->plan->parameter_count; i++) {
        const ct_parameter *p = save->plan->parameters[i];
        ct_range mine = ct_parameter_canonical(save->plan, p);
        for (int state = 0; state < save->states && mine.count; state++) {
            ct_piece piece = ct_save_piece(save, p, state, p->box, mine);
            emit(context, &piece);
        }
    }
    return CT_OK;
}

ct_status ct_part_assign(const ct_target *target, const ct_rank *rank, int32_t index,
                         ct_part *part) {
    const ct_checkpoint_ops *ops = target->format->ops;
    ct_rank *planned = NULL;
    *part = (ct_part){0};
    if (index != rank->plan.rank) {
        CT_TRY(ct_rank_plan(rank->spec, index, &planned));
        rank = planned;
    }
    *part = (ct_part){{sizeof(ct_save), rank->spec->checkpoint, &rank->plan, target->weight_dtype,
                       target->moment_dtype, target->states, rank->model->config(rank->model_self)},
                      target,
                      planned,
                      .receipt = json_pack("{s{}}", "files")};
    CT_TRY((ops->assign ? ops->assign : assign_canonical)(&part->save, add_piece, part));
    part->save.pieces = part->pieces;
    part->memory = ct_allocate(part->save.piece_count, sizeof *part->memory);
    return CT_OK;
}

ct_status ct_part_write(ct_part *part) {
    CT_TRY(((const ct_checkpoint_ops *)part->target->format->ops)->write(&part->save));
    json_object_set_new(part->receipt, "elements", json_integer(part->elements));
    return CT_OK;
}

int64_t ct_part_bytes(const ct_part *part) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < part->save.piece_count; i++)
        bytes += part->pieces[i].range.count * ct_dtype_size(part->pieces[i].dtype);
    return bytes;
}

void ct_part_free(ct_part *part) {
    json_decref(part->receipt);
    free(part->pieces);
    free(part->memory);
    ct_rank_close(part->planned);
    *part = (ct_part){0};
}

static int64_t elements_of(const json_t *receipt) {
    return json_integer_value(json_object_get(receipt, "elements"));
}

ct_status ct_receipts_add(json_t *all, json_t *receipt) {
    if (!json_object_get(all, "files"))
        json_object_set_new(all, "files", json_object());
    json_t *files = json_object_get(all, "files"), *entry;
    const char *name;
    json_object_foreach (json_object_get(receipt, "files"), name, entry) {
        if (json_object_get(files, name))
            return ct_fail(CT_FAILED, "two ranks wrote the checkpoint's file \"%s\"", name);
        json_object_set(files, name, entry);
    }
    json_object_set_new(all, "elements", json_integer(elements_of(all) + elements_of(receipt)));
    return CT_OK;
}

ct_status ct_receipts_gather(ct_comm *comm, json_t *all, json_t *receipt) {
    CT_SCOPED char *mine = json_dumps(receipt, JSON_COMPACT | JSON_ENCODE_ANY);
    CT_SCOPED char *texts = NULL;
    ct_status status = CT_OK;
    CT_TRY(ct_host_gather(comm, 0, mine, mine ? (int64_t)strlen(mine) + 1 : 0, &texts, NULL));
    for (const char *text = texts; text && *text && status == CT_OK; text += strlen(text) + 1) {
        json_auto_t *one = json_loads(text, 0, NULL);
        status = ct_receipts_add(all, one);
    }
    return ct_comm_agree(comm, status);
}

static ct_status write_companion(const ct_target *target, json_t *files, const char *name,
                                 const void *data, int64_t bytes) {
    ct_writer *writer;
    CT_TRY(ct_summed_create(target->url, name, bytes, files, &writer));
    CT_TRY(ct_writer_finish(writer, ct_writer_append(writer, data, bytes)));
    json_object_set_new(json_object_get(files, name), "companion", json_true());
    return CT_OK;
}

/* transformers loads weights in the type that config.json names, under a new key or an old one. */
static ct_status write_model_config(const ct_target *target, json_t *files, const char *config) {
    static const char *const names[] = {
        [CT_F32] = "float32", [CT_BF16] = "bfloat16", [CT_F16] = "float16", [CT_F64] = "float64"};
    json_auto_t *json = json_loads(config, 0, NULL);
    json_object_set_new(json, "dtype", json_string(names[target->weight_dtype]));
    json_object_set_new(json, "torch_dtype", json_string(names[target->weight_dtype]));
    CT_SCOPED char *body =
        json_dumps(json, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    CT_SCOPED char *text = ct_format("%s\n", body ? body : config);
    return write_companion(target, files, "config.json", text, (int64_t)strlen(text));
}

ct_status ct_target_commit(const ct_target *target, const ct_rank *rank, json_t *receipts) {
    json_t *files = json_object_get(receipts, "files");
    int64_t parameters = ct_plan_parameter_total(&rank->plan);
    if (elements_of(receipts) < parameters * target->states)
        return ct_fail(CT_FAILED, "%s: the %s format wrote %lld of the %lld elements", target->url,
                       target->format->name, (long long)elements_of(receipts),
                       (long long)parameters * target->states);
    CT_TRY(write_model_config(target, files, rank->model->config(rank->model_self)));
    for (int i = 0; target->companions && i < target->companions->count; i++) {
        const struct ct_companion *file = &target->companions->files[i];
        CT_TRY(write_companion(target, files, file->name, file->data, file->bytes));
    }
    CT_SCOPED char *config = ct_config_text(rank->spec->config);
    CT_SCOPED char *layout_text = ct_spec_layout(rank->spec);
    json_auto_t *layout = ct_layout_parse(layout_text);
    ct_manifest manifest = {target->format->name,
                            ((const ct_checkpoint_ops *)target->format->ops)->version,
                            target->run ? target->run : "",
                            target->serial,
                            time(NULL),
                            target->position,
                            parameters,
                            rank->model->identity(rank->model_self),
                            rank->model->config(rank->model_self),
                            target->config ? target->config : config,
                            layout,
                            files};
    CT_TRY(ct_manifest_write(target->url, &manifest));
    /* The checkpoint is whole now, whether or not the marker goes. */
    CT_SCOPED char *marker = ct_format("%s/" CT_UNFINISHED_NAME, target->url);
    ct_storage_remove(marker);
    return CT_OK;
}

int64_t ct_target_bytes(const ct_target *target, const ct_plan *plan) {
    return ct_plan_parameter_total(plan) *
           (ct_dtype_size(target->weight_dtype) +
            (target->states - 1) * ct_dtype_size(target->moment_dtype));
}

typedef struct metered {
    ct_supply supply;
    int64_t done, total;
} metered;

static ct_status fetch_with_progress(void *context, const ct_piece *piece, void *to) {
    metered *meter = context;
    CT_TRY(meter->supply.fetch(meter->supply.context, piece, to));
    meter->done += piece->range.count * ct_dtype_size(piece->dtype);
    ct_progress("writing", ct_min(meter->done, meter->total), meter->total);
    return CT_OK;
}

static ct_status write_parts(const ct_target *target, const ct_spec *spec, ct_supply supply) {
    json_auto_t *receipts = json_object();
    metered meter = {supply};
    ct_status status = CT_OK;
    for (int32_t index = 0; index < spec->ranks && status == CT_OK; index++) {
        ct_rank *rank;
        ct_part part;
        CT_TRY(ct_rank_plan(spec, index, &rank));
        meter.total = ct_target_bytes(target, &rank->plan);
        status = ct_part_assign(target, rank, index, &part);
        part.supply = (ct_supply){fetch_with_progress, &meter};
        status = status == CT_OK ? ct_part_write(&part) : status;
        status = status == CT_OK ? ct_receipts_add(receipts, part.receipt) : status;
        if (status == CT_OK && index == spec->ranks - 1)
            status = ct_target_commit(target, rank, receipts);
        ct_part_free(&part);
        ct_rank_close(rank);
    }
    return status;
}

ct_status ct_target_write_all(const ct_target *target, const ct_spec *spec, ct_supply supply) {
    CT_TRY(ct_folder_claim(target->url, NULL));
    ct_status status = write_parts(target, spec, supply);
    if (status == CT_OK)
        return CT_OK;
    CT_SCOPED char *message = ct_format("%s", ct_error());
    ct_storage_remove(target->url);
    return ct_fail(status, "%s", message);
}
