/* ctrain plan: what a run would hold, send and take, with no GPU, weights or data. */
#include "cli/commands/figures.h"
#include "cli/plan/estimate.h"
#include "cli/plan/search.h"
#include "core/ports/device.h"
#include "core/run/fit.h"
#include "core/state/write.h"
#include "core/stored/manifest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const memory_names[CT_MEMORY_KINDS] = {"weights", "gradients", "optimizer",
                                                          "activations", "scratch"};

typedef struct forecast {
    ct_spec *spec;
    const ct_options *hardware;
    ct_rank *rank; /* the largest */
    bool on_cpu;
    int64_t available;
    estimate time;
} forecast;

/* Plans for the device that a run here would use; if that cannot be, for the one in [hardware]. */
static ct_status choose_device(forecast *f) {
    ct_spec *spec = f->spec;
    ct_device *device = NULL;
    bool memory_given = ct_option_given(f->hardware, "memory");
    /* With device = auto, a memory size alone may still be meant for this machine. */
    bool only_memory =
        memory_given && f->hardware->entry_count == 1 && ct_option_is(spec->run, "device", "auto");
    bool here = spec->ranks <= CLI_MOST_LOCAL_RANKS && (!f->hardware->entry_count || only_memory);
    f->available = memory_given ? ct_option_int(f->hardware, "memory") : usable_memory(f->hardware);
    ct_status status = here ? ct_spec_open_device(spec, 0, 1, &device) : CT_NOT_FOUND;
    if (status == CT_OK) {
        const ct_device_info *info = ct_device_describe(device);
        f->on_cpu = info->host_memory;
        if (!memory_given)
            f->available = info->memory_bytes / (info->host_memory ? spec->ranks : 1);
    }
    ct_device_close(device);
    return status == CT_NOT_FOUND ? plan_for_accelerator(spec) : status;
}

/* Of its tensors; 0 if the run saves none. */
static int64_t checkpoint_bytes(const forecast *f) {
    ct_save_setup setup = ct_save_setup_of_run(f->rank->layout, NULL);
    return f->spec->format ? ct_save_bytes(&setup, f->rank->state) : 0;
}

static void add_run_json(json_t *all, const forecast *f) {
    int64_t steps = estimate_steps(f->spec);
    json_object_set_new(all, "estimated_network_bytes", json_real(f->time.network_bytes));
    json_object_set_new(all, "trained_parameters",
                        json_integer(ct_plan_trained_total(f->rank->plan)));
    json_object_set_new(all, "steps", steps ? json_integer(steps) : json_null());
    json_object_set_new(all, "estimated_run_seconds", run_seconds_json(f->spec, &f->time));
    json_object_set_new(all, "checkpoint_bytes", json_integer(checkpoint_bytes(f)));
    ct_assembly_cost assembly = ct_assembly_estimate(f->rank->layout);
    json_object_set_new(all, "optimizer",
                        json_pack("{ss sf sf sf}", "plugin", f->spec->optimizer_plugin->name,
                                  "flops", assembly.flops, "sent_bytes", assembly.sent_bytes,
                                  "estimated_seconds", f->time.optimizer));
}

static void print_json(const forecast *f) {
    const ct_plan *plan = f->rank->plan;
    CT_SCOPED char *layout = ct_spec_axis_sizes(f->spec);
    json_t *memory = json_object(), *traffic = json_object();
    for (int kind = 0; kind < CT_MEMORY_KINDS; kind++)
        json_object_set_new(memory, memory_names[kind],
                            json_integer(f->rank->layout->arena.bytes[kind]));
    for (int i = 0; i < plan->axis_count; i++)
        json_object_set_new(traffic, plan->axes[i]->name, json_real(plan->axes[i]->sent_bytes));
    json_auto_t *all = json_pack(
        "{sI si so ss ss si sf sI si so sI sb so sf sf sf}", "parameters",
        (json_int_t)ct_plan_parameter_total(plan), "world_size", plan->ranks, "layout",
        ct_axis_sizes_parse(layout), "precision", ct_spec_precision(f->spec), "recompute",
        ct_recompute_name(plan->recompute), "micro_batches", plan->micro_batches, "pipeline_idle",
        plan->idle_share, "peak_bytes", (json_int_t)ct_rank_bytes(f->rank), "peak_rank", plan->rank,
        "memory", memory, "available_bytes", (json_int_t)f->available, "fits",
        ct_rank_bytes(f->rank) <= f->available, "sent_bytes", traffic, "estimated_step_seconds",
        f->time.step, "estimated_tokens_per_s", f->time.tokens_per_s, "estimated_mfu", f->time.mfu);
    add_run_json(all, f);
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    putchar('\n');
}

