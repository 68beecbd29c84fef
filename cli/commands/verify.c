/* ctrain verify: one step on the layout and on one plain rank, compared tensor by tensor. */
#include "cli/run.h"

#include "cli/commands/ties.h"
#include "core/ports/device.h"
#include "core/run/reference.h"
#include "core/run/resume.h"
#include "core/state/collect.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 8, MOST_BATCHES = 1000 };

typedef struct difference {
    const char *name;
    double error, norm; /* of the difference, and of the plain rank's gradient */
    double relative;
} difference;

/* One side of the comparison. */
typedef struct side {
    ct_job *job;
    ct_feed *feed;
    const ct_step_data *data;
    ct_outcome step, updated; /* on one batch, before the optimizer and after it */
} side;

/* A batch in which no token is scored has no gradient, and would agree under any layout. */
static ct_status find_batch(side *s) {
    for (int64_t cursor = 0, tried = 0; cursor < ct_feed_end(s->feed) && tried < MOST_BATCHES;
         cursor = s->data->next_cursor, tried++) {
        CT_TRY(ct_feed_read(s->feed, cursor, &s->data));
        if (s->data->scored)
            return CT_OK;
    }
    return ct_fail(CT_INVALID, "the first batches score no token, so there is nothing to compare");
}

static ct_status compute(side *s, ct_outcome *outcome) {
    ct_job_set_timeout(s->job, CT_STEP_TIMEOUT);
    CT_TRY(ct_job_compute(s->job, s->data, true));
    CT_TRY(ct_job_total(s->job, outcome));
    ct_job_set_timeout(s->job, CT_LONG_TIMEOUT);
    outcome->loss /= (double)ct_step_terms(s->data);
    return CT_OK;
}

static ct_status first_step(side *s) {
    ct_job *job = s->job;
    job->spec->stirs_adapter = true;
    CT_TRY(ct_job_plan(job));
    CT_TRY(ct_comm_agree(job->comm, ct_feed_open(job->rank->layout, CT_FEED_TRAINING, &s->feed)));
    CT_TRY(ct_job_start(job, s->feed));
    CT_TRY(ct_rank_initialize(job->rank, job->comm));
    CT_TRY(ct_comm_agree(job->comm, find_batch(s)));
    CT_TRY(ct_reference_add(job, s->data));
    return compute(s, &s->step);
}

/* The same configuration with no axes, on a second handle to the first rank's device, or on the
 * device that --against names. */
static ct_status run_plain(const cli_arguments *arguments, const ct_spec *layout, side *plain) {
    const char *device = cli_value(arguments, "against");
    ct_config *config;
    ct_spec *spec;
    CT_TRY(cli_read_config(arguments, &config));
    ct_config_drop(config, "parallel.");
    ct_config_drop(config, "comm");
    ct_config_set(config, "run.mesh=");
    ct_config_set(config, "run.comm=");
    ct_config_set(config, "train.recompute=auto");
    if (device) {
        ct_config_drop(config, "device");
        ct_config_set(config, "run.device=%s", device);
        ct_config_set(config, "run.precision=%s", ct_spec_precision(layout));
    }
    CT_TRY(cli_open_spec(config, CT_FOR_TRAINING, &spec));
    CT_TRY(ct_job_join(plain->job, spec, &(ct_comm_setup){.ranks = 1, .local_ranks = 1}));
    ct_status status = first_step(plain);
    return status == CT_OK ? CT_OK : ct_fail_in(status, "on one plain rank");
}

/* Compares a piece of the layout's gradient with the plain rank's, in sums of squares. */
static ct_status add_piece(const ct_rank *plain, int index, const ct_piece *piece, const float *got,
                           difference *found) {
    const ct_state_entry *gradient =
        ct_state_find(plain->state, plain->plan->parameters[index], CT_STATE_GRADIENT);
    CT_SCOPED float *wanted = ct_allocate(piece->range.count, sizeof *wanted);
    CT_TRY(ct_entry_read(gradient, plain->plan->stream, piece, wanted));
    for (int64_t i = 0; i < piece->range.count; i++) {
        found->error += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
        found->norm += (double)wanted[i] * wanted[i];
    }
    return CT_OK;
}

