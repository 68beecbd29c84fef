/* ctrain plan --search: tries the shipped strategies' layouts against the cost model.
 *
 * Every candidate is screened on its first rank's plan. The best are then planned on every rank
 * that could be larger, until enough are known to fit. */
#include "cli/plan/estimate.h"
#include "core/run/fit.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN = 10, MOST_MICRO_BATCH = 16, LEAST_CP_POSITIONS = 512, MOST_CP = 64 };

static const struct schedule {
    const char *name;
    int chunks;
} schedules[] = {
    {"1f1b", 1}, {"zero-bubble", 1}, {"interleaved", 2}, {"interleaved", 4}, {"interleaved", 8}};

typedef struct candidate {
    int tp, cp, dp, pp, zero, micro_batch;
    const struct schedule *schedule;
    ct_recompute recompute;
    int64_t bytes, state_bytes;
    estimate time;
} candidate;

typedef struct search {
    const ct_spec *base;
    const ct_options *hardware;
    int64_t memory, layers, least_bytes;
    candidate *found;
    int count;
    bool batch_too_small; /* for some layout, which was left out */
} search;

static void write_ini(FILE *out, const candidate *c) {
    fprintf(out, "[train]\nmicro_batch = %d\nrecompute = %s\n", c->micro_batch,
            ct_recompute_name(c->recompute));
    if (c->tp > 1)
        fprintf(out, "\n[parallel.tp]\nsize = %d\n", c->tp);
    if (c->cp > 1)
        fprintf(out, "\n[parallel.cp]\nsize = %d\n", c->cp);
    if (c->dp > 1 || c->zero)
        fprintf(out, "\n[parallel.dp]\nsize = %d\nzero = %d\n", c->dp, c->zero);
    if (c->pp > 1)
        fprintf(out, "\n[parallel.pp]\nsize = %d\nschedule = %s\n", c->pp, c->schedule->name);
    if (c->schedule->chunks > 1)
        fprintf(out, "chunks = %d\n", c->schedule->chunks);
}

static char *ini_of(const candidate *c) {
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    write_ini(out, c);
    fclose(out);
    return text;
}

/* The user's configuration with the candidate's layout. The model's shape is not read again. */
static ct_status open_trial(const search *s, const candidate *c, ct_spec **spec) {
    CT_SCOPED char *ini = ini_of(c);
    ct_config *config = ct_config_copy(s->base->config), *layout = ct_config_create();
    ct_config_drop(config, "parallel.");
    ct_config_parse(layout, ini, "search", ".");
    for (int i = 0; i < layout->section_count; i++)
        for (int j = 0; j < layout->sections[i]->entry_count; j++)
            ct_config_set(config, "%s.%s=%s", layout->sections[i]->name,
                          layout->sections[i]->entries[j].key,
                          layout->sections[i]->entries[j].value);
    ct_config_destroy(layout);
    ct_config_set(config, "run.mesh=");
    ct_config_set(config, "model.config=");
    ct_config_set(config, "model.weights=");
    CT_TRY(cli_open_spec(config, CT_FOR_TRAINING, spec));
    if (s->base->model_config)
        ct_spec_set_model(*spec, s->base->model_config, s->base->model_origin);
    return plan_for_accelerator(*spec);
}

static ct_status weigh(search *s, candidate *c, bool every_rank) {
    ct_spec *spec = NULL;
    ct_rank *rank = NULL;
    ct_status status = open_trial(s, c, &spec);
    if (status == CT_OK)
        status = every_rank ? ct_rank_plan_largest(spec, &rank) : ct_rank_plan(spec, 0, &rank);
    if (status == CT_OK) {
        c->bytes = ct_rank_bytes(rank);
        c->state_bytes = c->bytes - ct_arena_working_bytes(&rank->layout->arena);
        c->time = every_rank ? c->time : estimate_step(rank, s->hardware);
        s->layers = rank->plan->unit_count - 2;
        s->least_bytes = ct_min(s->least_bytes, c->bytes);
    }
    ct_rank_close(rank);
    ct_spec_close(spec);
    return status;
}

/* Adds the candidate with the least recomputation that fits; false if there is none. */
static bool add_fitting(search *s, candidate *c) {
    for (; c->recompute <= CT_RECOMPUTE_FULL; c->recompute++) {
        if (weigh(s, c, false) != CT_OK || c->state_bytes > s->memory)
            return false;
        if (c->bytes <= s->memory) {
            CT_APPEND(s->found, s->count, *c);
            return true;
        }
    }
    return false;
}

/* A higher ZeRO stage sends more, so it is tried only while memory is short. */
static void try_mesh(search *s, candidate c) {
    int64_t samples = ct_divide_up(s->base->global_batch, c.dp);
    bool shards = c.dp * c.cp > 1;
    int least_zero = shards ? 1 : 0, most_zero = shards ? 3 : 0;
    for (c.zero = least_zero; c.zero <= most_zero; c.zero++) {
        bool fits_without_recomputing = false;
        c.recompute = CT_RECOMPUTE_NONE;
        for (c.micro_batch = 1;
             c.micro_batch <= ct_min(samples, MOST_MICRO_BATCH) && add_fitting(s, &c);
             c.micro_batch *= 2)
            fits_without_recomputing |= c.recompute == CT_RECOMPUTE_NONE;
        if (fits_without_recomputing)
            return;
    }
}

