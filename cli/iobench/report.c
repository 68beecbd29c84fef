/* The results: one JSON object for each trial, and the tables that are drawn from those. */
#include "cli/iobench/iobench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REPORT_VERSION = 1 };

typedef enum unit { COUNT, RATE, BYTES, BYTE_RATE, SECONDS, PERCENT } unit;
typedef enum joining { SUM, MEAN, MOST } joining;

static const struct {
    const char *key, *label;
    const char *heading; /* in a comparison, or NULL */
    unit unit;
    joining joining; /* of the ranks' figures, where the job has none of its own */
} figures[FIGURE_COUNT] = {
    [SAMPLE_RATE] = {"samples_per_second", "samples/s", "samples/s", RATE},
    [READ_RATE] = {"read_bytes_per_second", "data read", "data read", BYTE_RATE, SUM},
    [DATA_WAIT] = {"data_wait_seconds", "waited for data", NULL, SECONDS, MOST},
    [UTILIZATION] = {"accelerator_utilization", "accelerator utilisation", "AU", PERCENT, MEAN},
    [OVERALL_UTILIZATION] = {"utilization_with_checkpoints", "  with checkpoints", NULL, PERCENT,
                             MEAN},
    [SAVE_BYTES] = {"checkpoint_bytes", "checkpoint", "checkpoint", BYTES},
    [SAVE_FILES] = {"checkpoint_files", "  files", "files", COUNT},
    [STALL] = {"stall_seconds", "  stall", "stall", SECONDS, MOST},
    [DURABLE] = {"durable_seconds", "  time to durable", "durable", SECONDS},
    [WRITE_RATE] = {"write_bytes_per_second", "  write rate", "write rate", BYTE_RATE},
    [READ_BACK_BYTES] = {"read_back_bytes", "read back", NULL, BYTES, SUM},
    [READ_BACK] = {"read_back_seconds", "  time", "read back", SECONDS},
    [READ_BACK_RATE] = {"read_back_bytes_per_second", "  rate", NULL, BYTE_RATE},
};

static json_t *number(double value, unit kind) {
    if (!isfinite(value))
        return json_null();
    return kind == COUNT || kind == BYTES ? json_integer(llround(value)) : json_real(value);
}

/* A path need not be UTF-8, and JSON must be. */
static json_t *text_or_null(const char *text) {
    json_t *value = text && *text ? json_string(text) : NULL;
    return value ? value : json_null();
}

ct_status report_describe(const trial *t, const char *setting, json_t **result) {
    ct_save_setup setup = trial_save_setup(t);
    double played = 0, layout = NAN, mlperf = NAN;
    json_t *ranks = json_array();
    *result = json_pack("{so so si}", "setting", text_or_null(setting), "played_ranks", ranks,
                        "layout_ranks", t->spec->ranks);
    for (int32_t i = 0; i < t->players; i++) {
        int64_t bytes;
        CT_TRY(share_bytes(t, t->played[i], &bytes));
        played += (double)bytes;
        json_array_append_new(ranks, json_integer(t->played[i]));
    }
    if (setup.format && trial_by_hand(t)) {
        layout = t->spec->first_rank_writes ? played : played / t->players * t->spec->ranks;
    } else if (setup.format) {
        layout = (double)ct_save_bytes(&setup, t->rank->state);
        mlperf = 14 * (double)ct_plan_parameter_total(t->rank->plan);
    }
    const char *format = !setup.format ? NULL : trial_by_hand(t) ? "by hand" : setup.format->name;
    json_object_update_new(*result,
                           json_pack("{so sb so so so}", "format", text_or_null(format), "partial",
                                     format && t->players < t->spec->ranks, "played_tensor_bytes",
                                     number(played, BYTES), "layout_tensor_bytes",
                                     number(layout, BYTES), "mlperf_bytes", number(mlperf, BYTES)));
    return CT_OK;
}

static json_t *spread(const trial *t, const double *all, figure which) {
    double least = NAN, most = NAN, sum = 0, count = 0;
    unit kind = figures[which].unit;
    json_t *each = json_array();
    for (int64_t i = 0; i < t->players; i++) {
        double value = all[i * FIGURE_COUNT + which];
        json_array_append_new(each, number(value, kind));
        least = fmin(least, value);
        most = fmax(most, value);
        sum += isnan(value) ? 0 : value;
        count += !isnan(value);
    }
    double mean = count > 0 ? sum / count : NAN;
    double joined[] = {[SUM] = count > 0 ? sum : NAN, [MEAN] = mean, [MOST] = most};
    double job = isnan(t->job[which]) ? joined[figures[which].joining] : t->job[which];
    return json_pack("{so so so so so}", "job", number(job, kind), "min", number(least, kind),
                     "mean", number(mean, RATE), "max", number(most, kind), "ranks", each);
}