/* Collective. `plain` is NULL but on the first rank. */
static ct_status compare(ct_job *layout, const ct_rank *plain, int index, difference *found) {
    const ct_state_table *state = layout->rank->state;
    const ct_parameter *p = state->plan->parameters[index];
    const ct_state_entry *gradient = ct_state_find(state, p, CT_STATE_GRADIENT);
    ct_piece whole = ct_entry_owned(gradient);
    whole.dtype = CT_F32;
    whole.box = (ct_box){{0, p->rows}, {0, p->columns}};
    whole.range = (ct_range){0, p->rows * p->columns};
    int64_t at_once = ct_min(whole.range.count, 8 * CT_BUFFER_ELEMENTS);
    CT_SCOPED float *got = ct_allocate(plain ? at_once : 0, sizeof *got);
    *found = (difference){p->name};
    for (int64_t done = 0; done < whole.range.count; done += at_once) {
        if (!plain) {
            CT_TRY(ct_state_collect(state, layout->comm, NULL, 0));
            continue;
        }
        ct_state_request request = {gradient, ct_subpiece(&whole, done, at_once), got};
        /* Elements that no rank answers for stay NaN. */
        for (int64_t i = 0; i < request.piece.range.count; i++)
            got[i] = NAN;
        CT_TRY(ct_state_collect(state, layout->comm, &request, 1));
        CT_TRY(add_piece(plain, index, &request.piece, got, found));
    }
    found->error = sqrt(found->error);
    found->norm = sqrt(found->norm);
    return CT_OK;
}

static double relative(double error, double size) {
    if (error == 0)
        return 0;
    return isnan(error / size) ? INFINITY : error / size;
}

static int worst_first(const void *a, const void *b) {
    double x = ((const difference *)a)->relative, y = ((const difference *)b)->relative;
    return (x < y) - (x > y);
}

/* Prints a row of the table, and keeps the worst so far. */
static void show(const char *name, double got, double wanted, double size, difference *worst) {
    double error = relative(fabs(got - wanted), size);
    printf("%-22s %16.8f %16.8f  %.1e\n", name, got, wanted, error);
    if (error > worst->relative)
        *worst = (difference){name, .relative = error};
}

/* Adds the side's device, where the other's is not the same. */
static char *name_side(const char *name, const side *own, const side *other) {
    const ct_plugin *device = own->job->device->plugin;
    if (device == other->job->device->plugin)
        return ct_format("%s", name);
    return ct_format("%s on %s", name, device->name);
}

static ct_status judge(const side *got, const side *wanted, difference *all, int count,
                       double tolerance) {
    const ct_job *job = got->job;
    /* A gradient that is zero in theory, as a key bias's nearly is, holds only rounding noise. */
    double floor = 1e-3 * wanted->step.norm / sqrt(count);
    for (int i = 0; i < count; i++)
        all[i].relative = relative(all[i].error, fmax(all[i].norm, floor));
    qsort(all, count, sizeof *all, worst_first);
    difference worst = all[0];
    printf("%-22s %16s %16s  relative error\n", "", "layout", "one rank");
    double loss = fabs(wanted->step.loss);
    show("loss", got->step.loss, wanted->step.loss, loss, &worst);
    show("gradient norm", got->step.norm, wanted->step.norm, wanted->step.norm, &worst);
    /* Beside a loss that the update has driven towards zero, any rounding would look large. */
    show("loss after an update", got->updated.loss, wanted->updated.loss, loss, &worst);
    printf("\nThe worst of %d gradients:\n", count);
    for (int i = 0; i < ct_min(count, SHOWN); i++)
        printf("  %-54s  %.1e\n", all[i].name, all[i].relative);
    CT_SCOPED char *layout = ct_spec_axis_sizes(job->spec);
    CT_SCOPED char *name = name_side(*layout ? layout : "the layout", got, wanted);
    CT_SCOPED char *plain = name_side("one plain rank", wanted, got);
    if (worst.relative > tolerance)
        return ct_fail(CT_FAILED, "%s differs from %s: %s is off by %.1e (allowed %.0e)%s", name,
                       plain, worst.name, worst.relative, tolerance,
                       job->spec->dtype == CT_F32
                           ? ""
                           : "; rounding adds up over many layers, so try run.precision = fp32 to "
                             "tell it from a fault");
    printf("\n%s agrees with %s (worst %.1e, allowed %.0e)\n", name, plain, worst.relative,
           tolerance);
    return CT_OK;
}

/* Collective, like the next. Only the first rank computes `plain`. */
static ct_status compute_both(side *layout, side *plain, bool updated) {
    ct_comm *comm = layout->job->comm;
    CT_TRY(compute(layout, updated ? &layout->updated : &layout->step));
    ct_outcome *outcome = updated ? &plain->updated : &plain->step;
    return ct_comm_agree(comm, comm->world.rank == 0 ? compute(plain, outcome) : CT_OK);
}

