#include "core/state/collect.h"

#include <stdlib.h>
#include <string.h>

/* ---- From this rank ---- */

typedef struct elements {
    const char *data;
    ct_dtype dtype;
    ct_stream *stream; /* NULL for host memory */
} elements;

static ct_status read_elements(void *context, ct_range range, void *to) {
    const elements *from = context;
    const void *start = ct_element(from->data, from->dtype, range.first);
    int64_t bytes = range.count * ct_dtype_size(from->dtype);
    if (!from->stream) {
        memcpy(to, start, bytes);
        return CT_OK;
    }
    CT_TRY(ct_copy(from->stream, to, start, bytes));
    return ct_stream_finish(from->stream);
}

bool ct_entry_owns(const ct_state_entry *entry, const ct_piece *piece) {
    ct_piece owned = ct_entry_owned(entry);
    ct_box overlaps[CT_MOST_OVERLAPS];
    int count = owned.range.count ? ct_piece_overlaps(piece, &owned, overlaps) : 0;
    int64_t shared = 0;
    for (int i = 0; i < count; i++)
        shared += ct_box_count(overlaps[i]);
    return shared == piece->range.count;
}

ct_status ct_entry_read(const ct_state_entry *entry, ct_stream *stream, const ct_piece *piece,
                        void *to) {
    ct_piece owned = ct_entry_owned(entry);
    elements from = {entry->data, entry->dtype, stream};
    return ct_piece_copy(piece, to, &owned, read_elements, &from);
}

static ct_status read_saved(void *context, const ct_piece *piece, void *to) {
    const ct_state_table *state = context;
    return ct_entry_read(ct_state_find_saved(state, piece), state->plan->stream, piece, to);
}

ct_piece_reader ct_state_reader(const ct_state_table *state) {
    return (ct_piece_reader){read_saved, (void *)state};
}

/* As ct_entry_read, but a plain copy is only queued. */
static ct_status queue_read(ct_stream *stream, const ct_state_request *request) {
    const ct_state_entry *entry = request->entry;
    const ct_parameter *p = entry->parameter;
    const ct_piece *piece = &request->piece;
    if (piece->dtype != entry->dtype || memcmp(&piece->box, &p->box, sizeof p->box) != 0)
        return ct_entry_read(entry, stream, piece, request->to);
    const void *from = ct_element(entry->data, entry->dtype, piece->range.first - p->owned.first);
    return ct_copy(stream, request->to, from, ct_piece_bytes(piece));
}

/* ---- From other ranks ---- */

enum { OFFER = -1 };

/* What the ranks tell each other: a piece that one needs, or its offer of the part of a parameter
 * that it answers for. */
typedef struct notice {
    int32_t parameter, rank;
    int64_t request; /* its index on that rank, or OFFER */
    ct_box box;
    ct_range range;
    int32_t entry; /* these two only in a need */
    ct_dtype dtype;
} notice;

typedef struct collection {
    const ct_state_table *state;
    ct_comm *comm;
    const ct_state_request *requests;
} collection;

static ct_piece piece_in(const notice *n, const ct_state_entry *entry, ct_dtype dtype) {
    ct_piece piece = ct_piece_of(entry->parameter, entry->saved_as, dtype, n->range);
    piece.box = n->box;
    return piece;
}

/* Both ranks walk the box in the same pieces. */
static ct_status move_box(const collection *c, const notice *need, int32_t sender, ct_box box) {
    const ct_plan *plan = c->state->plan;
    const ct_state_entry *entry = &c->state->entries[need->entry];
    ct_piece wanted = piece_in(need, entry, need->dtype), shared = wanted;
    shared.box = box;
    shared.range = (ct_range){0, ct_box_count(box)};
    CT_SCOPED char *buffer =
        ct_allocate(ct_min(shared.range.count, CT_BUFFER_ELEMENTS), ct_dtype_size(shared.dtype));
    for (int64_t done = 0; done < shared.range.count; done += CT_BUFFER_ELEMENTS) {
        ct_piece some = ct_subpiece(&shared, done, CT_BUFFER_ELEMENTS);
        if (sender == plan->rank)
            CT_TRY(ct_entry_read(entry, plan->stream, &some, buffer));
        CT_TRY(ct_host_move(c->comm, sender, need->rank, buffer, ct_piece_bytes(&some)));
        if (need->rank == plan->rank)
            CT_TRY(ct_piece_copy(&wanted, c->requests[need->request].to, &some, read_elements,
                                 &(elements){buffer, some.dtype}));
    }
    return CT_OK;
}

