/* Finds this process's place in a job, from the environment that its launcher left. */
#include "cli/launch/internal.h"
#include "cli/launch/launch.h"
#include "lib/common/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* Slurm numbers its batch, external and interactive steps from here up. */
static const unsigned long SLURM_FIRST_SPECIAL_STEP = 0xfffffff0;
enum { HIGHEST_PORT = 65534 };

/* A place's texts last as long as the process. */
static char job[256], host[256];

/* A variable's value, or `fallback` if it is unset or empty. */
static const char *variable(const char *name, const char *fallback) {
    const char *value = text_from_environment(name);
    return value ? value : fallback;
}

static ct_status read_number(const char *name, long low, long high, int32_t *number) {
    const char *text = variable(name, NULL);
    if (!text)
        return ct_fail(CT_INVALID, "the launcher's environment lacks %s", name);
    char *end;
    errno = 0;
    long value = strtol(text, &end, 10);
    if (errno || *end || value < low || value > high)
        return ct_fail(CT_INVALID, "%s=%s in the environment is not a number from %ld to %ld", name,
                       text, low, high);
    *number = (int32_t)value;
    return CT_OK;
}

static ct_status read_world(const char *rank, const char *ranks, ct_comm_setup *setup) {
    CT_TRY(read_number(ranks, 1, INT32_MAX, &setup->ranks));
    return read_number(rank, 0, setup->ranks - 1, &setup->rank);
}

static ct_status read_local(const char *rank, const char *ranks, ct_comm_setup *setup) {
    CT_TRY(read_number(ranks, 1, setup->ranks, &setup->local_ranks));
    return read_number(rank, 0, setup->local_ranks - 1, &setup->local_rank);
}

static ct_status place_by_ctrain(ct_comm_setup *setup) {
    CT_TRY(read_world("CTRAIN_RANK", "CTRAIN_RANKS", setup));
    setup->local_rank = setup->rank;
    setup->local_ranks = setup->ranks;
    if (variable("CTRAIN_LOCAL_RANKS", NULL))
        CT_TRY(read_local("CTRAIN_LOCAL_RANK", "CTRAIN_LOCAL_RANKS", setup));
    if (!variable("CTRAIN_JOB", NULL))
        return ct_fail(CT_INVALID, "CTRAIN_RANK is set, so CTRAIN_JOB must name the job");
    snprintf(job, sizeof job, "%s", variable("CTRAIN_JOB", ""));
    /* Started as /proc/self/exe, a rank would show in `top` as "exe". */
    prctl(PR_SET_NAME, program_invocation_short_name);
    return CT_OK;
}

static ct_status place_by_torchrun(ct_comm_setup *setup) {
    CT_TRY(read_world("RANK", "WORLD_SIZE", setup));
    CT_TRY(read_local("LOCAL_RANK", "LOCAL_WORLD_SIZE", setup));
    /* Not TORCHELASTIC_RESTART_COUNT: each host's agent counts for itself. */
    snprintf(job, sizeof job, "torchrun-%s-%s", variable("MASTER_PORT", ""),
             variable("TORCHELASTIC_RUN_ID", ""));
    return CT_OK;
}

static ct_status place_by_mpirun(ct_comm_setup *setup) {
    CT_TRY(read_world("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", setup));
    CT_TRY(read_local("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", setup));
    /* Open MPI 4's job ids have few bits, but it also gives each job a random key. */
    snprintf(job, sizeof job, "mpirun-%s-%s",
             variable("PMIX_NAMESPACE", variable("OMPI_MCA_ess_base_jobid", "")),
             variable("OMPI_MCA_orte_precondition_transports", ""));
    return CT_OK;
}

static const char *slurm_step(void) { return variable("SLURM_STEP_ID", getenv("SLURM_STEPID")); }

/* Most of Slurm's variables are also set in a batch script and in an interactive shell, which are
 * not ranks. Nor is a step's only task, which starts its own ranks. */
static bool started_by_srun(void) {
    const char *step = slurm_step();
    const char *tasks = variable("SLURM_STEP_NUM_TASKS", variable("SLURM_NTASKS", "1"));
    if (!step || strtoul(step, NULL, 10) >= SLURM_FIRST_SPECIAL_STEP)
        return false;
    bool has_terminal = variable("SLURM_PTY_PORT", NULL) != NULL;
    return strcmp(tasks, "1") != 0 && variable("SLURM_PROCID", NULL) && !has_terminal;
}

