/* A run's output folder, which only the first rank touches: its lock, its logs, its configuration.
 */
#ifndef CORE_RUN_OUTPUT_H
#define CORE_RUN_OUTPUT_H

#include "core/plan/spec.h"

typedef struct ct_output {
    int locks[2], lock_count;
    char *failure; /* of a log */
    struct ct_log {
        const ct_plugin *plugin;
        void *self;
        bool failed;
    } * logs;
    int log_count;
} ct_output;

/* Makes the folder and, if `exclusive`, keeps other runs out of it and of a local
 * `checkpoint.directory`. `output` starts zeroed. */
ct_status ct_output_open(ct_output *output, const ct_spec *spec, bool exclusive);
/* `step` is as in ct_log_setup. Unless it is -1, the resolved configuration is written too. */
ct_status ct_output_start_logs(ct_output *output, const ct_spec *spec, const char *run,
                               int64_t step);
/* A log that fails gets no more records, so that training can go on; ct_output_check tells of it.
 */
void ct_output_write(ct_output *output, int64_t step, const ct_metric *metrics, int32_t count);
ct_status ct_output_check(const ct_output *output);
void ct_output_close(ct_output *output);

#endif
