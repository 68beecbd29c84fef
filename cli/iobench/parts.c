/* A rank's files in a checkpoint: the format's, or those of DLIO's sizes. */
#include "cli/iobench/iobench.h"

#include <stdlib.h>

static bool through_first(const trial *t) {
    return ct_option_is(t->spec->checkpoint, "writers", "rank0");
}

ct_range parts_served(const trial *t) {
    if (!through_first(t))
        return (ct_range){t->comm->world.rank, 1};
    return (ct_range){0, trial_leads(t) ? t->players : 0};
}

ct_target trial_target(const trial *t) { return ct_target_of_run(t->rank, IOBENCH_RUN); }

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
    if (through_first(t) && rank != t->played[0])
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

static ct_status write_by_hand(const trial *t, const ct_target *target, int32_t rank,
                               json_t *receipts) {
    json_auto_t *receipt = json_pack("{s{}}", "files");
    json_t *files = json_object_get(receipt, "files"), *entry;
    const char *name;
    CT_TRY(list_by_hand(t, rank, files));
    json_object_foreach (files, name, entry) {
        CT_SCOPED char *url = ct_format("%s/%s", target->url, name);
        int64_t bytes = json_integer_value(json_object_get(entry, "bytes"));
        ct_writer *writer;
        CT_TRY(ct_writer_create(url, bytes, &writer));
        CT_TRY(ct_writer_finish(
            writer, append_noise(writer, noise_key(name, target->position.step), bytes)));
    }
    return ct_receipts_add(receipts, receipt);
}

/* Adds up the bytes of a rank's pieces and, if there are `receipts` to add to, writes them. */
static ct_status visit_part(const trial *t, const ct_target *target, int32_t index, int64_t *bytes,
                            json_t *receipts) {
    ct_part part;
    ct_status status = ct_part_assign(target, t->rank, index, &part);
    *bytes += ct_part_bytes(&part);
    part.supply = (ct_supply){noise_fetch, (void *)&target->position};
    if (receipts && status == CT_OK)
        status = ct_part_write(&part);
    if (receipts && status == CT_OK)
        status = ct_receipts_add(receipts, part.receipt);
    ct_part_free(&part);
    return status;
}

ct_status part_bytes(const trial *t, int32_t rank, int64_t *bytes) {
    ct_target target = trial_target(t);
    *bytes = 0;
    if (!target.format)
        return CT_OK;
    if (!trial_by_hand(t))
        return visit_part(t, &target, rank, bytes, NULL);
    json_auto_t *files = json_object();
    CT_TRY(list_by_hand(t, rank, files));
    *bytes = files_bytes(files);
    return CT_OK;
}

ct_status parts_write(const trial *t, const ct_target *target, json_t *receipts) {
    ct_range served = parts_served(t);
    for (int64_t i = served.first, bytes = 0; i < served.first + served.count; i++)
        CT_TRY(trial_by_hand(t) ? write_by_hand(t, target, t->played[i], receipts)
                                : visit_part(t, target, t->played[i], &bytes, receipts));
    return CT_OK;
}
