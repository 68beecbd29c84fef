/* Parting a long text, so that threads can share it and memory stays small. The end of a word is a
 * boundary for nearly every tokenizer; encoding the text around it both ways confirms that. */
#include "lib/tokenizer/parts.h"

#include <utf8proc.h>

enum { CONTEXT_BYTES = 256, MOST_TRIES = 32 };

static utf8proc_category_t category_at(span text, int64_t at) {
    bool valid = utf8_valid_length(text.text + at, utf8_width(text.text[at])) > 0;
    return valid ? utf8proc_category(utf8_point(text.text + at)) : UTF8PROC_CATEGORY_CN;
}

static bool ends_a_word(span text, int64_t at) {
    if (utf8_continues(text.text[at]))
        return false;
    utf8proc_category_t next = category_at(text, at);
    if (next != UTF8PROC_CATEGORY_ZS && next != UTF8PROC_CATEGORY_PO && text.text[at] != '\n')
        return false;
    utf8proc_category_t last = category_at(text, utf8_before(text.text, at));
    return (last >= UTF8PROC_CATEGORY_LU && last <= UTF8PROC_CATEGORY_LO) ||
           last == UTF8PROC_CATEGORY_ND;
}

static bool encodes_alike(token_encoder *encoder, span text, int64_t at) {
    int64_t start = utf8_before(text.text, at - CONTEXT_BYTES + 1);
    int64_t end = utf8_before(text.text, at + CONTEXT_BYTES);
    token_list whole = {0}, parted = {0};
    bool alike =
        token_encoder_run(encoder, text.text + start, end - start, 0, &whole) == CT_OK &&
        token_encoder_run(encoder, text.text + start, at - start, 0, &parted) == CT_OK &&
        token_encoder_run(encoder, text.text + at, end - at, ENCODE_CONTINUES, &parted) == CT_OK &&
        whole.count == parted.count && whole.count > 0 &&
        memcmp(whole.ids, parted.ids, whole.count * sizeof *whole.ids) == 0;
    free(whole.ids);
    free(parted.ids);
    return alike;
}

int64_t tokenizer_cut(const text_tokenizer *tokenizer, const char *text, int64_t length) {
    token_encoder *encoder = token_encoder_create(tokenizer);
    span whole = {text, length};
    int64_t cut = 0;
    int tries = 0;
    for (int64_t at = length - CONTEXT_BYTES; !cut && at >= CONTEXT_BYTES && tries < MOST_TRIES;
         at--) {
        if (!ends_a_word(whole, at))
            continue;
        tries++;
        cut = encodes_alike(encoder, whole, at) ? at : 0;
    }
    token_encoder_destroy(encoder);
    return cut;
}
