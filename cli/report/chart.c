/* One metric of all the runs as inline SVG. However long a run is, it becomes at most COLUMNS
 * columns: a line through their means, over a band from their least to their greatest values, in
 * which a spike of one step still shows. */
#include "cli/report/report.h"

#include <math.h>

enum { WIDTH = 560, HEIGHT = 280, LEFT = 64, RIGHT = 540, TOP = 10, BOTTOM = 244 };
enum { COLUMNS = 240, MOST_DOTS = 40, TICKS = 6, LOG_SCALE_RATIO = 50 };

static const double TINY = 1e-30; /* as good as zero */

/* Ticks are at the multiples of `spacing`. On a log scale all three are exponents of ten. */
typedef struct axis {
    double low, high, spacing;
    bool logarithmic;
} axis;

typedef struct column {
    double step, mean, least, greatest;
} column;

enum { SUFFIXES = 5 };

/* Each suffix stands for `base` times the one before it. */
static ct_figure abbreviate(double value, double base, const char *const suffixes[SUFFIXES]) {
    int power = 0;
    while (fabs(value) >= base && power < SUFFIXES - 1) {
        value /= base;
        power++;
    }
    ct_figure figure;
    snprintf(figure.text, sizeof figure.text, "%.4g%s", value, suffixes[power]);
    return figure;
}

ct_figure report_figure(double value, report_unit unit) {
    static const char *const counts[SUFFIXES] = {"", "k", "M", "B", "T"};
    static const char *const sizes[SUFFIXES] = {" B", " KiB", " MiB", " GiB", " TiB"};
    if (unit == UNIT_COUNT)
        return abbreviate(value, 1000, counts);
    if (unit == UNIT_BYTES)
        return abbreviate(value, 1024, sizes);
    ct_figure figure;
    if (unit == UNIT_SHARE)
        snprintf(figure.text, sizeof figure.text, "%.4g%%", 100 * value);
    else
        snprintf(figure.text, sizeof figure.text, "%.5g", value);
    return figure;
}

/* 1, 2 or 5 times a power of ten, no less than `least`. */
static double round_spacing(double least) {
    static const double factors[] = {1, 2, 5};
    double power = pow(10, floor(log10(least)));
    for (int i = 0; i < CT_COUNT(factors); i++)
        if (least <= factors[i] * power)
            return factors[i] * power;
    return 10 * power;
}

static axis step_axis(double last) {
    double high = fmax(last, 1);
    return (axis){.low = 0, .high = high, .spacing = fmax(1, round_spacing(high / TICKS))};
}

static axis value_axis(double low, double high, const report_metric *metric) {
    axis scale = {.logarithmic = !metric->from_zero && low > TINY && high > LOG_SCALE_RATIO * low};
    if (scale.logarithmic) {
        low = log10(low);
        high = log10(high);
        scale.spacing = ceil((high - low) / TICKS);
    } else {
        low = metric->from_zero ? fmin(low, 0) : low;
        /* A flat series needs some height, and ticks that its labels can tell apart. */
        double least_height = 1e-3 * fabs(low);
        if (fabs(high) <= TINY)
            least_height = fmax(least_height, 1);
        high = fmax(high, low + least_height);
        /* Bytes get ticks that are round in KiB, MiB or GiB. */
        double unit = metric->unit == UNIT_BYTES ? pow(1024, floor(log2(fmax(high, 1)) / 10)) : 1;
        scale.spacing = unit * round_spacing((high - low) / unit / TICKS);
    }
    scale.low = floor(low / scale.spacing) * scale.spacing;
    scale.high = ceil(high / scale.spacing) * scale.spacing;
    return scale;
}

static double share_of(const axis *scale, double value) {
    return ((scale->logarithmic ? log10(value) : value) - scale->low) / (scale->high - scale->low);
}

static double x_of(const axis *steps, double step) {
    return LEFT + (RIGHT - LEFT) * share_of(steps, step);
}

static double y_of(const axis *values, double value) {
    return BOTTOM - (BOTTOM - TOP) * share_of(values, value);
}

static int tick_count(const axis *scale) {
    return 1 + (int)((scale->high - scale->low) / scale->spacing + 1e-6);
}

