/* Turns the components of tokenizer.json into steps. */
#include "lib/tokenizer/parts.h"

#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
/* Digits asks Rust and not a pattern, and Rust knows the numbers of Unicode 17. */
#define DIGIT_PATTERN "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"

static const char *text_of(const json_t *json, const char *key) {
    return json_span(json_object_get(json, key)).text;
}

static bool has_text(const json_t *json, const char *key, const char *text) {
    return strcmp(text_of(json, key), text) == 0;
}

static ct_status add_step(step_list *list, step added, const char *from, const char *to) {
    if (list->count == MOST_STEPS)
        return ct_fail(CT_INVALID, "a Sequence of over %d steps is not supported", MOST_STEPS);
    added.from = ct_format("%s", from);
    added.to = ct_format("%s", to);
    list->steps[list->count++] = added;
    return CT_OK;
}

static ct_status add_split(step_list *list, step split, const char *pattern, bool literal) {
    split.kind = STEP_SPLIT;
    CT_TRY(add_step(list, split, "", ""));
    return split_compile(&list->steps[list->count - 1], pattern, literal);
}

static ct_status load_normalizer(text_tokenizer *tokenizer, const json_t *json) {
    step_list *list = &tokenizer->normalizer;
    const char *from = text_of(json_object_get(json, "pattern"), "String");
    if (has_text(json, "type", "NFC"))
        return add_step(list, (step){STEP_NFC}, "", "");
    if (has_text(json, "type", "Prepend"))
        return add_step(list, (step){STEP_PREFIX}, "", text_of(json, "prepend"));
    if (has_text(json, "type", "Replace") && *from)
        return add_step(list, (step){STEP_REPLACE}, from, text_of(json, "content"));
    return CT_NOT_FOUND;
}

static const step ISOLATED = {.cut_before = true, .cut_after = true};

static ct_status load_split(step_list *list, const json_t *json) {
    const json_t *pattern = json_object_get(json, "pattern");
    bool literal = !json_object_get(pattern, "Regex"), invert = json_flag(json, "invert", false);
    step split = ISOLATED;
    if (has_text(json, "behavior", "Removed")) {
        split.drop_matches = !invert;
        split.drop_others = invert;
    } else if (has_text(json, "behavior", "MergedWithPrevious") && !invert) {
        split.cut_before = false;
    } else if (has_text(json, "behavior", "MergedWithNext") && !invert) {
        split.cut_after = false;
    } else if (!has_text(json, "behavior", "Isolated")) {
        return ct_fail(CT_INVALID, "Split with the %sbehavior %.40s is not supported",
                       invert ? "inverted " : "", text_of(json, "behavior"));
    }
    return add_split(list, split, text_of(pattern, literal ? "String" : "Regex"), literal);
}

static bool metaspace_prepends(const json_t *json) {
    return json_flag(json, "add_prefix_space", true) && !has_text(json, "prepend_scheme", "never");
}

static ct_status load_metaspace(step_list *list, const json_t *json) {
    const char *mark = text_of(json, "replacement");
    step prefix = {STEP_PREFIX, .unless_present = true,
                   .only_at_start = has_text(json, "prepend_scheme", "first")};
    CT_TRY(add_step(list, (step){STEP_REPLACE}, " ", mark));
    if (metaspace_prepends(json))
        CT_TRY(add_step(list, prefix, "", mark));
    if (json_flag(json, "split", true))
        CT_TRY(add_split(list, (step){.cut_before = true}, mark, true));
    return CT_OK;
}

static ct_status load_pre_tokenizer(text_tokenizer *tokenizer, const json_t *json) {
    step_list *list = &tokenizer->splitter;
    if (tokenizer->model.byte_level)
        return ct_fail(CT_INVALID, "the pre-tokenizer %.40s after ByteLevel is not supported",
                       text_of(json, "type"));
    if (has_text(json, "type", "Split"))
        return load_split(list, json);
    if (has_text(json, "type", "Metaspace"))
        return load_metaspace(list, json);
    if (has_text(json, "type", "Digits")) {
        bool singly = json_flag(json, "individual_digits", false);
        return add_split(list, ISOLATED, singly ? DIGIT_PATTERN : DIGIT_PATTERN "+", false);
    }
    if (!has_text(json, "type", "ByteLevel"))
        return CT_NOT_FOUND;
    tokenizer->model.byte_level = true;
    if (json_flag(json, "add_prefix_space", true))
        CT_TRY(add_step(list, (step){STEP_PREFIX, .unless_present = true}, "", " "));
    return json_flag(json, "use_regex", true) ? add_split(list, ISOLATED, GPT2_PATTERN, false)
                                              : CT_OK;
}

