/* Reads the last checkpoint past the page cache: as a resume does if it is whole, and otherwise
 * each player its own files. */
#include "cli/iobench/iobench.h"
#include "core/state/fill.h"
#include "core/state/match.h"

#include <stdlib.h>

enum { BUFFER_BYTES = CT_BUFFER_ELEMENTS * sizeof(float) };

typedef struct reading {
    const trial *t;
    ct_checkpoint *checkpoint;
    char *buffer;
    int64_t bytes;
} reading;

static ct_status each_file(reading *r, ct_status (*visit)(reading *, const char *url)) {
    const char *name;
    json_t *entry;
    json_object_foreach (r->t->written, name, entry) {
        CT_SCOPED char *url = ct_format("%s/%s", r->t->newest, name);
        CT_TRY(visit(r, url));
    }
    return CT_OK;
}

static ct_status evict(reading *r, const char *url) {
    (void)r;
    return ct_storage_evict(url);
}

static ct_status read_file(reading *r, const char *url) {
    ct_reader *reader;
    ct_status status = CT_OK;
    CT_TRY(ct_reader_open(url, &reader));
    int64_t bytes = ct_reader_size(reader);
    for (int64_t at = 0; at < bytes && status == CT_OK; at += BUFFER_BYTES)
        status = ct_reader_read(reader, at, r->buffer, ct_min(BUFFER_BYTES, bytes - at));
    r->bytes += bytes;
    ct_reader_close(reader);
    return status;
}

static ct_status read_piece(void *context, const ct_state_entry *entry, const ct_piece *piece) {
    (void)entry;
    reading *r = context;
    r->bytes += ct_piece_bytes(piece);
    return ct_checkpoint_read(r->checkpoint, piece, r->buffer);
}

static ct_status read_owned(reading *r, int32_t rank) {
    const ct_state_table *own = r->t->rank->state;
    ct_state_table *other = NULL;
    if (rank != own->plan->rank)
        CT_TRY(ct_state_plan(r->t->spec, rank, &other));
    ct_status status = ct_state_each_piece(other ? other : own, CT_WITH_OPTIMIZER, read_piece, r);
    ct_state_close(other);
    return status;
}

static ct_status resume(reading *r) {
    const trial *t = r->t;
    ct_range served = shares_served(t);
    ct_status status =
        served.count ? ct_checkpoint_open(t->newest, NULL, t->spec->format, &r->checkpoint) : CT_OK;
    if (status == CT_OK && served.count)
        status = ct_state_match(t->rank->state, r->checkpoint, &(ct_contents){0});
    for (int64_t i = served.first; i < served.first + served.count && status == CT_OK; i++)
        status = read_owned(r, t->played[i]);
    ct_checkpoint_close(r->checkpoint);
    return status;
}

ct_status trial_read_back(trial *t) {
    CT_SCOPED char *buffer = ct_allocate(BUFFER_BYTES, 1);
    reading r = {t, .buffer = buffer};
    CT_TRY(ct_comm_agree(t->comm, each_file(&r, evict)));
    double began = ct_now();
    ct_status status = trial_is_whole(t) ? resume(&r) : each_file(&r, read_file);
    t->mine[READ_BACK_BYTES] = (double)r.bytes;
    if (r.bytes) {
        t->mine[READ_BACK] = ct_now() - began;
        t->mine[READ_BACK_RATE] = (double)r.bytes / t->mine[READ_BACK];
    }
    CT_TRY(ct_comm_agree(t->comm, status));
    CT_TRY(ct_host_reduce(t->comm, &r.bytes, 1, CT_SUM));
    t->job[READ_BACK] = ct_now() - began;
    t->job[READ_BACK_RATE] = (double)r.bytes / t->job[READ_BACK];
    return CT_OK;
}
