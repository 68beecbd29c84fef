#include "record.h"

#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static char *number_text(const ct_metric *metric) {
    if (!isfinite(metric->value))
        return ct_format("null");
    if (metric->whole)
        return ct_format("%.0f", metric->value);
    for (int digits = DBL_DIG;; digits++) {
        CT_SCOPED char *text = ct_format("%.*g", digits, metric->value);
        /* With ".0", readers that infer a column's type see the same one on every line. */
        if (digits == DBL_DECIMAL_DIG || strtod(text, NULL) == metric->value)
            return ct_format("%s%s", text, strpbrk(text, ".e") ? "" : ".0");
    }
}

char *record_line(int64_t step, const ct_metric *metrics, int32_t count) {
    CT_SCOPED char *line = ct_format("{\"step\": %lld", (long long)step);
    for (int32_t i = 0; i < count; i++) {
        json_auto_t *name = json_string(metrics[i].name);
        CT_SCOPED char *quoted = json_dumps(name, JSON_ENCODE_ANY);
        CT_SCOPED char *number = number_text(&metrics[i]);
        CT_SCOPED char *before = line;
        line = ct_format("%s, %s: %s", before, quoted ? quoted : "\"\"", number);
    }
    return ct_format("%s}\n", line);
}
