/* Guessing which name a misspelt one stands for. */
#include "core/config/config.h"

#include <string.h>

enum { LONGEST = 64 };

/* Insertions, deletions, changes and swaps of neighbours. */
static int edit_distance(const char *a, const char *b) {
    int rows = (int)strnlen(a, LONGEST), columns = (int)strnlen(b, LONGEST);
    int cost[LONGEST + 1][LONGEST + 1] = {{0}};
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j <= columns; j++) {
            if (!i || !j) {
                cost[i][j] = i + j;
                continue;
            }
            int64_t best = ct_min(ct_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                                  cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = ct_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (int)best;
        }
    return cost[rows][columns];
}

/* Whether dropping letters from `whole` can give `part`, as "learning_rate" gives "lr". */
static bool abbreviates(const char *part, const char *whole) {
    if (*part != *whole)
        return false;
    for (; *whole; whole++)
        part += *part == *whole;
    return !*part;
}

void ct_spelling_consider(const char *word, const char *candidate, const char **best, int *score) {
    int distance = edit_distance(word, candidate), likeness = 0;
    int length = (int)ct_max((int64_t)strlen(word), (int64_t)strlen(candidate));
    if (distance <= ct_max(1, length / 3))
        likeness = 400 - distance;
    else if (strstr(word, candidate) || (strlen(word) > 2 && strstr(candidate, word)))
        likeness = 300 - distance;
    else if (abbreviates(candidate, word) || abbreviates(word, candidate))
        likeness = 200 - distance;
    else if (distance <= length / 2)
        likeness = 100 - distance;
    if (likeness > *score) {
        *score = likeness;
        *best = candidate;
    }
}
