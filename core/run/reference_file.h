/* OUTPUT/reference.bin: a job's `references`. It only saves time, so trouble with it is a warning.
 * Only the first rank touches it. */
#ifndef CORE_RUN_REFERENCE_FILE_H
#define CORE_RUN_REFERENCE_FILE_H

#include "core/run/job.h"

/* Collective. Gives every rank the file's scores, if it is whole and has this key. */
ct_status ct_reference_file_read(ct_job *job, const char *key);
/* For the first rank, with the scores sorted. */
void ct_reference_file_write(const ct_job *job, const char *key);

#endif
