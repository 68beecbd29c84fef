#include "cli/run.h"

#include "cli/console.h"
#include "core/ports/storage.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

ct_status cli_apply_overrides(const cli_arguments *arguments, ct_config *config) {
    for (int i = 0; i < arguments->given_count; i++)
        if (!strcmp(arguments->given[i].name, "set"))
            CT_TRY(ct_config_set(config, "%s", arguments->given[i].value));
    return CT_OK;
}

ct_status cli_configure_storage(const cli_arguments *arguments, bool alone) {
    ct_config *config = ct_config_create();
    ct_status status = cli_apply_overrides(arguments, config);
    status = status == CT_OK ? ct_storage_configure(config) : status;
    if (status == CT_OK && alone && ct_config_check(config) != CT_OK)
        status = ct_fail_in(CT_INVALID, "%s takes only storage options", arguments->command->name);
    ct_config_destroy(config);
    return status;
}

ct_status cli_read_config(const cli_arguments *arguments, ct_config **config) {
    *config = ct_config_create();
    ct_status status = CT_OK;
    for (int i = 0; i < arguments->given_count && status == CT_OK; i++)
        if (!strcmp(arguments->given[i].name, "config"))
            status = ct_config_read(*config, arguments->given[i].value);
    if (status == CT_OK)
        status = cli_apply_overrides(arguments, *config);
    if (status != CT_OK) {
        ct_config_destroy(*config);
        *config = NULL;
    }
    return status;
}

ct_status cli_open_spec(ct_config *config, ct_purpose purpose, ct_spec **spec) {
    *spec = NULL;
    for (const ct_core_section *own = cli_sections; own->name; own++) {
        ct_options *section = ct_config_section(config, own->name);
        ct_status status = section->place ? ct_options_bind(section, own->options) : CT_OK;
        if (status != CT_OK) {
            ct_config_destroy(config);
            return status;
        }
    }
    return ct_spec_open(config, purpose, spec);
}

ct_status cli_read_spec(const cli_arguments *arguments, ct_purpose purpose, ct_spec **spec) {
    ct_config *config;
    *spec = NULL;
    CT_TRY(cli_read_config(arguments, &config));
    return cli_open_spec(config, purpose, spec);
}

static double wall_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double cli_launch_time(void) {
    const char *given = getenv("CTRAIN_LAUNCH_TIME");
    return given ? strtod(given, NULL) : wall_clock();
}

double cli_seconds_since_launch(void) { return wall_clock() - cli_launch_time(); }

static ct_status launch(cli_arguments *arguments, const ct_spec *spec, const cli_work *work) {
    ct_rank *rank;
    CT_TRY(ct_rank_plan(spec, 0, &rank));
    ct_rank_close(rank);
    if (spec->ranks > CLI_MOST_LOCAL_RANKS)
        return ct_fail(CT_INVALID,
                       "the layout has %d ranks, and one host runs at most %d; start "
                       "them with srun, mpirun or torchrun",
                       spec->ranks, CLI_MOST_LOCAL_RANKS);
    CT_SCOPED char *now = ct_format("%.3f", cli_launch_time());
    setenv("CTRAIN_LAUNCH_TIME", now, 1);
    launch_request request = {arguments->all, spec->ranks,
                              work->restartable ? (int)ct_option_int(spec->run, "max_restarts")
                                                : 0};
    return launch_ranks(&request, &arguments->exit_status);
}

static ct_status check_rank_count(const ct_spec *spec, const launch_place *place) {
    if (place->setup.ranks == spec->ranks)
        return CT_OK;
    CT_SCOPED char *layout = ct_spec_axis_sizes(spec);
    ct_error_set("%s started %d ranks, and the layout (%s) needs %d; start %d", place->launcher,
                 place->setup.ranks, *layout ? layout : "no [parallel.*]", spec->ranks,
                 spec->ranks);
    if (place->setup.ranks % spec->ranks == 0)
        ct_error_set("%s, or make parallel.dp.size %d times as large", ct_error(),
                     place->setup.ranks / spec->ranks);
    return CT_INVALID;
}

ct_status cli_leave_silently(cli_arguments *arguments, ct_status status) {
    usleep(500000);
    arguments->exit_status =
        status == CT_INVALID || status == CT_NOT_FOUND ? EXIT_INVALID : EXIT_FAILED;
    return CT_OK;
}

ct_status cli_run_rank(cli_arguments *arguments, ct_spec *spec, const launch_place *place,
                       const cli_work *work) {
    ct_job job;
    ct_status status = ct_job_join(&job, spec, &place->setup);
    /* Before the ranks have met, each fails by itself. A wrong configuration fails on all of them,
     * and if the host has too few GPUs, its last rank is sure to have none. So that rank reports
     * it. */
    bool told_by_last = (status == CT_INVALID || status == CT_NOT_FOUND) && !job.met &&
                        place->setup.local_rank < place->setup.local_ranks - 1;
    if (status == CT_OK)
        status = work->run(&job, arguments);
    status = ct_job_close(&job, status);
    return status != CT_OK && (told_by_last || job.told_by_first)
               ? cli_leave_silently(arguments, status)
               : status;
}

ct_status cli_run_on_ranks(cli_arguments *arguments, const cli_work *work) {
    launch_place place;
    ct_spec *spec;
    CT_TRY(launch_find_place(&place));
    console_start(place.setup.rank > 0);
    if (work->restartable)
        launch_leave_on_stop(&place);
    ct_status status = cli_read_spec(arguments, work->purpose, &spec);
    if (status == CT_OK && place.launcher)
        status = check_rank_count(spec, &place);
    if (status != CT_OK) {
        ct_spec_close(spec);
        return place.setup.local_rank > 0 ? cli_leave_silently(arguments, status) : status;
    }
    bool supervised = work->restartable && ct_option_int(spec->run, "max_restarts");
    if (place.launcher || (spec->ranks == 1 && !supervised))
        return cli_run_rank(arguments, spec, &place, work);
    status = launch(arguments, spec, work);
    ct_spec_close(spec);
    return status;
}
