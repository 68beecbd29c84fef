/* All ranks go through the waves in order, and a wave is two batches of sends and receives, in each
 * of which all advance together. So no rank can wait for one that waits for it. */
#include "core/step/assembly.h"

#include "core/stored/pieces.h"

#include <math.h>
#include <stdlib.h>

void ct_assembly_reserve(ct_assembly *assembly, ct_layout *layout) {
    ct_plan *plan = &layout->plan;
    int64_t largest = 0, largest_split = 0;
    bool wanted = false; /* by any rank */
    assembly->layout = layout;
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        wanted |= p->assembly_flops > 0;
        if (!ct_is_assembled_here(p))
            continue;
        largest = ct_max(largest, p->rows * p->columns);
        if (p->owned.count < p->rows * p->columns)
            largest_split = ct_max(largest_split, p->rows * p->columns);
    }
    if (!wanted)
        return;
    ct_ranks all = ct_all_ranks(plan);
    assembly->group = ct_plan_group(plan, "the optimizer's whole matrices", &all);
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, largest * ct_dtype_size(plan->dtype),
                    &assembly->whole);
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, largest_split * ct_dtype_size(plan->state_dtype),
                    &assembly->staging);
}

ct_status ct_assembly_start(ct_assembly *assembly, ct_comm *comm) {
    if (!assembly->group)
        return CT_OK;
    return ct_comm_agree(comm, ct_deal_matrices(&assembly->layout->plan, comm, &assembly->deal));
}

void ct_assembly_free(ct_assembly *assembly) { ct_deal_free(&assembly->deal); }

/* ---- A matrix's pieces ---- */

/* Elements that one or more ranks own. */
typedef struct piece {
    const ct_holding *holders;
    int32_t holder_count;
    int32_t sender; /* the holder nearest to the assembler, which may be that itself */
    void *data;     /* on this rank: its own gradient if it is a holder; else in `staging` */
    int64_t staged; /* the elements in `staging`, up to this piece's end */
} piece;

/* Starts from a zeroed piece, and passes over empty ones. False after the last. */
static bool next_piece(const ct_assembly *assembly, const ct_dealt_matrix *matrix, piece *at) {
    const ct_plan *plan = &assembly->layout->plan;
    int32_t first = at->holders ? (int32_t)(at->holders - matrix->holdings) + at->holder_count : 0;
    while (first < matrix->holding_count && !matrix->holdings[first].owned.count)
        first++;
    if (first == matrix->holding_count)
        return false;
    at->holders = &matrix->holdings[first];
    at->holder_count = ct_count_duplicates(matrix, first);
    at->sender = at->holders->rank;
    at->data = NULL;
    for (const ct_holding *h = at->holders; h < at->holders + at->holder_count; h++) {
        if (abs(h->rank - matrix->assembler) < abs(at->sender - matrix->assembler))
            at->sender = h->rank;
        if (h->rank == plan->rank)
            at->data = matrix->parameter->owned_gradient;
    }
    if (!at->data && matrix->assembler == plan->rank) {
        at->data = ct_element(assembly->staging, plan->state_dtype, at->staged);
        at->staged += at->holders->owned.count;
    }
    return true;
}

typedef enum direction { TO_ASSEMBLER, TO_HOLDERS } direction;

/* Between a piece's own memory and its place in the whole. */
static ct_status copy_piece(const ct_plan *plan, const piece *at, ct_matrix whole, direction way) {
    ct_box boxes[CT_MOST_BOXES];
    int count =
        ct_piece_boxes(&(ct_piece){.box = at->holders->box, .range = at->holders->owned}, boxes);
    void *data = at->data;
    for (const ct_box *box = boxes; box < boxes + count; box++) {
        ct_matrix part = ct_matrix_of(data, box->rows.count, box->columns.count, plan->state_dtype);
        ct_matrix place = ct_matrix_columns(ct_matrix_rows(whole, box->rows.first, box->rows.count),
                                            box->columns.first, box->columns.count);
        CT_TRY(ct_combine(plan->stream,
                          CT_ARGS(ct_combine_args, .x = way == TO_ASSEMBLER ? part : place,
                                  .out = way == TO_ASSEMBLER ? place : part, .scale = 1)));
        data = ct_element(data, plan->state_dtype, ct_box_count(*box));
    }
    return CT_OK;
}

