/* Every candidate is screened on its first rank's plan. The best are then planned on every rank
 * that could be larger, until enough are known to fit. */
#include "cli/plan/search.h"

#include "core/run/fit.h"

#include <stdlib.h>

enum { MOST_MICRO_BATCH = 16, LEAST_CP_POSITIONS = 512, MOST_CP = 64, MOST_ZERO = 3 };

/* The cost model cannot tell apart speeds this close, so among them the least memory wins. */
static const double NEARLY_AS_FAST = 0.98;

static const struct {
    const char *name;
    int chunks;
} schedules[] = {
    {"1f1b", 1}, {"zero-bubble", 1}, {"interleaved", 2}, {"interleaved", 4}, {"interleaved", 8}};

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
    int64_t layers;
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
        s->layers = rank->plan->unit_count - 2;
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

static bool can_shard(const candidate *c) { return c->dp * c->cp > 1; }

/* A higher ZeRO stage sends more, so here it is tried only while memory is short. */
static void try_zero_stages(search *s, candidate c) {
    int64_t most_samples = ct_min(ct_divide_up(s->base->global_batch, c.dp), MOST_MICRO_BATCH);
    int least_zero = can_shard(&c) ? 1 : 0, most_zero = can_shard(&c) ? MOST_ZERO : 0;
    for (c.zero = least_zero; c.zero <= most_zero; c.zero++) {
        bool fits_without_recomputing = false;
        c.recompute = CT_RECOMPUTE_NONE;
        for (c.micro_batch = 1; c.micro_batch <= most_samples && add_fitting(s, &c);
             c.micro_batch *= 2)
            fits_without_recomputing |= c.recompute == CT_RECOMPUTE_NONE;
        if (fits_without_recomputing)
            return;
    }
}

/* The largest shard_size whose groups each lie within a host; 0 if there is none, if it shards
 * nothing, or if all the shards are on one host anyway. */
static int shard_size_within_host(const search *s, const candidate *c) {
    int64_t per_host = ct_option_int(s->hardware, "gpus_per_host"), inner = (int64_t)c->tp * c->cp;
    if (s->result->gpus <= per_host)
        return 0;
    for (int size = (int)ct_min(c->dp, per_host / inner); size * c->cp > 1; size--)
        if (c->dp % size == 0 && per_host % (inner * size) == 0)
            return size < c->dp ? size : 0;
    return 0;
}

static void try_shardings(search *s, candidate c) {
    try_zero_stages(s, c);
    c.shard_size = shard_size_within_host(s, &c);
    if (c.shard_size)
        try_zero_stages(s, c);
}

static void try_pipelines(search *s, int tp, int cp) {
    int rest = s->result->gpus / (tp * cp);
    for (int pp = 1; pp <= ct_min(rest, s->layers); pp++) {
        if (rest % pp)
            continue;
        if (rest / pp > s->base->global_batch) {
            s->result->batch_too_small = true;
            continue;
        }
        candidate c = {.tp = tp, .cp = cp, .dp = rest / pp, .pp = pp};
        for (int i = 0; i < (pp > 1 ? CT_COUNT(schedules) : 1); i++) {
            c.schedule = schedules[i].name;
            c.chunks = schedules[i].chunks;
            if ((int64_t)pp * c.chunks <= s->layers + 2)
                try_shardings(s, c);
        }
    }
}

static void try_meshes(search *s) {
    int32_t gpus = s->result->gpus;
    int64_t most_cp = ct_min(MOST_CP, ct_max(1, s->base->sequence / LEAST_CP_POSITIONS));
    for (int tp = 1; tp <= ct_min(gpus, ct_option_int(s->hardware, "gpus_per_host")); tp++)
        for (int cp = 1; cp <= most_cp; cp *= 2)
            if (gpus % (tp * cp) == 0)
                try_pipelines(s, tp, cp);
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
    sharded.zero++;
    recomputed.recompute++;
    if (can_shard(&c) && c.zero < MOST_ZERO)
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
    trial one_rank = {{.tp = 1, .cp = 1, .dp = 1, .pp = 1, .micro_batch = 1}};
    /* One rank always has a plan, so a failure here is the user's to hear of. */
    CT_TRY(weigh(&s, &one_rank, FIRST_RANK));
    try_meshes(&s);
    list_best(&s);
    free(s.contenders);
    return CT_OK;
}
