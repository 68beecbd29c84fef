#include "core/run/job.h"

#include "core/base/message.h"
#include "core/plan/vocabulary.h"
#include "core/ports/device.h"
#include "core/ports/storage.h"
#include "core/run/fit.h"
#include "lib/common/error.h"
#include "lib/common/text.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NEAR_DISTANCE = 10 };

static double timeout_seconds(const ct_spec *spec, ct_timeout timeout) {
    double step = ct_option_real(spec->run, "timeout");
    return timeout == CT_LONG_TIMEOUT ? fmax(20 * step, 1800) : step;
}

void ct_job_set_timeout(ct_job *job, ct_timeout timeout) {
    ct_comm_set_timeout(job->comm, timeout_seconds(job->spec, timeout));
}

static ct_status choose_comm(const ct_job *job, const ct_comm_setup *place,
                             const ct_plugin **plugin) {
    const ct_spec *spec = job->spec;
    const ct_device_info *info = ct_device_describe(job->device);
    ct_options *section = ct_config_section(spec->config, "comm");
    const char *name = ct_option_text(spec->run, "comm");
    bool automatic = !strcmp(name, "auto");
    if (automatic && place->ranks == 1 && !section->entry_count)
        return CT_OK;
    if (automatic && info->comm)
        name = info->host_memory && place->local_ranks < place->ranks ? "mpi" : info->comm;
    if (ct_plugin_load(CT_KIND_COMM, name, plugin) != CT_OK)
        return ct_option_fail(spec->run, "comm", "cannot be used: %s", ct_error());
    CT_TRY(ct_options_bind(section, (*plugin)->options));
    return ct_options_check(section, spec->config);
}

ct_status ct_job_join(ct_job *job, ct_spec *spec, const ct_comm_setup *place) {
    const ct_plugin *plugin = NULL;
    *job = (ct_job){spec, .local_ranks = place->local_ranks};
    CT_TRY(ct_spec_open_device(spec, place->local_rank, place->local_ranks, &job->device));
    if (spec->fp8 && !ct_device_describe(job->device)->fp8)
        return ct_option_fail(spec->run, "precision", "needs FP8, which %s lacks",
                              ct_device_describe(job->device)->description);
    CT_TRY(choose_comm(job, place, &plugin));
    CT_TRY(ct_device_allocate(job->device, 2 * CT_TOTALS * sizeof(double), true,
                              (void **)&job->totals));
    ct_comm_setup setup = *place;
    setup.size = sizeof setup;
    setup.share_device = ct_option_bool(spec->run, "share_gpu");
    setup.timeout = timeout_seconds(spec, CT_LONG_TIMEOUT);
    setup.device = job->device;
    CT_TRY(ct_comm_open(plugin, ct_config_section(spec->config, "comm"), &setup, &job->comm));
    job->met = true;
    return CT_OK;
}

/* What all ranks must agree on. Paths and local hardware may differ from host to host. */
static char *shared_settings(const ct_job *job, ct_feed *feed) {
    const ct_config *config = job->spec->config;
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    for (int i = 0; i < config->section_count; i++) {
        const ct_options *section = config->sections[i];
        for (int j = 0; j < section->value_count && !section->deferred; j++) {
            const ct_value *value = &section->values[j];
            if (value->text && value->option->type != CT_OPTION_PATH && !strchr(value->text, '/'))
                fprintf(out, "%s.%s = %s\n", section->name, value->option->name, value->text);
        }
    }
    fprintf(out, "precision %s\nctrain " PACKAGE_VERSION "\n", ct_dtype_name(job->spec->dtype));
    if (job->rank)
        fputs(ct_model_identity(job->rank->layout->model), out);
    const ct_dataset *data = feed ? &ct_feed_walk(feed)->data : NULL;
    for (int32_t i = 0; data && i < data->count; i++)
        fprintf(out, "%lld samples with the fingerprint %016llx and the weight %g in source %d\n",
                (long long)data->sources[i].samples,
                (unsigned long long)data->sources[i].fingerprint, data->sources[i].weight, i + 1);
    fclose(out);
    return text;
}

