/* Where ranks come from: an outside launcher's environment, or this program. */
#ifndef CLI_LAUNCH_LAUNCH_H
#define CLI_LAUNCH_LAUNCH_H

#include <ctrain/comm.h>

/* This process's place in a job. */
typedef struct launch_place {
    const char *launcher; /* "ctrain", "mpirun", "srun" or "torchrun"; NULL if there was none */
    ct_comm_setup setup;  /* rank, ranks, local_rank, local_ranks, job, host and port are set */
} launch_place;

/* Reads the environment. With no launcher, the place is rank 0 of 1. */
ct_status launch_find_place(launch_place *place);
/* "torchrun" or "Slurm" if it has started this job before, and otherwise NULL. */
const char *launch_restarted_by(void);
/* Whether torchrun, which takes exit status 75 for a failure, would then start this job again. */
bool launch_restarts_after_stop(void);

typedef struct launch_request {
    char **command; /* this program's command line, which each rank runs again */
    int ranks;
    int max_restarts; /* times to start all ranks again after one dies or fails with status 1 */
} launch_request;

/* Runs the ranks on this host, with the cores divided among them, and waits. It passes SIGINT,
 * SIGTERM, SIGHUP and SIGUSR1 on, leaves no process behind however it ends, and gives the job's
 * exit status. Ranks that were started again find CTRAIN_RESTARTS set to how often. */
ct_status launch_ranks(const launch_request *request, int *exit_status);

/* Handles the signals that ask for a stop: SIGINT, SIGTERM, SIGUSR1 and, unless nohup has it
 * ignored, SIGHUP. */
void launch_on_stop_signals(void (*handler)(int));
/* Makes those end the process with status 75. For start-up, when there is nothing to save.
 * From here on, the death of torchrun or mpirun counts as SIGTERM. */
void launch_leave_on_stop(const launch_place *place);

#endif
