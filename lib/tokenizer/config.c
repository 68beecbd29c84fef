/* What the configuration files say about special and added tokens, read as transformers reads it.
 * With an added_tokens_decoder, tokenizer_config.json has the last word. Without one, the older
 * special_tokens_map.json and added_tokens.json count. */
#include "lib/tokenizer/parts.h"

#include "lib/common/text.h"

#include <xxhash.h>

static const char *const named_specials[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

/* The added tokens of a tokenizer.json, as they are extended. */
typedef struct added_list {
    json_t *tokens, *by_text;
    const json_t *vocabulary;
    json_int_t size; /* one more than the largest token */
    json_t *changes; /* the tokens that were added or changed */
} added_list;

typedef struct numbered_token {
    json_int_t number;
    json_t *token;
} numbered_token;

static void count_token(added_list *list, const json_t *id) {
    list->size = ct_max(list->size, ct_min(json_integer_value(id), LARGEST_VOCABULARY) + 1);
}

static added_list open_list(json_t *json) {
    if (!json_is_array(json_object_get(json, "added_tokens")))
        json_object_set_new(json, "added_tokens", json_array());
    json_t *vocabulary = json_object_get(json_object_get(json, "model"), "vocab"), *value;
    added_list list = {.tokens = json_object_get(json, "added_tokens"),
                       .by_text = json_object(),
                       .vocabulary = vocabulary,
                       .changes = json_array()};
    const char *text;
    json_object_foreach (vocabulary, text, value) {
        count_token(&list, value);
    }
    for (size_t i = 0; i < json_array_size(list.tokens); i++) {
        json_t *token = json_array_get(list.tokens, i);
        json_object_set(list.by_text, json_span(json_object_get(token, "content")).text, token);
        count_token(&list, json_object_get(token, "id"));
    }
    return list;
}

/* A token is given as its text, or as an object with its text and flags. */
static json_t *content_of(json_t *given) {
    json_t *content = json_is_object(given) ? json_object_get(given, "content") : given;
    return json_string_length(content) > 0 ? content : NULL;
}

/* Just what decides how a token is matched. */
static json_t *flags_of(const json_t *token, bool special) {
    return json_pack("{sb sb sb sb}", "single_word", json_flag(token, "single_word", false),
                     "lstrip", json_flag(token, "lstrip", false), "rstrip",
                     json_flag(token, "rstrip", false), "normalized",
                     json_flag(token, "normalized", !special));
}

/* A new token takes its number in the vocabulary, else the next free one, whatever number the
 * configuration gives it. One that is there already stays as it is. */
static void add_if_new(added_list *list, json_t *given, bool special) {
    json_t *content = content_of(given);
    if (!content || json_object_get(list->by_text, json_string_value(content)))
        return;
    json_t *token = flags_of(given, special);
    json_t *id = json_object_get(list->vocabulary, json_string_value(content));
    json_object_set_new(token, "id", id ? json_incref(id) : json_integer(list->size++));
    json_object_set(token, "content", content);
    json_object_set_new(token, "special", json_boolean(special));
    json_object_set(list->by_text, json_string_value(content), token);
    json_array_append(list->changes, token);
    json_array_append_new(list->tokens, token);
}

static void add_or_change(added_list *list, json_t *given) {
    bool special = json_flag(given, "special", false);
    json_t *old = json_object_get(list->by_text, json_span(content_of(given)).text);
    if (!old) {
        add_if_new(list, given, special);
        return;
    }
    json_auto_t *had = flags_of(old, json_flag(old, "special", false));
    json_auto_t *wanted = flags_of(given, special);
    if (json_equal(had, wanted))
        return;
    json_object_update(old, wanted);
    json_array_append(list->changes, old);
}

static int by_number(const void *first, const void *second) {
    const numbered_token *a = first, *b = second;
    return (a->number > b->number) - (a->number < b->number);
}

/* `decoder` maps numbers, as text, to tokens. */
static void add_from_decoder(added_list *list, json_t *decoder) {
    int64_t count = 0;
    CT_SCOPED numbered_token *sorted =
        ct_allocate((int64_t)json_object_size(decoder) + 1, sizeof *sorted);
    const char *number;
    json_t *token;
    json_object_foreach (decoder, number, token) {
        sorted[count++] = (numbered_token){strtoll(number, NULL, 10), token};
    }
    qsort(sorted, count, sizeof *sorted, by_number);
    for (int64_t i = 0; i < count; i++)
        add_or_change(list, sorted[i].token);
}

/* The list of special tokens that have no name, or NULL. */
static json_t *extra_specials(const json_t *config) {
    json_t *extra = json_object_get(config, "extra_special_tokens");
    return json_is_array(extra) ? extra : json_object_get(config, "additional_special_tokens");
}

static bool has_text(json_t *token, const char *text) {
    return !strcmp(json_span(content_of(token)).text, text);
}

static bool is_special(const json_t *config, const char *text) {
    for (int i = 0; i < CT_COUNT(named_specials); i++)
        if (has_text(json_object_get(config, named_specials[i]), text))
            return true;
    const json_t *extra = extra_specials(config);
    for (size_t i = 0; i < json_array_size(extra); i++)
        if (has_text(json_array_get(extra, i), text))
            return true;
    return false;
}

/* added_tokens.json maps texts to numbers. */
static json_t *decoder_of_old_file(const added_list *list, json_t *added, const json_t *config) {
    json_t *decoder = json_object(), *id;
    const char *text;
    json_object_foreach (added, text, id) {
        CT_SCOPED char *number = ct_format("%lld", (long long)json_integer_value(id));
        if (!json_object_get(list->by_text, text))
            json_object_set_new(
                decoder, number,
                json_pack("{ss sb}", "content", text, "special", is_special(config, text)));
    }
    return decoder;
}

static bool names_a_token(const char *key) { return text_ends_with(key, "_token"); }

static void add_specials(added_list *list, json_t *config) {
    for (int i = 0; i < CT_COUNT(named_specials); i++)
        add_if_new(list, json_object_get(config, named_specials[i]), true);
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        if (names_a_token(key))
            add_if_new(list, value, true);
    }
    json_object_foreach (json_object_get(config, "extra_special_tokens"), key, value) {
        add_if_new(list, value, true);
    }
    const json_t *extra = extra_specials(config);
    for (size_t i = 0; i < json_array_size(extra); i++)
        add_if_new(list, json_array_get(extra, i), true);
}

