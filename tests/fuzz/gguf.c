/* A JSON object as a tokenizer's files, by name, on their way into a GGUF export. A string is a
 * file's text, and any other value is its JSON. */
#include "plugins/ckpt/gguf/gguf.h"
#include "tests/fuzz/rig.h"

enum { VOCABULARY = 640 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_auto_t *folder = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    CT_SCOPED ct_side_file *files = NULL;
    int64_t count = 0;
    const char *name;
    json_t *value;
    json_object_foreach (folder, name, value) {
        char *text = json_is_string(value) ? strdup(json_string_value(value))
                                           : json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        CT_APPEND(files, count, (ct_side_file){name, text, (int64_t)strlen(text)});
    }
    ct_plan plan = {.vocabulary = VOCABULARY};
    ct_save save = {.plan = &plan, .side_files = files, .side_file_count = count};
    gguf_export export = {.save = &save, .warnings = json_array()};
    gguf_describe_tokenizer(&export);
    gguf_header_free(&export.header);
    free(export.modelfile.bytes);
    json_decref(export.warnings);
    for (int64_t i = 0; i < count; i++)
        free((char *)files[i].data);
    return 0;
}
