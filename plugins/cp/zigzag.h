/* The zigzag split. Each document is cut into 2n pieces, and rank r of n holds pieces r and
 * 2n - 1 - r: one that sees few keys and one that sees many, so that all ranks work alike. */
#ifndef CP_ZIGZAG_H
#define CP_ZIGZAG_H

#include <ctrain/seams.h>

/* Sets the batch's spans to those of rank `place`, and its rows to ceil(tokens / ranks). */
void zigzag_map(ct_batch *batch, int32_t ranks, int32_t place);

/* For each of that rank's rows, which of the batch's tokens it holds, counted through the documents
 * in order. Inert rows are left alone. */
void zigzag_tokens(const ct_batch *batch, int32_t ranks, int32_t place, int32_t *tokens);

/* A piece can be in only one segment of an attention call, so two ranks meet in two calls. */
typedef enum zigzag_pairing {
    ZIGZAG_ALIKE,  /* early queries with early keys, and late with late */
    ZIGZAG_ACROSS, /* late queries with early keys */
} zigzag_pairing;

typedef struct zigzag_meeting {
    int32_t ranks;
    int32_t queries, keys; /* whose */
    zigzag_pairing pairing;
    int32_t window;
} zigzag_meeting;

/* Lists the pairs of pieces in which some query sees some key, and returns their count: at most two
 * for each document. But for the window, each is a causal square or has no mask at all. */
int32_t zigzag_segments(const ct_batch *batch, zigzag_meeting meeting, ct_segment *segments);

#endif