/* Of two variables with one meaning, the name to read: the second only if it alone is set. */
static const char *either(const char *first, const char *second) {
    return variable(first, NULL) || !variable(second, NULL) ? first : second;
}

static ct_status place_by_srun(ct_comm_setup *setup) {
    CT_TRY(read_world("SLURM_PROCID", either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), setup));
    int32_t node = 0;
    if (variable("SLURM_NODEID", NULL))
        CT_TRY(read_number("SLURM_NODEID", 0, INT32_MAX, &node));
    const char *counts = either("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
    setup->local_ranks = launch_slurm_tasks(variable(counts, ""), node);
    if (setup->local_ranks < 1 || setup->local_ranks > setup->ranks)
        return ct_fail(CT_INVALID, "%s=%s does not say how many of the %d tasks node %d has",
                       counts, variable(counts, ""), setup->ranks, node);
    CT_TRY(read_number("SLURM_LOCALID", 0, setup->local_ranks - 1, &setup->local_rank));
    const char *nodes = either("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST");
    if (!launch_slurm_first_host(variable(nodes, ""), host, sizeof host) &&
        setup->local_ranks < setup->ranks)
        return ct_fail(CT_INVALID, "%s=%s is not a list of hosts", nodes, variable(nodes, ""));
    snprintf(job, sizeof job, "srun-%s.%s-%s", variable("SLURM_JOB_ID", ""), slurm_step(),
             variable("SLURM_RESTART_COUNT", "0"));
    return CT_OK;
}

/* Sets where rank 0 listens. The port is never MASTER_PORT, which torchrun's own store holds. */
static ct_status find_address(ct_comm_setup *setup) {
    const char *named = variable("CTRAIN_HOST", variable("MASTER_ADDR", NULL));
    if (setup->local_ranks == setup->ranks)
        named = "127.0.0.1";
    if (named)
        snprintf(host, sizeof host, "%s", named);
    setup->host = host[0] ? host : NULL;
    if (variable("CTRAIN_PORT", NULL))
        return read_number("CTRAIN_PORT", 1, HIGHEST_PORT, &setup->port);
    setup->port = launch_port_for(job);
    long store = strtol(variable("MASTER_PORT", "0"), NULL, 10);
    if (store == setup->port || store == setup->port + 1)
        setup->port += 2;
    return CT_OK;
}

/* Tells plugins which processes started together. Under torchrun, and by CTRAIN_JOB, a later launch
 * may have the same name, so those are left out. */
static void publish_launch(void) { setenv("CTRAIN_LAUNCH_ID", job, 1); }

ct_status launch_find_place(launch_place *place) {
    *place = (launch_place){
        .setup = {.size = sizeof place->setup, .ranks = 1, .local_ranks = 1, .job = job}};
    host[0] = '\0';
    /* The innermost launcher counts: srun may start torchrun, and mpirun starts its daemons by
     * srun. */
    if (variable("CTRAIN_RANK", NULL)) {
        place->launcher = "ctrain";
        CT_TRY(place_by_ctrain(&place->setup));
    } else if (variable("LOCAL_WORLD_SIZE", NULL) && variable("RANK", NULL)) {
        place->launcher = "torchrun";
        CT_TRY(place_by_torchrun(&place->setup));
    } else if (variable("OMPI_COMM_WORLD_RANK", NULL)) {
        place->launcher = "mpirun";
        CT_TRY(place_by_mpirun(&place->setup));
        publish_launch();
    } else if (started_by_srun()) {
        place->launcher = "srun";
        CT_TRY(place_by_srun(&place->setup));
        publish_launch();
    } else {
        CT_TRY(launch_name_job(job, sizeof job));
    }
    return find_address(&place->setup);
}

static long count_in(const char *name) { return strtol(variable(name, "0"), NULL, 10); }

const char *launch_restarted_by(void) {
    if (count_in("TORCHELASTIC_RESTART_COUNT") > 0)
        return "torchrun";
    return count_in("SLURM_RESTART_COUNT") > 0 ? "Slurm" : NULL;
}

bool launch_restarts_after_stop(void) {
    return count_in("TORCHELASTIC_MAX_RESTARTS") > count_in("TORCHELASTIC_RESTART_COUNT");
}
