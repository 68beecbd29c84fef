/* The pipeline for `ctrain plan`: what each stage holds, and its time as a row of characters. */
#include "plugins/pp/pp.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_COLUMNS = 84, MOST_COLUMNS_PER_FORWARD = 2, MOST_ROWS = 16, LINE = 84 };

/* "layer 3" to "layer 7" is "layer 3-7"; other pairs are written out. */
static char *name_units(const ct_plan *plan, ct_range units) {
    const char *first = plan->units[units.first]->name;
    const char *last = plan->units[units.first + units.count - 1]->name;
    const char *number = strrchr(last, ' ');
    if (units.count == 1)
        return ct_format("%s", first);
    if (number && !strncmp(first, last, number - last + 1))
        return ct_format("%s-%s", first, number + 1);
    return ct_format("%s to %s", first, last);
}

static void list_stage(FILE *out, const pipeline_split *split, const ct_plan *plan, int32_t stage) {
    int indent = fprintf(out, "stage %-3d", stage), width = 0;
    for (int32_t chunk = 0; chunk < split->chunks; chunk++) {
        CT_SCOPED char *text =
            name_units(plan, split->runs[pipeline_index(split, stage, chunk)].units);
        if (width && width + (int)strlen(text) + 2 > LINE) {
            fprintf(out, "\n%*s", indent, "");
            width = 0;
        }
        width += fprintf(out, " %s%s", text, chunk + 1 < split->chunks ? "," : "\n");
    }
}

/* A column that shows the one piece of work at its middle. */
static int letter(const pipeline_work *work, const pipeline_work *end, double from, double to) {
    double middle = (from + to) / 2;
    while (work < end && (double)work->finish <= middle)
        work++;
    if (work == end || (double)work->start > middle)
        return '.';
    int first = work->kind == CT_FORWARD ? '0' : work->kind == CT_BACKWARD_WEIGHT ? 'A' : 'a';
    return first + work->micro_batch % 10;
}

/* A column that shows how much of its time is work. */
static int shade(const pipeline_work *work, const pipeline_work *end, double from, double to) {
    double busy = 0;
    for (; work < end && (double)work->start < to; work++)
        busy += fmin(to, (double)work->finish) - fmax(from, (double)work->start);
    return ".-+#"[lround(3 * busy / (to - from))];
}

static void draw_stage(FILE *out, const pipeline_order *order, int32_t stage, int columns,
                       bool detailed) {
    const pipeline_work *work = order->stages[stage].work, *end = work + order->stages[stage].count;
    double ticks = (double)order->length / columns;
    fprintf(out, "stage %-3d ", stage);
    for (int column = 0; column < columns; column++) {
        double from = column * ticks;
        while (work < end && (double)work->finish <= from)
            work++;
        fputc((detailed ? letter : shade)(work, end, from, from + ticks), out);
    }
    fputc('\n', out);
}

static void draw(FILE *out, const pipeline_order *order) {
    int32_t stages = order->split->stages, rows = (int32_t)ct_min(stages, MOST_ROWS);
    /* The step's length in average forward passes, each of which needs a column to be seen. */
    int64_t passes = llround((double)order->length * order->split->count / PIPELINE_FORWARD_TICKS);
    int64_t scale = ct_min(MOST_COLUMNS_PER_FORWARD, MOST_COLUMNS / ct_max(1, passes));
    int columns = scale ? (int)(scale * passes) : MOST_COLUMNS;
    for (int32_t row = 0; row < rows; row++)
        draw_stage(out, order, (int32_t)((int64_t)row * (stages - 1) / ct_max(1, rows - 1)),
                   columns, scale > 0);
    fprintf(out, "%10s%s\n", "",
            scale ? "0-9: a micro-batch's forward, a-j: its backward, A-J: deferred part, .: idle"
                  : "#: busy, +: mostly busy, -: mostly idle, .: idle");
}

char *pp_chart(const pipeline_order *order, const ct_plan *plan, const char *schedule) {
    const pipeline_split *split = order->split;
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return ct_format("%s\n", schedule);
    fprintf(out, "%s: %d stages of %d chunk%s, %d micro-batch%s, %.1f%% idle\n", schedule,
            split->stages, split->chunks, split->chunks == 1 ? "" : "s", order->micro_batches,
            order->micro_batches == 1 ? "" : "es", 100 * order->idle_share);
    for (int32_t stage = 0; stage < split->stages; stage++)
        list_stage(out, split, plan, stage);
    fputc('\n', out);
    draw(out, order);
    fclose(out);
    return text;
}
