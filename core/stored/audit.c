#include "core/stored/audit.h"

#include <math.h>

static ct_status read_pieces(ct_checkpoint *c) {
    CT_SCOPED double *buffer = ct_allocate(CT_BUFFER_ELEMENTS, sizeof *buffer);
    for (const ct_stored_piece *s = c->stored; s < c->stored + c->stored_count; s++)
        for (int64_t done = 0; done < s->piece.range.count; done += CT_BUFFER_ELEMENTS) {
            ct_piece some = ct_subpiece(&s->piece, done, CT_BUFFER_ELEMENTS);
            CT_TRY(ct_stored_piece_read(c, s, &some, buffer));
        }
    return CT_OK;
}

ct_status ct_checkpoint_verify(ct_checkpoint *c) {
    enum { BUFFER_BYTES = 16 << 20 };
    if (!c->files.manifest.json)
        return read_pieces(c);
    CT_SCOPED char *buffer = ct_allocate(BUFFER_BYTES, 1);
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
            now = ct_min(BUFFER_BYTES, ct_reader_size(reader) - at);
            CT_TRY(ct_reader_read(reader, at, buffer, now));
            done += now;
            ct_progress("verifying", done, total);
        }
    }
    return CT_OK;
}

static ct_status largest_difference(const ct_checkpoint *c, const ct_stored_piece *a,
                                    const ct_stored_piece *b, double *largest) {
    int64_t step = ct_min(a->piece.range.count, CT_BUFFER_ELEMENTS);
    CT_SCOPED float *values = ct_allocate(2 * step, sizeof *values);
    *largest = 0;
    for (int64_t done = 0; done < a->piece.range.count; done += step) {
        ct_piece some = ct_subpiece(&a->piece, done, step);
        some.dtype = CT_F32;
        CT_TRY(ct_stored_piece_read(c, a, &some, values));
        CT_TRY(ct_stored_piece_read(c, b, &some, values + step));
        for (int64_t i = 0; i < some.range.count; i++) {
            double x = values[i], y = values[step + i];
            *largest = fmax(*largest, isnan(x) != isnan(y) ? INFINITY : fabs(x - y));
        }
    }
    return CT_OK;
}

ct_status ct_checkpoint_compare_repeats(ct_checkpoint *c, ct_disagreement *found) {
    *found = (ct_disagreement){0};
    const ct_stored_piece *first_copy = c->stored;
    for (const ct_stored_piece *s = c->stored; s < c->stored + c->stored_count; s++) {
        if (!s->repeat) {
            first_copy = s;
            continue;
        }
        double difference;
        CT_TRY(largest_difference(c, first_copy, s, &difference));
        found->repeats++;
        found->differing += difference > 0;
        if (difference > found->largest) {
            found->largest = difference;
            found->worst = s;
        }
    }
    return CT_OK;
}
