/* What the launcher's files share. */
#ifndef CLI_LAUNCH_INTERNAL_H
#define CLI_LAUNCH_INTERNAL_H

#include <ctrain/base.h>

#include <sched.h>

/* The tasks on node `node`, from a list such as "2(x3),1"; 0 if it does not say. */
int32_t launch_slurm_tasks(const char *counts, int32_t node);
/* The first host of a list such as "rack[1-2]-gpu[07-09,12],login". False if there is none. */
bool launch_slurm_first_host(const char *list, char *host, size_t size);

/* Whether SIGHUP should stop the job: false under nohup, which has it ignored. */
bool launch_heeds_hangup(void);

/* A name that no other job has. */
ct_status launch_name_job(char *job, size_t size);
/* The first of two ports that all ranks can derive from their job's name. */
int32_t launch_port_for(const char *job);
/* The same, moved on to two that are free on this host. */
int32_t launch_free_port(const char *job);

/* Gives each rank its share of the CPUs that this process may use: an array to free, or NULL if
 * there are too few to share out. */
cpu_set_t *launch_divide_cpus(int ranks);

#endif
