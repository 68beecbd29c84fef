#include "core/state/write.h"

#include "core/stored/checksums.h"
#include "core/stored/tokenizer.h"
#include "lib/common/model_config.h"

#include <stdlib.h>
#include <string.h>

ct_save_setup ct_save_setup_of_run(const ct_layout *layout, const char *run) {
    return (ct_save_setup){.format = layout->spec->format,
                           .weight_dtype = layout->plan.state_dtype,
                           .moment_dtype = layout->plan.state_dtype,
                           .contents = CT_WITH_OPTIMIZER,
                           .optimizer = layout->spec->optimizer_plugin->name,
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

/* ---- config.json ---- */

static bool ini_gives(const ct_spec *spec, const char *key) {
    for (const ct_option *option = spec->model_plugin->options; option && option->name; option++)
        if (!strcmp(option->name, key))
            return ct_option_given(spec->model, key);
    return false;
}

/* The token goes with the text model's keys, and also at the top level if that has the key. */
static void name_token(const ct_companions *all, json_t *config, const char *key, json_t *token) {
    json_t *text = model_config_text(config);
    ct_tokenizer_name_token(all, text, key, token);
    if (text != config && json_object_get(config, key))
        ct_tokenizer_name_token(all, config, key, token);
}

static void follow_tokenizer(const ct_save_setup *setup, const ct_spec *spec, json_t *config) {
    const ct_companions *all = setup->companions;
    if (!ini_gives(spec, "bos_token_id"))
        name_token(all, config, "bos_token_id", all->bos);
    if (!ini_gives(spec, "eos_token_id"))
        name_token(all, config, "eos_token_id", all->eos);
}

/* transformers loads weights in the type that config.json names, under a new key or an old one. */
char *ct_save_model_config(const ct_save_setup *setup, const ct_layout *layout) {
    static const char *const names[] = {
        [CT_F32] = "float32", [CT_BF16] = "bfloat16", [CT_F16] = "float16", [CT_F64] = "float64"};
    const char *config = ct_model_config(layout->model);
    json_auto_t *json = json_loads(config, 0, NULL);
    if (setup->companions)
        follow_tokenizer(setup, layout->spec, json);
    json_auto_t *types = json_pack("{ss ss}", "dtype", names[setup->weight_dtype], "torch_dtype",
                                   names[setup->weight_dtype]);
    json_object_update(json, types);
    json_object_update(model_config_text(json), types);
    CT_SCOPED char *body =
        json_dumps(json, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    return ct_format("%s\n", body ? body : config);
}

/* ---- What a format calls ---- */

bool ct_save_has(const ct_save *save, const ct_parameter *parameter, ct_state state) {
    return (int32_t)state < save->states && (int32_t)state <= parameter->moments;
}

bool ct_rank_save_is_zero(const ct_rank_save *share, const ct_piece *piece) {
    const ct_parameter *p = ct_plan_find(share->save.plan, piece->name);
    return p && (int32_t)piece->state < share->save.states &&
           !ct_save_has(&share->save, p, piece->state);
}

ct_piece ct_save_piece(const ct_save *save, const ct_parameter *parameter, ct_state state,
                       ct_box box, ct_range range) {
    ct_piece piece = ct_piece_of(
        parameter, state, state == CT_WEIGHT ? save->weight_dtype : save->moment_dtype, range);
    piece.box = box;
    return piece;
}

static bool exists(const char *folder, const char *name) {
    CT_SCOPED char *url = ct_format("%s/%s", folder, name);
    ct_reader *reader = NULL;
    bool found = ct_reader_open(url, &reader) == CT_OK;
    ct_reader_close(reader);
    return found;
}

/* A main file that the user names lies among the user's own, and those beside it give way. */
ct_status ct_save_create(const ct_save *save, const char *name, int64_t bytes, ct_writer **writer) {
    const ct_rank_save *share = (const ct_rank_save *)save;
    const ct_save_setup *setup = share->setup;
    CT_SCOPED char *other = NULL;
    if (setup->file_name && strcmp(name, setup->file_name) != 0 && exists(setup->url, name)) {
        other = ct_format("%s.%s", setup->file_name, name);
        ct_note("%s/%s is already there, so this export's is %s", setup->url, name, other);
    }
    return ct_checksum_writer_create(setup->url, other ? other : name, bytes,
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

static ct_status check_finite(const ct_rank_save *share, const ct_piece *piece, const void *data) {
    if (!share->setup->finite || piece->state != CT_WEIGHT ||
        all_finite(data, piece->dtype, piece->range.count))
        return CT_OK;
    return ct_fail(CT_FAILED, "\"%s\" is not finite in %s", piece->name,
                   ct_dtype_name(piece->dtype));
}

ct_status ct_save_read(const ct_save *save, int64_t index, ct_range elements, void *to) {
    ct_rank_save *share = (ct_rank_save *)save;
    const void *memory = share->memory[index];
    ct_piece some = ct_subpiece(&save->pieces[index], elements.first, elements.count);
    if (ct_rank_save_is_zero(share, &some)) {
        memset(to, 0, ct_piece_bytes(&some));
        return CT_OK;
    }
    if (memory)
        memcpy(to, ct_element(memory, some.dtype, elements.first), ct_piece_bytes(&some));
    else
        CT_TRY(ct_piece_read(share->reader, &some, to));
    share->elements += some.range.count;
    return check_finite(share, &some, to);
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
        if (memory) {
            CT_TRY(check_finite(share, &some, data));
            share->elements += some.range.count;
        } else {
            CT_TRY(ct_save_read(save, index, (ct_range){done, some.range.count}, buffer));
        }
        CT_TRY(ct_writer_append(writer, data, some.range.count * size));
    }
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

/* For ct_save.states, which formats of release 1 know only as 1 or 3. */
static int32_t count_states(const ct_state_table *state, ct_contents contents) {
    return contents == CT_WITH_OPTIMIZER && ct_state_has_moments(state) ? 1 + CT_MOST_MOMENTS : 1;
}

static void list_side_files(ct_rank_save *share, const ct_layout *layout) {
    const ct_companions *companions = share->setup->companions;
    int64_t *count = &share->save.side_file_count;
    char *config = share->written_config = ct_save_model_config(share->setup, layout);
    CT_APPEND(share->side_files, *count,
              (ct_side_file){"config.json", config, (int64_t)strlen(config)});
    for (int i = 0; companions && i < companions->count; i++) {
        const ct_companion *file = &companions->files[i];
        CT_APPEND(share->side_files, *count, (ct_side_file){file->name, file->data, file->bytes});
    }
    share->save.side_files = share->side_files;
}

/* All but the pieces. */
static ct_status describe_share(const ct_save_setup *setup, const ct_state_table **state,
                                int32_t rank, ct_rank_save *share) {
    const ct_checkpoint_ops *ops = setup->format->ops;
    const ct_spec *spec = (*state)->layout->spec;
    *share = (ct_rank_save){.setup = setup, .receipt = json_pack("{s{}}", "files")};
    if (rank != (*state)->plan->rank) {
        CT_TRY(ct_state_plan(spec, rank, &share->planned));
        *state = share->planned;
    }
    const ct_layout *layout = (*state)->layout;
    share->save = (ct_save){.size = sizeof(ct_save),
                            .options = spec->checkpoint,
                            .plan = ct_state_saved_plan(*state),
                            .weight_dtype = setup->weight_dtype,
                            .moment_dtype = setup->moment_dtype,
                            .states = count_states(*state, setup->contents),
                            .model_config = ct_model_config(layout->model),
                            .encoding = setup->encoding,
                            .carried_from = setup->carried_from,
                            .file_name = setup->file_name ? setup->file_name : ops->main_file,
                            .adapter_config = ct_adapter_config(layout->adapter),
                            .base = json_string_value(json_object_get(setup->base, "weights"))};
    if (rank == 0)
        list_side_files(share, layout);
    return CT_OK;
}

ct_status ct_save_check(const ct_save_setup *setup, const ct_state_table *state) {
    const ct_checkpoint_ops *ops = setup->format->ops;
    if (!ops->check)
        return CT_OK;
    ct_rank_save share;
    ct_status status = describe_share(setup, &state, 0, &share);
    if (status == CT_OK)
        status = ops->check(&share.save);
    ct_rank_save_free(&share);
    return status;
}

ct_status ct_rank_save_assign(const ct_save_setup *setup, const ct_state_table *state, int32_t rank,
                              ct_rank_save *share) {
    const ct_checkpoint_ops *ops = setup->format->ops;
    CT_TRY(describe_share(setup, &state, rank, share));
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
    free(share->side_files);
    free(share->written_config);
    ct_state_close(share->planned);
    *share = (ct_rank_save){0};
}
