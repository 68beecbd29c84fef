/* Every candidate is screened on its first rank's plan. The best are then planned on every rank
 * that could be larger, until enough are known to fit. */
#include "cli/plan/search.h"

#include "core/base/loader.h"
#include "core/run/fit.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_MICRO_BATCH = 16 };

/* The cost model cannot tell apart speeds this close, so among them the least memory wins. */
static const double NEARLY_AS_FAST = 0.98;

/* A trial whose first rank fits. */
typedef struct contender {
    trial trial;
    bool confirmed; /* its figures are the largest rank's */
    bool varied;    /* its leaner variants have been tried */
    bool out;       /* it does not fit after all, or its mesh is listed */
} contender;

typedef struct search {
    const ct_spec *base;
    const ct_options *hardware;
    search_result *result;
    const ct_strategy_ops *strategies[CT_MAX_AXES]; /* one for each axis of a candidate */
    contender *contenders;
    int count;
} search;

typedef enum planned_ranks { FIRST_RANK, LARGEST_RANK } planned_ranks;

static ct_status weigh(search *s, trial *t, planned_ranks which) {
    ct_spec *spec = NULL;
    ct_rank *rank = NULL;
    ct_status status = candidate_open(&t->layout, s->base, &spec);
    if (status == CT_OK)
        status =
            which == FIRST_RANK ? ct_rank_plan(spec, 0, &rank) : ct_rank_plan_largest(spec, &rank);
    if (status == CT_OK) {
        t->bytes = ct_rank_bytes(rank);
        t->state_bytes = t->bytes - ct_arena_working_bytes(&rank->layout->arena);
        t->time = estimate_step(rank, s->hardware);
        if (t->bytes > s->result->memory)
            s->result->least_bytes = ct_min(s->result->least_bytes, t->bytes);
    }
    ct_rank_close(rank);
    ct_spec_close(spec);
    return status;
}

/* ---- Screening ---- */

/* Raises the candidate's recomputation until it fits, and adds it; false if it never does. */
static bool add_fitting(search *s, candidate *c) {
    for (; c->recompute <= CT_RECOMPUTE_FULL; c->recompute++) {
        trial t = {*c};
        if (weigh(s, &t, FIRST_RANK) != CT_OK || t.state_bytes > s->result->memory)
            return false;
        if (t.bytes <= s->result->memory) {
            CT_APPEND(s->contenders, s->count, (contender){t});
            return true;
        }
    }
    return false;
}

/* Moves the first axis that can to its leaner offer; false if none can. */
static bool make_leaner(candidate *c) {
    for (candidate_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++)
        if (axis->offer && axis->offer->leaner) {
            axis->offer = axis->offer->leaner;
            return true;
        }
    return false;
}

/* A leaner offer sends more, so here it is tried only while memory is short. */
static void try_batches(search *s, candidate c) {
    int64_t parts = 1;
    for (const candidate_axis *axis = c.axes; axis < c.axes + c.axis_count; axis++)
        if (axis->offer && axis->offer->splits == CT_SPLITS_SAMPLES)
            parts *= axis->ranks;
    if (parts > s->base->global_batch) {
        s->result->batch_too_small = true;
        return;
    }
    int64_t most_samples = ct_min(ct_divide_up(s->base->global_batch, parts), MOST_MICRO_BATCH);
    bool fits_without_recomputing = false;
    do {
        c.recompute = CT_RECOMPUTE_NONE;
        for (c.micro_batch = 1; c.micro_batch <= most_samples && add_fitting(s, &c);
             c.micro_batch *= 2)
            fits_without_recomputing |= c.recompute == CT_RECOMPUTE_NONE;
    } while (!fits_without_recomputing && make_leaner(&c));
}

static void keep_offer(void *context, const ct_candidate *offered) {
    search_result *result = context;
    offer *kept = ct_allocate(1, sizeof *kept);
    *kept = (offer){ct_format("%s", offered->settings ? offered->settings : ""), offered->splits,
                    .is_leaner = offered->leaner && result->offer_count > 0};
    if (kept->is_leaner)
        result->offers[result->offer_count - 1]->leaner = kept;
    CT_APPEND(result->offers, result->offer_count, kept);
}

/* Tries every way to give the remaining ranks to the axes from `index` on. */
static void try_axes(search *s, candidate c, int index, ct_search asked) {
    int32_t rest = asked.all_ranks / asked.inner_ranks;
    if (index == c.axis_count) {
        if (rest == 1)
            try_batches(s, c);
        return;
    }
    search_result *result = s->result;
    for (asked.ranks = 1; asked.ranks <= rest; asked.ranks++) {
        if (rest % asked.ranks)
            continue;
        int first = result->offer_count;
        s->strategies[index]->candidates(&asked, keep_offer, result);
        int end = result->offer_count;
        c.axes[index].ranks = asked.ranks;
        c.axes[index].offer = NULL;
        if (first == end && asked.ranks == 1)
            try_axes(s, c, index + 1, asked);
        for (int i = first; i < end; i++) {
            const offer *next = c.axes[index].offer = result->offers[i];
            ct_search outer = asked;
            outer.inner_ranks *= asked.ranks;
            outer.inner_token_parts *= next->splits == CT_SPLITS_MODEL ? 1 : asked.ranks;
            if (!next->is_leaner)
                try_axes(s, c, index + 1, outer);
        }
    }
}