static void try_pipelines(search *s, int tp, int cp, int rest) {
    for (int pp = 1; pp <= ct_min(rest, s->layers); pp++) {
        if (rest % pp)
            continue;
        if (rest / pp > s->base->global_batch) {
            s->batch_too_small = true;
            continue;
        }
        for (int i = 0; i < (pp > 1 ? CT_COUNT(schedules) : 1); i++)
            if ((int64_t)pp * schedules[i].chunks <= s->layers + 2)
                try_mesh(s, (candidate){tp, cp, rest / pp, pp, .schedule = &schedules[i]});
    }
}

static int fastest_first(const void *a, const void *b) {
    double x = ((const candidate *)a)->time.step, y = ((const candidate *)b)->time.step;
    return (x > y) - (x < y);
}

/* Leaves the best of each mesh, for the best meshes. */
static void keep_best(search *s) {
    int kept = 0;
    if (s->count)
        qsort(s->found, s->count, sizeof *s->found, fastest_first);
    for (int i = 0; i < s->count && kept < SHOWN; i++) {
        candidate *c = &s->found[i];
        bool seen = false;
        for (int j = 0; j < kept; j++)
            seen |= s->found[j].tp == c->tp && s->found[j].cp == c->cp && s->found[j].pp == c->pp;
        if (!seen && weigh(s, c, true) == CT_OK && c->bytes <= s->memory)
            s->found[kept++] = *c;
    }
    s->count = kept;
}

/* The table is comments, so that all of the output reads as INI. */
static void print_table(const search *s, int32_t gpus) {
    printf("; The fastest layouts that fit %d GPUs with %s usable on each, by estimate:\n", gpus,
           ct_figure_bytes((double)s->memory).text);
    printf(";  tp  cp    dp   pp  schedule        zero  micro  recompute     memory  tokens/s/GPU  "
           "MFU\n");
    for (const candidate *c = s->found; c < s->found + s->count; c++) {
        CT_SCOPED char *schedule = c->schedule->chunks > 1
                                       ? ct_format("%s x%d", c->schedule->name, c->schedule->chunks)
                                       : ct_format("%s", c->pp > 1 ? c->schedule->name : "-");
        printf("; %3d %3d %5d %4d  %-15s %4d %6d  %-9s %10s %13.0f %3.0f%%\n", c->tp, c->cp, c->dp,
               c->pp, schedule, c->zero, c->micro_batch, ct_recompute_name(c->recompute),
               ct_figure_bytes((double)c->bytes).text, c->time.tokens_per_s / gpus,
               100 * c->time.mfu);
    }
    putchar('\n');
    write_ini(stdout, s->found);
}

static void print_json(const search *s) {
    json_t *layouts = json_array();
    for (const candidate *c = s->found; c < s->found + s->count; c++) {
        CT_SCOPED char *ini = ini_of(c);
        json_array_append_new(layouts, json_pack("{s{si si si si} sI sf sf ss}", "layout", "tp",
                                                 c->tp, "cp", c->cp, "dp", c->dp, "pp", c->pp,
                                                 "peak_bytes", (json_int_t)c->bytes,
                                                 "estimated_tokens_per_s", c->time.tokens_per_s,
                                                 "estimated_mfu", c->time.mfu, "ini", ini));
    }
    json_auto_t *all = json_pack("{sb so}", "fits", s->count > 0, "layouts", layouts);
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    putchar('\n');
}

ct_status search_layouts(const ct_spec *spec, const ct_options *hardware, int32_t gpus, bool json) {
    search s = {spec, hardware, usable_memory(hardware), .least_bytes = INT64_MAX};
    candidate one_rank = {
        .tp = 1, .cp = 1, .dp = 1, .pp = 1, .micro_batch = 1, .schedule = schedules};
    /* One rank always has a plan, so a failure here is the user's to hear of. */
    CT_TRY(weigh(&s, &one_rank, false));
    int64_t most_cp = ct_min(MOST_CP, ct_max(1, spec->sequence / LEAST_CP_POSITIONS));
    for (int tp = 1; tp <= ct_min(gpus, ct_option_int(hardware, "gpus_per_host")); tp++)
        for (int cp = 1; cp <= most_cp; cp *= 2)
            if (gpus % (tp * cp) == 0)
                try_pipelines(&s, tp, cp, gpus / (tp * cp));
    keep_best(&s);
    CT_SCOPED candidate *found = s.found;
    if (json)
        print_json(&s);
    else if (found && s.count)
        print_table(&s, gpus);
    else
        printf("; No layout fits %d GPUs with %s usable on each: the smallest that was tried needs "
               "%s on a rank.\n"
               "; Use %s, a shorter seq_len, or optimizer.state = bf16.\n",
               gpus, ct_figure_bytes((double)s.memory).text,
               ct_figure_bytes((double)s.least_bytes).text,
               s.batch_too_small ? "a global_batch with a sample for each data rank" : "more GPUs");
    return CT_OK;
}