/* Other programs look for added tokens in the configuration's list, if it has one. */
static void list_in_decoder(json_t *config, const json_t *token) {
    CT_SCOPED char *number =
        ct_format("%lld", (long long)json_integer_value(json_object_get(token, "id")));
    json_t *entry = json_deep_copy(token);
    json_object_del(entry, "id");
    json_object_set_new(json_object_get(config, "added_tokens_decoder"), number, entry);
}

/* No normalizer changes one, since llama.cpp looks for an added token's very text. */
static void add_extra(added_list *list, text_tokenizer *tokenizer, const json_t *texts,
                      bool special) {
    for (size_t i = 0; i < json_array_size(texts); i++) {
        json_t *text = json_array_get(texts, i);
        json_auto_t *given = json_pack("{sO sb}", "content", text, "normalized", false);
        add_if_new(list, given, special);
        const json_t *token = json_object_get(list->by_text, json_string_value(text));
        tokenizer->extra_size =
            ct_max(tokenizer->extra_size, json_integer_value(json_object_get(token, "id")) + 1);
    }
}

static bool add_extra_tokens(added_list *list, text_tokenizer *tokenizer) {
    size_t before = json_array_size(list->changes);
    add_extra(list, tokenizer, tokenizer->extra.special, true);
    add_extra(list, tokenizer, tokenizer->extra.ordinary, false);
    tokenizer->least_size = ct_max(tokenizer->least_size, tokenizer->extra_size);
    for (size_t i = before; i < json_array_size(list->changes); i++)
        list_in_decoder(tokenizer->config, json_array_get(list->changes, i));
    return json_array_size(list->changes) > before;
}

static void copy_unless_null(json_t *to, json_t *from) {
    const char *key;
    json_t *value;
    json_object_foreach (from, key, value) {
        if (!json_is_null(value))
            json_object_set(to, key, value);
    }
}

static void reduce_tokens_to_texts(json_t *config) {
    for (void *member = json_object_iter(config); member;
         member = json_object_iter_next(config, member)) {
        json_t *content = json_object_get(json_object_iter_value(member), "content");
        if (json_is_string(content))
            json_object_iter_set(config, member, content);
    }
}

bool config_apply(text_tokenizer *tokenizer, json_t *specials, json_t *added, json_t *json) {
    json_t *config = tokenizer->config, *stored = tokenizer->stored_config;
    json_t *decoder = json_object_get(stored, "added_tokens_decoder");
    copy_unless_null(config, decoder ? specials : stored);
    copy_unless_null(config, decoder ? stored : specials);

    added_list list = open_list(json);
    tokenizer->least_size = list.size;
    json_auto_t *older = decoder_of_old_file(&list, added, config);
    add_from_decoder(&list, decoder ? decoder : older);
    add_specials(&list, config);
    bool extended = add_extra_tokens(&list, tokenizer);
    reduce_tokens_to_texts(config);
    if (json_array_size(list.changes) > 0) {
        CT_SCOPED char *changes = json_dumps(list.changes, JSON_COMPACT | JSON_SORT_KEYS);
        tokenizer->fingerprint =
            XXH3_64bits_withSeed(changes, strlen(changes), tokenizer->fingerprint);
        tokenizer->needs_saving = true;
    }
    json_decref(list.by_text);
    json_decref(list.changes);
    return extended;
}

json_t *tokenizer_named_tokens(const text_tokenizer *tokenizer) {
    json_t *tokens = json_object(), *text;
    const char *name;
    json_object_foreach (tokenizer->config, name, text) {
        if (json_is_string(text) && names_a_token(name))
            json_object_set(tokens, name, text);
    }
    json_object_update_missing(tokens, json_object_get(tokenizer->config, "extra_special_tokens"));
    return tokens;
}

json_t *tokenizer_config_to_save(const text_tokenizer *tokenizer, const char *chat_template) {
    json_t *config = json_copy(tokenizer->config), *value;
    const char *key;
    /* A token keeps the flags that it was given. */
    json_object_foreach (tokenizer->stored_config, key, value) {
        if (json_is_object(value) && json_equal(content_of(value), json_object_get(config, key)))
            json_object_set(config, key, value);
    }
    if (chat_template || json_object_size(tokenizer->templates) > 0)
        json_object_set_new(config, "chat_template", templates_to_save(tokenizer, chat_template));
    return config;
}

bool tokenizer_needs_saving(const text_tokenizer *tokenizer) { return tokenizer->needs_saving; }
