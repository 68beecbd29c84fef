/* OUTPUT/trace.json: the ranks' traces of some steps, joined. */
#ifndef CORE_RUN_TRACING_H
#define CORE_RUN_TRACING_H

#include "core/run/job.h"

/* Collective, between steps. Starts the trace, or ends and writes it, unless it is as wanted. */
ct_status ct_job_trace(ct_job *job, bool wanted);

#endif
