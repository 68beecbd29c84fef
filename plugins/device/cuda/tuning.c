#include "tuning.h"

#include <math.h>
#include <stdlib.h>

/* A later candidate must beat an earlier one by more than the timer's noise. */
#define MARGIN 0.99f

/* A winner is a place in the library's own list, so no damage to the notebook can select an unsafe
 * algorithm. */
void contest_open(contest *one, const notebook *winners, const char *key, int candidates) {
    *one = (contest){.candidates = candidates};
    if (!winners || candidates < 2)
        return;
    const char *known = notebook_find(winners, key);
    if (known && known[0] >= '0' && known[0] < '0' + candidates && !known[1])
        one->winner = known[0] - '0';
    else
        one->key = ct_format("%s", key);
}

void contest_close(contest *one) {
    for (int trial = 0; trial < one->trials; trial++)
        for (int i = 0; i < 2; i++)
            if (one->events[trial][i])
                cudaEventDestroy(one->events[trial][i]);
    free(one->key);
    *one = (contest){.winner = one->winner};
}

/* Its fastest trial, since the first also loads the kernel and others meet other work. */
static float best_time(const contest *one, int candidate) {
    float best = INFINITY, milliseconds;
    for (int trial = candidate; trial < one->trials; trial += one->candidates) {
        if (!one->events[trial][0])
            return INFINITY;
        if (cudaEventElapsedTime(&milliseconds, one->events[trial][0], one->events[trial][1]) ==
            cudaSuccess)
            best = fminf(best, milliseconds);
    }
    return best;
}

static void decide(contest *one, notebook *winners) {
    for (int candidate = 1; candidate < one->candidates; candidate++)
        if (best_time(one, candidate) < MARGIN * best_time(one, one->winner))
            one->winner = candidate;
    notebook_add(winners, one->key, (char[]){(char)('0' + one->winner), '\0'});
    contest_close(one);
}

int contest_begin(contest *one, notebook *winners, cudaStream_t stream) {
    if (!one->key)
        return one->winner;
    if (one->trials == ROUNDS * one->candidates) {
        if (gpu_reached(one->events[one->trials - 1][1]))
            decide(one, winners);
        return one->winner;
    }
    cudaEvent_t *events = one->events[one->trials];
    cudaEventCreate(&events[0]);
    cudaEventCreate(&events[1]);
    cudaEventRecord(events[0], stream);
    one->timing = true;
    return one->trials++ % one->candidates;
}

void contest_end(contest *one, cudaStream_t stream, bool ran) {
    if (!one->timing)
        return;
    cudaEvent_t *events = one->events[one->trials - 1];
    cudaEventRecord(events[1], stream);
    one->timing = false;
    if (!ran) { /* a trial without a start rules its candidate out */
        cudaEventDestroy(events[0]);
        events[0] = NULL;
    }
}
