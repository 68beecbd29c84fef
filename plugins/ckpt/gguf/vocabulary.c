/* The tokens, one for each row of the embedding and spelt as in tokenizer.json, and their merges.
 */
#include "plugins/ckpt/gguf/tokenizer.h"

static json_t *vocabulary_of(const gguf_tokenizer *tokenizer) {
    return json_object_get(json_object_get(tokenizer->json, "model"), "vocab");
}

/* ---- Tokens ---- */

/* llama.cpp cannot hold an empty token or one with a NUL, so those stay unused. */
static void define(gguf_tokenizer *tokenizer, json_int_t token, const char *text, int32_t type) {
    if (!*text || strstr(text, NUL_STAND_IN))
        return;
    json_array_set_new(tokenizer->texts, token, json_string(text));
    tokenizer->types[token] = type;
}

static ct_status define_ordinary(gguf_tokenizer *tokenizer) {
    const bpe_model *model = &tokenizer->parsed->model;
    if (model->size > tokenizer->size)
        return ct_fail(CT_INVALID, "the tokenizer has %lld tokens, and the model only %lld",
                       (long long)model->size, (long long)tokenizer->size);
    const char *text;
    json_t *number;
    json_object_foreach (vocabulary_of(tokenizer), text, number) {
        define(tokenizer, json_integer_value(number), text, TOKEN_NORMAL);
    }
    for (int byte = 0; !model->byte_level && byte < CT_COUNT(model->byte_tokens); byte++)
        tokenizer->types[model->byte_tokens[byte]] = TOKEN_BYTE;
    return CT_OK;
}

static bool normalizer_changes(const text_tokenizer *parsed, span text) {
    text_buffer buffers[MOST_STEPS] = {0};
    span result = normalize(parsed, text, PLACE_START, buffers);
    bool changes = result.length != text.length || !span_starts_with(result, text);
    for (int i = 0; i < MOST_STEPS; i++)
        free(buffers[i].bytes);
    return changes;
}

/* llama.cpp looks for an added token's very text, anywhere. Returns a flag that asks for more;
 * but lstrip and rstrip are left to spaces.c. */
static const char *unmet_flag(const text_tokenizer *parsed, const json_t *added) {
    if (json_flag(added, "single_word", false))
        return "single_word";
    bool normalized = json_flag(added, "normalized", !json_flag(added, "special", false));
    span text = json_span(json_object_get(added, "content"));
    return normalized && normalizer_changes(parsed, text) ? "normalized" : NULL;
}

/* Gemma lists its runs of spaces among the added tokens too, though it is merges that make them.
 * llama.cpp would print an added token's marks as they are, and not as spaces. */
static bool stays_ordinary(const gguf_tokenizer *tokenizer, const json_t *added, const char *text) {
    return !tokenizer->parsed->model.byte_level && !json_flag(added, "special", false) &&
           strstr(text, SPACE_MARK) && json_object_get(vocabulary_of(tokenizer), text);
}

static ct_status define_added(gguf_export *export, gguf_tokenizer *tokenizer) {
    const json_t *list = json_object_get(tokenizer->json, "added_tokens");
    int left_out = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *added = json_array_get(list, i), *number = json_object_get(added, "id");
        const char *text = json_span(json_object_get(added, "content")).text;
        json_int_t token = json_is_integer(number) ? json_integer_value(number) : -1;
        if (token < 0)
            return ct_fail(CT_INVALID, "the added token \"%.60s\" has no number", text);
        if (token >= tokenizer->size) {
            left_out++;
            continue;
        }
        const char *flag = unmet_flag(tokenizer->parsed, added);
        if (flag)
            return ct_fail(CT_INVALID, "llama.cpp would ignore %s on the added token \"%.60s\"",
                           flag, text);
        if (stays_ordinary(tokenizer, added, text))
            continue;
        int32_t type = json_flag(added, "special", false) ? TOKEN_CONTROL : TOKEN_ADDED;
        define(tokenizer, token, text,
               token == tokenizer->parsed->model.unknown ? TOKEN_UNKNOWN : type);
    }
    if (left_out)
        gguf_warn(export, "the model has no rows for %d of the added tokens, which are left out",
                  left_out);
    return CT_OK;
}

