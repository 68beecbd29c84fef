/* The cost model behind `ctrain plan`: a step's time from a rank's plan and the hardware's rates.
 */
#ifndef CLI_PLAN_ESTIMATE_H
#define CLI_PLAN_ESTIMATE_H

#include "cli/run.h"

extern const ct_option hardware_options[];

/* Seconds in one step. */
typedef struct estimate {
    double arithmetic, memory, quantization, communication, idle, optimizer, step;
    double tokens_per_s, mfu;
} estimate;

estimate estimate_step(const ct_rank *rank, const ct_options *hardware);

/* Of hardware.memory; the rest is left to the driver and to NCCL. */
int64_t usable_memory(const ct_options *hardware);

/* Readies a spec for accelerators that need not be here. */
ct_status plan_for_accelerator(ct_spec *spec);

/* Ranks the layouts of `gpus` ranks that fit, and prints them. */
ct_status search_layouts(const ct_spec *spec, const ct_options *hardware, int32_t gpus, bool json);

#endif
