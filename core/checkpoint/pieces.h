/* The geometry of pieces: what two have in common, and copying it. */
#ifndef CORE_PIECES_H
#define CORE_PIECES_H

#include <ctrain/checkpoint.h>

/* Large data moves in steps of this many elements, which bounds the memory that it needs. */
enum { CT_STEP_ELEMENTS = 2 << 20 };

/* Fills host memory with a piece's elements, in the piece's type. */
typedef struct ct_supply {
    ct_status (*fetch)(void *context, const ct_piece *piece, void *to);
    void *context;
} ct_supply;

ct_piece ct_piece_of(const ct_parameter *parameter, ct_state state, ct_dtype dtype, ct_range range);
/* Some of a piece's elements, counted from its start. */
ct_piece ct_piece_part(const ct_piece *piece, int64_t first, int64_t count);

/* A piece is at most three boxes: the end of a row, whole rows, and the start of a row. */
int ct_piece_overlaps(const ct_piece *a, const ct_piece *b, ct_box overlaps[9]);

/* Reads elements of a piece, counted from its start, in its own type. */
typedef ct_status (*ct_element_reader)(void *context, ct_range elements, void *to);

/* Copies what `have` shares with `want` to its place in `to`, converting the type. */
ct_status ct_piece_copy(const ct_piece *want, void *to, const ct_piece *have,
                        ct_element_reader read, void *context);

#endif
