#include "plugins/cp/zigzag.h"

typedef struct piece {
    int32_t row, count, position;
} piece;

/* One rank's pieces, document by document. */
typedef struct walk {
    int32_t ranks, place;
    int64_t tokens; /* of the documents so far, over all ranks */
    piece early, late;
} walk;

/* A length that 2n does not divide leaves spare tokens. They are dealt to the ranks in turn, going
 * on where the last document stopped, so no rank is ever more than one row ahead of another. This
 * is how many the ranks below `place` get from one round of `spare` tokens. */
static int32_t dealt_below(const walk *w, int32_t spare, int32_t place) {
    ct_range below = {0, place};
    int64_t first = w->tokens % w->ranks;
    return (int32_t)(ct_range_overlap(below, (ct_range){first, spare}).count +
                     ct_range_overlap(below, (ct_range){first - w->ranks, spare}).count);
}

/* This rank's piece of one half of a document, counted from the half's outer end. */
static ct_range piece_of_half(const walk *w, int32_t each, int32_t spare) {
    int32_t before = dealt_below(w, spare, w->place);
    return (ct_range){w->place * each + before,
                      each + dealt_below(w, spare, w->place + 1) - before};
}

static void next_document(walk *w, int32_t length) {
    int32_t each = length / (2 * w->ranks), spare = length % (2 * w->ranks);
    ct_range early = piece_of_half(w, each, (int32_t)ct_min(spare, w->ranks));
    ct_range late = piece_of_half(w, each, (int32_t)ct_max(spare - w->ranks, 0));
    w->early = (piece){w->late.row + w->late.count, (int32_t)early.count, (int32_t)early.first};
    w->late = (piece){w->early.row + w->early.count, (int32_t)late.count,
                      (int32_t)(length - late.first - late.count)};
    w->tokens += length;
}

static void add_span(ct_batch *batch, int32_t document, piece held) {
    if (held.count)
        batch->spans[batch->span_count++] = (ct_span){document, held.position, held.count};
}

void zigzag_map(ct_batch *batch, int32_t ranks, int32_t place) {
    walk w = {ranks, place};
    batch->span_count = 0;
    for (int32_t d = 0; d < batch->document_count; d++) {
        next_document(&w, batch->documents[d]);
        add_span(batch, d, w.early);
        add_span(batch, d, w.late);
    }
    batch->token_rows = ct_max(batch->token_rows, ct_divide_up(w.tokens, ranks));
}

static void number_rows(piece held, int64_t document_start, int32_t *tokens) {
    for (int32_t i = 0; i < held.count; i++)
        tokens[held.row + i] = (int32_t)(document_start + held.position + i);
}

void zigzag_tokens(const ct_batch *batch, int32_t ranks, int32_t place, int32_t *tokens) {
    walk w = {ranks, place};
    for (int32_t d = 0; d < batch->document_count; d++) {
        int64_t start = w.tokens;
        next_document(&w, batch->documents[d]);
        number_rows(w.early, start, tokens);
        number_rows(w.late, start, tokens);
    }
}

/* Writes the pair's segment and returns 1, unless it is wholly masked. */
static int32_t pair(piece queries, piece keys, int32_t window, ct_segment *segment) {
    int32_t ahead = queries.position - keys.position;
    int32_t nearest = ahead - (keys.count - 1), farthest = ahead + queries.count - 1;
    if (!queries.count || !keys.count || farthest < 0 || (window && nearest >= window))
        return 0;
    *segment = (ct_segment){queries.row, queries.count, queries.position,
                            keys.row,    keys.count,    keys.position};
    return 1;
}

int32_t zigzag_segments(const ct_batch *batch, zigzag_meeting meeting, ct_segment *segments) {
    walk queries = {meeting.ranks, meeting.queries}, keys = {meeting.ranks, meeting.keys};
    int32_t count = 0;
    for (int32_t d = 0; d < batch->document_count; d++) {
        next_document(&queries, batch->documents[d]);
        next_document(&keys, batch->documents[d]);
        if (meeting.pairing == ZIGZAG_ACROSS) {
            count += pair(queries.late, keys.early, meeting.window, segments + count);
        } else {
            count += pair(queries.early, keys.early, meeting.window, segments + count);
            count += pair(queries.late, keys.late, meeting.window, segments + count);
        }
    }
    return count;
}
