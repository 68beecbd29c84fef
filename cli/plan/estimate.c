#include "cli/plan/estimate.h"

#include "cli/console.h"
#include "cli/plan/links.h"

#include <math.h>
#include <stdio.h>

const ct_option hardware_options[] = {
    {"memory", CT_OPTION_BYTES, "80GiB",
     "Of one device. By default what this machine's has, if the plan is for that one.", 1, 1e18},
    {"gpus_per_host", CT_OPTION_INT, "8", "Ranks that share the fast links.", 1, 1 << 20},
    {"flops", CT_OPTION_REAL, "989.5e12",
     "One device's peak in bf16, in FLOP/s. FP8 GEMMs count as 1.8 times as fast.", 1, 1e20},
    {"sustained", CT_OPTION_REAL, "0.65", "The share of that peak which GEMMs and attention reach.",
     1e-6, 1},
    {"memory_bandwidth", CT_OPTION_BYTES, "2.7TB", "Bytes a second that a kernel moves.", 1, 1e18},
    {"host_bandwidth", CT_OPTION_BYTES, "360GB",
     "Bytes a second that a rank sends within its host.", 1, 1e18},
    {"network_bandwidth", CT_OPTION_BYTES, "45GB",
     "Bytes a second that a rank sends to other hosts.", 1, 1e18},
    {"latency", CT_OPTION_REAL, "10e-6", "Seconds that each transfer adds.", 0, 1e3},
    {0}};

/* How often the element-wise kernels pass over a unit's working memory, forward and backward. */
static const double ACTIVATION_PASSES = 3;

/* The peak doubles, but large GEMMs on an H100 sustain 1,216 TFLOP/s against 674. */
static const double FP8_SPEEDUP = 1.8;

static double arithmetic_seconds(const ct_rank *rank, const ct_options *hardware, double tokens) {
    const ct_plan *plan = rank->plan;
    double flops = ct_plan_token_flops(plan),
           head = ct_unit_token_flops(plan->units[plan->unit_count - 1]);
    /* An objective that judges samples runs the head's forward pass twice. */
    double again =
        rank->layout->spec->objective.judge ? plan->units[plan->unit_count - 1]->flops : 0;
    double blocks = (flops - head) * (plan->recompute == CT_RECOMPUTE_FULL ? 4.0 / 3 : 1);
    double attention = 0;
    for (int i = 1; i < plan->unit_count - 1; i++)
        if (!plan->units[i]->recurs)
            attention += 6.0 * plan->heads * plan->head_size * (double)plan->sequence;
    if (plan->fp8)
        blocks *= 1 - (flops - head - attention) / (flops - head) * (1 - 1 / FP8_SPEEDUP);
    return tokens * (blocks + head + again) / plan->ranks /
           (ct_option_real(hardware, "flops") * ct_option_real(hardware, "sustained"));
}

/* For each micro-batch: the activations' passes, the weights twice, and the gradients in and out.
 */
static double micro_batch_bytes(const ct_plan *plan) {
    double passes = ACTIVATION_PASSES + (plan->recompute != CT_RECOMPUTE_NONE ? 0.5 : 0), bytes = 0;
    for (int i = 0; i < plan->unit_count; i++) {
        const ct_unit *unit = plan->units[i];
        if (unit->chunk >= 0)
            bytes += passes * (double)(unit->saved_bytes + unit->backward_bytes) +
                     2.0 * (double)(ct_dtype_size(plan->dtype) * ct_unit_layout(unit, NULL) +
                                    ct_dtype_size(plan->state_dtype) *
                                        ct_unit_gradient_layout(unit, NULL));
    }
    return bytes;
}

/* What FP8 moves in a step to quantise its operands. An element is 2 bytes to read, 2 more if its
 * maximum needs a reading of its own, and 1 for each layout written. */
static double quantization_bytes(const ct_rank *rank) {
    const ct_plan *plan = rank->plan;
    double forwards = plan->recompute == CT_RECOMPUTE_FULL ? 2 : 1, bytes = 0;
    for (int i = 0; i < rank->defaults.fp8.projection_count; i++) {
        const ct_projection *p = &rank->defaults.fp8.projections[i];
        if (!ct_fits_fp8(plan, plan->token_rows, p->rows, p->columns))
            continue;
        bool saved = plan->recompute != CT_RECOMPUTE_SELECTIVE &&
                     ct_linear_saved_bytes(plan, plan->token_rows, p->rows, p->columns);
        bool from_attention = p->first->column_role == CT_ROLE_HEADS;
        double for_x = forwards * (from_attention ? 5 : 3) + (saved ? 1 : 5), for_d_y = 4;
        double for_weight =
            rank->defaults.fp8.keeps_weights ? 6 : 5 * (forwards + 1) * plan->micro_batches;
        double rows = (double)plan->micro_batches * (double)plan->token_rows;
        bytes += rows * (for_x * (double)p->columns + for_d_y * (double)p->rows) +
                 for_weight * (double)(p->rows * p->columns);
    }
    return bytes;
}

