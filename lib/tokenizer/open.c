/* A tokenizer's files. */
#include "lib/common/text.h"
#include "lib/common/tokenizer_files.h"
#include "lib/tokenizer/parts.h"

#include <ctrain/storage.h>
#include <xxhash.h>

static const char *const known_stops[] = {TOKENIZER_KNOWN_STOPS};

/* Returns whether there were any. */
static bool hide_nuls(char *text) {
    if (!strstr(text, "\\u0000") || strstr(text, NUL_STAND_IN) ||
        strcasestr(text, NUL_STAND_IN_ESCAPE))
        return false;
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (strncmp(at, "\\u0000", 6) == 0)
            memcpy(at, NUL_STAND_IN_ESCAPE, sizeof NUL_STAND_IN_ESCAPE - 1);
    return true;
}

/* The text of a tokenizer.json that was read, with any NULs back in place. The caller frees it. */
static char *write_out(const json_t *json, bool hidden_nuls) {
    char *text = json_dumps(json, JSON_COMPACT);
    if (!hidden_nuls)
        return text;
    text_buffer restored = {0};
    replace_all(span_of(text), span_of(NUL_STAND_IN), span_of("\\u0000"), &restored);
    free(text);
    return restored.bytes;
}

static ct_status parse_object(const char *url, const char *text, int64_t bytes, json_t **json) {
    int skipped = text_mark_length(text);
    json_error_t error;
    *json = json_loadb(text + skipped, bytes - skipped, JSON_ALLOW_NUL, &error);
    /* transformers writes 10^30 for "no longest input". */
    if (!*json && json_error_code(&error) == json_error_numeric_overflow)
        *json = json_loadb(text + skipped, bytes - skipped,
                           JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (json_is_object(*json))
        return CT_OK;
    if (strncmp(text, "version https://git-lfs", 23) == 0)
        return ct_fail(CT_INVALID, "%s is a Git LFS pointer; run git lfs pull", url);
    if (*json)
        return ct_fail(CT_INVALID, "%s is not a JSON object", url);
    return ct_fail(CT_INVALID, "%s:%d: not valid JSON: %s", url, error.line, error.text);
}

/* Leaves `*text` NULL if there is no such file. */
static ct_status read_beside(const text_tokenizer *tokenizer, const char *name, char **text,
                             int64_t *bytes) {
    CT_SCOPED char *url = ct_format("%s/%s", tokenizer->folder, name);
    ct_status status = ct_storage_read(url, text, bytes);
    if (status != CT_OK)
        *text = NULL;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status read_json_beside(const text_tokenizer *tokenizer, const char *name,
                                  json_t **json) {
    CT_SCOPED char *text = NULL;
    CT_SCOPED char *url = ct_format("%s/%s", tokenizer->folder, name);
    int64_t bytes;
    CT_TRY(read_beside(tokenizer, name, &text, &bytes));
    return text ? parse_object(url, text, bytes, json) : CT_OK;
}

/* Also puts the tokens that the configuration adds among those of `json`, the tokenizer.json. */
static ct_status load_config(text_tokenizer *tokenizer, json_t *json) {
    json_auto_t *specials = NULL, *added = NULL;
    CT_TRY(read_json_beside(tokenizer, "special_tokens_map.json", &specials));
    CT_TRY(read_json_beside(tokenizer, "tokenizer_config.json", &tokenizer->stored_config));
    CT_TRY(read_json_beside(tokenizer, "added_tokens.json", &added));
    if (config_apply(tokenizer, specials, added, json))
        tokenizer->extended_json = write_out(json, tokenizer->model.hidden_nuls);
    return templates_load(tokenizer);
}

static ct_status find_stops(text_tokenizer *tokenizer) {
    const char *eos = json_string_value(json_object_get(tokenizer->config, "eos_token"));
    if (eos && tokenizer_find(tokenizer, eos) != NO_TOKEN)
        token_list_add(&tokenizer->stops, tokenizer_find(tokenizer, eos));
    for (int i = 0; i < CT_COUNT(known_stops); i++)
        if (json_object_get(tokenizer->added_by_text, known_stops[i]))
            token_list_add(&tokenizer->stops, tokenizer_find(tokenizer, known_stops[i]));
    tokenizer->eos = tokenizer->stops.count > 0 ? tokenizer->stops.ids[0] : NO_TOKEN;
    CT_TRY(read_json_beside(tokenizer, "generation_config.json", &tokenizer->generation));
    const json_t *listed = json_object_get(tokenizer->generation, "eos_token_id");
    for (size_t i = 0; i == 0 || i < json_array_size(listed); i++) {
        const json_t *token = json_is_array(listed) ? json_array_get(listed, i) : listed;
        if (json_is_integer(token))
            token_list_add(&tokenizer->stops, (int32_t)json_integer_value(token));
    }
    return CT_OK;
}

/* `buffers` has one for each step of the normalizer, and one more. */
static ct_status add_token(text_tokenizer *tokenizer, const json_t *json, text_buffer *buffers) {
    span text = bpe_restore(&tokenizer->model, json_span(json_object_get(json, "content")),
                            &buffers[MOST_STEPS]);
    json_t *id = json_object_get(json, "id");
    bool special = json_flag(json, "special", false);
    CT_TRY(bpe_define(&tokenizer->model, id, text, special));
    json_object_setn(tokenizer->added_by_text, text.text, text.length, id);
    added_token token = {.token = (int32_t)json_integer_value(id),
                         .single_word = json_flag(json, "single_word", false),
                         .strip_left = json_flag(json, "lstrip", false),
                         .strip_right = json_flag(json, "rstrip", false)};
    if (json_flag(json, "normalized", !special))
        added_insert(&tokenizer->added_normalized, normalize(tokenizer, text, PLACE_START, buffers),
                     token);
    else
        added_insert(&tokenizer->added_raw, text, token);
    return CT_OK;
}

static ct_status load_parts(text_tokenizer *tokenizer, const json_t *json) {
    const json_t *model = json_object_get(json, "model");
    CT_TRY(bpe_check_supported(model));
    CT_TRY(pipeline_load(tokenizer, json));
    CT_TRY(bpe_load(&tokenizer->model, model));
    const json_t *added = json_object_get(json, "added_tokens");
    text_buffer buffers[MOST_STEPS + 1] = {0};
    ct_status status = CT_OK;
    for (size_t i = 0; status == CT_OK && i < json_array_size(added); i++)
        status = add_token(tokenizer, json_array_get(added, i), buffers);
    for (int i = 0; i < CT_COUNT(buffers); i++)
        free(buffers[i].bytes);
    const token_list *sides[] = {&tokenizer->prefix, &tokenizer->suffix};
    for (int side = 0; side < CT_COUNT(sides); side++)
        for (int64_t i = 0; status == CT_OK && i < sides[side]->count; i++)
            if (sides[side]->ids[i] >= tokenizer->model.size)
                status = ct_fail(CT_INVALID, "the post-processor adds token %d, which it lacks",
                                 sides[side]->ids[i]);
    return status;
}

#define CONVERSION                                                     \
    "transformers makes a tokenizer.json from other tokenizer files: " \
    "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"

static ct_status read_main_file(text_tokenizer *tokenizer, const char *url, char **text,
                                int64_t *bytes) {
    tokenizer->folder = text_without_slashes(url);
    ct_status status = ct_storage_read(tokenizer->folder, text, bytes);
    if (status == CT_OK) {
        const char *slash = strrchr(tokenizer->folder, '/');
        tokenizer->file = tokenizer->folder;
        tokenizer->folder =
            slash ? ct_format("%.*s", (int)(slash - tokenizer->file), url) : ct_format(".");
        const char *extension = strrchr(tokenizer->file, '.');
        if (extension && strcmp(extension, ".model") == 0)
            return ct_fail(CT_INVALID, "%s is a SentencePiece or tiktoken file; " CONVERSION, url);
    }
    if (status != CT_NOT_FOUND)
        return status;
    tokenizer->file = ct_format("%s/tokenizer.json", tokenizer->folder);
    status = ct_storage_read(tokenizer->file, text, bytes);
    if (status != CT_NOT_FOUND)
        return status;
    /* A model that has a tokenizer of another kind must not pass for one that has none. */
    static const char *const others[] = {"tokenizer.model", "merges.txt", "tekken.json"};
    for (int i = 0; i < CT_COUNT(others); i++) {
        CT_SCOPED char *other = NULL;
        CT_TRY(read_beside(tokenizer, others[i], &other, bytes));
        if (other)
            return ct_fail(CT_INVALID, "%s has only %s; " CONVERSION, url, others[i]);
    }
    return ct_fail(CT_NOT_FOUND, "%s is neither a tokenizer.json nor a folder with one%s", url,
                   ct_is_url(url) ? "" : " (for one on the Hub, write hf://owner/name)");
}

/* Templates print these by name, and a configuration may leave them to its class's defaults. */
static void name_if_absent(text_tokenizer *tokenizer, const char *key, int32_t token) {
    if (token == NO_TOKEN || json_is_string(json_object_get(tokenizer->config, key)))
        return;
    span text = bpe_text(&tokenizer->model, token);
    json_object_set_new(tokenizer->config, key, json_stringn(text.text, text.length));
    tokenizer->needs_saving |= token != tokenizer->eos;
}

static ct_status load(text_tokenizer *tokenizer, const char *url) {
    CT_SCOPED char *text = NULL;
    json_auto_t *json = NULL;
    int64_t bytes;
    CT_TRY(read_main_file(tokenizer, url, &text, &bytes));
    tokenizer->fingerprint = XXH3_64bits(text, bytes);
    tokenizer->model.hidden_nuls = hide_nuls(text);
    CT_TRY(parse_object(tokenizer->file, text, bytes, &json));
    CT_TRY(load_config(tokenizer, json));
    if (load_parts(tokenizer, json) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s", tokenizer->file);
    json_object_del(json, "model");
    tokenizer->parts = json_incref(json);
    CT_TRY(find_stops(tokenizer));
    name_if_absent(tokenizer, "eos_token", tokenizer->eos);
    name_if_absent(tokenizer, "bos_token",
                   tokenizer->prefix.count == 1 ? tokenizer->prefix.ids[0] : NO_TOKEN);
    return CT_OK;
}

ct_status tokenizer_open(const char *url, text_tokenizer **tokenizer) {
    return tokenizer_open_extended(url, &(extra_tokens){0}, tokenizer);
}

ct_status tokenizer_open_extended(const char *url, const extra_tokens *extra,
                                  text_tokenizer **tokenizer) {
    *tokenizer = ct_allocate(1, sizeof **tokenizer);
    (*tokenizer)->extra = (extra_tokens){json_incref(extra->special), json_incref(extra->ordinary)};
    (*tokenizer)->added_by_text = json_object();
    (*tokenizer)->config = json_object();
    ct_status status = load(*tokenizer, url);
    if (status != CT_OK) {
        tokenizer_close(*tokenizer);
        *tokenizer = NULL;
    }
    return status;
}

void tokenizer_close(text_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    bpe_free(&tokenizer->model);
    step_list_free(&tokenizer->normalizer);
    step_list_free(&tokenizer->splitter);
    json_decref(tokenizer->added_by_text);
    json_decref(tokenizer->config);
    json_decref(tokenizer->stored_config);
    json_decref(tokenizer->generation);
    json_decref(tokenizer->templates);
    json_decref(tokenizer->parts);
    json_decref(tokenizer->extra.special);
    json_decref(tokenizer->extra.ordinary);
    free(tokenizer->extended_json);
    free(tokenizer->added_raw.nodes);
    free(tokenizer->added_normalized.nodes);
    free(tokenizer->prefix.ids);
    free(tokenizer->suffix.ids);
    free(tokenizer->stops.ids);
    free(tokenizer->decoding.space);
    free(tokenizer->file);
    free(tokenizer->folder);
    free(tokenizer);
}

int32_t tokenizer_find(const text_tokenizer *tokenizer, const char *text) {
    const json_t *added = json_object_get(tokenizer->added_by_text, text);
    return added ? (int32_t)json_integer_value(added) : bpe_find(&tokenizer->model, span_of(text));
}

bool tokenizer_has_extra(const text_tokenizer *tokenizer, const char *text) {
    for (size_t i = 0; i < json_array_size(tokenizer->extra.special); i++)
        if (strcmp(json_string_value(json_array_get(tokenizer->extra.special, i)), text) == 0)
            return true;
    return false;
}

bool tokenizer_stops(const text_tokenizer *tokenizer, int32_t token) {
    for (int64_t i = 0; i < tokenizer->stops.count; i++)
        if (tokenizer->stops.ids[i] == token)
            return true;
    return false;
}

bool tokenizer_prepends(const text_tokenizer *tokenizer, int32_t token) {
    return tokenizer->prefix.count > 0 && tokenizer->prefix.ids[0] == token;
}

bool tokenizer_appends(const text_tokenizer *tokenizer, int32_t token) {
    const token_list *suffix = &tokenizer->suffix;
    return suffix->count > 0 && suffix->ids[suffix->count - 1] == token;
}

int64_t tokenizer_size(const text_tokenizer *tokenizer) { return tokenizer->model.size; }
int64_t tokenizer_least_size(const text_tokenizer *tokenizer) { return tokenizer->least_size; }

int64_t tokenizer_text_size(const text_tokenizer *tokenizer) {
    int64_t size = tokenizer->least_size, least = ct_max(tokenizer->extra_size, tokenizer->eos + 1);
    while (size > least && tokenizer->model.entries[size - 1].special)
        size--;
    return size;
}

int64_t tokenizer_extra_size(const text_tokenizer *tokenizer) { return tokenizer->extra_size; }
int32_t tokenizer_eos(const text_tokenizer *tokenizer) { return tokenizer->eos; }
const char *tokenizer_file(const text_tokenizer *tokenizer) { return tokenizer->file; }
const char *tokenizer_folder(const text_tokenizer *tokenizer) { return tokenizer->folder; }
const json_t *tokenizer_config(const text_tokenizer *tokenizer) { return tokenizer->config; }
const json_t *tokenizer_generation(const text_tokenizer *tokenizer) {
    return tokenizer->generation;
}
const char *tokenizer_extended_json(const text_tokenizer *tokenizer) {
    return tokenizer->extended_json;
}
uint64_t tokenizer_fingerprint(const text_tokenizer *tokenizer) { return tokenizer->fingerprint; }
