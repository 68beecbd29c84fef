/* A small checkpoint format: each tensor whole, in a file NAME.STATE.npy that numpy.load reads.
 *
 *     [checkpoint]
 *     format = ./npy.so
 *
 * A format only lays pieces out in files. The core brings each rank the pieces that it asks for,
 * keeps checksums, commits the save, and cuts what it reads to fit any layout. */
#include <ctrain/checkpoint.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PREAMBLE_BYTES = 10, HEADER_BYTES = 128 };

static const ct_dtype dtypes[] = {CT_F32, CT_F16, CT_F64}; /* NumPy has no bf16 */

/* The header that numpy.save writes: magic, version, length, and a padded Python dict. */
static void make_header(const ct_piece *piece, char header[HEADER_BYTES]) {
    CT_SCOPED char *shape = piece->dimensions == 1
                                ? ct_format("%" PRId64 ",", piece->rows)
                                : ct_format("%" PRId64 ", %" PRId64, piece->rows, piece->columns);
    CT_SCOPED char *dict = ct_format("{'descr': '<f%d', 'fortran_order': False, 'shape': (%s), }",
                                     (int)ct_dtype_size(piece->dtype), shape);
    const char preamble[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_BYTES - PREAMBLE_BYTES,
                             0};
    memcpy(header, preamble, PREAMBLE_BYTES);
    snprintf(header + PREAMBLE_BYTES, HEADER_BYTES - PREAMBLE_BYTES, "%-*s",
             HEADER_BYTES - PREAMBLE_BYTES - 1, dict);
    header[HEADER_BYTES - 1] = '\n';
}

/* ---- Writing ---- */

/* The ranks take the parameters in turn, whoever holds them. */
static ct_status npy_assign(const ct_save *save, ct_piece_sink emit, void *context) {
    const ct_plan *plan = save->plan;
    for (int32_t i = plan->rank; i < plan->parameter_count; i += plan->ranks) {
        const ct_parameter *parameter = plan->parameters[i];
        ct_box whole = {{0, parameter->rows}, {0, parameter->columns}};
        for (int32_t state = 0; state < save->states; state++) {
            ct_piece piece = ct_save_piece(save, parameter, (ct_state)state, whole,
                                           (ct_range){0, ct_box_count(whole)});
            if (piece.dtype == CT_BF16)
                piece.dtype = CT_F32;
            emit(context, &piece);
        }
    }
    return CT_OK;
}

static ct_status npy_write(const ct_save *save) {
    for (int64_t i = 0; i < save->piece_count; i++) {
        const ct_piece *piece = &save->pieces[i];
        char header[HEADER_BYTES];
        make_header(piece, header);
        CT_SCOPED char *name = ct_format("%s.%s.npy", piece->name, ct_state_name(piece->state));
        int64_t bytes = HEADER_BYTES + piece->range.count * ct_dtype_size(piece->dtype);

        ct_writer *writer;
        CT_TRY(ct_save_create(save, name, bytes, &writer));
        ct_status status = ct_writer_append(writer, header, HEADER_BYTES);
        if (status == CT_OK)
            status = ct_save_append(save, i, writer);
        CT_TRY(ct_writer_finish(writer, status));
    }
    return CT_OK;
}

/* ---- Reading. A piece's handle is its file's index. ---- */

typedef struct stored {
    ct_reader *reader;
    int64_t element_bytes;
} stored;

/* The parameter's name, which the caller frees; or NULL if the file is not one of ours. */
static char *parse_name(const char *file, ct_state *state) {
    for (*state = CT_WEIGHT; *state <= CT_SECOND_MOMENT; (*state)++) {
        CT_SCOPED char *suffix = ct_format(".%s.npy", ct_state_name(*state));
        int length = (int)strlen(file) - (int)strlen(suffix);
        if (length > 0 && strcmp(file + length, suffix) == 0)
            return ct_format("%.*s", length, file);
    }
    return NULL;
}

/* Takes the shape from the header, and accepts it only if we would have written the same. */
static ct_status parse_header(ct_reader *reader, ct_piece *piece) {
    char header[HEADER_BYTES + 1] = {0}, expected[HEADER_BYTES];
    CT_TRY(ct_reader_read(reader, 0, header, HEADER_BYTES));
    char *at = strchr(header + PREAMBLE_BYTES, '(');
    piece->rows = at ? strtoll(at + 1, &at, 10) : 0;
    piece->dimensions = at && at[0] == ',' && at[1] == ' ' ? 2 : 1;
    piece->columns = piece->dimensions == 2 ? strtoll(at + 1, NULL, 10) : 1;

    int64_t bytes = ct_reader_size(reader) - HEADER_BYTES;
    bool fits = piece->rows > 0 && piece->columns > 0 && piece->rows <= bytes / piece->columns;
    for (int i = 0; fits && i < CT_COUNT(dtypes); i++) {
        piece->dtype = dtypes[i];
        piece->box = (ct_box){{0, piece->rows}, {0, piece->columns}};
        piece->range = (ct_range){0, ct_box_count(piece->box)};
        make_header(piece, expected);
        if (memcmp(header, expected, HEADER_BYTES) == 0 &&
            bytes == piece->range.count * ct_dtype_size(piece->dtype))
            return CT_OK;
    }
    return ct_fail(CT_INVALID, "%s is not a whole vector or matrix of floats",
                   ct_reader_url(reader));
}

static ct_status list_file(ct_source_files *files, int32_t index, stored *file,
                           ct_stored_sink report, void *context) {
    ct_piece piece = {0};
    CT_SCOPED char *parameter = parse_name(ct_files_name(files, index), &piece.state);
    if (!parameter)
        return CT_OK;
    piece.name = parameter;
    CT_TRY(ct_files_open(files, ct_files_name(files, index), &file->reader));
    CT_TRY(parse_header(file->reader, &piece));
    file->element_bytes = ct_dtype_size(piece.dtype);
    return report(context, &piece, ct_files_name(files, index), index);
}

static ct_status npy_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                          void *context, void **self) {
    (void)info;
    stored *all = ct_allocate(ct_files_count(files), sizeof *all);
    ct_status status = CT_OK;
    for (int32_t i = 0; i < ct_files_count(files) && status == CT_OK; i++)
        status = list_file(files, i, &all[i], report, context);
    if (status == CT_OK)
        *self = all;
    else
        free(all);
    return status;
}

static ct_status npy_read(void *self, int64_t handle, ct_range elements, void *to) {
    const stored *file = (const stored *)self + handle;
    return ct_reader_read(file->reader, HEADER_BYTES + elements.first * file->element_bytes, to,
                          elements.count * file->element_bytes);
}

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = 1,
    .open = npy_open,
    .read = npy_read,
    .close = free,
    .assign = npy_assign,
    .write = npy_write,
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "npy", .version = "1.0",
          .summary = "Each tensor in a .npy file of its own", .ops = &ops)
