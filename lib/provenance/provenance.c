#include "lib/provenance/provenance.h"

#include <ctrain/storage.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { RECORD_VERSION = 1 };

static char *record_url(const char *prefix) {
    return ct_format("%s" PROVENANCE_SUFFIX "/" PROVENANCE_RECORD, prefix);
}

static ct_status measure(const char *prefix, const char *extension, json_int_t *bytes) {
    CT_SCOPED char *url = ct_format("%s%s", prefix, extension);
    ct_reader *reader;
    CT_TRY(ct_reader_open(url, &reader));
    *bytes = ct_reader_size(reader);
    ct_reader_close(reader);
    return CT_OK;
}

typedef struct folder_survey {
    bool has_entries, has_record;
} folder_survey;

static ct_status note_entry(void *context, const char *name, int64_t bytes) {
    folder_survey *survey = context;
    survey->has_entries = true;
    survey->has_record |= bytes >= 0 && strcmp(name, PROVENANCE_RECORD) == 0;
    return CT_OK;
}

ct_status provenance_is_foreign(const char *prefix, bool *foreign) {
    CT_SCOPED char *folder = ct_format("%s" PROVENANCE_SUFFIX, prefix);
    folder_survey survey = {0};
    ct_status status = ct_storage_list(folder, note_entry, &survey);
    *foreign = survey.has_entries && !survey.has_record;
    if (status != CT_NOT_FOUND)
        return status;
    json_int_t bytes;
    status = measure(prefix, PROVENANCE_SUFFIX, &bytes);
    *foreign = status == CT_OK;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status write_record(const char *prefix, const provenance *origin, json_int_t bin_bytes,
                              json_int_t idx_bytes) {
    CT_SCOPED char *fingerprint = ct_format("%016" PRIx64, origin->fingerprint);
    json_auto_t *json = json_pack("{si ss si sb sI sI}", "version", RECORD_VERSION, "fingerprint",
                                  fingerprint, "end", origin->end, "own_end", origin->own_end,
                                  "bin_bytes", bin_bytes, "idx_bytes", idx_bytes);
    CT_SCOPED char *text = json_dumps(json, JSON_INDENT(2));
    CT_SCOPED char *url = record_url(prefix);
    return ct_storage_write(url, text, (int64_t)strlen(text));
}

ct_status provenance_void(const char *prefix) {
    return write_record(prefix, &(provenance){.end = -1}, -1, -1);
}

ct_status provenance_write(const char *prefix, const provenance *origin) {
    json_int_t bin_bytes, idx_bytes;
    CT_TRY(measure(prefix, ".bin", &bin_bytes));
    CT_TRY(measure(prefix, ".idx", &idx_bytes));
    return write_record(prefix, origin, bin_bytes, idx_bytes);
}

static ct_status check_sizes(const char *prefix, json_int_t bin_bytes, json_int_t idx_bytes) {
    json_int_t bin_now, idx_now;
    CT_TRY(measure(prefix, ".bin", &bin_now));
    CT_TRY(measure(prefix, ".idx", &idx_now));
    if (bin_now == bin_bytes && idx_now == idx_bytes)
        return CT_OK;
    ct_warn("%s" PROVENANCE_SUFFIX
            " is ignored, as %s.bin or .idx has changed since it was written",
            prefix, prefix);
    return ct_fail(CT_NOT_FOUND, "%s.bin has no record of its tokenizer", prefix);
}

ct_status provenance_read(const char *prefix, provenance *origin) {
    CT_SCOPED char *url = record_url(prefix);
    CT_SCOPED char *text = NULL;
    CT_TRY(ct_storage_read(url, &text, NULL));
    json_auto_t *json = json_loads(text, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(json, "version")), bin_bytes, idx_bytes;
    if (version > RECORD_VERSION)
        return ct_fail(CT_INVALID,
                       "%s has version %lld, and this ctrain reads up to %d; use a newer ctrain",
                       url, (long long)version, RECORD_VERSION);
    const char *fingerprint;
    int own_end, end;
    if (version < 1 ||
        json_unpack(json, "{ss si sb sI sI}", "fingerprint", &fingerprint, "end", &end, "own_end",
                    &own_end, "bin_bytes", &bin_bytes, "idx_bytes", &idx_bytes) != 0)
        return ct_fail(CT_INVALID, "%s is damaged; remove it, and set [data] tokenizer", url);
    *origin = (provenance){
        .fingerprint = strtoull(fingerprint, NULL, 16), .end = end, .own_end = own_end};
    return check_sizes(prefix, bin_bytes, idx_bytes);
}
