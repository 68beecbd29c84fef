/* The experts' loads in a checkpoint's record of progress, which the next step balances by. */
#ifndef CORE_RUN_LOADS_H
#define CORE_RUN_LOADS_H

#include "core/step/balance.h"

#include <jansson.h>

void ct_loads_record(const ct_balance *balance, json_t *progress);
/* With no record, as in a checkpoint of another program's, all loads start equal. */
ct_status ct_loads_restore(ct_balance *balance, const json_t *progress, const char *url);

#endif
