/* A search's result, as INI or as JSON. */
#include "cli/plan/search.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>

static void print_heading(const candidate *c) {
    putchar(';');
    for (int i = 0; i < c->axis_count; i++)
        printf(" %4s", c->axes[i].name);
    printf("  micro  recompute     memory  tokens/s/GPU  MFU  settings\n");
}

static void print_row(const trial *t, int32_t gpus) {
    const candidate *c = &t->layout;
    putchar(';');
    for (int i = 0; i < c->axis_count; i++)
        printf(" %*d", (int)ct_max(4, (int64_t)strlen(c->axes[i].name)), c->axes[i].ranks);
    printf(" %6d  %-9s %10s %13.0f %3.0f%%", c->micro_batch, ct_recompute_name(c->recompute),
           ct_figure_bytes((double)t->bytes).text, t->time.tokens_per_s / gpus, 100 * t->time.mfu);
    for (int i = 0; i < c->axis_count; i++)
        if (c->axes[i].offer && *c->axes[i].offer->settings)
            printf("  %s", c->axes[i].offer->settings);
    putchar('\n');
}

static void print_failure(const search_result *result) {
    printf("; No layout fits %d GPUs with %s usable on each", result->gpus,
           ct_figure_bytes((double)result->memory).text);
    if (result->least_bytes == INT64_MAX) {
        printf(": the model and the batch do not split that many ways.\n"
               "; Use a larger global_batch, or another number of GPUs.\n");
        return;
    }
    printf(": the smallest that was tried needs %s on a rank.\n"
           "; Use %s, a shorter seq_len, or optimizer.state = bf16.\n",
           ct_figure_bytes((double)result->least_bytes).text,
           result->batch_too_small ? "a global_batch with a sample for each data rank"
                                   : "more GPUs");
}

/* All but the best layout's keys is comments, so that the whole output reads as INI. */
void search_print_ini(const search_result *result, const ct_spec *base) {
    if (!result->count) {
        print_failure(result);
        return;
    }
    printf("; The fastest layouts that fit %d GPUs with %s usable on each, by estimate.\n"
           "; Where speeds are within 2%%, the one that needs less memory comes first.\n",
           result->gpus, ct_figure_bytes((double)result->memory).text);
    print_heading(&result->best[0].layout);
    for (int i = 0; i < result->count; i++)
        print_row(&result->best[i], result->gpus);
    double seconds = (double)estimate_steps(base) * result->best[0].time.step;
    if (seconds > 0)
        printf("; With the first, the run takes %s %s.\n",
               ct_option_given(base->train, "epochs") ? "at most about" : "about",
               run_duration(seconds).text);
    CT_SCOPED char *ini = candidate_ini(&result->best[0].layout, base);
    printf("; To use it, save this output and name it in a second -c.\n\n%s", ini);
}

static json_t *trial_json(const trial *t, const ct_spec *base) {
    const candidate *c = &t->layout;
    CT_SCOPED char *ini = candidate_ini(c, base);
    json_t *sizes = json_object();
    for (int i = 0; i < c->axis_count; i++)
        json_object_set_new(sizes, c->axes[i].name, json_integer(c->axes[i].ranks));
    return json_pack("{so sI sf sf so ss}", "layout", sizes, "peak_bytes", (json_int_t)t->bytes,
                     "estimated_tokens_per_s", t->time.tokens_per_s, "estimated_mfu", t->time.mfu,
                     "estimated_run_seconds", run_seconds_json(base, &t->time), "ini", ini);
}

void search_print_json(const search_result *result, const ct_spec *base) {
    json_t *layouts = json_array();
    for (int i = 0; i < result->count; i++)
        json_array_append_new(layouts, trial_json(&result->best[i], base));
    json_auto_t *all = json_pack("{sb so}", "fits", result->count > 0, "layouts", layouts);
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    putchar('\n');
}
