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
    jinja_render(parsed, variables, NULL, &text);
    free(text.bytes);
    jinja_free(parsed);
    return 0;
}