static ct_status transform(const ct_assembly *assembly, const ct_dealt_matrix *matrix) {
    const ct_plan *plan = &assembly->layout->plan;
    const ct_optimizer *optimizer = &assembly->layout->optimizer;
    const ct_parameter *p = matrix->parameter;
    ct_matrix whole = ct_matrix_of(assembly->whole, p->rows, p->columns, plan->dtype);
    for (piece at = {0}; next_piece(assembly, matrix, &at);)
        CT_TRY(copy_piece(plan, &at, whole, TO_ASSEMBLER));
    CT_TRY(optimizer->ops->transform(optimizer->self, plan->stream, p, whole));
    for (piece at = {0}; next_piece(assembly, matrix, &at);)
        CT_TRY(copy_piece(plan, &at, whole, TO_HOLDERS));
    return CT_OK;
}

/* ---- Waves ---- */

typedef struct batch {
    ct_transfer *transfers;
    int32_t count;
} batch;

/* Adds this rank's end of a move, if it is at one. */
static void add_move(batch *moves, const ct_plan *plan, const piece *at, int32_t from, int32_t to) {
    if (from == to || (from != plan->rank && to != plan->rank))
        return;
    bool sends = from == plan->rank;
    CT_APPEND(moves->transfers, moves->count,
              (ct_transfer){.kind = sends ? CT_SEND : CT_RECEIVE,
                            .dtype = plan->state_dtype,
                            .from = at->data,
                            .to = at->data,
                            .count = at->holders->owned.count,
                            .peer = sends ? to : from});
}

static void add_moves(batch *moves, const ct_assembly *assembly, const ct_dealt_matrix *matrix,
                      direction way) {
    const ct_plan *plan = &assembly->layout->plan;
    for (piece at = {0}; next_piece(assembly, matrix, &at);) {
        if (way == TO_ASSEMBLER)
            add_move(moves, plan, &at, at.sender, matrix->assembler);
        else
            for (int32_t i = 0; i < at.holder_count; i++)
                add_move(moves, plan, &at, matrix->assembler, at.holders[i].rank);
    }
}

static ct_status move_pieces(const ct_assembly *assembly, const ct_dealt_matrix *wave,
                             int32_t count, direction way) {
    batch moves = {0};
    for (int32_t i = 0; i < count; i++)
        if (wave[i].parameter->local)
            add_moves(&moves, assembly, &wave[i], way);
    CT_SCOPED ct_transfer *transfers = moves.transfers;
    if (!moves.count)
        return CT_OK;
    return ct_group_transfer(assembly->group, assembly->layout->plan.stream, transfers,
                             moves.count);
}

ct_status ct_assembly_run(const ct_assembly *assembly) {
    const ct_deal *deal = &assembly->deal;
    for (int32_t first = 0, count = 0; first < deal->count; first += count) {
        const ct_dealt_matrix *wave = &deal->matrices[first];
        count = 1;
        while (first + count < deal->count && wave[count].wave == wave->wave)
            count++;
        CT_TRY(move_pieces(assembly, wave, count, TO_ASSEMBLER));
        for (int32_t i = 0; i < count; i++)
            if (wave[i].assembler == assembly->layout->plan.rank)
                CT_TRY(transform(assembly, &wave[i]));
        CT_TRY(move_pieces(assembly, wave, count, TO_HOLDERS));
    }
    return CT_OK;
}

ct_assembly_cost ct_assembly_estimate(const ct_layout *layout) {
    const ct_plan *plan = &layout->plan;
    ct_ranks stage = ct_layout_stage(layout);
    double holders = ct_ranks_count(&stage), matrices = 0;
    ct_assembly_cost mean = {0}, largest = {0};
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!ct_is_assembled_here(p))
            continue;
        double element = (double)ct_dtype_size(plan->state_dtype);
        double own = element * (double)p->owned.count;
        double gathered = element * (double)(p->rows * p->columns) - own;
        double returned = own * (holders - 1);
        matrices++;
        mean.flops += p->assembly_flops / holders;
        mean.sent_bytes += (gathered + returned) / holders;
        largest.flops = fmax(largest.flops, p->assembly_flops);
        largest.sent_bytes = fmax(largest.sent_bytes, returned);
    }
    return (ct_assembly_cost){.flops = fmax(mean.flops, largest.flops),
                              .sent_bytes = fmax(mean.sent_bytes, largest.sent_bytes),
                              .waves = ceil(matrices / holders)};
}
