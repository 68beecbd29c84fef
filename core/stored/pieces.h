/* The geometry of pieces: what two have in common, and copying it. */
#ifndef CORE_STORED_PIECES_H
#define CORE_STORED_PIECES_H

#include <ctrain/checkpoint.h>

/* Large data moves this many elements at a time, which bounds the memory that it needs. */
enum { CT_BUFFER_ELEMENTS = 2 << 20 };

/* Fills host memory with a piece's elements, in the piece's type. */
typedef struct ct_piece_reader {
    ct_status (*read)(void *context, const ct_piece *piece, void *to);
    void *context;
} ct_piece_reader;

static inline ct_status ct_piece_read(ct_piece_reader reader, const ct_piece *piece, void *to) {
    return reader.read(reader.context, piece, to);
}

ct_piece ct_piece_of(const ct_parameter *parameter, ct_state state, ct_dtype dtype, ct_range range);
/* Up to `count` of a piece's elements, from its `first`th on. */
ct_piece ct_subpiece(const ct_piece *piece, int64_t first, int64_t count);

static inline int64_t ct_piece_bytes(const ct_piece *piece) {
    return piece->range.count * ct_dtype_size(piece->dtype);
}

/* A piece is at most three boxes: the end of a row, whole rows, and the start of a row. */
enum { CT_MOST_BOXES = 3, CT_MOST_OVERLAPS = CT_MOST_BOXES * CT_MOST_BOXES };
int ct_piece_boxes(const ct_piece *piece, ct_box boxes[CT_MOST_BOXES]);
int ct_piece_overlaps(const ct_piece *a, const ct_piece *b, ct_box overlaps[CT_MOST_OVERLAPS]);

/* Reads elements of a piece, counted from its start, in its own type. */
typedef ct_status (*ct_element_reader)(void *context, ct_range elements, void *to);

/* Copies what `have` shares with `want` to its place in `to`, converting the type. */
ct_status ct_piece_copy(const ct_piece *want, void *to, const ct_piece *have,
                        ct_element_reader read, void *context);

#endif
