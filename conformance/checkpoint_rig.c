#include "conformance/checkpoint_rig.h"

#include "core/base/loader.h"
#include "core/plan/formats.h"
#include "core/state/match.h"
#include "lib/common/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The vocabulary, the FFN and the layers divide by no number of ranks. */
static const char base_model[] =
    "model_type=llama vocab_size=37 hidden_size=12 intermediate_size=22 num_hidden_layers=5 "
    "num_attention_heads=4 num_key_value_heads=2 head_dim=4";

static ct_status set_each(ct_config *config, const char *section, const char *settings) {
    char **words = ct_split_list(settings);
    ct_status status = CT_OK;
    for (char **word = words; *word && status == CT_OK; word++)
        status = ct_config_set(config, "%s.%s", section, *word);
    text_list_free(words);
    return status;
}

static ct_status configure(const indexed *what, ct_config *config) {
    CT_TRY(set_each(config, "model", base_model));
    CT_TRY(set_each(config, "model", what->model));
    CT_TRY(set_each(config, "parallel", what->layout));
    CT_TRY(set_each(config, "train", "seq_len=8 global_batch=24 micro_batch=1"));
    CT_TRY(ct_config_set(config, "run.output=/out"));
    for (const char *const *setting = what->settings; setting && *setting; setting++)
        CT_TRY(ct_config_set(config, "checkpoint.%s", *setting));
    const ct_plugin *format;
    bool only_exports = ct_plugin_load(CT_KIND_CHECKPOINT, what->format, &format) == CT_OK &&
                        !ct_format_ops(format)->open;
    return ct_config_set(config, "checkpoint.%s=%s", only_exports ? "export" : "format",
                         what->format);
}

static ct_status indexed_spec(const indexed *what, ct_spec **spec) {
    ct_config *config = ct_config_create();
    ct_status status = configure(what, config);
    if (status == CT_OK)
        return ct_spec_open(config, CT_FOR_STATE, spec);
    ct_config_destroy(config);
    return status;
}

/* A reader whose context is any rank's plan. The indices run on through the parameters and the
 * states. */
static ct_status read_indices(void *context, const ct_piece *piece, void *to) {
    const ct_plan *plan = context;
    int64_t start = piece->state * ct_plan_parameter_total(plan);
    for (ct_parameter **before = plan->parameters; strcmp((*before)->name, piece->name) != 0;
         before++)
        start += (*before)->rows * (*before)->columns;
    for (int64_t i = 0; i < piece->range.count; i++) {
        int64_t row = piece->box.rows.first + (piece->range.first + i) / piece->box.columns.count;
        int64_t column =
            piece->box.columns.first + (piece->range.first + i) % piece->box.columns.count;
        float value = (float)(start + row * piece->columns + column);
        ct_convert(ct_element(to, piece->dtype, i), piece->dtype, &value, CT_F32, 1);
    }
    return CT_OK;
}

static ct_contents contents_of(const indexed *what) {
    return what->weights_only ? CT_WEIGHTS_ONLY : CT_WITH_OPTIMIZER;
}

typedef struct indexed_source {
    const ct_plan *plan;
    const char *negated;
} indexed_source;

static ct_status read_source(void *context, const ct_piece *piece, void *to) {
    const indexed_source *source = context;
    CT_TRY(read_indices((void *)source->plan, piece, to));
    if (!source->negated || strcmp(piece->name, source->negated) != 0)
        return CT_OK;
    for (int64_t i = 0; i < piece->range.count; i++) {
        float value;
        ct_convert(&value, CT_F32, ct_element(to, piece->dtype, i), piece->dtype, 1);
        value = -value;
        ct_convert(ct_element(to, piece->dtype, i), piece->dtype, &value, CT_F32, 1);
    }
    return CT_OK;
}

typedef ct_status (*save_action)(const indexed *what, const ct_save_setup *setup,
                                 const ct_state_table *state);

static ct_status with_setup(const indexed *what, save_action action) {
    ct_save_setup setup = {.url = what->url,
                           .weight_dtype = what->weight_dtype,
                           .moment_dtype = what->moment_dtype,
                           .contents = contents_of(what),
                           .position = {7, 7 * 24 * 8, 7 * 24, 7},
                           .config = "",
                           .companions = what->companions,
                           .encoding = what->encoding};
    CT_TRY(ct_plugin_load(CT_KIND_CHECKPOINT, what->format, &setup.format));
    ct_spec *spec;
    CT_TRY(indexed_spec(what, &spec));
    ct_state_table *state = NULL;
    ct_status status = ct_state_plan(spec, 0, &state);
    if (status == CT_OK)
        status = action(what, &setup, state);
    ct_state_close(state);
    ct_spec_close(spec);
    return status;
}

