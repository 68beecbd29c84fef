/* From a record to its samples and its report. */
#include "lib/dataset/changes.h"
#include "lib/samples/kind.h"

#include <inttypes.h>
#include <xxhash.h>

void *sample_worker_create(const sample_rules *rules, const file_list *files) {
    sample_worker *worker = ct_allocate(1, sizeof *worker);
    worker->rules = rules;
    worker->files = files;
    worker->encoder = rules->tokenizer ? token_encoder_create(rules->tokenizer) : NULL;
    return worker;
}

void sample_worker_destroy(void *handle) {
    sample_worker *worker = handle;
    token_encoder_destroy(worker->encoder);
    free(worker->sample.ids.ids);
    free(worker->sample.labels.ids);
    free(worker);
}

static void note_if_past_vocabulary(const sample_rules *rules, int32_t token) {
    if (token >= rules->vocabulary && rules->met_larger_token &&
        token < tokenizer_size(rules->tokenizer))
        *rules->met_larger_token = true;
}

static ct_status refuse_token(const sample_rules *rules, int32_t token, int64_t position) {
    int64_t size = rules->tokenizer ? tokenizer_size(rules->tokenizer) : 0;
    CT_SCOPED char *growing = ct_format(", or set [model] vocab_size = %" PRId64, size);
    return ct_fail(CT_INVALID,
                   "token %d at position %" PRId64 " is outside the model's vocabulary of %" PRId64
                   "; use the model's tokenizer%s",
                   token, position, rules->vocabulary, token >= 0 && token < size ? growing : "");
}

ct_status sample_check_vocabulary(const sample_worker *worker) {
    int64_t vocabulary = worker->rules->vocabulary;
    for (int64_t i = 0; i < worker->sample.ids.count; i++) {
        int32_t id = worker->sample.ids.ids[i];
        int32_t label =
            i < worker->sample.labels.count ? worker->sample.labels.ids[i] : CT_NO_TARGET;
        note_if_past_vocabulary(worker->rules, id);
        note_if_past_vocabulary(worker->rules, label);
        if (id < 0 || id >= vocabulary)
            return refuse_token(worker->rules, id, i);
        if (label != CT_NO_TARGET && (label < 0 || label >= vocabulary))
            return ct_fail(CT_INVALID,
                           "labels[%" PRId64 "] = %d is neither in the model's vocabulary of "
                           "%" PRId64 " nor -100",
                           i, label, vocabulary);
    }
    return CT_OK;
}

/* A worker gets its records in the files' order. */
static int64_t file_of(sample_worker *worker, const record *one) {
    const file_list *files = worker->files;
    while (worker->file < files->count - 1 &&
           strcmp(input_name(&files->files[worker->file]), one->file) != 0)
        worker->file++;
    return worker->file;
}

ct_status sample_convert(void *handle, const record *one, token_list *output) {
    sample_worker *worker = handle;
    token_list_append(output, (int32_t[REPORT_WORDS]){0}, REPORT_WORDS);
    int64_t start = output->count;
    worker->sample.ids.count = worker->sample.labels.count = 0;
    worker->sample.findings = worker->changes = 0;
    worker->sample.key_count = 0;
    json_t *object = NULL;
    ct_status status = record_parse(one, false, &object);
    bool merged = record_may_hold_rows(one, object);
    if (status == CT_OK)
        status = worker->rules->kind->convert(worker, object, output);
    json_decref(object);
    if (status != CT_OK) {
        output->count = start - REPORT_WORDS;
        return record_blame(one);
    }
    record_report report = {.place = {file_of(worker, one), one->line},
                            .words = output->count - start,
                            .findings = worker->sample.findings | (merged ? LINE_MERGED_ROWS : 0),
                            .changes = output->count > start ? worker->changes : CHANGE_LINES,
                            .key_count = worker->sample.key_count};
    /* Today's date in the tokens is no change in the data. */
    report.hash = worker->rules->dated
                      ? XXH3_64bits(one->text, one->length)
                      : XXH3_64bits(output->ids + start, report.words * sizeof *output->ids);
    /* Nor is a line's place, so that comes after the hash. */
    if (worker->rules->kind->keeps_place && report.words > 0) {
        token_list_append(output, (const int32_t *)&report.place, PLACE_WORDS);
        report.words += PLACE_WORDS;
    }
    memcpy(output->ids + start - REPORT_WORDS, &report, sizeof report);
    token_list_append(output, (const int32_t *)worker->sample.keys, report.key_count * KEY_WORDS);
    return CT_OK;
}
