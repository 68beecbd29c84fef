/* Chooses among a GEMM's candidate algorithms by timing them on the run's own calls. Each call runs
 * once, on its real operands, so an accumulating output is safe, and the host never waits. */
#ifndef CUDA_TUNING_H
#define CUDA_TUNING_H

#include "gpu.h"
#include "notebook.h"

enum { MOST_CANDIDATES = 8, ROUNDS = 3 };

typedef struct contest {
    char *key;      /* NULL once decided */
    int candidates; /* in the library's order of preference */
    int winner;     /* 0 until decided */
    int trials;     /* begun so far */
    bool timing;    /* a trial is between contest_begin and contest_end */
    cudaEvent_t events[MOST_CANDIDATES * ROUNDS][2];
} contest;

/* Decided at once if `winners` is NULL or knows the key. */
void contest_open(contest *one, const notebook *winners, const char *key, int candidates);
void contest_close(contest *one);
/* The candidate for the next call, which goes between these two. */
int contest_begin(contest *one, notebook *winners, cudaStream_t stream);
void contest_end(contest *one, cudaStream_t stream, bool ran);

#endif
