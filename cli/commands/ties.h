/* For `verify`: whether two runs of one step chose other experts. */
#ifndef CLI_COMMANDS_TIES_H
#define CLI_COMMANDS_TIES_H

#include "core/run/job.h"

/* Sets `flipped`, and says so, if a few choices differ. More than rounding explains is a failure.
 */
ct_status cli_find_flips(const ct_job *layout, const ct_job *plain, int64_t positions,
                         bool *flipped);

#endif
