/* A rank's files in a checkpoint: the format's, or those of DLIO's sizes. */
#include "cli/iobench/iobench.h"

#include <stdlib.h>

ct_range shares_served(const trial *t) {
    if (!t->spec->first_rank_writes)
        return (ct_range){t->comm->world.rank, 1};
    return (ct_range){0, trial_leads(t) ? t->players : 0};
}

ct_save_setup trial_save_setup(const trial *t) {
    return ct_save_setup_of_run(t->rank->layout, IOBENCH_RUN);
}

int64_t files_bytes(json_t *files) {
    int64_t bytes = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (files, name, entry) {
        bytes += json_integer_value(json_object_get(entry, "bytes"));
    }
    return bytes;
}

static ct_status sum_of(const trial *t, const char *name, int64_t *sum) {
    CT_SCOPED int64_t *sizes = NULL;
    int count = 0;
    *sum = 0;
    CT_TRY(trial_sizes(t, name, &sizes, &count));
    for (int i = 0; i < count; i++)
        *sum += sizes[i];
    return *sum <= (int64_t)1e12 ? CT_OK : ct_option_fail(t->options, name, "adds up to over 1 TB");
}

static void list_file(json_t *files, const char *kind, int32_t rank, int64_t bytes) {
    CT_SCOPED char *name = ct_format("%s-rank-%05d.bin", kind, rank);
    if (bytes)
        json_object_set_new(files, name, json_pack("{sI}", "bytes", (json_int_t)bytes));
}

/* As with DLIO's rank_zero, a single writer writes a single set. */
static ct_status list_by_hand(const trial *t, int32_t rank, json_t *files) {
    int64_t groups, layer;
    CT_TRY(sum_of(t, "optimization_groups", &groups));
    CT_TRY(sum_of(t, "layer_parameters", &layer));
    if (t->spec->first_rank_writes && rank != t->played[0])
        return CT_OK;
    list_file(files, "model", rank, ct_option_int(t->options, "model_size"));
    list_file(files, "optimizer", rank, 3 * groups);
    for (int i = 0; i < ct_option_int(t->options, "num_layers"); i++) {
        CT_SCOPED char *kind = ct_format("layer-%03d", i);
        list_file(files, kind, rank, layer);
    }
    return CT_OK;
}

static ct_status append_noise(ct_writer *writer, uint64_t key, int64_t bytes) {
    enum { BUFFER_BYTES = 1 << 20 };
    CT_SCOPED char *buffer = ct_allocate(BUFFER_BYTES, 1);
    for (int64_t done = 0, now; done < bytes; done += now) {
        now = ct_min(BUFFER_BYTES, bytes - done);
        noise_fill(key, CT_U8, done, now, buffer);
        CT_TRY(ct_writer_append(writer, buffer, now));
    }
    return CT_OK;
}

static ct_status write_by_hand(const trial *t, const ct_save_setup *setup, int32_t rank,
                               json_t *receipts) {
    json_auto_t *receipt = json_pack("{s{}}", "files");
    json_t *files = json_object_get(receipt, "files"), *entry;
    const char *name;
    CT_TRY(list_by_hand(t, rank, files));
    json_object_foreach (files, name, entry) {
        CT_SCOPED char *url = ct_format("%s/%s", setup->url, name);
        int64_t bytes = json_integer_value(json_object_get(entry, "bytes"));
        ct_writer *writer;
        CT_TRY(ct_writer_create(url, bytes, &writer));
        CT_TRY(ct_writer_finish(
            writer, append_noise(writer, noise_key(name, setup->position.step), bytes)));
    }
    return ct_receipts_add(receipts, receipt);
}

static ct_status assigned_bytes(const trial *t, const ct_save_setup *setup, int32_t rank,
                                int64_t *bytes) {
    ct_rank_save share;
    ct_status status = ct_rank_save_assign(setup, t->rank->state, rank, &share);
    *bytes = ct_rank_save_bytes(&share);
    ct_rank_save_free(&share);
    return status;
}

ct_status share_bytes(const trial *t, int32_t rank, int64_t *bytes) {
    ct_save_setup setup = trial_save_setup(t);
    *bytes = 0;
    if (!setup.format)
        return CT_OK;
    if (!trial_by_hand(t))
        return assigned_bytes(t, &setup, rank, bytes);
    json_auto_t *files = json_object();
    CT_TRY(list_by_hand(t, rank, files));
    *bytes = files_bytes(files);
    return CT_OK;
}

ct_status shares_write(const trial *t, const ct_save_setup *setup, json_t *receipts) {
    ct_range served = shares_served(t);
    ct_piece_reader noise = {noise_read, (void *)&setup->position};
    for (int64_t i = served.first; i < served.first + served.count; i++)
        CT_TRY(trial_by_hand(t)
                   ? write_by_hand(t, setup, t->played[i], receipts)
                   : ct_save_rank(setup, t->rank->state, t->played[i], noise, receipts));
    return CT_OK;
}
