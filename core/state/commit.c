#include "core/state/commit.h"

#include "core/plan/adapter.h"
#include "core/stored/checksums.h"
#include "core/stored/history.h"
#include "core/stored/tokenizer.h"
#include "lib/common/error.h"

#include <string.h>
#include <time.h>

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

static ct_status write_companion(const ct_save_setup *setup, json_t *files, const char *name,
                                 const void *data, int64_t bytes) {
    ct_writer *writer;
    CT_TRY(ct_checksum_writer_create(setup->url, name, bytes, files, &writer));
    CT_TRY(ct_writer_finish(writer, ct_writer_append(writer, data, bytes)));
    json_object_set_new(json_object_get(files, name), "companion", json_true());
    return CT_OK;
}

static ct_status write_model_config(const ct_save_setup *setup, json_t *files,
                                    const ct_layout *layout) {
    CT_SCOPED char *text = ct_save_model_config(setup, layout);
    if (setup->companions && setup->contents == CT_WEIGHTS_ONLY) {
        json_auto_t *config = json_loads(text, 0, NULL);
        ct_tokenizer_warn_if_overruled(setup->companions, config);
    }
    return write_companion(setup, files, "config.json", text, (int64_t)strlen(text));
}

/* These two are new references. */
static json_t *base_record(const ct_save_setup *setup, const ct_layout *layout) {
    json_t *base = json_copy(setup->base);
    json_object_del(base, "freeze");
    if (layout->spec->freeze)
        json_object_set_new(base, "freeze", ct_json_text(layout->spec->freeze));
    json_object_set_new(base, "trained", json_string(ct_saved_names_hash(&layout->plan).text));
    return base;
}

static json_t *adapter_record(const ct_layout *layout) {
    const ct_adapter *adapter = &layout->adapter;
    if (!adapter->opened)
        return NULL;
    return json_pack("{ss so so so}", "plugin", layout->spec->adapter.plugin->name, "config",
                     ct_json_text(adapter->ops->config(adapter->self)), "identity",
                     ct_json_text(adapter->ops->identity(adapter->self)), "options",
                     ct_adapter_spec_options(&layout->spec->adapter));
}

static ct_status write_manifest(const ct_save_setup *setup, const ct_layout *layout,
                                json_t *files) {
    CT_SCOPED char *config = ct_config_text(layout->spec->config);
    CT_SCOPED char *sizes_text = ct_spec_axis_sizes(layout->spec);
    json_auto_t *sizes = ct_axis_sizes_parse(sizes_text);
    const ct_checkpoint_ops *ops = setup->format->ops;
    json_auto_t *base = setup->base ? base_record(setup, layout) : NULL;
    json_auto_t *adapter = base ? adapter_record(layout) : NULL;
    bool other_optimizer = setup->contents == CT_WITH_OPTIMIZER && setup->optimizer &&
                           strcmp(setup->optimizer, CT_DEFAULT_OPTIMIZER) != 0;
    ct_manifest manifest = {.format = setup->format->name,
                            .format_version = ops->version,
                            .run = setup->run ? setup->run : "",
                            .serial = setup->serial,
                            .time = time(NULL),
                            .position = setup->position,
                            .parameters = ct_plan_parameter_total(&layout->plan),
                            .identity = setup->identity ? setup->identity
                                                        : ct_model_identity(layout->model),
                            .model_config = ct_model_config(layout->model),
                            .config = setup->config ? setup->config : config,
                            .progress = setup->progress,
                            .base = base,
                            .adapter = adapter,
                            .optimizer = other_optimizer ? setup->optimizer : NULL,
                            .layout = sizes,
                            .files = files};
    return ct_manifest_write(setup->url, &manifest);
}

static ct_status check_complete(const ct_save_setup *setup, const ct_state_table *state,
                                const json_t *receipts) {
    int64_t expected = ct_save_elements(setup, state);
    if (elements_of(receipts) < expected)
        return ct_fail(CT_FAILED, "%s: the %s format wrote %lld of the %lld elements", setup->url,
                       setup->format->name, (long long)elements_of(receipts), (long long)expected);
    return CT_OK;
}

ct_status ct_save_commit(const ct_save_setup *setup, const ct_state_table *state,
                         json_t *receipts) {
    json_t *files = json_object_get(receipts, "files");
    CT_TRY(check_complete(setup, state, receipts));
    /* Given a config.json and only some of the tensors, transformers would make up the others. */
    if (!state->view)
        CT_TRY(write_model_config(setup, files, state->layout));
    for (int i = 0; setup->companions && i < setup->companions->count; i++) {
        const struct ct_companion *file = &setup->companions->files[i];
        CT_TRY(write_companion(setup, files, file->name, file->data, file->bytes));
    }
    CT_TRY(write_manifest(setup, state->layout, files));
    /* The checkpoint is whole now, whether or not the marker goes. */
    CT_SCOPED char *marker = ct_format("%s/" CT_UNFINISHED_NAME, setup->url);
    ct_storage_remove(marker);
    return CT_OK;
}

/* ---- One process for all ranks ---- */

typedef struct metered_reader {
    ct_piece_reader inner;
    int64_t done, total;
} metered_reader;

static ct_status read_with_progress(void *context, const ct_piece *piece, void *to) {
    metered_reader *meter = context;
    CT_TRY(ct_piece_read(meter->inner, piece, to));
    meter->done += ct_piece_bytes(piece);
    ct_progress("writing", ct_min(meter->done, meter->total), meter->total);
    return CT_OK;
}

ct_status ct_save_rank(const ct_save_setup *setup, const ct_state_table *state, int32_t rank,
                       ct_piece_reader reader, json_t *receipts) {
    ct_rank_save share;
    ct_status status = ct_rank_save_assign(setup, state, rank, &share);
    share.reader = reader;
    if (status == CT_OK)
        status = ct_rank_save_write(&share);
    if (status == CT_OK)
        status = ct_receipts_add(receipts, share.receipt);
    ct_rank_save_free(&share);
    return status;
}

static ct_status write_all(const ct_save_setup *setup, const ct_state_table *state,
                           ct_piece_reader reader, json_t *receipts) {
    metered_reader meter = {.inner = reader, .total = ct_save_bytes(setup, state)};
    for (int32_t rank = 0; rank < state->plan->ranks; rank++)
        CT_TRY(ct_save_rank(setup, state, rank, (ct_piece_reader){read_with_progress, &meter},
                            receipts));
    return check_complete(setup, state, receipts);
}

ct_status ct_save_all_ranks(const ct_save_setup *setup, const ct_state_table *state,
                            ct_piece_reader reader) {
    json_auto_t *receipts = json_object();
    if (setup->file_name)
        return write_all(setup, state, reader, receipts);
    CT_TRY(ct_folder_claim(setup->url, setup->replaced_run));
    ct_status status = write_all(setup, state, reader, receipts);
    if (status == CT_OK)
        status = ct_save_commit(setup, state, receipts);
    if (status != CT_OK) {
        KEEP_ERROR_MESSAGE;
        ct_storage_remove(setup->url);
    }
    return status;
}
