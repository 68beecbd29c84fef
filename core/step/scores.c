#include "core/step/scores.h"

#include <stdlib.h>

static int by_key(const void *first, const void *second) {
    const ct_score *a = first, *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

/* So that all ranks keep the same one, whatever their qsort does with ties. */
static int by_key_and_value(const void *first, const void *second) {
    const ct_score *a = first, *b = second;
    if (a->key != b->key)
        return by_key(a, b);
    return (a->log_probability > b->log_probability) - (a->log_probability < b->log_probability);
}

const ct_score *ct_scores_find(const ct_scores *scores, uint64_t key) {
    if (!scores->sorted)
        return NULL;
    return bsearch(&(ct_score){key}, scores->all, scores->sorted, sizeof *scores->all, by_key);
}

void ct_scores_sort(ct_scores *scores) {
    if (scores->sorted == scores->count)
        return;
    qsort(scores->all, scores->count, sizeof *scores->all, by_key_and_value);
    int64_t kept = 0;
    for (int64_t i = 0; i < scores->count; i++)
        if (kept == 0 || scores->all[i].key != scores->all[kept - 1].key)
            scores->all[kept++] = scores->all[i];
    scores->count = scores->sorted = kept;
}

void ct_scores_free(ct_scores *scores) {
    free(scores->all);
    *scores = (ct_scores){0};
}
