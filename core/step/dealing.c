#include "core/step/dealing.h"

#include <stdlib.h>
#include <string.h>

static int compare_elements(const ct_holding *a, const ct_holding *b) {
    int order = memcmp(&a->box, &b->box, sizeof a->box);
    return order ? order : memcmp(&a->owned, &b->owned, sizeof a->owned);
}

static int compare_holdings(const void *first, const void *second) {
    const ct_holding *a = first, *b = second;
    if (a->parameter != b->parameter)
        return a->parameter - b->parameter;
    int order = compare_elements(a, b);
    return order ? order : a->rank - b->rank;
}

int32_t ct_count_duplicates(const ct_dealt_matrix *matrix, int32_t first) {
    int32_t end = first + 1;
    while (end < matrix->holding_count &&
           !compare_elements(&matrix->holdings[first], &matrix->holdings[end]))
        end++;
    return end - first;
}

static ct_status gather_holdings(const ct_plan *plan, ct_comm *comm, ct_holding **all,
                                 int64_t *count) {
    CT_SCOPED ct_holding *mine = NULL;
    int64_t mine_count = 0;
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (ct_is_assembled_here(p))
            CT_APPEND(mine, mine_count, (ct_holding){i, plan->rank, p->box, p->owned});
    }
    CT_SCOPED int64_t *ends = ct_allocate(plan->ranks, sizeof *ends);
    CT_TRY(ct_host_gather(comm, -1, mine, mine_count * (int64_t)sizeof *mine, (char **)all, ends));
    *count = ends[plan->ranks - 1] / (int64_t)sizeof *mine;
    qsort(*all, *count, sizeof **all, compare_holdings);
    return CT_OK;
}

/* Pieces that overlapped would overrun the staging memory, and a gap would be stale. */
static ct_status check_cover(const ct_dealt_matrix *matrix) {
    const ct_parameter *p = matrix->parameter;
    int64_t covered = 0;
    for (int32_t i = 0; i < matrix->holding_count; i += ct_count_duplicates(matrix, i))
        covered += matrix->holdings[i].owned.count;
    if (covered == p->rows * p->columns)
        return CT_OK;
    return ct_fail(CT_FAILED, "the ranks own %lld elements of \"%s\", which has %lld",
                   (long long)covered, p->name, (long long)p->rows * p->columns);
}

static int costliest_first(const void *first, const void *second) {
    const ct_parameter *a = ((const ct_dealt_matrix *)first)->parameter;
    const ct_parameter *b = ((const ct_dealt_matrix *)second)->parameter;
    if (a->assembly_flops != b->assembly_flops)
        return a->assembly_flops > b->assembly_flops ? -1 : 1;
    return a->index - b->index;
}

static int by_wave(const void *first, const void *second) {
    const ct_dealt_matrix *a = first, *b = second;
    return a->wave != b->wave ? a->wave - b->wave : a->parameter->index - b->parameter->index;
}

/* The costliest first, each to the holder with the least so far. That evens out the ranks' work,
 * and puts matrices of like cost in one wave. */
static void choose_assemblers(ct_deal *deal, int32_t ranks) {
    CT_SCOPED double *flops = ct_allocate(ranks, sizeof *flops);
    CT_SCOPED int32_t *waves = ct_allocate(ranks, sizeof *waves);
    qsort(deal->matrices, deal->count, sizeof *deal->matrices, costliest_first);
    for (ct_dealt_matrix *m = deal->matrices; m < deal->matrices + deal->count; m++) {
        m->assembler = m->holdings[0].rank;
        for (int32_t i = 1; i < m->holding_count; i++)
            if (flops[m->holdings[i].rank] < flops[m->assembler])
                m->assembler = m->holdings[i].rank;
        flops[m->assembler] += m->parameter->assembly_flops;
        m->wave = waves[m->assembler]++;
    }
    qsort(deal->matrices, deal->count, sizeof *deal->matrices, by_wave);
}

ct_status ct_deal_matrices(const ct_plan *plan, ct_comm *comm, ct_deal *deal) {
    int64_t count = 0;
    CT_TRY(gather_holdings(plan, comm, &deal->holdings, &count));
    deal->matrices = ct_allocate(plan->parameter_count, sizeof *deal->matrices);
    for (const ct_holding *h = deal->holdings; h < deal->holdings + count; h++) {
        if (h == deal->holdings || h->parameter != h[-1].parameter)
            deal->matrices[deal->count++] = (ct_dealt_matrix){plan->parameters[h->parameter], h};
        deal->matrices[deal->count - 1].holding_count++;
    }
    for (int32_t i = 0; i < deal->count; i++)
        CT_TRY(check_cover(&deal->matrices[i]));
    choose_assemblers(deal, plan->ranks);
    return CT_OK;
}

void ct_deal_free(ct_deal *deal) {
    free(deal->holdings);
    free(deal->matrices);
}