static ct_status add_special(const json_t *json, const char *name, token_list *list) {
    const json_t *special = json_object_get(json_object_get(json, "special_tokens"), name);
    const json_t *ids = json_object_get(special, "ids");
    for (size_t i = 0; i == 0 || i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        json_int_t token = json_is_integer(id) ? json_integer_value(id) : -1;
        if (token < 0 || token >= LARGEST_VOCABULARY)
            return ct_fail(CT_INVALID, "the post-processor has no number for \"%.40s\"", name);
        token_list_add(list, (int32_t)token);
    }
    return CT_OK;
}

static ct_status load_post_processor(text_tokenizer *tokenizer, const json_t *json) {
    if (has_text(json, "type", "ByteLevel"))
        return CT_OK; /* it only moves offsets */
    if (!has_text(json, "type", "TemplateProcessing") ||
        tokenizer->prefix.count + tokenizer->suffix.count > 0)
        return CT_NOT_FOUND;
    const json_t *pieces = json_object_get(json, "single");
    token_list *side = &tokenizer->prefix;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *special = json_object_get(json_array_get(pieces, i), "SpecialToken");
        if (special)
            CT_TRY(add_special(json, text_of(special, "id"), side));
        else
            side = &tokenizer->suffix;
    }
    return CT_OK;
}

static ct_status load_decoder(text_tokenizer *tokenizer, const json_t *json) {
    const char *space = "";
    if (has_text(json, "type", "Replace") && has_text(json, "content", " ")) {
        space = text_of(json_object_get(json, "pattern"), "String");
    } else if (has_text(json, "type", "Metaspace")) {
        space = text_of(json, "replacement");
        tokenizer->decoding.strip_first_space = metaspace_prepends(json);
    } else if (has_text(json, "type", "Strip") && has_text(json, "content", " ")) {
        tokenizer->decoding.strip_first_space = json_integer_value(json_object_get(json, "start"));
    } else if (has_text(json, "type", "ByteFallback")) {
        tokenizer->decoding.byte_fallback = true;
    } else if (!has_text(json, "type", "ByteLevel") && !has_text(json, "type", "Fuse")) {
        return CT_NOT_FOUND;
    }
    if (*space && !tokenizer->decoding.space)
        tokenizer->decoding.space = ct_format("%s", space);
    return CT_OK;
}

static const struct stage {
    const char *key, *sequence_key;
    ct_status (*load)(text_tokenizer *tokenizer, const json_t *json); /* CT_NOT_FOUND refuses */
} stages[] = {
    {"normalizer", "normalizers", load_normalizer},
    {"pre_tokenizer", "pretokenizers", load_pre_tokenizer},
    {"post_processor", "processors", load_post_processor},
    {"decoder", "decoders", load_decoder},
};

static ct_status load_stage(text_tokenizer *tokenizer, const struct stage *stage,
                            const json_t *json) {
    if (!json || json_is_null(json))
        return CT_OK;
    if (has_text(json, "type", "Sequence")) {
        const json_t *members = json_object_get(json, stage->sequence_key);
        for (size_t i = 0; i < json_array_size(members); i++)
            CT_TRY(load_stage(tokenizer, stage, json_array_get(members, i)));
        return CT_OK;
    }
    ct_status status = stage->load(tokenizer, json);
    if (status != CT_NOT_FOUND)
        return status;
    bool regex = json_object_get(json_object_get(json, "pattern"), "Regex");
    return ct_fail(CT_INVALID, "the %s %.40s%s is not supported", stage->key, text_of(json, "type"),
                   regex ? " with a Regex" : "");
}

ct_status pipeline_load(text_tokenizer *tokenizer, const json_t *json) {
    for (int i = 0; i < CT_COUNT(stages); i++)
        CT_TRY(load_stage(tokenizer, &stages[i], json_object_get(json, stages[i].key)));
    return CT_OK;
}
