/* `ctrain report`: command.c reads the runs; page.c and chart.c write the page. */
#ifndef CLI_REPORT_REPORT_H
#define CLI_REPORT_REPORT_H

#include "core/config/config.h"

#include <stdio.h>

/* The metrics that the page shows, in its order. */
enum { REPORT_LOSS, REPORT_VAL_LOSS, REPORT_METRIC_COUNT = 9 };

typedef enum report_unit { UNIT_PLAIN, UNIT_COUNT, UNIT_BYTES, UNIT_SHARE } report_unit;

typedef struct report_metric {
    const char *key, *title;
    report_unit unit;
    /* The axis starts at zero. Otherwise it fits the values, on a log scale if they span much. */
    bool from_zero;
} report_metric;

extern const report_metric report_metrics[REPORT_METRIC_COUNT];

typedef struct report_point {
    double step, value;
} report_point;

/* Finite values, in the order of their steps. */
typedef struct report_series {
    report_point *points;
    int64_t count;
} report_series;

typedef struct report_run {
    const char *name;
    report_series series[REPORT_METRIC_COUNT];
    double last_step, tokens;
    double diverged; /* the first step whose loss is not finite, or 0 */
    ct_config *config;
} report_run;

void report_write_page(FILE *page, const report_run *runs, int run_count);
/* Writes nothing if no run has the metric. Run i is drawn in the colour of the class "run-i". */
void report_write_chart(FILE *page, const report_run *runs, int run_count, int metric);
ct_figure report_figure(double value, report_unit unit);

#endif