static ct_status index_texts(gguf_tokenizer *tokenizer) {
    for (int32_t token = 0; token < tokenizer->size; token++) {
        const char *text = gguf_token_text(tokenizer, token);
        const json_t *other = json_object_get(tokenizer->numbers, text);
        if (other)
            return ct_fail(CT_INVALID,
                           "tokens %d and %d are both \"%.60s\", which llama.cpp forbids",
                           (int)json_integer_value(other), token, text);
        json_object_set_new(tokenizer->numbers, text, json_integer(token));
    }
    return CT_OK;
}

/* ---- Merges ---- */

static int by_rank(const void *first, const void *second) {
    const merge_rule *a = first, *b = second;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static merge_rule *sorted_merges(const bpe_model *model, int64_t *count) {
    merge_rule *rules = ct_allocate((int64_t)model->merge_mask + 1, sizeof *rules);
    *count = 0;
    for (uint64_t slot = 0; slot <= model->merge_mask; slot++)
        if (model->merges[slot].rank)
            rules[(*count)++] = model->merges[slot];
    qsort(rules, *count, sizeof *rules, by_rank);
    return rules;
}

static void put_merges(gguf_header *header, const gguf_tokenizer *tokenizer) {
    int64_t count;
    CT_SCOPED merge_rule *rules = sorted_merges(&tokenizer->parsed->model, &count);
    gguf_start_strings(header, "tokenizer.ggml.merges", count);
    for (int64_t i = 0; i < count; i++) {
        CT_SCOPED char *pair = ct_format("%s %s", gguf_token_text(tokenizer, rules[i].left),
                                         gguf_token_text(tokenizer, rules[i].right));
        gguf_add_string(header, pair);
    }
}

static bool joins_two_tokens(const gguf_tokenizer *tokenizer, const char *text) {
    for (const char *cut = text + utf8_width(*text); *cut; cut += utf8_width(*cut))
        if (json_object_getn(tokenizer->numbers, text, cut - text) &&
            json_object_get(tokenizer->numbers, cut))
            return true;
    return false;
}

/* For the SentencePiece kind llama.cpp has no merges. It joins any two neighbours that spell a
 * token, the highest score first, so a token scores minus the rank of its first merge. */
static ct_status put_scores(gguf_header *header, const gguf_tokenizer *tokenizer) {
    int64_t count;
    CT_SCOPED merge_rule *rules = sorted_merges(&tokenizer->parsed->model, &count);
    CT_SCOPED float *scores = ct_allocate(tokenizer->size, sizeof *scores);
    for (int64_t i = count - 1; i >= 0; i--)
        scores[rules[i].merged] = (float)-rules[i].rank;
    for (int32_t token = 0; token < tokenizer->size; token++) {
        const char *text = gguf_token_text(tokenizer, token);
        if (tokenizer->types[token] == TOKEN_NORMAL && scores[token] == 0 &&
            joins_two_tokens(tokenizer, text))
            return ct_fail(CT_INVALID,
                           "llama.cpp would make the token \"%.60s\", to which no merge leads",
                           text);
    }
    gguf_put_numbers(header, "tokenizer.ggml.scores", GGUF_F32, scores, tokenizer->size);
    return CT_OK;
}

ct_status gguf_put_vocabulary(gguf_export *export, gguf_tokenizer *tokenizer) {
    gguf_header *header = &export->header;
    tokenizer->texts = json_array();
    tokenizer->numbers = json_object();
    tokenizer->types = ct_allocate(tokenizer->size, sizeof *tokenizer->types);
    for (int32_t token = 0; token < tokenizer->size; token++) {
        json_array_append_new(tokenizer->texts, json_sprintf("[PAD%d]", token));
        tokenizer->types[token] = TOKEN_UNUSED;
    }
    CT_TRY(define_ordinary(tokenizer));
    CT_TRY(define_added(export, tokenizer));
    CT_TRY(index_texts(tokenizer));

    gguf_start_strings(header, "tokenizer.ggml.tokens", tokenizer->size);
    for (int32_t token = 0; token < tokenizer->size; token++)
        gguf_add_string(header, gguf_token_text(tokenizer, token));
    gguf_put_numbers(header, "tokenizer.ggml.token_type", GGUF_I32, tokenizer->types,
                     tokenizer->size);
    if (!tokenizer->parsed->model.byte_level)
        return put_scores(header, tokenizer);
    put_merges(header, tokenizer);
    return CT_OK;
}