/* Where near ties sent tokens to other experts, computes both sides again with no ties. */
static ct_status settle_ties(side *layout, side *plain, bool updated) {
    ct_job *job = layout->job;
    bool first = job->comm->world.rank == 0, flipped = false;
    CT_TRY(ct_comm_agree(job->comm,
                         first ? cli_find_flips(job, plain->job, layout->data->tokens, &flipped)
                               : CT_OK));
    CT_TRY(ct_host_broadcast(job->comm, 0, &flipped, sizeof flipped));
    if (!flipped)
        return CT_OK;
    job->rank->balance.pinned = true;
    if (plain->job->rank)
        plain->job->rank->balance.pinned = true;
    return compute_both(layout, plain, updated);
}

/* Shows whether the new weights reach every rank that computes with them. */
static ct_status update_and_repeat(side *layout, side *plain) {
    ct_job *job = layout->job;
    bool first = job->comm->world.rank == 0;
    double rate = ct_option_real(job->spec->optimizer, "lr");
    CT_TRY(ct_rank_update(job->rank, layout->step.norm, rate, 1));
    CT_TRY(ct_comm_agree(
        job->comm, first ? ct_rank_update(plain->job->rank, plain->step.norm, rate, 1) : CT_OK));
    CT_TRY(compute_both(layout, plain, true));
    return settle_ties(layout, plain, true);
}

/* Collective. Only the first rank runs `plain`. */
static ct_status run_both(cli_arguments *arguments, side *layout, side *plain, double tolerance) {
    ct_job *job = layout->job;
    bool first = job->comm->world.rank == 0;
    CT_TRY(first_step(layout));
    ct_status ran = first ? run_plain(arguments, job->spec, plain) : CT_OK;
    CT_TRY(ct_comm_agree(job->comm, ran));
    CT_TRY(ran);
    CT_TRY(settle_ties(layout, plain, false));
    CT_SCOPED difference *all = ct_allocate(job->rank->plan->parameter_count, sizeof *all);
    int count = 0;
    for (int i = 0; i < job->rank->plan->parameter_count; i++)
        if (!job->rank->plan->parameters[i]->frozen)
            CT_TRY(compare(job, plain->job->rank, i, &all[count++]));
    CT_TRY(update_and_repeat(layout, plain));
    return ct_comm_agree(job->comm, first ? judge(layout, plain, all, count, tolerance) : CT_OK);
}

static ct_status check_against(const char *device) {
    const ct_plugin *plugin;
    if (device && ct_plugin_load(CT_KIND_DEVICE, device, &plugin) != CT_OK)
        return ct_fail_in(CT_INVALID, "--against");
    return CT_OK;
}

static double default_tolerance(const ct_spec *spec) {
    if (spec->fp8)
        return 5e-1;
    return spec->dtype == CT_BF16 ? 5e-2 : 1e-4;
}

static ct_status verify(ct_job *job, cli_arguments *arguments) {
    double tolerance = default_tolerance(job->spec);
    CT_TRY(ct_comm_agree(job->comm,
                         cli_number(arguments, "tolerance", CT_OPTION_REAL, 0, 1, &tolerance)));
    CT_TRY(ct_comm_agree(job->comm, check_against(cli_value(arguments, "against"))));
    job->spec->spendable = 0.25; /* the plain rank needs the rest */
    side layout = {job}, plain = {&(ct_job){0}};
    ct_status status = run_both(arguments, &layout, &plain, tolerance);
    fflush(stdout);
    ct_feed_close(layout.feed);
    ct_feed_close(plain.feed);
    return ct_job_close(plain.job, status);
}

static ct_status run(cli_arguments *arguments) {
    return cli_run_on_ranks(arguments, &(cli_work){CT_FOR_TRAINING, verify});
}

static const cli_flag flags[] = {
    {"tolerance", "ERROR", "the largest relative error (default: fp32 1e-4, bf16 5e-2, fp8 5e-1)"},
    {"against", "DEVICE",
     "compute the plain rank on this device, such as cpu, to check one GPU too"},
    {0}};

const cli_command cli_verify_command = {
    "verify",
    .summary =
        "Check a layout against one plain rank.\n"
        "Runs the first step on both, and compares every gradient by name, and the loss before\n"
        "and after the update. "
        "The whole model must fit on the first rank's device beside its\nshare. Writes nothing.",
    .takes_config = true, .flags = flags, .run = run};