/* Only the names that both this rank and the first have used can be compared. */
static ct_status check_same_versions(const ct_job *job) {
    CT_SCOPED char *mine = ct_storage_versions();
    CT_SCOPED char *first = ct_format("\n%s", mine);
    CT_TRY(ct_host_broadcast_text(job->comm, 0, &first));
    ct_status status = CT_OK;
    char *rest;
    for (char *line = strtok_r(mine, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *space = strrchr(line, ' ');
        int length = space ? (int)(space - line) : 0;
        CT_SCOPED char *start = ct_format("\n%.*s ", length, line);
        CT_SCOPED char *whole = ct_format("\n%s\n", line);
        const char *theirs = space ? strstr(first, start) : NULL;
        if (theirs && !strstr(first, whole))
            status = ct_fail(CT_INVALID,
                             "the ranks read different versions of %.*s: %s here, and %.*s on rank "
                             "0; start again, or name one version",
                             length, line, space + 1, (int)strcspn(theirs + strlen(start), "\n"),
                             theirs + strlen(start));
    }
    return ct_comm_agree(job->comm, status);
}

static ct_status check_same_settings(const ct_job *job, ct_feed *feed) {
    CT_TRY(check_same_versions(job));
    CT_SCOPED char *mine = shared_settings(job, feed);
    CT_SCOPED char *first = ct_format("%s", mine);
    CT_TRY(ct_host_broadcast_text(job->comm, 0, &first));
    CT_SCOPED char *here = ct_first_other_line(mine, first);
    CT_SCOPED char *there = ct_first_other_line(first, mine);
    ct_status status = CT_OK;
    if (here || there)
        status = ct_fail(CT_INVALID, "the ranks' configurations differ: %s here, and %s on rank 0",
                         here ? here : "less", there ? there : "not");
    return ct_comm_agree(job->comm, status);
}

/* What the device has, less what the comm plugin will take for this rank's groups. */
static int64_t available_bytes(const ct_job *job) {
    const ct_mesh *mesh = &job->rank->layout->mesh;
    int64_t for_comm = ct_comm_device_bytes(job->comm, mesh->groups, mesh->group_count);
    return ct_max(0, ct_device_describe(job->device)->memory_bytes - for_comm);
}

static ct_status replan(void *context, ct_fit *fit) {
    ct_job *job = context;
    ct_rank_close(job->rank);
    CT_TRY(ct_comm_agree(job->comm, ct_rank_plan(job->spec, job->comm->world.rank, &job->rank)));
    ct_fit own = ct_rank_fit(job->rank, available_bytes(job));
    int64_t most[] = {ct_rank_bytes(job->rank), own.too_large, own.crowded, own.scheduled,
                      own.accumulates};
    CT_TRY(ct_host_reduce(job->comm, most, CT_COUNT(most), CT_MAX));
    job->peak_bytes = most[0];
    *fit = (ct_fit){
        .too_large = most[1], .crowded = most[2], .scheduled = most[3], .accumulates = most[4]};
    return CT_OK;
}

ct_status ct_job_plan(ct_job *job) {
    CT_TRY(check_same_settings(job, NULL));
    CT_TRY(ct_comm_agree(job->comm, ct_spec_grow_vocabulary(job->spec)));
    return ct_spec_adapt(job->spec, replan, job);
}

static void advise(const ct_job *job) {
    const ct_layout *layout = job->rank->layout;
    if (layout->model.ops->advise)
        layout->model.ops->advise(layout->model.self, &layout->plan);
    for (int i = 0; i < layout->mesh.axis_count; i++) {
        const ct_axis *axis = layout->mesh.axes[i];
        if (layout->mesh.strategies[i].ops->distance <= NEAR_DISTANCE && axis->ranks > 1 &&
            job->local_ranks % (axis->stride * axis->ranks))
            ct_warn(
                "[parallel.%s] spans hosts, and its traffic wants the fastest links; a host has "
                "%d ranks",
                axis->name, job->local_ranks);
    }
}

static ct_status check_room(const ct_job *job) {
    int64_t available = available_bytes(job);
    int64_t for_comm = ct_device_describe(job->device)->memory_bytes - available;
    if (ct_rank_bytes(job->rank) <= available)
        return CT_OK;
    ct_status status = ct_rank_too_large(job->rank, available);
    if (!for_comm)
        return status;
    return ct_fail(status, "%s (another %s is kept for %s; `ctrain plugins %s` lists its options)",
                   ct_error(), ct_figure_bytes((double)for_comm).text, job->comm->plugin->name,
                   job->comm->plugin->name);
}

ct_status ct_job_start(ct_job *job, ct_feed *feed) {
    ct_rank *rank = job->rank;
    CT_TRY(check_same_settings(job, feed));
    CT_TRY(ct_comm_agree(job->comm, check_room(job)));
    advise(job);
    CT_TRY(ct_comm_agree(job->comm, ct_rank_allocate(rank, job->device)));
    CT_TRY(ct_comm_connect(job->comm, rank->layout->mesh.groups, rank->layout->mesh.group_count));
    CT_TRY(ct_comm_agree(job->comm, ct_rank_start(rank)));
    return ct_assembly_start(&rank->assembly, job->comm);
}

void ct_job_fail(ct_job *job, ct_status status) {
    ct_comm *comm = job->comm;
    if (status == CT_OK || !comm || comm->world.size == 1 || job->failed)
        return;
    job->failed = true;
    job->told_by_first = comm->agreed && comm->world.rank > 0;
    if (!comm->agreed && !text_starts_with(ct_error(), "rank "))
        ct_error_prefix("rank %d", comm->world.rank);
    if (status != CT_ABORTED && !job->told_by_first)
        ct_error_announce();
    if (!comm->agreed)
        ct_comm_abort(comm);
}

ct_status ct_job_close(ct_job *job, ct_status status) {
    ct_comm *comm = job->comm;
    if (comm && status == CT_OK)
        status = ct_device_finish(job->device);
    /* No rank leaves while another may still be reading from it. */
    if (comm && status == CT_OK)
        status = ct_comm_agree(comm, CT_OK);
    ct_job_fail(job, status);
    KEEP_ERROR_MESSAGE;
    if (job->device)
        ct_device_finish(job->device);
    ct_rank_close(job->rank);
    ct_comm_close(comm);
    ct_device_release(job->device, job->totals, true);
    ct_device_close(job->device);
    ct_spec_close(job->spec);
    return status;
}

ct_status ct_job_compute(ct_job *job, const ct_step_data *data, bool training) {
    return ct_rank_compute(job->rank, job->comm, data,
                           training ? CT_SWEEP_TRAINING : CT_SWEEP_LOSS);
}

static void read_totals(const ct_objective *objective, const double *totals, ct_outcome *outcome) {
    outcome->norm = sqrt(totals[CT_TOTAL_SQUARES]);
    for (int i = 0; i < CT_COUNT(outcome->flags); i++)
        outcome->flags[i] = totals[CT_TOTAL_FLAGS + i] > 0;
    if (objective->judge) {
        outcome->loss = totals[CT_TOTAL_JUDGED];
        memcpy(outcome->metrics, totals + CT_TOTAL_JUDGED + 1, sizeof outcome->metrics);
    } else {
        outcome->loss = totals[CT_TOTAL_LOSS];
        outcome->metrics[0] = objective->info.z * totals[CT_TOTAL_Z];
    }
}

/* The step's one wait for the device, unless its objective judges samples. */
ct_status ct_job_total(ct_job *job, ct_outcome *outcome) {
    const ct_rank *rank = job->rank;
    ct_stream *stream = rank->plan->stream;
    double *totals = ct_executor_totals(rank->executor), *from_host = job->totals + CT_TOTALS;
    for (int i = 0; i < CT_COUNT(outcome->flags); i++)
        from_host[CT_TOTAL_FLAGS + i] = outcome->flags[i];
    memcpy(from_host + CT_TOTAL_JUDGED, rank->judge.totals, sizeof rank->judge.totals);
    CT_TRY(ct_copy(stream, totals + CT_TOTAL_FLAGS, from_host + CT_TOTAL_FLAGS,
                   (CT_TOTALS - CT_TOTAL_FLAGS) * sizeof *totals));
    CT_TRY(ct_all_reduce(&job->comm->world, stream, totals, CT_TOTALS, CT_F64));
    CT_TRY(ct_copy(stream, job->totals, totals, CT_TOTALS * sizeof *totals));
    CT_TRY(ct_balance_sum(&rank->balance, &job->comm->world));
    CT_TRY(ct_stream_finish(stream));
    read_totals(&job->spec->objective, job->totals, outcome);
    return CT_OK;
}

ct_status ct_job_score(ct_job *job, const ct_step_data *data, double **log_probabilities) {
    const ct_judge *judge = &job->rank->judge;
    int64_t bytes = data->judged_count * (int64_t)sizeof(double);
    *log_probabilities = NULL;
    CT_TRY(ct_rank_compute(job->rank, job->comm, data, CT_SWEEP_SCORES));
    CT_TRY(ct_stream_finish(job->rank->plan->stream));
    return ct_host_gather(job->comm, -1, judge->log_probabilities,
                          ct_judge_leads(judge) ? bytes : 0, (char **)log_probabilities, NULL);
}
