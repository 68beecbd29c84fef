/* How two tokenizers differ. */
#include "lib/tokenizer/parts.h"

/* Of the tokens that both tokenizer.json files have. */
static bool number_alike(const text_tokenizer *a, const text_tokenizer *b) {
    for (int32_t token = 0; token < ct_min(a->least_size, b->least_size); token++) {
        span first = bpe_text(&a->model, token), second = bpe_text(&b->model, token);
        if (first.length == 0 || second.length == 0)
            continue; /* a gap in the numbers */
        if (first.length != second.length || !span_starts_with(first, second))
            return false;
    }
    return true;
}

static bool share_part(const text_tokenizer *a, const text_tokenizer *b, const char *name) {
    const json_t *first = json_object_get(a->parts, name);
    const json_t *second = json_object_get(b->parts, name);
    return first == second || json_equal(first, second);
}

tokenizer_likeness tokenizer_compare(const text_tokenizer *a, const text_tokenizer *b) {
    if (a->fingerprint == b->fingerprint)
        return a->eos == b->eos ? TOKENIZERS_SAME : TOKENIZERS_END_APART;
    if (!number_alike(a, b))
        return TOKENIZERS_NUMBER_APART;
    if (!json_equal(a->added_by_text, b->added_by_text))
        return TOKENIZERS_ADD_APART;
    if (a->eos != b->eos)
        return TOKENIZERS_END_APART;
    bool split_alike = share_part(a, b, "normalizer") && share_part(a, b, "pre_tokenizer") &&
                       share_part(a, b, "post_processor") && share_part(a, b, "added_tokens");
    return split_alike ? TOKENIZERS_ALIKE : TOKENIZERS_SPLIT_APART;
}
