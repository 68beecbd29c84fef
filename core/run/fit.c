#include "core/run/fit.h"

ct_fit ct_rank_fit(const ct_rank *rank, int64_t available) {
    int64_t bytes = ct_rank_bytes(rank);
    return (ct_fit){.too_large = bytes > available,
                    .crowded = (double)bytes > rank->layout->spec->spendable * (double)available,
                    .scheduled = rank->layout->schedule.scheduler != NULL,
                    .accumulates = rank->plan->micro_batches > 1};
}

static const char *advice_for(ct_recompute recompute, bool state_fits) {
    if (!state_fits)
        return "spread the model over more ranks (`ctrain plan --search` lists layouts), set "
               "optimizer.state = bf16, or train only an [adapter]";
    if (recompute == CT_RECOMPUTE_FULL)
        return "lower train.micro_batch or train.seq_len, or use more ranks (`ctrain plan "
               "--search`)";
    return "set train.recompute = auto, or lower train.micro_batch";
}

ct_status ct_rank_too_large(const ct_rank *rank, int64_t available) {
    int64_t total = ct_rank_bytes(rank), working = ct_arena_working_bytes(&rank->layout->arena);
    return ct_fail(CT_INVALID,
                   "the run does not fit in memory: a rank needs %s (%s of it for activations and "
                   "scratch), which is %s more than the %s available; %s",
                   ct_figure_bytes((double)total).text, ct_figure_bytes((double)working).text,
                   ct_figure_bytes((double)(total - available)).text,
                   ct_figure_bytes((double)available).text,
                   advice_for(rank->plan->recompute, total - working <= available));
}

/* The next world rank that differs from 0 only on uneven axes, or plan->ranks. */
static int32_t next_candidate(const ct_plan *plan, int32_t index) {
    for (int i = 0; i < plan->axis_count; i++) {
        const ct_axis *axis = plan->axes[i];
        if (!axis->uneven)
            continue;
        if (index / axis->stride % axis->ranks < axis->ranks - 1)
            return index + axis->stride;
        index -= (axis->ranks - 1) * axis->stride;
    }
    return plan->ranks;
}

static ct_status keep_larger(const ct_spec *spec, int32_t index, ct_rank **largest) {
    ct_rank *other;
    ct_status status = ct_rank_plan(spec, index, &other);
    if (status == CT_OK && ct_rank_bytes(other) <= ct_rank_bytes(*largest)) {
        ct_rank_close(other);
        return CT_OK;
    }
    ct_rank_close(*largest);
    *largest = other; /* NULL after a failure */
    return status;
}

ct_status ct_rank_plan_largest(const ct_spec *spec, ct_rank **largest) {
    CT_TRY(ct_rank_plan(spec, 0, largest));
    int32_t index = next_candidate((*largest)->plan, 0);
    while (index < spec->ranks) {
        CT_TRY(keep_larger(spec, index, largest));
        index = next_candidate((*largest)->plan, index);
    }
    return CT_OK;
}

typedef struct fitting {
    ct_spec *spec;
    ct_replan replan;
    void *context;
    ct_fit fit; /* of the latest plan */
} fitting;

static ct_status plan_again(fitting *f) { return f->replan(f->context, &f->fit); }

static ct_status recompute_until_it_fits(fitting *f) {
    ct_spec *spec = f->spec;
    while (f->fit.too_large && ct_option_is(spec->train, "recompute", "auto") &&
           spec->recompute < CT_RECOMPUTE_FULL) {
        spec->recompute++;
        CT_TRY(plan_again(f));
    }
    return CT_OK;
}

static ct_status try_setting(fitting *f, bool *setting) {
    if (f->fit.crowded)
        return CT_OK;
    *setting = true;
    CT_TRY(plan_again(f));
    if (!f->fit.crowded)
        return CT_OK;
    *setting = false;
    return plan_again(f);
}

static ct_status grow_micro_batch(fitting *f) {
    ct_spec *spec = f->spec;
    if (ct_option_given(spec->train, "micro_batch") || f->fit.scheduled)
        return CT_OK;
    while (!f->fit.crowded && f->fit.accumulates &&
           2 * spec->micro_batch * ct_spec_sample_tokens(spec) <= spec->device->ample_rows) {
        spec->micro_batch *= 2;
        CT_TRY(plan_again(f));
        if (f->fit.crowded) {
            spec->micro_batch /= 2;
            return plan_again(f);
        }
    }
    return CT_OK;
}

ct_status ct_spec_adapt(ct_spec *spec, ct_replan replan, void *context) {
    fitting f = {.spec = spec, .replan = replan, .context = context};
    CT_TRY(plan_again(&f));
    CT_TRY(recompute_until_it_fits(&f));
    if (spec->fp8)
        CT_TRY(try_setting(&f, &spec->keeps_fp8_weights));
    /* The rest changes the order of sums, which free memory must not do to a deterministic run. */
    if (spec->purpose != CT_FOR_TRAINING || ct_option_bool(spec->run, "deterministic"))
        return CT_OK;
    CT_TRY(grow_micro_batch(&f));
    return spec->device->ample_logits_bytes ? try_setting(&f, &spec->ample_logits) : CT_OK;
}

typedef struct forecast {
    const ct_spec *spec;
    int64_t available;
    ct_rank **largest;
} forecast;

static ct_status replan_largest(void *context, ct_fit *fit) {
    const forecast *f = context;
    ct_rank_close(*f->largest);
    CT_TRY(ct_rank_plan_largest(f->spec, f->largest));
    *fit = ct_rank_fit(*f->largest, f->available);
    return CT_OK;
}

ct_status ct_spec_fit(ct_spec *spec, int64_t available, ct_rank **largest) {
    *largest = NULL;
    return ct_spec_adapt(spec, replan_largest, &(forecast){spec, available, largest});
}
