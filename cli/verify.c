/* ctrain verify: one step on the layout and on one plain rank, compared tensor by tensor. */
#include "cli/run.h"

#include "core/checkpoint/resume.h"
#include "core/train/optimizer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHOWN = 8 };

typedef struct difference {
    const char *name;
    double error, norm; /* of the difference, and of the plain rank's gradient */
    double relative;
} difference;

static ct_status one_step(ct_job *job, ct_outcome *outcome) {
    ct_feed *feed = NULL;
    const ct_load *load = NULL;
    CT_TRY(ct_job_plan(job));
    ct_status status = ct_comm_agree(job->comm, ct_feed_open(job->rank, false, false, &feed));
    status = status == CT_OK ? ct_job_start(job, feed) : status;
    status = status == CT_OK ? ct_state_begin(job->rank, job->comm) : status;
    status = status == CT_OK ? ct_comm_agree(job->comm, ct_feed_load(feed, 0, &load)) : status;
    ct_job_be_patient(job, false);
    status = status == CT_OK ? ct_job_compute(job, load, true) : status;
    status = status == CT_OK ? ct_job_total(job, outcome) : status;
    ct_job_be_patient(job, true);
    if (status == CT_OK && load)
        outcome->loss /= (double)ct_max(1, load->scored);
    ct_feed_close(feed);
    return status;
}

/* The same configuration with no axes, on a second handle to the first rank's device. */
static ct_status run_plain(const cli_arguments *arguments, ct_job *plain, ct_outcome *outcome) {
    ct_config *config;
    ct_spec *spec;
    CT_TRY(cli_read_config(arguments, &config));
    ct_config_drop(config, "parallel.");
    ct_config_drop(config, "comm");
    ct_config_set(config, "run.mesh=");
    ct_config_set(config, "run.comm=");
    ct_config_set(config, "train.recompute=auto");
    CT_TRY(cli_open_spec(config, CT_FOR_TRAINING, &spec));
    CT_TRY(ct_job_join(plain, spec, &(ct_comm_setup){.ranks = 1, .local_ranks = 1}));
    ct_status status = one_step(plain, outcome);
    return status == CT_OK ? CT_OK : ct_fail_in(status, "on one plain rank");
}

/* Collective. `plain` is NULL but on the first rank. */
static ct_status compare(ct_job *layout, ct_rank *plain, int index, difference *found) {
    const ct_parameter *p = layout->rank->plan.parameters[index];
    ct_piece whole = ct_piece_of(p, CT_GRADIENT, CT_F32, (ct_range){0, p->rows * p->columns});
    whole.box = (ct_box){{0, p->rows}, {0, p->columns}};
    int64_t step = ct_min(whole.range.count, 8 * CT_STEP_ELEMENTS);
    CT_SCOPED float *got = plain ? ct_allocate(2 * step, sizeof *got) : NULL;
    *found = (difference){p->name};
    for (int64_t done = 0; done < whole.range.count; done += step) {
        ct_piece piece = ct_piece_part(&whole, done, step);
        /* Elements that no rank claims stay NaN. */
        for (int64_t i = 0; plain && i < piece.range.count; i++)
            got[i] = NAN;
        CT_TRY(ct_state_collect(layout->rank, layout->comm, &piece, 1, (void *[]){got}));
        if (!plain)
            continue;
        const float *wanted = got + step;
        CT_TRY(ct_state_fetch(plain, &piece, got + step));
        for (int64_t i = 0; i < piece.range.count; i++) {
            found->error += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
            found->norm += (double)wanted[i] * wanted[i];
        }
    }
    found->error = sqrt(found->error);
    found->norm = sqrt(found->norm);
    return CT_OK;
}

static double relative(double error, double size) {
    return error == 0 ? 0 : isnan(error / size) ? INFINITY : error / size;
}

static int worst_first(const void *a, const void *b) {
    double x = ((const difference *)a)->relative, y = ((const difference *)b)->relative;
    return (x < y) - (x > y);
}

static ct_status judge(const ct_job *job, const ct_outcome *got, const ct_outcome *wanted,
                       difference *all, double tolerance) {
    int count = job->rank->plan.parameter_count;
    /* A gradient that is zero in theory, as a key bias's nearly is, holds only rounding noise. */
    double floor = 1e-2 * wanted->norm / sqrt(count);
    for (int i = 0; i < count; i++)
        all[i].relative = relative(all[i].error, fmax(all[i].norm, floor));
    qsort(all, count, sizeof *all, worst_first);
    double loss = relative(fabs(got->loss - wanted->loss), wanted->loss);
    double norm = relative(fabs(got->norm - wanted->norm), wanted->norm);
    CT_SCOPED char *layout = ct_spec_layout(job->spec);
    printf("%-15s %16s %16s  relative error\n", "", "layout", "one rank");
    printf("%-15s %16.8f %16.8f  %.1e\n", "loss", got->loss, wanted->loss, loss);
    printf("%-15s %16.8f %16.8f  %.1e\n\n", "gradient norm", got->norm, wanted->norm, norm);
    printf("The worst of %d gradients:\n", count);
    for (int i = 0; i < ct_min(count, SHOWN); i++)
        printf("  %-47s  %.1e\n", all[i].name, all[i].relative);
    double worst = fmax(all[0].relative, fmax(loss, norm));
    const char *name = *layout ? layout : "the layout";
    if (worst > tolerance)
        return ct_fail(CT_FAILED,
                       "%s differs from one plain rank: %s is off by %.1e (allowed %.0e)", name,
                       worst == all[0].relative ? all[0].name
                       : worst == loss          ? "the loss"
                                                : "the norm",
                       worst, tolerance);
    printf("\n%s agrees with one plain rank (worst %.1e, allowed %.0e)\n", name, worst, tolerance);
    return CT_OK;
}

static ct_status verify(ct_job *job, cli_arguments *arguments) {
    bool first = job->comm->world.rank == 0;
    double tolerance = job->spec->fp8 ? 5e-1 : job->spec->dtype == CT_BF16 ? 5e-2 : 1e-4;
    ct_outcome got = {0}, wanted = {0};
    ct_job plain = {0};
    CT_TRY(ct_comm_agree(job->comm,
                         cli_number(arguments, "tolerance", CT_OPTION_REAL, 0, 1, &tolerance)));
    CT_TRY(one_step(job, &got));
    ct_status status =
        ct_comm_agree(job->comm, first ? run_plain(arguments, &plain, &wanted) : CT_OK);
    CT_SCOPED difference *all = ct_allocate(job->rank->plan.parameter_count, sizeof *all);
    for (int i = 0; i < job->rank->plan.parameter_count && status == CT_OK; i++)
        status = compare(job, plain.rank, i, &all[i]);
    if (status == CT_OK)
        status =
            ct_comm_agree(job->comm, first ? judge(job, &got, &wanted, all, tolerance) : CT_OK);
    fflush(stdout);
    return ct_job_close(&plain, status);
}

static ct_status run(cli_arguments *arguments) {
    return cli_run_on_ranks(arguments, &(cli_work){CT_FOR_TRAINING, verify});
}

static const cli_flag flags[] = {
    {"tolerance", "ERROR", "the largest relative error (default: fp32 1e-4, bf16 5e-2, fp8 5e-1)"},
    {0}};

const cli_command cli_verify_command = {
    "verify",
    .summary =
        "Check a layout against one plain rank.\n"
        "Runs the first step on both, and compares the loss and every gradient by name.\n"
        "The whole model must fit on the first rank's device beside its share. Writes nothing.",
    .takes_config = true, .flags = flags, .run = run};