ct_status report_measure(const trial *t, json_t *result) {
    CT_SCOPED char *all = NULL;
    CT_TRY(ct_host_gather(t->comm, 0, t->mine, sizeof t->mine, &all, NULL));
    if (!all)
        return CT_OK;
    json_object_update_new(result, json_pack("{sI sI sf so}", "steps", (json_int_t)t->steps,
                                             "checkpoints", (json_int_t)t->saves, "compute_time",
                                             ct_option_real(t->options, "compute_time"),
                                             "last_checkpoint", text_or_null(t->newest)));
    for (int i = 0; i < FIGURE_COUNT; i++)
        json_object_set_new(result, figures[i].key, spread(t, (const double *)all, i));
    return CT_OK;
}

static ct_figure shown(const json_t *object, const char *key, unit kind) {
    const json_t *member = json_object_get(object, key);
    double value = json_number_value(member);
    ct_figure out = {"-"};
    if (!json_is_number(member))
        return out;
    if (kind == BYTES || kind == BYTE_RATE)
        snprintf(out.text, sizeof out.text, "%.20s%s", ct_figure_bytes(value).text,
                 kind == BYTES ? "" : "/s");
    else if (kind == COUNT)
        snprintf(out.text, sizeof out.text, "%.*f", value != floor(value), value);
    else
        snprintf(out.text, sizeof out.text, "%.*f%s", kind == SECONDS ? 3 : 1, value,
                 kind == SECONDS   ? " s"
                 : kind == PERCENT ? "%"
                                   : "");
    return out;
}

static void print_sizes(const json_t *result) {
    const char *format = json_string_value(json_object_get(result, "format"));
    if (!format) {
        printf("No checkpoints.\n");
        return;
    }
    bool by_hand = json_is_null(json_object_get(result, "mlperf_bytes"));
    printf("A checkpoint (%s) holds %s", format, shown(result, "layout_tensor_bytes", BYTES).text);
    if (!by_hand)
        printf("; MLPerf Storage, with 16-bit weights too, counts %s",
               shown(result, "mlperf_bytes", BYTES).text);
    printf(".\n");
    if (json_is_true(json_object_get(result, "partial")))
        printf("PARTIAL: %zu of %s ranks write %s of it, which cannot be loaded or verified.\n",
               json_array_size(json_object_get(result, "played_ranks")),
               shown(result, "layout_ranks", COUNT).text,
               shown(result, "played_tensor_bytes", BYTES).text);
}

static void print_trial(const json_t *result) {
    static const char row[] = "%-24s %14s %14s %14s %14s\n";
    const char *setting = json_string_value(json_object_get(result, "setting"));
    if (setting)
        printf("%s\n", setting);
    print_sizes(result);
    if (!json_object_get(result, "steps"))
        return;
    printf("Steps: %s, with %s of compute each. Checkpoints: %s.\n\n",
           shown(result, "steps", COUNT).text, shown(result, "compute_time", SECONDS).text,
           shown(result, "checkpoints", COUNT).text);
    printf(row, "", "job", "rank min", "rank mean", "rank max");
    for (int i = 0; i < FIGURE_COUNT; i++) {
        const json_t *values = json_object_get(result, figures[i].key);
        unit kind = figures[i].unit;
        if (json_is_number(json_object_get(values, "job")) || i == UTILIZATION)
            printf(row, figures[i].label, shown(values, "job", kind).text,
                   shown(values, "min", kind).text, shown(values, "mean", kind).text,
                   shown(values, "max", kind).text);
    }
}

/* A trial's row of a comparison, or with NULL the headings. */
static void print_row(const json_t *result, int setting_width) {
    static const int widths[] = {
        [COUNT] = 6, [RATE] = 10, [BYTES] = 11, [BYTE_RATE] = 13, [SECONDS] = 9, [PERCENT] = 6};
    const char *setting = json_string_value(json_object_get(result, "setting"));
    printf("%-*s", setting_width, setting ? setting : "");
    for (int i = 0; i < FIGURE_COUNT; i++) {
        ct_figure cell = shown(json_object_get(result, figures[i].key), "job", figures[i].unit);
        if (figures[i].heading)
            printf(" %*s", widths[figures[i].unit], result ? cell.text : figures[i].heading);
    }
    printf("\n");
}

void report_print(json_t *results, bool as_json) {
    size_t count = json_array_size(results), width = 0;
    if (as_json) {
        json_auto_t *all = json_pack("{si sO}", "version", REPORT_VERSION, "trials", results);
        json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        printf("\n");
        return;
    }
    for (size_t i = 0; i < count; i++) {
        size_t length = json_string_length(json_object_get(json_array_get(results, i), "setting"));
        width = length > width ? length : width;
        printf("%s", i ? "\n" : "");
        print_trial(json_array_get(results, i));
    }
    if (count < 2 || !json_object_get(json_array_get(results, 0), "steps"))
        return;
    printf("\n");
    print_row(NULL, (int)width);
    for (size_t i = 0; i < count; i++)
        print_row(json_array_get(results, i), (int)width);
}
