#include "core/stored/tokenizer.h"

#include "lib/common/text.h"
#include "lib/common/tokenizer_files.h"

#include <stdlib.h>
#include <string.h>

static const char *const known_stops[] = {TOKENIZER_KNOWN_STOPS};

/* By their texts. Only that member is parsed, as the whole file may have tens of megabytes. */
static json_t *added_tokens_of(const char *tokenizer) {
    static const char key[] = "\"added_tokens\"";
    json_t *numbers = json_object();
    for (const char *at = tokenizer; !json_object_size(numbers) && (at = strstr(at, key));) {
        at += strlen(key);
        at += strspn(at, ": \t\r\n");
        json_auto_t *list = json_loads(at, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
        for (size_t i = 0; i < json_array_size(list); i++) {
            const json_t *token = json_array_get(list, i);
            json_object_set(numbers, json_string_value(json_object_get(token, "content")),
                            json_object_get(token, "id"));
        }
    }
    return numbers;
}

/* NULL if it is no added token. */
static const char *text_of_added(const ct_companions *all, const json_t *number) {
    const char *text;
    json_t *added;
    json_object_foreach (all->added, text, added) {
        if (json_equal(added, number))
            return text;
    }
    return NULL;
}

/* ---- The special tokens ---- */

/* A token is given as its text, or as an object with its text and flags. */
static const char *text_in(const json_t *config, const char *key) {
    const json_t *token = json_object_get(config, key);
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* The older special_tokens_map.json comes first unless there is an added_tokens_decoder. */
static const char *special_text(const json_t *config, const json_t *map, const char *key) {
    const char *newer = text_in(config, key), *older = text_in(map, key);
    return older && (!newer || !json_object_get(config, "added_tokens_decoder")) ? older : newer;
}

static json_t *first_generation_stop(const ct_companions *all) {
    json_auto_t *generation = ct_companion_parse(all, "generation_config.json");
    json_t *stop = json_object_get(generation, "eos_token_id");
    if (json_is_array(stop))
        stop = json_array_get(stop, 0);
    return json_is_integer(stop) ? json_incref(stop) : NULL;
}

void ct_tokenizer_find_ends(ct_companions *all) {
    const ct_companion *file = ct_companion_find(all, "tokenizer.json");
    if (!file)
        return;
    json_auto_t *config = ct_companion_parse(all, "tokenizer_config.json");
    json_auto_t *map = ct_companion_parse(all, "special_tokens_map.json");
    all->added = added_tokens_of(file->data);
    const char *eos = special_text(config, map, "eos_token");
    for (int i = 0; !eos && i < CT_COUNT(known_stops); i++)
        if (json_object_get(all->added, known_stops[i]))
            eos = known_stops[i];
    all->bos = json_incref(json_object_get(all->added, special_text(config, map, "bos_token")));
    all->eos = json_incref(json_object_get(all->added, eos));
    if (!all->eos)
        all->eos = first_generation_stop(all);
}

/* One token, a list or nothing, as a new list. */
static json_t *as_list(json_t *tokens) {
    json_t *list = json_array();
    if (json_is_integer(tokens))
        json_array_append(list, tokens);
    json_array_extend(list, tokens);
    return list;
}

/* Returns whether `config` changed. */
static bool list_token(const ct_companions *all, json_t *config, const char *key, json_t *token,
                       bool keeps_any) {
    json_auto_t *old = as_list(json_object_get(config, key));
    json_auto_t *kept = json_array();
    for (size_t i = 0; i < json_array_size(old); i++) {
        json_t *other = json_array_get(old, i);
        if (json_equal(other, token))
            return false;
        if (keeps_any || text_of_added(all, other))
            json_array_append(kept, other);
    }
    json_array_append(kept, token);
    json_object_set(config, key, json_array_size(kept) > 1 ? kept : token);
    return true;
}

void ct_tokenizer_name_token(const ct_companions *all, json_t *config, const char *key,
                             json_t *token) {
    if (!token)
        return;
    /* Only the end may be a list. */
    if (!strcmp(key, "eos_token_id"))
        list_token(all, config, key, token, false);
    else if (!text_of_added(all, json_object_get(config, key)))
        json_object_set(config, key, token);
}

/* A new list. */
static json_t *stops_of(const ct_companions *all) {
    json_auto_t *generation = ct_companion_parse(all, "generation_config.json");
    json_t *stops = as_list(json_object_get(generation, "eos_token_id"));
    json_array_append(stops, all->eos);
    return stops;
}

static bool lists(const json_t *list, const json_t *token) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), token))
            return true;
    return false;
}

char *ct_tokenizer_new_stop(const ct_companions *all, const char *folder,
                            json_t *configured_stops) {
    ct_companions own = {0};
    bool read = folder && ct_companions_read(NULL, folder, &own) == CT_OK;
    json_auto_t *known = stops_of(&own), *wanted = stops_of(all);
    json_auto_t *configured = as_list(configured_stops);
    ct_companions_free(&own);
    for (size_t i = 0; read && i < json_array_size(wanted); i++) {
        const json_t *stop = json_array_get(wanted, i);
        if (!lists(known, stop) && !lists(configured, stop) && text_of_added(all, stop))
            return ct_format("%s", text_of_added(all, stop));
    }
    return NULL;
}

