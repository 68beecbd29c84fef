/* `ctrain check-comm`: the comm suite's exercises on a job's real ranks, before a long run. */
#include "cli/console.h"
#include "cli/launch/launch.h"
#include "cli/run.h"
#include "conformance/comm_exercises.h"

#include <string.h>

static const cli_flag flags[] = {
    {"ranks", "N", "Ranks to start on this host, if no launcher did (default 2).", 'n'},
    {"device", "NAME", "The device plugin (default cpu)."},
    {"comm", "NAME", "The comm plugin (default: the device's choice)."},
    {"option", "KEY=VALUE", "An option of the comm plugin; any number of times."},
    {"share-gpu", NULL, "Let several ranks use one GPU."},
    {"timeout", "SECONDS", "How long a rank waits for a peer (default 60)."},
    {0},
};

static const comm_exercise *find_exercise(const comm_exercise *table, const char *name) {
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}

/* `chosen` has room for every operand and for the empty row that ends a table. */
static ct_status choose_exercises(const cli_arguments *arguments, comm_exercise *chosen) {
    for (int i = 0; i < arguments->operand_count; i++) {
        const comm_exercise *found = find_exercise(comm_exercises, arguments->operands[i]);
        if (!found)
            found = find_exercise(comm_special_exercises, arguments->operands[i]);
        if (!found)
            return ct_fail(CT_INVALID, "unknown exercise \"%s\" (see `ctrain check-comm --help`)",
                           arguments->operands[i]);
        chosen[i] = *found;
    }
    return CT_OK;
}

static ct_status run_on_device(const cli_arguments *arguments, const ct_comm_setup *setup,
                               const comm_exercise *exercises) {
    const char *name = cli_value(arguments, "comm");
    const ct_plugin *plugin;
    name = name ? name : ct_device_describe(setup->device)->comm;
    if (!name)
        return ct_fail(CT_INVALID, "this device has no usual comm plugin; give --comm");
    CT_TRY(ct_plugin_load(CT_KIND_COMM, name, &plugin));
    CT_SCOPED const char **settings = ct_allocate(arguments->given_count + 1, sizeof *settings);
    int count = 0;
    for (int i = 0; i < arguments->given_count; i++)
        if (strcmp(arguments->given[i].name, "option") == 0)
            settings[count++] = arguments->given[i].value;
    ct_options *options;
    CT_TRY(ct_options_create(plugin->options, settings, &options));
    ct_status status = comm_exercise_run(plugin, options, setup, exercises);
    ct_options_destroy(options);
    return status;
}

static ct_status run_rank(const cli_arguments *arguments, ct_comm_setup *setup,
                          const comm_exercise *exercises) {
    const char *name = cli_value(arguments, "device");
    const ct_plugin *plugin;
    ct_options *options;
    CT_TRY(ct_plugin_load(CT_KIND_DEVICE, name ? name : "cpu", &plugin));
    CT_TRY(ct_options_create(plugin->options, NULL, &options));
    ct_status status =
        ct_device_open(plugin, options,
                       CT_ARGS(ct_device_setup, .local_rank = setup->local_rank,
                               .local_ranks = setup->local_ranks, .share = setup->share_device),
                       &setup->device);
    if (status == CT_OK)
        status = run_on_device(arguments, setup, exercises);
    ct_device_close(setup->device);
    ct_options_destroy(options);
    return status;
}

static ct_status run(cli_arguments *arguments) {
    double ranks = 2, timeout = 60;
    CT_TRY(cli_number(arguments, "ranks", CT_OPTION_INT, 2, 4096, &ranks));
    CT_TRY(cli_number(arguments, "timeout", CT_OPTION_SECONDS, 0.1, 1e9, &timeout));
    CT_SCOPED comm_exercise *chosen = ct_allocate(arguments->operand_count + 1, sizeof *chosen);
    CT_TRY(choose_exercises(arguments, chosen));
    launch_place place;
    CT_TRY(launch_find_place(&place));
    if (!place.launcher) {
        launch_request request = {.command = arguments->all, .ranks = (int)ranks};
        return launch_ranks(&request, &arguments->exit_status);
    }
    if (place.setup.ranks < 2)
        return ct_fail(CT_INVALID, "%s started 1 rank, and a check needs at least 2",
                       place.launcher);
    console_start(place.setup.rank != 0);
    place.setup.timeout = timeout;
    place.setup.share_device = cli_value(arguments, "share-gpu");
    ct_status status = run_rank(arguments, &place.setup, chosen->name ? chosen : comm_exercises);
    /* All ranks of a host find the same wrong input, so only its first rank reports it. */
    if ((status == CT_INVALID || status == CT_NOT_FOUND) && place.setup.local_rank != 0)
        return cli_leave_silently(arguments, status);
    return status;
}

const cli_command cli_check_comm_command = {
    .name = "check-comm",
    .operands = "[EXERCISE...]",
    .summary = "Check and time the communication between ranks.\n"
               "Run it under the launcher that will start the training. The exercises are\n"
               "collectives, long-collectives, types, same-bits, ring, groups, side-streams and\n"
               "bandwidth. Only when named: huge (2^31 elements), close-early, and the rehearsed\n"
               "faults die, stall, freeze and abort (of the last rank; die-first etc. of rank 0).",
    .most_operands = -1,
    .flags = flags,
    .run = run,
};