static int nearest_first(const void *first, const void *second) {
    const ct_plugin *a = *(const ct_plugin *const *)first, *b = *(const ct_plugin *const *)second;
    int64_t x = ((const ct_strategy_ops *)a->ops)->distance;
    int64_t y = ((const ct_strategy_ops *)b->ops)->distance;
    return x != y ? (x > y) - (x < y) : strcmp(a->name, b->name);
}

/* Gives the candidate an axis of one rank for each installed strategy that makes offers. */
static void find_strategies(search *s, candidate *c) {
    const ct_plugin *found[CT_MAX_AXES];
    char **names = ct_plugin_names(CT_KIND_STRATEGY);
    for (char **name = names; *name && c->axis_count < CT_MAX_AXES; name++) {
        const ct_plugin *plugin;
        if (ct_plugin_load(CT_KIND_STRATEGY, *name, &plugin) == CT_OK &&
            !strcmp(plugin->name, *name) && ((const ct_strategy_ops *)plugin->ops)->candidates)
            found[c->axis_count++] = plugin;
    }
    text_list_free(names);
    qsort(found, c->axis_count, sizeof *found, nearest_first);
    for (int i = 0; i < c->axis_count; i++) {
        s->strategies[i] = found[i]->ops;
        c->axes[i] = (candidate_axis){found[i]->name, 1};
    }
}

/* One rank always has a plan, so a failure here is the user's to hear of. */
static ct_status try_meshes(search *s) {
    candidate plain = {.micro_batch = 1};
    ct_spec *spec = NULL;
    ct_rank *rank = NULL;
    find_strategies(s, &plain);
    ct_status status = candidate_open(&plain, s->base, &spec);
    if (status == CT_OK)
        status = ct_rank_plan(spec, 0, &rank);
    if (status == CT_OK)
        try_axes(s, plain, 0,
                 (ct_search){.size = sizeof(ct_search),
                             .plan = rank->plan,
                             .all_ranks = s->result->gpus,
                             .host_ranks = (int32_t)ct_option_int(s->hardware, "gpus_per_host"),
                             .inner_ranks = 1,
                             .inner_token_parts = 1});
    ct_rank_close(rank);
    ct_spec_close(spec);
    return status;
}

/* ---- Ranking ---- */

static void add_if_new(search *s, candidate c) {
    for (int i = 0; i < s->count; i++)
        if (candidate_same(&s->contenders[i].trial.layout, &c))
            return;
    add_fitting(s, &c);
}

/* Adds the variants that trade a little speed for memory, which screening passed over. */
static void add_leaner(search *s, candidate c) {
    candidate sharded = c, recomputed = c;
    recomputed.recompute++;
    if (make_leaner(&sharded))
        add_if_new(s, sharded);
    if (c.recompute < CT_RECOMPUTE_FULL)
        add_if_new(s, recomputed);
}

static contender *fastest(const search *s) {
    contender *best = NULL;
    for (int i = 0; i < s->count; i++) {
        contender *c = &s->contenders[i];
        if (!c->out && (!best || c->trial.time.step < best->trial.time.step))
            best = c;
    }
    return best;
}

/* Of those with this many tokens a second or more, and of their variants. One must be so fast. */
static contender *leanest(search *s, double least_speed) {
    int best = -1;
    for (int i = 0; i < s->count; i++) {
        contender c = s->contenders[i]; /* a copy, as variants move the array */
        if (c.out || c.trial.time.tokens_per_s < least_speed)
            continue;
        if (best < 0 || c.trial.bytes < s->contenders[best].trial.bytes)
            best = i;
        s->contenders[i].varied = true;
        if (!c.varied)
            add_leaner(s, c.trial.layout);
    }
    return &s->contenders[best];
}

/* The best contender that is still in, or NULL. Confirming one changes its figures, so the choice
 * is made again after each. */
static const contender *choose(search *s) {
    for (contender *c = fastest(s); c; c = fastest(s)) {
        if (c->confirmed)
            c = leanest(s, NEARLY_AS_FAST * c->trial.time.tokens_per_s);
        if (c->confirmed)
            return c;
        c->confirmed = true;
        c->out = weigh(s, &c->trial, LARGEST_RANK) != CT_OK || c->trial.bytes > s->result->memory;
    }
    return NULL;
}

static void list_best(search *s) {
    search_result *result = s->result;
    while (result->count < SEARCH_SHOWN) {
        const contender *chosen = choose(s);
        if (!chosen)
            return;
        result->best[result->count++] = chosen->trial;
        for (int i = 0; i < s->count; i++)
            if (candidate_same_mesh(&s->contenders[i].trial.layout, &chosen->trial.layout))
                s->contenders[i].out = true;
    }
}

ct_status search_layouts(const ct_spec *base, const ct_options *hardware, int32_t gpus,
                         search_result *result) {
    *result =
        (search_result){.gpus = gpus, .memory = usable_memory(hardware), .least_bytes = INT64_MAX};
    search s = {.base = base, .hardware = hardware, .result = result};
    CT_TRY(try_meshes(&s));
    list_best(&s);
    free(s.contenders);
    return CT_OK;
}

void search_result_free(search_result *result) {
    for (int i = 0; i < result->offer_count; i++) {
        free(result->offers[i]->settings);
        free(result->offers[i]);
    }
    free(result->offers);
}
