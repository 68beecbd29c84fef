/* The cost model behind `ctrain plan`: a step's time from a rank's plan and the hardware's rates.
 */
#ifndef CLI_PLAN_ESTIMATE_H
#define CLI_PLAN_ESTIMATE_H

#include "cli/run.h"

#include <jansson.h>

extern const ct_option hardware_options[];

/* Seconds in one step. */
typedef struct estimate {
    double arithmetic, memory, quantization, communication, idle, optimizer, step;
    double tokens_per_s, mfu;
    double network_bytes; /* that a rank sends in transfers that span hosts */
} estimate;

estimate estimate_step(const ct_rank *rank, const ct_options *hardware);

/* The run's steps if every sample is full, and unless `epochs` ends it sooner. 0 if the
 * configuration has neither `steps` nor `max_tokens`. */
int64_t estimate_steps(const ct_spec *spec);
json_t *run_seconds_json(const ct_spec *spec, const estimate *time); /* null for 0 steps */
ct_figure run_duration(double seconds);                              /* as "3h20m" or "14.2 days" */

/* Of hardware.memory; the rest is left to the driver and to NCCL. */
int64_t usable_memory(const ct_options *hardware);

/* Readies a spec for accelerators that need not be here. */
ct_status plan_for_accelerator(ct_spec *spec);

#endif
