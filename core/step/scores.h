/* Documents' log-probabilities, by the keys of their contents. */
#ifndef CORE_STEP_SCORES_H
#define CORE_STEP_SCORES_H

#include <ctrain/base.h>

typedef struct ct_score {
    uint64_t key;
    double log_probability;
} ct_score;

/* Starts zeroed. CT_APPEND adds to `all`; those are found once they have been sorted in. */
typedef struct ct_scores {
    ct_score *all;
    int64_t count, sorted;
} ct_scores;

const ct_score *ct_scores_find(const ct_scores *scores, uint64_t key); /* or NULL */
/* Keeps one for each key. */
void ct_scores_sort(ct_scores *scores);
void ct_scores_free(ct_scores *scores);

#endif
