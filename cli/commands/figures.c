#include "cli/commands/figures.h"

#include "lib/common/buffer.h"

#include <math.h>
#include <stdio.h>

ct_figure cli_decimals(double value, int decimals) {
    ct_figure figure;
    snprintf(figure.text, sizeof figure.text, fabs(value) < 1e4 ? "%.*f" : "%.*e",
             fabs(value) < 1e4 ? decimals : 2, value);
    return figure;
}

ct_figure cli_sample_size(const ct_spec *spec) {
    int documents = (int)spec->objective.info.documents, sequence = (int)spec->sequence;
    ct_figure figure;
    if (documents > 1)
        snprintf(figure.text, sizeof figure.text, "%d x %d", documents, sequence);
    else
        snprintf(figure.text, sizeof figure.text, "%d", sequence);
    return figure;
}

char *cli_objective_metrics(const ct_spec *spec, const ct_validation *result) {
    text_buffer line = {0};
    text_add(&line, "");
    for (int32_t i = 0; i < spec->objective.metric_count; i++) {
        CT_SCOPED char *field =
            ct_format("  %s %s", spec->objective.info.metrics[i],
                      cli_decimals(result->metrics[result->losses + i].value, 4).text);
        text_add(&line, field);
    }
    return line.bytes;
}
