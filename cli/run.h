/* What the commands that take -c share: reading the configuration, and becoming a job's ranks. */
#ifndef CLI_RUN_H
#define CLI_RUN_H

#include "cli/cli.h"
#include "cli/launch/launch.h"
#include "core/run/job.h"

enum { CLI_MOST_LOCAL_RANKS = 256 };

ct_status cli_apply_overrides(const cli_arguments *arguments, ct_config *config);
/* For a command with no INI file: applies --set to storage, before any URL is touched. With
 * `alone`, nothing else will read the settings, so any others are an error. */
ct_status cli_configure_storage(const cli_arguments *arguments, bool alone);
/* The INI files in turn, and then the --set overrides. */
ct_status cli_read_config(const cli_arguments *arguments, ct_config **config);
/* ct_spec_open, with the program's own sections known. Takes the configuration. */
ct_status cli_open_spec(ct_config *config, ct_purpose purpose, ct_spec **spec);
ct_status cli_read_spec(const cli_arguments *arguments, ct_purpose purpose, ct_spec **spec);

/* The sections that only commands read, up to one with no name. */
extern const ct_core_section cli_sections[];

typedef struct cli_work {
    ct_purpose purpose;
    ct_status (*run)(ct_job *job, cli_arguments *arguments); /* on every rank */
    bool restartable; /* for run.max_restarts and status 75 */
} cli_work;

/* Does the work as this process's rank, first starting the ranks if no launcher has. */
ct_status cli_run_on_ranks(cli_arguments *arguments, const cli_work *work);
/* The same for a process that has its place. Takes the spec. */
ct_status cli_run_rank(cli_arguments *arguments, ct_spec *spec, const launch_place *place,
                       const cli_work *work);
/* Ends with the failure's exit status and no message. A launcher kills the other ranks when one
 * exits, so this one first lets the rank that has the message print it. */
ct_status cli_leave_silently(cli_arguments *arguments, ct_status status);

/* When the first of the local launcher's attempts began, in seconds since 1970. */
double cli_launch_time(void);
double cli_seconds_since_launch(void);

#endif