static void print_mesh(const forecast *f) {
    const ct_plan *plan = f->rank->plan;
    printf("\nMesh: %d rank%s%s\n", plan->ranks, plan->ranks > 1 ? "s" : "",
           plan->axis_count > 1 ? ", innermost axis first" : "");
    for (int i = 0; i < plan->axis_count; i++) {
        const ct_axis *axis = plan->axes[i];
        const ct_strategy *strategy = &f->rank->layout->mesh.strategies[i];
        if (axis->ranks == 1 && axis->sent_bytes == 0)
            continue;
        printf("  %s = %d: a rank sends %s a step in %s transfers; computation hides all but %s\n",
               axis->name, axis->ranks, ct_figure_bytes(axis->sent_bytes).text,
               ct_figure_count(axis->transfers).text, ct_figure_bytes(axis->exposed_bytes).text);
        CT_SCOPED char *text =
            strategy->ops->describe ? strategy->ops->describe(strategy->self, plan) : NULL;
        char *rest;
        for (char *line = text ? strtok_r(text, "\n", &rest) : NULL; line;
             line = strtok_r(NULL, "\n", &rest))
            printf("    %s\n", line);
    }
}

static void print_assembly(const forecast *f) {
    ct_assembly_cost cost = ct_assembly_estimate(f->rank->layout);
    if (cost.flops > 0)
        printf("\nWhole matrices for %s: in a step, a rank computes %.3g FLOPs and sends %s, in "
               "%.0f waves\n",
               f->spec->optimizer_plugin->name, cost.flops, ct_figure_bytes(cost.sent_bytes).text,
               cost.waves);
}

static void print_memory(const forecast *f) {
    int64_t total = ct_rank_bytes(f->rank);
    printf("\nMemory of the largest rank (%d)\n", f->rank->plan->rank);
    for (int kind = 0; kind < CT_MEMORY_KINDS; kind++)
        printf("  %-14s %10s\n", memory_names[kind],
               ct_figure_bytes((double)f->rank->layout->arena.bytes[kind]).text);
    printf("  %-14s %10s of %s\n", "total", ct_figure_bytes((double)total).text,
           ct_figure_bytes((double)f->available).text);
    if (total > f->available)
        ct_rank_too_large(f->rank, f->available);
    printf("  %s\n", total > f->available ? ct_error() : "It fits.");
}

static void print_checkpoint(const forecast *f) {
    if (f->spec->format)
        printf("Checkpoint: %s, with the optimizer's state\n",
               ct_figure_bytes((double)checkpoint_bytes(f)).text);
    else
        printf("Checkpoint: none is saved\n");
}

static void print_step(const forecast *f) {
    const ct_plan *plan = f->rank->plan;
    const estimate *t = &f->time;
    printf("\nEstimated step, at the rates in [hardware]\n");
    printf("  %-14s %9.3f s\n  %-14s %9.3f s\n", "arithmetic", t->arithmetic, "memory traffic",
           t->memory);
    if (plan->fp8)
        printf("  %-14s %9.3f s\n", "quantisation", t->quantization);
    printf("  %-14s %9.3f s", "communication", t->communication);
    if (t->network_bytes > 0)
        printf(" (%s of a rank's transfers span hosts)", ct_figure_bytes(t->network_bytes).text);
    putchar('\n');
    printf("  %-14s %9.3f s (%.1f%% idle, by simulation)\n  %-14s %9.3f s\n", "pipeline", t->idle,
           100 * plan->idle_share, "optimizer", t->optimizer);
    printf("  %-14s %9.3f s: %.0f tokens/s on each rank, MFU %.0f%%\n", "total", t->step,
           t->tokens_per_s / plan->ranks, 100 * t->mfu);
}

static void print_run(const forecast *f) {
    const ct_spec *spec = f->spec;
    int64_t steps = estimate_steps(spec);
    printf("\nEstimated run, without validation and saves\n");
    if (!steps) {
        printf("  %s for each billion tokens; set train.steps or train.max_tokens for a total\n",
               run_duration(1e9 / f->time.tokens_per_s).text);
        return;
    }
    double seconds = (double)steps * f->time.step;
    double tokens =
        (double)steps * (double)spec->global_batch * (double)ct_spec_sample_tokens(spec);
    printf("  %s for %lld step%s and %s tokens: %s GPU-hours\n", run_duration(seconds).text,
           (long long)steps, steps == 1 ? "" : "s", ct_figure_count(tokens).text,
           ct_figure_count(seconds / 3600 * spec->ranks).text);
    if (ct_option_given(spec->train, "epochs"))
        printf("  train.epochs may end it sooner, which depends on the data's size\n");
    if (spec->objective.info.needs_reference)
        printf("  the reference adds a forward pass over each sample, once\n");
}

