#include "core/state/write.h"

#include "core/stored/checksums.h"

#include <stdlib.h>

ct_save_setup ct_save_setup_of_run(const ct_layout *layout, const char *run) {
    return (ct_save_setup){.format = layout->spec->format,
                           .weight_dtype = layout->plan.state_dtype,
                           .moment_dtype = layout->plan.state_dtype,
                           .contents = CT_WITH_OPTIMIZER,
                           .run = run,
                           .finite = true};
}

/* 0 if the save leaves the entry out. */
static int64_t saved_elements(const ct_save_setup *setup, const ct_state_entry *entry) {
    const ct_parameter *p = entry->parameter;
    return ct_entry_is_in(entry, setup->contents) ? p->rows * p->columns : 0;
}

int64_t ct_save_elements(const ct_save_setup *setup, const ct_state_table *state) {
    int64_t elements = 0;
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++)
        elements += saved_elements(setup, e);
    return elements;
}

int64_t ct_save_bytes(const ct_save_setup *setup, const ct_state_table *state) {
    int64_t bytes = 0;
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        ct_dtype dtype = e->saved_as == CT_WEIGHT ? setup->weight_dtype : setup->moment_dtype;
        bytes += saved_elements(setup, e) * ct_dtype_size(dtype);
    }
    return bytes;
}

/* ---- What a format calls ---- */

ct_piece ct_save_piece(const ct_save *save, const ct_parameter *parameter, ct_state state,
                       ct_box box, ct_range range) {
    ct_piece piece = ct_piece_of(
        parameter, state, state == CT_WEIGHT ? save->weight_dtype : save->moment_dtype, range);
    piece.box = box;
    return piece;
}

ct_status ct_save_create(const ct_save *save, const char *name, int64_t bytes, ct_writer **writer) {
    const ct_rank_save *share = (const ct_rank_save *)save;
    return ct_checksum_writer_create(share->setup->url, name, bytes,
                                     json_object_get(share->receipt, "files"), writer);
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
    ct_rank_save *share = (ct_rank_save *)save;
    const ct_piece *piece = &save->pieces[index];
    const void *memory = share->memory[index];
    int64_t size = ct_dtype_size(piece->dtype);
    CT_SCOPED char *buffer =
        memory ? NULL : ct_allocate(ct_min(piece->range.count, CT_BUFFER_ELEMENTS), size);
    for (int64_t done = 0; done < piece->range.count; done += CT_BUFFER_ELEMENTS) {
        ct_piece some = ct_subpiece(piece, done, CT_BUFFER_ELEMENTS);
        const void *data = memory ? ct_element(memory, piece->dtype, done) : buffer;
        if (!memory)
            CT_TRY(ct_piece_read(share->reader, &some, buffer));
        if (share->setup->finite && piece->state == CT_WEIGHT &&
            !all_finite(data, piece->dtype, some.range.count))
            return ct_fail(CT_FAILED, "\"%s\" is not finite in %s", piece->name,
                           ct_dtype_name(piece->dtype));
        CT_TRY(ct_writer_append(writer, data, some.range.count * size));
    }
    share->elements += piece->range.count;
    return CT_OK;
}

/* ---- A rank's share ---- */

static void add_piece(void *context, const ct_piece *piece) {
    ct_rank_save *share = context;
    CT_APPEND(share->pieces, share->save.piece_count, *piece);
}

/* For a format with no `assign`: each rank writes what it answers for. */
static void assign_canonical(const ct_state_table *state, ct_rank_save *share) {
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        const ct_parameter *p = e->parameter;
        ct_range mine = ct_parameter_canonical(state->plan, p);
        if (!ct_entry_is_in(e, share->setup->contents) || !mine.count)
            continue;
        ct_piece piece = ct_save_piece(&share->save, p, e->saved_as, p->box, mine);
        add_piece(share, &piece);
    }
}

/* For ct_save.states. */
static int32_t count_states(const ct_state_table *state, ct_contents contents) {
    int64_t count = 0;
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++)
        if (ct_entry_is_in(e, contents))
            count = ct_max(count, e->saved_as + 1);
    return (int32_t)count;
}

ct_status ct_rank_save_assign(const ct_save_setup *setup, const ct_state_table *state, int32_t rank,
                              ct_rank_save *share) {
    const ct_checkpoint_ops *ops = setup->format->ops;
    const ct_spec *spec = state->layout->spec;
    *share = (ct_rank_save){.setup = setup, .receipt = json_pack("{s{}}", "files")};
    if (rank != state->plan->rank) {
        CT_TRY(ct_state_plan(spec, rank, &share->planned));
        state = share->planned;
    }
    share->save = (ct_save){.size = sizeof(ct_save),
                            .options = spec->checkpoint,
                            .plan = state->plan,
                            .weight_dtype = setup->weight_dtype,
                            .moment_dtype = setup->moment_dtype,
                            .states = count_states(state, setup->contents),
                            .model_config = ct_model_config(state->layout->model)};
    if (ops->assign)
        CT_TRY(ops->assign(&share->save, add_piece, share));
    else
        assign_canonical(state, share);
    share->save.pieces = share->pieces;
    share->memory = ct_allocate(share->save.piece_count, sizeof *share->memory);
    return CT_OK;
}

ct_status ct_rank_save_write(ct_rank_save *share) {
    CT_TRY(((const ct_checkpoint_ops *)share->setup->format->ops)->write(&share->save));
    json_object_set_new(share->receipt, "elements", json_integer(share->elements));
    return CT_OK;
}

int64_t ct_rank_save_bytes(const ct_rank_save *share) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < share->save.piece_count; i++)
        bytes += ct_piece_bytes(&share->pieces[i]);
    return bytes;
}

void ct_rank_save_free(ct_rank_save *share) {
    json_decref(share->receipt);
    free(share->pieces);
    free(share->memory);
    ct_state_close(share->planned);
    *share = (ct_rank_save){0};
}