/* Moves what the offer has of the need, if this rank is either end. */
static ct_status exchange(const collection *c, const notice *need, const notice *offer) {
    int32_t rank = c->state->plan->rank;
    if (need->rank != rank && offer->rank != rank)
        return CT_OK;
    const ct_state_entry *entry = &c->state->entries[need->entry];
    ct_piece wanted = piece_in(need, entry, need->dtype),
             held = piece_in(offer, entry, need->dtype);
    ct_box overlaps[CT_MOST_OVERLAPS];
    int count = ct_piece_overlaps(&wanted, &held, overlaps);
    for (int i = 0; i < count; i++)
        CT_TRY(move_box(c, need, offer->rank, overlaps[i]));
    return CT_OK;
}

/* By parameter, with its offers first. */
static int compare_notices(const void *first, const void *second) {
    const notice *a = first, *b = second;
    if (a->parameter != b->parameter)
        return a->parameter - b->parameter;
    if (a->request != b->request)
        return a->request < b->request ? -1 : 1;
    return a->rank - b->rank;
}

/* Every rank follows this one order, so none can deadlock. */
static ct_status exchange_all(const collection *c, notice *notices, int64_t count) {
    qsort(notices, count, sizeof *notices, compare_notices);
    const notice *offers = notices; /* of the parameter at hand */
    for (const notice *need = notices; need < notices + count; need++) {
        if (need->parameter != offers->parameter)
            offers = need;
        if (need->request == OFFER)
            continue;
        for (const notice *offer = offers; offer->request == OFFER; offer++)
            CT_TRY(exchange(c, need, offer));
    }
    return CT_OK;
}

static notice need_of(const collection *c, int64_t index) {
    const ct_state_request *request = &c->requests[index];
    return (notice){.parameter = request->entry->parameter->index,
                    .rank = c->state->plan->rank,
                    .request = index,
                    .box = request->piece.box,
                    .range = request->piece.range,
                    .entry = (int32_t)(request->entry - c->state->entries),
                    .dtype = request->piece.dtype};
}

static notice offer_of(const ct_plan *plan, const ct_parameter *p) {
    return (notice){.parameter = p->index,
                    .rank = plan->rank,
                    .request = OFFER,
                    .box = p->box,
                    .range = ct_parameter_canonical(plan, p)};
}

ct_status ct_state_collect(const ct_state_table *state, ct_comm *comm,
                           const ct_state_request *requests, int64_t count) {
    const ct_plan *plan = state->plan;
    collection c = {state, comm, requests};
    CT_SCOPED notice *mine = NULL;
    int64_t mine_count = 0;
    for (int64_t i = 0; i < count; i++) {
        if (ct_entry_owns(requests[i].entry, &requests[i].piece))
            CT_TRY(queue_read(plan->stream, &requests[i]));
        else
            CT_APPEND(mine, mine_count, need_of(&c, i));
    }
    CT_TRY(ct_stream_finish(plan->stream));
    int64_t needs = mine_count;
    CT_TRY(ct_host_reduce(comm, &needs, 1, CT_SUM));
    if (!needs)
        return CT_OK;

    for (int i = 0; i < plan->parameter_count; i++) {
        notice offer = offer_of(plan, plan->parameters[i]);
        if (offer.range.count)
            CT_APPEND(mine, mine_count, offer);
    }
    CT_SCOPED char *all = NULL;
    CT_SCOPED int64_t *ends = ct_allocate(plan->ranks, sizeof *ends);
    CT_TRY(ct_host_gather(comm, -1, mine, mine_count * (int64_t)sizeof *mine, &all, ends));
    return exchange_all(&c, (notice *)all, ends[plan->ranks - 1] / (int64_t)sizeof *mine);
}
