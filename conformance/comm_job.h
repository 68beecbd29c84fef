/* The ranks of one case of the comm suite. */
#ifndef CONFORMANCE_COMM_JOB_H
#define CONFORMANCE_COMM_JOB_H

#include "conformance/suite.h"

enum { COMM_MOST_RANKS = 8 };

typedef struct comm_end {
    int status;      /* -1 if the rank did not end in time */
    char error[768]; /* the line that it printed, if any */
} comm_end;

typedef struct comm_job {
    const char *exercises; /* between spaces */
    int ranks;
    int victim;
    bool silenced; /* the victim will not end by itself, or not in order */
    comm_end ends[COMM_MOST_RANKS];
} comm_job;

/* Fills `ends`, from the first device and launcher that the plugin does not refuse. Skips the case
 * if it refuses all that are here. */
ct_status comm_job_run(const conformance_subject *subject, comm_job *job);

#endif
