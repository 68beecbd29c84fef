/* A record of metrics as one line of JSON. */
#ifndef LIB_RECORD_H
#define LIB_RECORD_H

#include <ctrain/log.h>

/* {"step": 1, "loss": 5.83} and a newline. Numbers are as short as reads back exactly; NaN and the
 * infinities, which JSON lacks, are null. The caller frees it. */
char *record_line(int64_t step, const ct_metric *metrics, int32_t count);

#endif
