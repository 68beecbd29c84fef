#include "tuning.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A later candidate must beat an earlier one by more than the timer's noise. */
#define MARGIN 0.99f

typedef struct choice {
    char *key;
    int winner;
} choice;

/* The file has a line "KEY WINNER" for each choice, and is only ever appended to. A winner is a
 * place in the library's own list, so no damage to the file can select an unsafe algorithm. */
struct tuning_cache {
    char *path; /* or NULL */
    choice *choices;
    int count;
};

static char *default_folder(void) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && *caches)
        return ct_format("%s/ctrain", caches);
    return home && *home ? ct_format("%s/.cache/ctrain", home) : NULL;
}

static void read_choices(tuning_cache *cache) {
    FILE *file = fopen(cache->path, "re");
    if (!file)
        return;
    for (char line[256]; fgets(line, sizeof line, file);) {
        const char *space = strchr(line, ' ');
        if (space && isdigit((unsigned char)space[1]) && space[2] == '\n')
            CT_APPEND(cache->choices, cache->count,
                      (choice){ct_format("%.*s", (int)(space - line), line), space[1] - '0'});
    }
    fclose(file);
}

tuning_cache *tuning_cache_open(const char *folder, const char *card, size_t library_version) {
    tuning_cache *cache = ct_allocate(1, sizeof *cache);
    CT_SCOPED char *place = folder ? ct_format("%s", folder) : default_folder();
    CT_SCOPED char *name = ct_format("%s", card);
    if (!place)
        return cache;
    for (char *letter = name; *letter; letter++)
        *letter = isalnum((unsigned char)*letter) ? *letter : '-';
    cache->path = ct_format("%s/gemm-v1-%s-%zu.txt", place, name, library_version);
    read_choices(cache);
    return cache;
}

void tuning_cache_close(tuning_cache *cache) {
    if (!cache)
        return;
    for (int i = 0; i < cache->count; i++)
        free(cache->choices[i].key);
    free(cache->choices);
    free(cache->path);
    free(cache);
}

/* One short append, so that ranks may share the file. */
static void write_choice(const tuning_cache *cache, const char *key, int winner) {
    if (!cache->path)
        return;
    for (const char *slash = cache->path; (slash = strchr(slash + 1, '/'));) {
        CT_SCOPED char *folder = ct_format("%.*s", (int)(slash - cache->path), cache->path);
        mkdir(folder, 0777);
    }
    FILE *file = fopen(cache->path, "ae");
    if (!file)
        return;
    fprintf(file, "%s %d\n", key, winner);
    fclose(file);
}

void contest_open(contest *one, tuning_cache *cache, const char *key, int candidates) {
    *one = (contest){.candidates = candidates};
    if (!cache || candidates < 2)
        return;
    for (int i = cache->count - 1; i >= 0; i--) {
        if (strcmp(cache->choices[i].key, key) == 0 && cache->choices[i].winner < candidates) {
            one->winner = cache->choices[i].winner;
            return;
        }
    }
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

static void decide(contest *one, const tuning_cache *cache) {
    for (int candidate = 1; candidate < one->candidates; candidate++)
        if (best_time(one, candidate) < MARGIN * best_time(one, one->winner))
            one->winner = candidate;
    write_choice(cache, one->key, one->winner);
    contest_close(one);
}

int contest_begin(contest *one, tuning_cache *cache, cudaStream_t stream) {
    if (!one->key)
        return one->winner;
    if (one->trials == ROUNDS * one->candidates) {
        if (gpu_reached(one->events[one->trials - 1][1]))
            decide(one, cache);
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
