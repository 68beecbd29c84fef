#include "lib/tokenizer/parts.h"

span replace_all(span text, span from, span to, text_buffer *buffer) {
    buffer->length = 0;
    for (const char *found; (found = memmem(text.text, text.length, from.text, from.length));) {
        text_append(buffer, text.text, found - text.text);
        text_append(buffer, to.text, to.length);
        text = span_part(text, found - text.text + from.length, text.length);
    }
    text_append(buffer, text.text, text.length);
    return (span){buffer->bytes, buffer->length};
}

static span add_prefix(const step *rule, span text, piece_place place, text_buffer *buffer) {
    if (text.length == 0 || place == PLACE_AFTER_CUT ||
        (rule->only_at_start && place != PLACE_START) ||
        (rule->unless_present && span_starts_with(text, span_of(rule->to))))
        return text;
    buffer->length = 0;
    text_add(buffer, rule->to);
    text_append(buffer, text.text, text.length);
    return (span){buffer->bytes, buffer->length};
}

span step_rewrite(const step *rewrite, span text, piece_place place, text_buffer *buffer) {
    if (rewrite->kind == STEP_NFC)
        return unicode_nfc(text, buffer);
    if (rewrite->kind == STEP_REPLACE)
        return replace_all(text, span_of(rewrite->from), span_of(rewrite->to), buffer);
    return add_prefix(rewrite, text, place, buffer);
}

span normalize(const text_tokenizer *tokenizer, span text, piece_place place,
               text_buffer *buffers) {
    for (int i = 0; i < tokenizer->normalizer.count; i++)
        text = step_rewrite(&tokenizer->normalizer.steps[i], text, place, &buffers[i]);
    return text;
}

/* The first thing in a pattern that PCRE2 would accept but read otherwise, or NULL. */
static const char *foreign_syntax(const char *pattern) {
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1]) {
            if (strchr("wWbBhHC", *++at))
                return at - 1;
            if (strchr("pPx", *at) && at[1] == '{' && strchr(at, '}'))
                at = strchr(at, '}');
        } else if (in_class) {
            if (*at == '[' || strncmp(at, "&&", 2) == 0)
                return at;
            in_class = *at != ']';
        } else if (strncmp(at, "}+", 2) == 0 || strncmp(at, "{,", 2) == 0 ||
                   strncmp(at, "(?m", 3) == 0) {
            return at;
        } else {
            in_class = *at == '[';
        }
    }
    return NULL;
}

ct_status split_compile(step *split, const char *pattern, bool literal) {
    const char *foreign = literal ? NULL : foreign_syntax(pattern);
    if (foreign)
        return ct_fail(CT_INVALID, "\"%.2s\" in a Split pattern is not supported", foreign);
    int code;
    PCRE2_SIZE offset;
    uint32_t options = PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE);
    split->pattern =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (!split->pattern) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(code, message, sizeof message);
        return ct_fail(CT_INVALID, "a Split pattern is not supported, at offset %zu: %s", offset,
                       (const char *)message);
    }
    split->compiled = pcre2_jit_compile(split->pattern, PCRE2_JIT_COMPLETE) == 0;
    return CT_OK;
}

void step_list_free(step_list *list) {
    for (int i = 0; i < list->count; i++) {
        free(list->steps[i].from);
        free(list->steps[i].to);
        pcre2_code_free(list->steps[i].pattern);
    }
}
