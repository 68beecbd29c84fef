/* A log: OUTPUT/metrics.csv, with a row for each step and metric.
 *
 *     [log]
 *     plugins = jsonl, ./csv.so */
#include <ctrain/log.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A resumed run repeats the steps after its checkpoint, so their rows go. */
static ct_status drop_rows_after(FILE *file, int64_t step) {
    CT_SCOPED char *line = NULL;
    size_t room = 0;
    long kept = 0;
    while (getline(&line, &room, file) > 0 && strtoll(line, NULL, 10) <= step)
        kept = ftell(file);
    if (ftruncate(fileno(file), step ? kept : 0) != 0)
        return ct_fail_errno(CT_FAILED, "cannot shorten metrics.csv");
    return CT_OK;
}

static ct_status open_csv(const ct_options *options, const ct_log_setup *setup, void **self) {
    (void)options;
    CT_SCOPED char *path = ct_format("%s/metrics.csv", setup->output);
    FILE *file = fopen(path, "a+e");
    if (!file)
        return ct_fail_errno(CT_FAILED, "cannot open %s", path);
    if (setup->step >= 0 && drop_rows_after(file, setup->step) != CT_OK) {
        fclose(file);
        return CT_FAILED;
    }
    if (fseek(file, 0, SEEK_END) == 0 && ftell(file) == 0)
        fputs("step,metric,value\n", file);
    *self = file;
    return CT_OK;
}

/* A name may hold a data file's, so it is quoted, and kept to one line. */
static void write_name(FILE *file, const char *name) {
    fputc('"', file);
    for (const char *c = name; *c; c++) {
        if (*c == '"')
            fputc('"', file);
        fputc(*c == '\n' ? ' ' : *c, file);
    }
    fputc('"', file);
}

static ct_status write_rows(void *self, int64_t step, const ct_metric *metrics, int32_t count) {
    FILE *file = self;
    for (int32_t i = 0; i < count; i++) {
        fprintf(file, "%lld,", (long long)step);
        write_name(file, metrics[i].name);
        fprintf(file, metrics[i].whole ? ",%.0f\n" : ",%.9g\n", metrics[i].value);
    }
    return fflush(file) == 0 ? CT_OK : ct_fail_errno(CT_FAILED, "cannot write metrics.csv");
}

static void close_csv(void *self) { fclose(self); }

static const ct_log_ops ops = {
    .size = sizeof ops, .open = open_csv, .write = write_rows, .close = close_csv};

CT_PLUGIN(.kind = CT_KIND_LOG, .name = "csv", .version = "1.0", .summary = "Writes metrics.csv.",
          .ops = &ops)
