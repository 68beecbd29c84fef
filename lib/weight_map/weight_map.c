#include "lib/weight_map/weight_map.h"

#include <string.h>

enum { MOST_INDEX_BYTES = 64 << 20 };

static ct_status read_json(ct_reader *reader, json_t **value) {
    int64_t bytes = ct_reader_size(reader);
    if (bytes > MOST_INDEX_BYTES)
        return ct_fail(CT_INVALID, "%s is too large to be an index", ct_reader_url(reader));
    CT_SCOPED char *text = ct_allocate(bytes + 1, 1);
    CT_TRY(ct_reader_read(reader, 0, text, bytes));
    json_error_t error;
    *value = json_loadb(text, (size_t)bytes, 0, &error);
    if (!*value)
        return ct_fail(CT_INVALID, "%s:%d: %s", ct_reader_url(reader), error.line, error.text);
    return CT_OK;
}

static ct_status group_by_file(const ct_source_files *files, json_t *map, json_t *by_file) {
    if (json_object_size(map) == 0)
        return ct_fail(CT_INVALID, "it has no weight_map");
    const char *tensor;
    json_t *value;
    json_object_foreach (map, tensor, value) {
        const char *file = json_string_value(value);
        if (!file || strchr(file, '/'))
            return ct_fail(CT_INVALID, "\"%.200s\" is not mapped to a file in this folder", tensor);
        if (!json_object_get(by_file, file)) {
            if (!ct_files_have(files, file))
                return ct_fail(CT_INVALID, "its file %.200s is missing", file);
            json_object_set_new(by_file, file, json_array());
        }
        json_array_append_new(json_object_get(by_file, file), json_string(tensor));
    }
    return CT_OK;
}

ct_status weight_map_read(ct_source_files *files, const char *name, json_t **by_file) {
    ct_reader *reader;
    CT_TRY(ct_files_open(files, name, &reader));
    json_auto_t *index = NULL;
    CT_TRY(read_json(reader, &index));
    json_auto_t *grouped = json_object();
    if (group_by_file(files, json_object_get(index, "weight_map"), grouped) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s", ct_reader_url(reader));
    *by_file = json_incref(grouped);
    return CT_OK;
}

bool weight_map_may_skip(const char *name) { return !strstr(name, "weight"); }
