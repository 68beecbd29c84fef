/* Any bytes as a chat template. */
#include "lib/jinja/jinja.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CT_SCOPED char *source = strndup((const char *)data, size);
    jinja_template *parsed;
    if (jinja_parse(source, &parsed) != CT_OK)
        return 0;
    json_auto_t *variables = json_pack("{s[{ssss}{ssss}]}", "messages", "role", "user", "content",
                                       "h\xc3\xa9", "role", "assistant", "content", " a b ");
    text_buffer text = {0};
    json_auto_t *sources = json_array();
    const json_t *messages = json_object_get(variables, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++)
        json_array_append(sources, json_object_get(json_array_get(messages, i), "content"));
    jinja_trace trace = {sources};
    bool rendered = jinja_render(parsed, variables, &trace, &text) == CT_OK;
    for (int64_t i = 0; rendered && i < trace.count; i++) {
        ct_range bytes = trace.spans[i].bytes;
        if (bytes.first < 0 || bytes.count <= 0 || bytes.first + bytes.count > text.length)
            abort();
    }
    free(trace.spans);
    free(text.bytes);
    jinja_free(parsed);
    return 0;
}