/* ---- The tokenizer's class ---- */

static void name_if_absent(json_t *config, const json_t *map, const char *key, const char *text) {
    const char *named = special_text(config, map, key);
    if (!text_in(config, key) && (named || text))
        json_object_set_new(config, key, json_string(named ? named : text));
}

/* Most of transformers' classes build a pipeline of their own around the file's vocabulary. The
 * plain class does not, but also lacks their defaults. */
static void pin_class(ct_companions *all) {
    static const char *const overriding_keys[] = {"auto_map", "fix_mistral_regex",
                                                  "split_special_tokens"};
    json_auto_t *config = ct_companion_parse(all, "tokenizer_config.json");
    json_auto_t *map = ct_companion_parse(all, "special_tokens_map.json");
    if (!config)
        config = json_object();
    const char *class = json_string_value(json_object_get(config, "tokenizer_class"));
    json_auto_t *defaults =
        json_pack("{s[ss]}", "model_input_names", "input_ids", "attention_mask");
    if (class && strstr(class, "Llama"))
        json_object_set_new(defaults, "padding_side", json_string("left"));
    json_object_update_missing(config, defaults);
    name_if_absent(config, map, "bos_token", NULL);
    name_if_absent(config, map, "eos_token", text_of_added(all, all->eos));
    json_object_set_new(config, "tokenizer_class", json_string("PreTrainedTokenizerFast"));
    for (int i = 0; i < CT_COUNT(overriding_keys); i++)
        json_object_del(config, overriding_keys[i]);
    ct_companion_put(all, "tokenizer_config.json", config);
}

void ct_tokenizer_pin(ct_companions *all, bool borrowed) {
    if (!all->added)
        return;
    pin_class(all);
    json_auto_t *generation = ct_companion_parse(all, "generation_config.json");
    if (generation && all->eos && list_token(all, generation, "eos_token_id", all->eos, !borrowed))
        ct_companion_put(all, "generation_config.json", generation);
}

void ct_tokenizer_warn_if_overruled(const ct_companions *all, const json_t *config) {
    static const char qwen2_split[] = "[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}| ?";
    const char *type = json_string_value(json_object_get(config, "model_type"));
    const ct_companion *file = ct_companion_find(all, "tokenizer.json");
    if (!all->made_the_data || !file || !type || strcmp(type, "qwen2") != 0)
        return;
    if (!strstr(file->data, qwen2_split) || !strstr(file->data, "\"NFC\""))
        ct_warn("AutoTokenizer splits text in Qwen2's way for every qwen2 model, and this "
                "tokenizer does not; load it with PreTrainedTokenizerFast.from_pretrained");
}

/* ---- Comparing ---- */

static bool added_tokens_agree(json_t *first, json_t *second) {
    bool first_is_shorter = json_object_size(first) <= json_object_size(second);
    json_t *fewer = first_is_shorter ? first : second, *more = first_is_shorter ? second : first;
    const char *text;
    json_t *number;
    json_object_foreach (fewer, text, number) {
        if (!json_equal(number, json_object_get(more, text)))
            return false;
    }
    return true;
}

static const json_t *vocabulary_of(const json_t *tokenizer) {
    return json_object_get(json_object_get(tokenizer, "model"), "vocab");
}

/* Those of tokenizer.json, and those to which the files beside it give numbers. */
static json_t *all_added_tokens(const ct_companions *all) {
    json_t *numbers = added_tokens_of(ct_companion_find(all, "tokenizer.json")->data), *token;
    json_auto_t *config = ct_companion_parse(all, "tokenizer_config.json");
    json_t *decoder = json_object_get(config, "added_tokens_decoder");
    json_auto_t *configured =
        decoder ? json_object() : ct_companion_parse(all, "added_tokens.json");
    const char *number;
    json_object_foreach (decoder, number, token) {
        json_object_set_new(configured, json_string_value(json_object_get(token, "content")),
                            json_integer(strtoll(number, NULL, 10)));
    }
    json_object_update_missing(numbers, configured);
    return numbers;
}

bool ct_tokenizers_agree(const ct_companions *first, const ct_companions *second) {
    json_auto_t *first_added = all_added_tokens(first);
    json_auto_t *second_added = all_added_tokens(second);
    if (!added_tokens_agree(first_added, second_added))
        return false;
    const char *first_text = ct_companion_find(first, "tokenizer.json")->data;
    const char *second_text = ct_companion_find(second, "tokenizer.json")->data;
    if (!strcmp(first_text, second_text))
        return true;
    json_auto_t *a = json_loads(first_text + text_mark_length(first_text), JSON_ALLOW_NUL, NULL);
    json_auto_t *b = json_loads(second_text + text_mark_length(second_text), JSON_ALLOW_NUL, NULL);
    return json_equal(vocabulary_of(a), vocabulary_of(b));
}
