/* ctrain iobench: checks every trial, starts the players, and runs the trials in turn. */
#include "cli/iobench/iobench.h"

#include "cli/console.h"
#include "core/base/loader.h"
#include "core/run/output.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

/* A rank may wait hours for another's disk, and one that dies is noticed without a timeout. */
static const double PATIENCE_SECONDS = 7 * 24 * 3600;

static ct_status open_variant(const cli_arguments *arguments, const char *setting, trial *t) {
    ct_config *config;
    *t = (trial){0};
    CT_TRY(variant_config(arguments, setting, &config));
    CT_TRY(trial_open(config, t));
    return ct_spec_check_limit(t->spec);
}

/* Finds the faults of every trial before the first starts. If there are `results`, plans the trials
 * too, and adds their descriptions. */
static ct_status survey(const cli_arguments *arguments, char **settings, json_t *results,
                        int32_t *players) {
    ct_status status = CT_OK;
    for (char **setting = settings; *setting && status == CT_OK; setting++) {
        json_t *result = NULL;
        trial t;
        status = open_variant(arguments, *setting, &t);
        if (status == CT_OK && setting > settings && t.players != *players &&
            !cli_value(arguments, "dry-run"))
            status = ct_fail(CT_INVALID, "%s plays %d ranks, and %s plays %d; run them one by one",
                             *settings, *players, *setting, t.players);
        *players = t.players;
        if (status == CT_OK && results)
            status = ct_rank_plan(t.spec, t.played[0], &t.rank);
        if (status == CT_OK && results)
            status = report_describe(&t, *setting, &result);
        json_array_append_new(results, result);
        trial_close(&t);
    }
    return status;
}

static ct_status run_trial(ct_comm *comm, const cli_arguments *arguments, const char *setting,
                           json_t *result) {
    trial t;
    ct_output locks = {0};
    if (*setting)
        ct_note("%s", setting);
    ct_status status = ct_comm_agree(comm, open_variant(arguments, setting, &t));
    t.comm = comm;
    if (status == CT_OK)
        status = ct_comm_agree(comm, comm->world.rank == 0 ? ct_output_open(&locks, t.spec, true)
                                                           : CT_OK);
    status = status == CT_OK ? trial_run(&t) : status;
    status = status == CT_OK ? report_measure(&t, result) : status;
    ct_output_close(&locks);
    trial_close(&t);
    return status;
}

static ct_status play(ct_job *job, cli_arguments *arguments) {
    bool leads = job->comm->world.rank == 0;
    json_auto_t *results = json_array();
    char **settings;
    int32_t players;
    ct_comm_set_timeout(job->comm, PATIENCE_SECONDS);
    ct_status status = variants_list(arguments, &settings);
    if (status == CT_OK && leads)
        status = survey(arguments, settings, results, &players);
    status = ct_comm_agree(job->comm, status);
    for (int i = 0; settings[i] && status == CT_OK; i++)
        status = run_trial(job->comm, arguments, settings[i], json_array_get(results, i));
    if (status == CT_OK && leads)
        report_print(results, cli_value(arguments, "json"));
    text_list_free(settings);
    return status;
}

/* What the players meet with: the CPU, whatever device the run is for. */
static ct_status open_meeting(const cli_arguments *arguments, ct_spec **spec) {
    ct_config *config;
    CT_TRY(cli_read_config(arguments, &config));
    ct_options *run = ct_config_section(config, "run");
    const ct_entry *comm = ct_options_entry(run, "comm"), *device = ct_options_entry(run, "device");
    bool on_cpus = device && !strcasecmp(device->value, "cpu");
    if (!on_cpus && (!comm || !*comm->value || !strcasecmp(comm->value, "auto") ||
                     !strcasecmp(comm->value, "nccl"))) {
        ct_options_put(run, "comm", "auto", "iobench", ".");
        ct_config_drop(config, "comm");
    }
    ct_options_put(run, "device", "cpu", "iobench", ".");
    ct_options_put(run, "precision", "auto", "iobench", ".");
    ct_config_drop(config, "device");
    ct_config_drop(config, "data");
    ct_config_drop(config, "checkpoint");
    return cli_open_spec(config, CT_FOR_STATE, spec);
}

static ct_status check_players(const launch_place *place, int32_t players) {
    if (place->launcher && place->setup.ranks != players)
        return ct_fail(CT_INVALID,
                       "%s started %d ranks, and iobench plays %d; start %d, or choose %d with "
                       "iobench.ranks",
                       place->launcher, place->setup.ranks, players, players, place->setup.ranks);
    if (!place->launcher && players > CLI_MOST_LOCAL_RANKS)
        return ct_fail(CT_INVALID,
                       "one host plays at most %d ranks, not %d; choose some, as with --set "
                       "iobench.ranks=0-7, or start them with srun or mpirun",
                       CLI_MOST_LOCAL_RANKS, players);
    return CT_OK;
}

static ct_status start(cli_arguments *arguments, char **settings, const launch_place *place) {
    static const cli_work work = {.run = play};
    bool dry = cli_value(arguments, "dry-run");
    json_auto_t *results = dry ? json_array() : NULL;
    int32_t players = 0;
    ct_spec *spec;
    ct_status status = survey(arguments, settings, results, &players);
    if (status == CT_OK && !dry)
        status = check_players(place, players);
    if (status != CT_OK)
        return place->setup.local_rank > 0 ? cli_leave_silently(arguments, status) : status;
    if (dry && place->setup.rank == 0)
        report_print(results, cli_value(arguments, "json"));
    if (dry)
        return CT_OK;
    if (!place->launcher && players > 1)
        return launch_ranks(&(launch_request){arguments->all, players}, &arguments->exit_status);
    CT_TRY(open_meeting(arguments, &spec));
    return cli_run_rank(arguments, spec, place, &work);
}

static ct_status run(cli_arguments *arguments) {
    launch_place place;
    char **settings;
    CT_TRY(launch_find_place(&place));
    console_start(place.setup.rank > 0);
    ct_status status = variants_list(arguments, &settings);
    status = status == CT_OK ? start(arguments, settings, &place) : status;
    text_list_free(settings);
    return status;
}

static const cli_flag flags[] = {
    {"compare", "WHAT", "try each value of a setting; may be repeated"},
    {"dry-run", NULL, "print a checkpoint's size, and write nothing"},
    {"json", NULL, "print the results as JSON"},
    {0}};

const cli_command cli_iobench_command = {
    "iobench",
    .summary = "Measure storage with a run's real reads and checkpoints.\n"
               "It needs no GPU: each rank waits iobench.compute_time in place of a step. "
               "`ctrain\noptions` lists the [iobench] keys. WHAT is format, writers, async, files, "
               "reader, all\nof those, or section.key=value,value.",
    .takes_config = true, .flags = flags, .run = run};