static ct_status write_anew(const indexed *what, const ct_save_setup *setup,
                            const ct_state_table *state) {
    indexed_source source = {state->plan, what->negated};
    CT_TRY(ct_storage_remove(what->url));
    return ct_save_all_ranks(setup, state, (ct_piece_reader){read_source, &source});
}

static ct_status ask(const indexed *what, const ct_save_setup *setup, const ct_state_table *state) {
    (void)what;
    return ct_save_check(setup, state);
}

ct_status indexed_write(const indexed *what) { return with_setup(what, write_anew); }
ct_status indexed_ask(const indexed *what) { return with_setup(what, ask); }

/* A format may store a type wider than the one asked for, so both sides are rounded to that. */
static ct_status check_piece(ct_checkpoint *checkpoint, const ct_plan *plan,
                             const ct_piece *piece) {
    int64_t size = ct_dtype_size(piece->dtype);
    CT_SCOPED char *got = ct_allocate(piece->range.count, (size_t)size);
    CT_SCOPED char *expected = ct_allocate(piece->range.count, (size_t)size);
    memset(got, 0xff, (size_t)(piece->range.count * size));
    CT_TRY(ct_checkpoint_read(checkpoint, piece, got));
    CT_TRY(read_indices((void *)plan, piece, expected));
    for (int64_t i = 0; i < piece->range.count; i++) {
        float have, want;
        ct_convert(&have, CT_F32, got + i * size, piece->dtype, 1);
        ct_convert(&want, CT_F32, expected + i * size, piece->dtype, 1);
        REQUIRE(have == want, "rank %d: element %" PRId64 " of its %s of %s is %g, not %g",
                plan->rank, i, ct_state_name(piece->state), piece->name, have, want);
    }
    return CT_OK;
}

static ct_status check_rank(const indexed *what, ct_checkpoint *checkpoint,
                            const ct_state_table *state) {
    ct_contents contents;
    CT_TRY(ct_state_match(state, checkpoint, &contents));
    REQUIRE(contents == contents_of(what), "the checkpoint %s optimizer state",
            what->weights_only ? "has" : "lacks");
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        if (!e->parameter->local || !ct_entry_is_in(e, contents))
            continue;
        ct_piece piece = ct_entry_owned(e);
        piece.dtype = e->saved_as == CT_WEIGHT ? what->weight_dtype : what->moment_dtype;
        CT_TRY(check_piece(checkpoint, state->plan, &piece));
    }
    return CT_OK;
}

ct_status indexed_check(const indexed *what) {
    ct_spec *spec;
    CT_TRY(indexed_spec(what, &spec));
    ct_checkpoint *checkpoint;
    ct_status status = ct_checkpoint_open(what->url, NULL, spec->format, &checkpoint);
    for (int32_t index = 0; index < spec->ranks && status == CT_OK; index++) {
        ct_state_table *state = NULL;
        status = ct_state_plan(spec, index, &state);
        if (status == CT_OK)
            status = check_rank(what, checkpoint, state);
        ct_state_close(state);
    }
    ct_checkpoint_close(checkpoint);
    ct_spec_close(spec);
    return status;
}

static ct_status sum_again(const char *folder, const char *name, json_t *files) {
    CT_SCOPED char *url = ct_format("%s/%s", folder, name), *data = NULL;
    int64_t bytes;
    json_object_del(files, name);
    ct_status status = ct_storage_read(url, &data, &bytes);
    if (status != CT_OK)
        return status == CT_NOT_FOUND ? CT_OK : status;
    ct_writer *writer;
    CT_TRY(ct_checksum_writer_create(folder, name, bytes, files, &writer));
    return ct_writer_finish(writer, ct_writer_append(writer, data, bytes));
}

ct_status checkpoint_accept_file(const char *folder, const char *name) {
    ct_manifest manifest;
    CT_TRY(ct_manifest_read(folder, &manifest));
    ct_status status = sum_again(folder, name, manifest.files);
    if (status == CT_OK)
        status = ct_manifest_write(folder, &manifest);
    ct_manifest_free(&manifest);
    return status;
}
