/* Reads the last checkpoint past the page cache: as a resume does if it is whole, and otherwise
 * each player its own files. */
#include "cli/iobench/iobench.h"

#include <stdlib.h>

enum { BUFFER_BYTES = CT_STEP_ELEMENTS * sizeof(float) };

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

static ct_status read_owned(reading *r, const ct_plan *plan) {
    for (int i = 0; i < 3 * plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i / 3];
        ct_piece owned = ct_piece_of(p, i % 3, plan->state_dtype, p->owned);
        for (int64_t at = 0; p->local && at < p->owned.count; at += CT_STEP_ELEMENTS) {
            ct_piece piece = ct_piece_part(&owned, at, CT_STEP_ELEMENTS);
            CT_TRY(ct_checkpoint_fetch(r->checkpoint, &piece, r->buffer));
            r->bytes += piece.range.count * ct_dtype_size(piece.dtype);
        }
    }
    return CT_OK;
}

static ct_status resume(reading *r) {
    const trial *t = r->t;
    ct_range served = parts_served(t);
    ct_status status =
        served.count ? ct_checkpoint_open(t->newest, NULL, t->spec->format, &r->checkpoint) : CT_OK;
    for (int64_t i = served.first; i < served.first + served.count && status == CT_OK; i++) {
        ct_rank *other = NULL;
        if (t->played[i] != t->rank->plan.rank)
            status = ct_rank_plan(t->spec, t->played[i], &other);
        if (status == CT_OK)
            status = read_owned(r, other ? &other->plan : &t->rank->plan);
        ct_rank_close(other);
    }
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
