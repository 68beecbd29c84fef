#include "core/run/loads.h"

enum { LOADS_VERSION = 1 };
static const char key[] = "expert_loads";

void ct_loads_record(const ct_balance *balance, json_t *progress) {
    if (!balance->routers)
        return;
    json_t *routers = json_array();
    const int64_t *count = balance->counts;
    for (int32_t router = 0; router < balance->routers; router++) {
        json_t *counts = json_array();
        for (int32_t e = 0; e < balance->plan->experts; e++)
            json_array_append_new(counts, json_integer(*count++));
        json_array_append_new(routers, counts);
    }
    json_object_set_new(progress, key,
                        json_pack("{si so}", "version", LOADS_VERSION, "counts", routers));
}

static bool read_counts(ct_balance *balance, const json_t *routers) {
    int64_t *count = balance->counts;
    for (int32_t router = 0; router < balance->routers; router++)
        for (int32_t e = 0; e < balance->plan->experts; e++) {
            const json_t *value = json_array_get(json_array_get(routers, router), e);
            if (!json_is_integer(value) || json_integer_value(value) < 0)
                return false;
            *count++ = json_integer_value(value);
        }
    return true;
}

ct_status ct_loads_restore(ct_balance *balance, const json_t *progress, const char *url) {
    const json_t *record = json_object_get(progress, key);
    if (!record)
        return CT_OK;
    if (json_integer_value(json_object_get(record, "version")) > LOADS_VERSION)
        return ct_fail(CT_INVALID, "%s: a later version of ctrain wrote its %s; use that", url,
                       key);
    if (!read_counts(balance, json_object_get(record, "counts")))
        return ct_fail(CT_INVALID, "%s: its %s are not %d lists of %d counts", url, key,
                       balance->routers, balance->plan->experts);
    return CT_OK;
}