static void write_axes(FILE *page, const axis *steps, const axis *values, report_unit unit) {
    for (int i = 0; i < tick_count(values); i++) {
        double tick = (round(values->low / values->spacing) + i) * values->spacing;
        double value = values->logarithmic ? pow(10, tick) : tick, y = y_of(values, value);
        fprintf(page,
                "<path class=\"grid\" d=\"M%d %.1fH%d\"/>"
                "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
                LEFT, y, RIGHT, LEFT - 8, y + 4, report_figure(value, unit).text);
    }
    for (int i = 0; i < tick_count(steps); i++) {
        double step = i * steps->spacing, x = x_of(steps, step);
        fprintf(page,
                "<path class=\"grid\" d=\"M%.1f %dv5\"/>"
                "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                x, BOTTOM, x, BOTTOM + 18, report_figure(step, UNIT_COUNT).text);
    }
    fprintf(page, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">step</text>\n",
            (LEFT + RIGHT) / 2, HEIGHT - 3);
}

static int make_columns(const report_series *series, column columns[COLUMNS]) {
    int count = (int)ct_min(series->count, COLUMNS);
    for (int i = 0; i < count; i++) {
        int64_t first = series->count * i / count, end = series->count * (i + 1) / count;
        column summary = {.least = INFINITY, .greatest = -INFINITY};
        for (const report_point *at = &series->points[first]; at < &series->points[end]; at++) {
            summary.step += at->step / (double)(end - first);
            summary.mean += at->value / (double)(end - first);
            summary.least = fmin(summary.least, at->value);
            summary.greatest = fmax(summary.greatest, at->value);
        }
        columns[i] = summary;
    }
    return count;
}

static void write_point(FILE *page, double x, double y) { fprintf(page, "%.1f,%.1f ", x, y); }

static void write_series(FILE *page, const report_series *series, const axis *steps,
                         const axis *values) {
    column columns[COLUMNS];
    int count = make_columns(series, columns);
    if (series->count > count) {
        fputs("<polygon points=\"", page);
        for (int i = 0; i < count; i++)
            write_point(page, x_of(steps, columns[i].step), y_of(values, columns[i].greatest));
        for (int i = count - 1; i >= 0; i--)
            write_point(page, x_of(steps, columns[i].step), y_of(values, columns[i].least));
        fputs("\"/>", page);
    }
    fputs("<polyline points=\"", page);
    for (int i = 0; i < count; i++)
        write_point(page, x_of(steps, columns[i].step), y_of(values, columns[i].mean));
    fputs("\"/>", page);
    if (count > MOST_DOTS)
        return;
    for (int i = 0; i < count; i++)
        fprintf(page,
                "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"2.5\"><title>step %.0f: %.6g</title></circle>",
                x_of(steps, columns[i].step), y_of(values, columns[i].mean), columns[i].step,
                columns[i].mean);
}

void report_write_chart(FILE *page, const report_run *runs, int run_count, int metric) {
    double last = 0, low = INFINITY, high = -INFINITY;
    for (int i = 0; i < run_count; i++) {
        last = fmax(last, runs[i].last_step);
        for (int64_t k = 0; k < runs[i].series[metric].count; k++) {
            low = fmin(low, runs[i].series[metric].points[k].value);
            high = fmax(high, runs[i].series[metric].points[k].value);
        }
    }
    const report_metric *about = &report_metrics[metric];
    /* Utilisation is logged as 0 on a device whose peak speed is unknown. */
    if (low > high || (about->unit == UNIT_SHARE && high == 0))
        return;
    axis steps = step_axis(last), values = value_axis(low, high, about);
    fprintf(page,
            "<figure><figcaption>%s%s</figcaption>\n"
            "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s by step\">\n",
            about->title, values.logarithmic ? " <small>log scale</small>" : "", WIDTH, HEIGHT,
            about->title);
    write_axes(page, &steps, &values, about->unit);
    for (int i = 0; i < run_count; i++) {
        fprintf(page, "<g class=\"run-%d\">", i);
        write_series(page, &runs[i].series[metric], &steps, &values);
        fputs("</g>\n", page);
    }
    fputs("</svg></figure>\n", page);
}
