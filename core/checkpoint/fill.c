/* Fills a rank's owned state from a supply. */
#include "core/checkpoint/state.h"

#include <stdlib.h>
#include <string.h>

const ct_parameter *ct_plan_find(const ct_plan *plan, const char *name) {
    for (int i = 0; i < plan->parameter_count; i++)
        if (plan->parameters[i]->name == name)
            return plan->parameters[i];
    for (int i = 0; i < plan->parameter_count; i++)
        if (!strcmp(plan->parameters[i]->name, name))
            return plan->parameters[i];
    return NULL;
}

typedef struct filling {
    ct_rank *rank;
    ct_comm *comm;
    ct_supply supply;
    int states;
    void *buffer; /* host memory for one step's elements */
    int32_t receiver;
    ct_status failure; /* of the supply, while scattering goes on regardless */
    char *message;
} filling;

typedef ct_status (*piece_visitor)(filling *f, const ct_parameter *p, const ct_piece *piece);

/* Every owned element of a plan, a step at a time, in the order that all ranks use. */
static ct_status each_piece(const ct_plan *plan, filling *f, piece_visitor visit) {
    int64_t total = 0, done = 0, size = ct_dtype_size(plan->state_dtype);
    for (int i = 0; i < plan->parameter_count; i++)
        total += plan->parameters[i]->local ? plan->parameters[i]->owned.count * f->states : 0;
    for (int i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        for (int state = 0; state < f->states && p->local; state++) {
            ct_piece owned = ct_piece_of(p, state, plan->state_dtype, p->owned);
            for (int64_t at = 0; at < p->owned.count; at += CT_STEP_ELEMENTS) {
                ct_piece piece = ct_piece_part(&owned, at, CT_STEP_ELEMENTS);
                CT_TRY(visit(f, p, &piece));
                done += piece.range.count;
                ct_progress("loading", done * size, total * size);
            }
        }
    }
    return CT_OK;
}

static ct_status store(filling *f, const ct_parameter *p, const ct_piece *piece) {
    const ct_plan *plan = &f->rank->plan;
    void *to = ct_element(f->rank->holdings[p->index].state[piece->state], piece->dtype,
                          piece->range.first - p->owned.first);
    if (ct_device_describe(plan->device)->host_memory)
        return f->supply.fetch(f->supply.context, piece, to);
    CT_TRY(f->supply.fetch(f->supply.context, piece, f->buffer));
    CT_TRY(ct_copy(plan->stream, to, f->buffer, piece->range.count * ct_dtype_size(piece->dtype)));
    return ct_stream_finish(plan->stream);
}

static ct_status complete(const ct_rank *rank, const ct_parameter *p, int states) {
    const ct_plan *plan = &rank->plan;
    void *const *state = rank->holdings[p->index].state;
    for (int s = states; s < 3 && plan->training; s++)
        CT_TRY(ct_zero(plan->stream, state[s], p->owned.count * ct_dtype_size(plan->state_dtype)));
    if (plan->dtype == plan->state_dtype)
        return CT_OK;
    return ct_combine(
        plan->stream,
        CT_ARGS(ct_combine_args,
                .x = ct_matrix_of(state[CT_WEIGHT], 1, p->owned.count, plan->state_dtype),
                .out = ct_matrix_of(p->owned_weight, 1, p->owned.count, plan->dtype), .scale = 1));
}

ct_status ct_state_fill(ct_rank *rank, int states, ct_supply supply) {
    const ct_plan *plan = &rank->plan;
    filling f = {rank, .supply = supply, .states = plan->training ? states : 1};
    CT_TRY(ct_stream_finish(plan->stream));
    CT_TRY(ct_device_allocate(plan->device, CT_STEP_ELEMENTS * sizeof(float), true, &f.buffer));
    ct_status status = each_piece(plan, &f, store);
    ct_device_release(plan->device, f.buffer, true);
    for (int i = 0; i < plan->parameter_count && status == CT_OK; i++)
        if (plan->parameters[i]->local)
            status = complete(rank, plan->parameters[i], states);
    return status;
}

/* The receiver is waiting, so it gets its bytes even when they could not be read. */
static ct_status send_piece(filling *f, const ct_parameter *p, const ct_piece *piece) {
    (void)p;
    if (f->failure == CT_OK) {
        f->failure = f->supply.fetch(f->supply.context, piece, f->buffer);
        f->message = f->failure == CT_OK ? NULL : ct_format("%s", ct_error());
    }
    return ct_host_move(f->comm, 0, f->receiver, f->buffer,
                        piece->range.count * ct_dtype_size(piece->dtype));
}

static ct_status receive_piece(void *context, const ct_piece *piece, void *to) {
    ct_comm *comm = context;
    return ct_host_move(comm, 0, comm->world.rank, to,
                        piece->range.count * ct_dtype_size(piece->dtype));
}

ct_status ct_state_scatter(ct_rank *rank, ct_comm *comm, int states, ct_supply supply) {
    if (rank->plan.rank > 0)
        return ct_state_fill(rank, states, (ct_supply){receive_piece, comm});
    CT_SCOPED float *buffer = ct_allocate(CT_STEP_ELEMENTS, sizeof *buffer);
    filling f = {rank, comm, supply, rank->plan.training ? states : 1, buffer};
    ct_status status = CT_OK;
    for (f.receiver = 1; f.receiver < rank->plan.ranks && status == CT_OK; f.receiver++) {
        ct_rank *other;
        status = ct_rank_plan(rank->spec, f.receiver, &other);
        status = status == CT_OK ? each_piece(&other->plan, &f, send_piece) : status;
        ct_rank_close(other);
    }
    if (status == CT_OK)
        status = f.failure == CT_OK ? ct_state_fill(rank, states, supply)
                                    : ct_fail(f.failure, "%s", f.message);
    free(f.message);
    return status;
}
