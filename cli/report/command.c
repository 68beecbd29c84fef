/* `ctrain report`: the command, and reading what runs left in their output folders. */
#include "cli/report/report.h"

#include "cli/cli.h"
#include "lib/common/text.h"

#include <ctrain/storage.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const report_metric report_metrics[REPORT_METRIC_COUNT] = {
    [REPORT_LOSS] = {"loss", "Loss"},
    [REPORT_VAL_LOSS] = {"val_loss", "Validation loss"},
    {"reward_margin", "Reward margin"},
    {"reward_accuracy", "Reward accuracy", UNIT_SHARE, .from_zero = true},
    {"grad_norm", "Gradient norm"},
    {"lr", "Learning rate", UNIT_PLAIN, .from_zero = true},
    {"tokens_per_s", "Tokens per second", UNIT_COUNT, .from_zero = true},
    {"mfu", "Model FLOPs utilisation", UNIT_SHARE, .from_zero = true},
    {"memory_bytes", "Memory of the largest rank", UNIT_BYTES, .from_zero = true},
};

/* Metrics come from floats. A larger number is as good as infinite, and would overflow an axis. */
static bool is_plottable(const json_t *value) {
    return json_is_number(value) && fabs(json_number_value(value)) < 1e39;
}

static bool add_record(report_run *run, const char *line, size_t length) {
    json_auto_t *record = json_loadb(line, length, JSON_DECODE_INT_AS_REAL, NULL);
    if (!is_plottable(json_object_get(record, "step")))
        return false;
    if (json_object_get(record, "data")) /* measured on other data than the run's */
        return true;
    double step = json_number_value(json_object_get(record, "step"));
    run->last_step = fmax(run->last_step, step);
    run->tokens = fmax(run->tokens, json_number_value(json_object_get(record, "tokens")));
    for (int i = 0; i < REPORT_METRIC_COUNT; i++) {
        const json_t *value = json_object_get(record, report_metrics[i].key);
        report_series *series = &run->series[i];
        if (is_plottable(value))
            CT_APPEND(series->points, series->count,
                      (report_point){step, json_number_value(value)});
        else if (value && i == REPORT_LOSS && run->diverged == 0)
            run->diverged = step;
    }
    return true;
}

static int compare_steps(const void *a, const void *b) {
    double first = ((const report_point *)a)->step, second = ((const report_point *)b)->step;
    return (first > second) - (first < second);
}

/* A last line without its newline may still be being written, and is no cause for a warning. */
static ct_status read_metrics(report_run *run) {
    CT_SCOPED char *path = ct_format("%s/metrics.jsonl", run->name);
    CT_SCOPED char *text = NULL;
    int64_t bytes, records = 0, unreadable = 0;
    ct_status status = ct_storage_read(path, &text, &bytes);
    if (status == CT_NOT_FOUND)
        return ct_fail(CT_INVALID, "%s has no metrics.jsonl; name a run's output folder",
                       run->name);
    CT_TRY(status);
    const char *line = text + text_mark_length(text), *end = text + bytes;
    while (line < end) {
        const char *newline = memchr(line, '\n', end - line);
        const char *next = newline ? newline + 1 : end;
        if (add_record(run, line, next - line))
            records++;
        else if (newline && line + strspn(line, " \t\r") != newline)
            unreadable++;
        line = next;
    }
    if (unreadable > 0 && records == 0)
        return ct_fail(CT_INVALID, "%s has no line of JSON with a \"step\"", path);
    if (unreadable > 0)
        ct_warn("%s: left out %lld line(s) without a record", path, (long long)unreadable);
    for (int i = 0; i < REPORT_METRIC_COUNT; i++)
        if (run->series[i].count > 0)
            qsort(run->series[i].points, run->series[i].count, sizeof(report_point), compare_steps);
    return CT_OK;
}

static void read_config(report_run *run) {
    CT_SCOPED char *path = ct_format("%s/config.ini", run->name);
    CT_SCOPED char *text = NULL;
    run->config = ct_config_create();
    if (ct_storage_read(path, &text, NULL) != CT_OK ||
        ct_config_parse(run->config, text, path, run->name) != CT_OK)
        ct_warn("the report lacks settings: %s", ct_error());
}

static ct_status write_report(const char *path, const report_run *runs, int run_count) {
    CT_SCOPED char *text = NULL;
    size_t bytes;
    FILE *page = open_memstream(&text, &bytes);
    if (page)
        report_write_page(page, runs, run_count);
    if (!page || fclose(page) != 0)
        return ct_fail_errno(CT_FAILED, "cannot make the report");
    CT_TRY(ct_storage_write(path, text, (int64_t)bytes));
    puts(path);
    return CT_OK;
}

static ct_status run_report(cli_arguments *arguments) {
    int count = arguments->operand_count;
    CT_SCOPED report_run *runs = ct_allocate(count, sizeof *runs);
    ct_status status = CT_OK;
    for (int i = 0; i < count && status == CT_OK; i++) {
        runs[i].name = arguments->operands[i];
        status = read_metrics(&runs[i]);
        if (status == CT_OK)
            read_config(&runs[i]);
    }
    const char *first = arguments->operands[0], *chosen = cli_value(arguments, "output");
    bool ends_with_slash = *first && first[strlen(first) - 1] == '/';
    CT_SCOPED char *usual = ct_format("%s%sreport.html", first, ends_with_slash ? "" : "/");
    if (status == CT_OK)
        status = write_report(chosen ? chosen : usual, runs, count);
    for (int i = 0; i < count; i++) {
        for (int metric = 0; metric < REPORT_METRIC_COUNT; metric++)
            free(runs[i].series[metric].points);
        if (runs[i].config)
            ct_config_destroy(runs[i].config);
    }
    return status;
}

static const cli_flag flags[] = {
    {"output", "FILE", "Write the page here, not to report.html in the first folder.", 'o'},
    {0},
};

const cli_command cli_report_command = {
    .name = "report",
    .operands = "OUTPUT...",
    .summary = "Plot one or more runs on a self-contained HTML page.",
    .least_operands = 1,
    .most_operands = -1,
    .flags = flags,
    .run = run_report,
};
