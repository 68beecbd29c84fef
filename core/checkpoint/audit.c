/* Reading a whole checkpoint to judge it: its checksums, and whether its duplicates agree. */
#include "core/checkpoint/checkpoint.h"

#include <math.h>
#include <string.h>

static ct_status read_pieces(ct_checkpoint *c) {
    CT_SCOPED double *buffer = ct_allocate(CT_STEP_ELEMENTS, sizeof *buffer);
    for (const ct_stored *s = c->stored; s < c->stored + c->stored_count; s++)
        for (int64_t done = 0; done < s->piece.range.count; done += CT_STEP_ELEMENTS) {
            ct_piece part = ct_piece_part(&s->piece, done, CT_STEP_ELEMENTS);
            CT_TRY(ct_stored_fetch(c, s, &part, buffer));
        }
    return CT_OK;
}

ct_status ct_checkpoint_verify(ct_checkpoint *c) {
    enum { STEP_BYTES = 16 << 20 };
    if (!c->files.manifest.json)
        return read_pieces(c);
    CT_SCOPED char *buffer = ct_allocate(STEP_BYTES, 1);
    int64_t total = 0, done = 0;
    const char *name;
    json_t *entry;
    json_object_foreach (c->files.manifest.files, name, entry) {
        total = ct_min(total + json_integer_value(json_object_get(entry, "bytes")), INT64_MAX / 2);
    }
    json_object_foreach (c->files.manifest.files, name, entry) {
        ct_reader *reader;
        CT_TRY(ct_files_open(&c->files, name, &reader));
        for (int64_t at = 0, now; at < ct_reader_size(reader); at += now) {
            now = ct_min(STEP_BYTES, ct_reader_size(reader) - at);
            CT_TRY(ct_reader_read(reader, at, buffer, now));
            ct_progress("verifying", done += now, total);
        }
    }
    return CT_OK;
}

static ct_status largest_difference(const ct_checkpoint *c, const ct_stored *a, const ct_stored *b,
                                    double *largest) {
    int64_t step = ct_min(a->piece.range.count, CT_STEP_ELEMENTS);
    CT_SCOPED float *values = ct_allocate(2 * step, sizeof *values);
    *largest = 0;
    for (int64_t done = 0; done < a->piece.range.count; done += step) {
        ct_piece part = ct_piece_part(&a->piece, done, step);
        part.dtype = CT_F32;
        CT_TRY(ct_stored_fetch(c, a, &part, values));
        CT_TRY(ct_stored_fetch(c, b, &part, values + step));
        for (int64_t i = 0; i < part.range.count; i++) {
            double x = values[i], y = values[step + i];
            *largest = fmax(*largest, isnan(x) != isnan(y) ? INFINITY : fabs(x - y));
        }
    }
    return CT_OK;
}

ct_status ct_checkpoint_compare_repeats(ct_checkpoint *c, ct_disagreement *found) {
    *found = (ct_disagreement){0};
    for (const ct_stored *s = c->stored, *first = s; s < c->stored + c->stored_count; s++) {
        if (!s->repeat) {
            first = s;
            continue;
        }
        double difference;
        CT_TRY(largest_difference(c, first, s, &difference));
        found->repeats++;
        found->differing += difference > 0;
        if (difference > found->largest) {
            found->largest = difference;
            found->worst = s;
        }
    }
    return CT_OK;
}
