/* Gathers pieces of the live state into host memory, from this rank or from their canonical
 * holders. */
#include "core/checkpoint/state.h"

#include <stdlib.h>
#include <string.h>

/* What a rank wants or holds, as the ranks tell each other. */
typedef struct claim {
    int32_t parameter, rank;
    ct_state state;
    ct_dtype dtype;
    int64_t index; /* among the rank's wanted pieces, or -1 for what it holds */
    ct_box box;
    ct_range range;
} claim;

typedef struct source {
    const char *data;
    ct_dtype dtype;
    ct_stream *stream; /* NULL for host memory */
} source;

static ct_status read_source(void *context, ct_range elements, void *to) {
    const source *from = context;
    const void *start = ct_element(from->data, from->dtype, elements.first);
    int64_t bytes = elements.count * ct_dtype_size(from->dtype);
    if (!from->stream) {
        memcpy(to, start, bytes);
        return CT_OK;
    }
    CT_TRY(ct_copy(from->stream, to, start, bytes));
    return ct_stream_finish(from->stream);
}

bool ct_state_owns(const ct_rank *rank, const ct_piece *piece) {
    const ct_parameter *p = ct_plan_find(&rank->plan, piece->name);
    ct_piece owned = ct_piece_of(p, piece->state, piece->dtype, p->owned);
    ct_box overlaps[9];
    int64_t shared = 0;
    for (int i = p->local ? ct_piece_overlaps(piece, &owned, overlaps) : 0; i > 0; i--)
        shared += ct_box_count(overlaps[i - 1]);
    return shared == piece->range.count;
}

static const void *owned_elements(const ct_rank *rank, const ct_parameter *p, ct_state state) {
    return state == CT_GRADIENT ? p->owned_gradient : rank->holdings[p->index].state[state];
}

/* As ct_state_fetch, but a plain copy is only queued. */
static ct_status fetch_soon(ct_rank *rank, const ct_piece *piece, void *to) {
    const ct_parameter *p = ct_plan_find(&rank->plan, piece->name);
    if (piece->dtype != rank->plan.state_dtype || memcmp(&piece->box, &p->box, sizeof p->box) != 0)
        return ct_state_fetch(rank, piece, to);
    return ct_copy(rank->plan.stream, to,
                   ct_element(owned_elements(rank, p, piece->state), piece->dtype,
                              piece->range.first - p->owned.first),
                   piece->range.count * ct_dtype_size(piece->dtype));
}

ct_status ct_state_fetch(void *context, const ct_piece *piece, void *to) {
    const ct_rank *rank = context;
    const ct_parameter *p = ct_plan_find(&rank->plan, piece->name);
    ct_piece owned = ct_piece_of(p, piece->state, rank->plan.state_dtype, p->owned);
    source from = {owned_elements(rank, p, piece->state), owned.dtype, rank->plan.stream};
    return ct_piece_copy(piece, to, &owned, read_source, &from);
}

static ct_piece piece_of_claim(const ct_rank *rank, const claim *c) {
    ct_piece piece = ct_piece_of(rank->plan.parameters[c->parameter], c->state, c->dtype, c->range);
    piece.box = c->box;
    return piece;
}

/* Moves what `held` has of `wanted`. Both ranks walk the same boxes in the same steps. */
static ct_status exchange(ct_rank *rank, ct_comm *comm, const claim *wanted, const claim *held,
                          void *const *memory) {
    ct_piece want = piece_of_claim(rank, wanted), have = piece_of_claim(rank, held);
    ct_box overlaps[9];
    int count = ct_piece_overlaps(&want, &have, overlaps);
    for (int i = 0; i < count; i++) {
        ct_piece shared = want;
        shared.box = overlaps[i];
        shared.range = (ct_range){0, ct_box_count(overlaps[i])};
        CT_SCOPED char *buffer =
            ct_allocate(ct_min(shared.range.count, CT_STEP_ELEMENTS), ct_dtype_size(shared.dtype));
        for (int64_t done = 0; done < shared.range.count; done += CT_STEP_ELEMENTS) {
            ct_piece some = ct_piece_part(&shared, done, CT_STEP_ELEMENTS);
            if (held->rank == rank->plan.rank)
                CT_TRY(ct_state_fetch(rank, &some, buffer));
            CT_TRY(ct_host_move(comm, held->rank, wanted->rank, buffer,
                                some.range.count * ct_dtype_size(some.dtype)));
            if (wanted->rank == rank->plan.rank)
                CT_TRY(ct_piece_copy(&want, memory[wanted->index], &some, read_source,
                                     &(source){buffer, some.dtype}));
        }
    }
    return CT_OK;
}

/* By parameter, with its holders first. Every rank follows this one order, so none can deadlock. */
static int compare_claims(const void *first, const void *second) {
    const claim *a = first, *b = second;
    if (a->parameter != b->parameter)
        return a->parameter - b->parameter;
    return a->index != b->index ? (a->index > b->index) - (a->index < b->index) : a->rank - b->rank;
}

static ct_status settle(ct_rank *rank, ct_comm *comm, claim *claims, int64_t count,
                        void *const *memory) {
    qsort(claims, count, sizeof *claims, compare_claims);
    for (const claim *wanted = claims, *first = claims; wanted < claims + count; wanted++) {
        first = wanted->parameter == first->parameter ? first : wanted;
        for (const claim *held = first; wanted->index >= 0 && held->index < 0; held++)
            if (wanted->rank == rank->plan.rank || held->rank == rank->plan.rank)
                CT_TRY(exchange(rank, comm, wanted, held, memory));
    }
    return CT_OK;
}

ct_status ct_state_collect(ct_rank *rank, ct_comm *comm, const ct_piece *pieces, int64_t count,
                           void *const *memory) {
    const ct_plan *plan = &rank->plan;
    CT_SCOPED claim *mine = NULL;
    int64_t mine_count = 0;
    for (int64_t i = 0; i < count; i++) {
        const ct_piece *p = &pieces[i];
        if (memory[i] && ct_state_owns(rank, p))
            CT_TRY(fetch_soon(rank, p, memory[i]));
        else if (memory[i])
            CT_APPEND(mine, mine_count,
                      (claim){ct_plan_find(plan, p->name)->index, plan->rank, p->state, p->dtype, i,
                              p->box, p->range});
    }
    CT_TRY(ct_stream_finish(plan->stream));
    int64_t wanted = mine_count;
    CT_TRY(ct_host_reduce(comm, &wanted, 1, CT_SUM));
    if (!wanted)
        return CT_OK;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        ct_range held = ct_parameter_canonical(plan, p);
        if (held.count)
            CT_APPEND(mine, mine_count,
                      (claim){i, plan->rank, .index = -1, .box = p->box, .range = held});
    }
    CT_SCOPED char *all = NULL;
    CT_SCOPED int64_t *ends = ct_allocate(plan->ranks, sizeof *ends);
    CT_TRY(ct_host_gather(comm, -1, mine, mine_count * (int64_t)sizeof *mine, &all, ends));
    return settle(rank, comm, (claim *)all, ends[plan->ranks - 1] / (int64_t)sizeof *mine, memory);
}