static void print_text(const forecast *f) {
    const ct_plan *plan = f->rank->plan;
    printf("Model: %s parameters, %d layers, in %s; recomputation %s\n",
           ct_figure_count((double)ct_plan_parameter_total(plan)).text, plan->unit_count - 2,
           ct_spec_precision(f->spec), ct_recompute_name(plan->recompute));
    if (f->rank->state->view)
        printf("Trained: %s of them\n", ct_figure_count((double)ct_plan_trained_total(plan)).text);
    printf("Step: %lld samples of %s tokens; a rank has %d micro-batches of up to %lld rows\n",
           (long long)f->spec->global_batch, cli_sample_size(f->spec).text, plan->micro_batches,
           (long long)plan->token_rows);
    print_checkpoint(f);
    print_mesh(f);
    print_assembly(f);
    print_memory(f);
    if (f->on_cpu && !f->hardware->entry_count) {
        printf("\nThis plan is for this machine's CPU. For GPUs and an estimate of the time, set "
               "run.device = cuda.\n");
        return;
    }
    print_step(f);
    print_run(f);
}

static ct_status read_forecast(const cli_arguments *arguments, forecast *f) {
    ct_config *config;
    double unused;
    CT_TRY(cli_number(arguments, "memory", CT_OPTION_BYTES, 1, 1e18, &unused));
    CT_TRY(cli_number(arguments, "gpus-per-host", CT_OPTION_INT, 1, 1 << 20, &unused));
    CT_TRY(cli_read_config(arguments, &config));
    if (cli_value(arguments, "memory"))
        ct_config_set(config, "hardware.memory=%s", cli_value(arguments, "memory"));
    if (cli_value(arguments, "gpus-per-host"))
        ct_config_set(config, "hardware.gpus_per_host=%s", cli_value(arguments, "gpus-per-host"));
    CT_TRY(cli_open_spec(config, CT_FOR_TRAINING, &f->spec));
    ct_options *hardware = ct_config_section(config, "hardware");
    f->hardware = hardware;
    return ct_options_bind(hardware, hardware_options);
}

static ct_status search(const forecast *f, int32_t gpus, bool json) {
    search_result result;
    ct_status status = search_layouts(f->spec, f->hardware, gpus, &result);
    if (status == CT_OK)
        (json ? search_print_json : search_print_ini)(&result, f->spec);
    search_result_free(&result);
    return status;
}

static ct_status plan(const cli_arguments *arguments, forecast *f) {
    double gpus = 0;
    bool json = cli_value(arguments, "json");
    CT_TRY(cli_number(arguments, "gpus", CT_OPTION_INT, 1, 1 << 20, &gpus));
    if ((gpus > 0) != (cli_value(arguments, "search") != NULL))
        return ct_fail(CT_INVALID, "--search and --gpus N go together");
    CT_TRY(read_forecast(arguments, f));
    if (gpus > 0)
        return search(f, (int32_t)gpus, json);
    CT_TRY(choose_device(f));
    CT_TRY(ct_spec_fit(f->spec, f->available, &f->rank));
    f->time = estimate_step(f->rank, f->hardware);
    (json ? print_json : print_text)(f);
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    forecast f = {0};
    ct_status status = plan(arguments, &f);
    ct_rank_close(f.rank);
    ct_spec_close(f.spec);
    return status;
}

static const cli_flag flags[] = {
    {"json", NULL, "print one JSON object"},
    {"search", NULL, "rank the layouts that fit, and print the best as INI for a second -c"},
    {"gpus", "N", "the GPUs that a search may use"},
    {"gpus-per-host", "N", "GPUs that share the fast links (default: 8)"},
    {"memory", "SIZE", "of one device (default for GPUs that are not here: 95% of 80GiB)"},
    {0}};

const cli_command cli_plan_command = {
    "plan",
    .summary = "Show a run's layout, memory, traffic and duration, or search for a layout.\n"
               "Needs no GPU, weights or data. The memory is what the real run allocates.",
    .takes_config = true, .flags = flags, .run = run};
