/* ctrain plan --search: tries the layouts that the installed strategies offer against the cost
 * model. */
#ifndef CLI_PLAN_SEARCH_H
#define CLI_PLAN_SEARCH_H

#include "cli/plan/candidate.h"
#include "cli/plan/estimate.h"

enum { SEARCH_SHOWN = 10 };

/* A candidate, and what its plan says. */
typedef struct trial {
    candidate layout;
    int64_t bytes, state_bytes;
    estimate time;
} trial;

typedef struct search_result {
    int32_t gpus;
    int64_t memory;           /* usable on each */
    trial best[SEARCH_SHOWN]; /* one for each mesh, the best first */
    int count;

    /* For when nothing fits. */
    int64_t least_bytes;
    bool batch_too_small; /* for some layout, which was left out */

    offer **offers; /* all that the candidates point to */
    int offer_count;
} search_result;

/* Ranks the layouts of `gpus` ranks that fit. Free the result even after a failure. */
ct_status search_layouts(const ct_spec *base, const ct_options *hardware, int32_t gpus,
                         search_result *result);
void search_result_free(search_result *result);

/* ---- search_output.c ---- */

void search_print_ini(const search_result *result, const ct_spec *base);
void search_print_json(const search_result *result, const ct_spec *base);

#endif
