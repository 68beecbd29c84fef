/* OUTPUT/metrics.jsonl: one line of JSON for each record. */
#include "lib/record/record.h"

#include <ctrain/storage.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct jsonl_log {
    char *path;
    FILE *file;
} jsonl_log;

/* A line that a crash tore has no newline, or is not JSON. */
static bool line_stands(const char *line, size_t length, int64_t last_step) {
    json_auto_t *record = json_loadb(line, length, JSON_DECODE_INT_AS_REAL, NULL);
    if (!record || line[length - 1] != '\n')
        return false;
    double step = json_number_value(json_object_get(record, "step"));
    return last_step < 0 || (last_step > 0 && step <= (double)last_step);
}

static ct_status copy_standing_lines(FILE *file, const char *path, int64_t last_step,
                                     ct_writer *writer, bool *dropped) {
    CT_SCOPED char *line = NULL;
    size_t room = 0;
    for (ssize_t length; (length = getline(&line, &room, file)) > 0;) {
        if (line_stands(line, length, last_step))
            CT_TRY(ct_writer_append(writer, line, length));
        else
            *dropped = true;
    }
    return ferror(file) ? ct_fail_errno(CT_FAILED, "cannot read %s", path) : CT_OK;
}

/* The file is replaced in one step, and only if it changes: a run may be appending to it while
 * another command adds a record. */
static ct_status drop_void_lines(const char *path, int64_t last_step) {
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? CT_OK : ct_fail_errno(CT_FAILED, "cannot read %s", path);
    ct_writer *writer;
    ct_status status = ct_writer_create(path, -1, &writer);
    if (status == CT_OK) {
        bool dropped = false;
        status = copy_standing_lines(file, path, last_step, writer, &dropped);
        if (status != CT_OK || dropped)
            status = ct_writer_finish(writer, status);
        else
            (void)ct_writer_finish(writer, CT_ABORTED);
    }
    fclose(file);
    return status;
}

static ct_status jsonl_open(const ct_options *options, const ct_log_setup *setup, void **self) {
    (void)options;
    CT_SCOPED char *path = ct_format("%s/metrics.jsonl", setup->output);
    CT_TRY(drop_void_lines(path, setup->step));
    FILE *file = fopen(path, "ae");
    if (!file)
        return ct_fail_errno(CT_FAILED, "cannot write %s", path);
    jsonl_log *log = ct_allocate(1, sizeof *log);
    *log = (jsonl_log){ct_format("%s", path), file};
    *self = log;
    return CT_OK;
}

static ct_status append(const jsonl_log *log, const char *line) {
    if (fputs(line, log->file) == EOF || fflush(log->file) != 0)
        return ct_fail_errno(CT_FAILED, "cannot write %s", log->path);
    return CT_OK;
}

static ct_status jsonl_write(void *self, int64_t step, const ct_metric *metrics, int32_t count) {
    CT_SCOPED char *line = record_line(step, metrics, count);
    return append(self, line);
}

static ct_status jsonl_write_other(void *self, int64_t step, const char *data,
                                   const ct_metric *metrics, int32_t count) {
    json_auto_t *name = json_string(data);
    CT_SCOPED char *quoted = json_dumps(name, JSON_ENCODE_ANY);
    CT_SCOPED char *plain = record_line(step, metrics, count);
    CT_SCOPED char *line = ct_format("%.*s, \"data\": %s}\n", (int)(strlen(plain) - strlen("}\n")),
                                     plain, quoted ? quoted : "\"\"");
    return append(self, line);
}

static void jsonl_close(void *self) {
    jsonl_log *log = self;
    fclose(log->file);
    free(log->path);
    free(log);
}

static const ct_log_ops ops = {.size = sizeof ops,
                               .open = jsonl_open,
                               .write = jsonl_write,
                               .close = jsonl_close,
                               .write_other = jsonl_write_other};

CT_PLUGIN(.kind = CT_KIND_LOG, .name = "jsonl", .version = PACKAGE_VERSION,
          .summary = "OUTPUT/metrics.jsonl, with a line of JSON for each step", .ops = &ops)
