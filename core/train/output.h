/* A run's output folder, which only the first rank touches: its lock, its logs, its configuration.
 */
#ifndef CORE_OUTPUT_H
#define CORE_OUTPUT_H

#include "core/plan/spec.h"

typedef struct ct_output {
    bool locked;
    int lock;
    struct ct_log {
        const ct_plugin *plugin;
        void *self;
    } * logs;
    int log_count;
} ct_output;

/* Makes the folder and, if `exclusive`, keeps other runs out of it. `output` starts zeroed. */
ct_status ct_output_open(ct_output *output, const ct_spec *spec, bool exclusive);
/* `step` is as in ct_log_setup. Unless it is -1, the resolved configuration is written too. */
ct_status ct_output_start_logs(ct_output *output, const ct_spec *spec, const char *run,
                               int64_t step);
ct_status ct_output_write(ct_output *output, int64_t step, const ct_metric *metrics, int32_t count);
void ct_output_close(ct_output *output);

#endif