/* The element-wise passes, and the whole matrices: nothing hides their arithmetic or transfers. */
static void add_optimizer(estimate *e, const ct_rank *rank, const ct_options *hardware) {
    int64_t bytes = 0;
    for (ct_state_kind kind = CT_STATE_GRADIENT; kind < CT_STATE_KINDS; kind++)
        bytes += ct_round_up(rank->state->blocks[kind].bytes, CT_ALIGNMENT);
    ct_assembly_cost cost = ct_assembly_estimate(rank->layout);
    link_load load = load_within_stage(rank, cost.sent_bytes, hardware);
    double transfers = cost.sent_bytes > 0 ? 2 * cost.waves : 0;
    e->optimizer =
        2.0 * (double)bytes / ct_option_real(hardware, "memory_bandwidth") +
        cost.flops / (ct_option_real(hardware, "flops") * ct_option_real(hardware, "sustained")) +
        load.seconds + transfers * ct_option_real(hardware, "latency");
    e->network_bytes += load.network_bytes;
}

estimate estimate_step(const ct_rank *rank, const ct_options *hardware) {
    const ct_plan *plan = rank->plan;
    const ct_spec *spec = rank->layout->spec;
    double bandwidth = ct_option_real(hardware, "memory_bandwidth");
    double tokens = (double)spec->global_batch * (double)ct_spec_sample_tokens(spec);
    /* A step lasts as long as the ranks with the most samples take. */
    double paced = (double)ct_round_up(spec->global_batch, plan->sample_parts) *
                   (double)ct_spec_sample_tokens(spec);
    estimate e = {arithmetic_seconds(rank, hardware, paced),
                  plan->micro_batches * micro_batch_bytes(plan) / bandwidth};
    e.quantization = quantization_bytes(rank) / bandwidth;
    double computing = e.arithmetic + e.memory + e.quantization;
    /* An axis adds its exposed transfers, or all that computation is too short to hide. */
    for (int i = 0; i < plan->axis_count; i++) {
        link_load load = load_on_links(rank, plan->axes[i], hardware);
        e.communication += fmax(load.exposed_seconds, load.seconds - computing) +
                           plan->axes[i]->transfers * ct_option_real(hardware, "latency");
        e.network_bytes += load.network_bytes;
    }
    double busy = computing + e.communication;
    e.idle = busy * plan->idle_share / (1 - plan->idle_share);
    add_optimizer(&e, rank, hardware);
    e.step = busy + e.idle + e.optimizer;
    e.tokens_per_s = tokens / e.step;
    e.mfu = e.tokens_per_s * ct_plan_token_flops(plan) / plan->ranks /
            ct_option_real(hardware, "flops");
    return e;
}

int64_t estimate_steps(const ct_spec *spec) {
    int64_t steps = ct_spec_limit(spec, "steps"), tokens = ct_spec_limit(spec, "max_tokens");
    if (tokens < INT64_MAX)
        steps =
            ct_min(steps, ct_divide_up(tokens, spec->global_batch * ct_spec_sample_tokens(spec)));
    return steps < INT64_MAX ? steps : 0;
}

json_t *run_seconds_json(const ct_spec *spec, const estimate *time) {
    int64_t steps = estimate_steps(spec);
    return steps ? json_real((double)steps * time->step) : json_null();
}

ct_figure run_duration(double seconds) {
    const double day = 86400;
    if (seconds < 2 * day)
        return console_duration(seconds);
    ct_figure figure;
    snprintf(figure.text, sizeof figure.text, seconds < 1000 * day ? "%.1f days" : "%.4g days",
             seconds / day);
    return figure;
}

int64_t usable_memory(const ct_options *hardware) {
    return ct_option_int(hardware, "memory") / 100 * 95;
}

ct_status plan_for_accelerator(ct_spec *spec) {
    bool named =
        !ct_option_is(spec->run, "device", "auto") && !ct_option_is(spec->run, "device", "cuda");
    const ct_plugin *plugin;
    if (ct_plugin_load(CT_KIND_DEVICE, named ? ct_option_text(spec->run, "device") : "cuda",
                       &plugin) == CT_OK)
        return ct_spec_use_device(spec, plugin);
    return named ? ct_option_fail(spec->run, "device", "cannot be used: %s", ct_error()) : CT_OK;
}
