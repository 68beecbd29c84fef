/* Reads a BPE model's tokens and merges. */
#include "lib/tokenizer/parts.h"

#include <stdio.h>
#include <xxhash.h>

/* Byte-level BPE spells each byte as one character: printable ones as themselves, and the others,
 * in order, from U+0100 on. Returns the byte, or -1. */
static int byte_spelled_as(int32_t point) {
    if ((point >= '!' && point <= '~') || (point >= 0xA1 && point <= 0xFF && point != 0xAD))
        return point;
    if (point >= 0x100 && point <= 0x120)
        return point - 0x100;
    if (point >= 0x121 && point <= 0x142)
        return point - 0x121 + 0x7F;
    return point == 0x143 ? 0xAD : -1;
}

static bool unspell(span text, text_buffer *raw) {
    raw->length = 0;
    char *to = text_reserve(raw, text.length);
    for (int64_t i = 0; i < text.length; i += utf8_width(text.text[i])) {
        int byte = byte_spelled_as(utf8_point(text.text + i));
        if (byte < 0)
            return false;
        to[raw->length++] = (char)byte;
    }
    return true;
}

span bpe_restore(const bpe_model *model, span text, text_buffer *buffer) {
    return model->hidden_nuls ? replace_all(text, span_of(NUL_STAND_IN), (span){"", 1}, buffer)
                              : text;
}

static int32_t *text_slot(const bpe_model *model, span text) {
    for (uint64_t slot = XXH3_64bits(text.text, text.length);; slot++) {
        int32_t *held = &model->by_text[slot & model->text_mask];
        if (*held == 0 || (model->entries[*held - 1].length == text.length &&
                           span_starts_with(bpe_text(model, *held - 1), text)))
            return held;
    }
}

int32_t bpe_find(const bpe_model *model, span text) { return *text_slot(model, text) - 1; }

ct_status bpe_define(bpe_model *model, const json_t *token, span text, bool special) {
    json_int_t id = json_is_integer(token) ? json_integer_value(token) : -1;
    if (id < 0 || id >= LARGEST_VOCABULARY)
        return ct_fail(CT_INVALID, "a token's number is not an integer from 0 to %d",
                       LARGEST_VOCABULARY - 1);
    model->entries =
        buffer_fit(model->entries, model->size, id, &model->capacity, sizeof *model->entries);
    model->size = ct_max(model->size, id + 1);
    token_entry *entry = &model->entries[id];
    entry->special = special;
    if (entry->length == 0) {
        entry->offset = model->bytes.length;
        entry->length = (int32_t)text.length;
        text_append(&model->bytes, text.text, text.length);
    }
    return CT_OK;
}

/* For a table that stays under half full. */
static uint64_t table_mask(size_t entries) {
    uint64_t slots = 16;
    while (slots < 2 * entries)
        slots *= 2;
    return slots - 1;
}

static ct_status load_tokens(bpe_model *model, json_t *vocabulary) {
    model->text_mask = table_mask(json_object_size(vocabulary));
    model->by_text = ct_allocate((int64_t)model->text_mask + 1, sizeof *model->by_text);
    text_buffer raw = {0};
    ct_status status = CT_OK;
    for (void *member = json_object_iter(vocabulary); member && status == CT_OK;
         member = json_object_iter_next(vocabulary, member)) {
        span text = {json_object_iter_key(member), (int64_t)json_object_iter_key_len(member)};
        const json_t *token = json_object_iter_value(member);
        bool reachable = !model->byte_level || unspell(text, &raw);
        if (model->byte_level && reachable)
            text = (span){raw.bytes, raw.length};
        else
            text = bpe_restore(model, text, &raw);
        status = bpe_define(model, token, text, false);
        if (status == CT_OK && reachable)
            *text_slot(model, text) = (int32_t)json_integer_value(token) + 1;
    }
    free(raw.bytes);
    return status;
}

static int32_t token_spelled(const json_t *vocabulary, span text) {
    const json_t *token = json_object_getn(vocabulary, text.text, text.length);
    return token ? (int32_t)json_integer_value(token) : NO_TOKEN;
}

/* Older files write a merge as "left right", and newer ones as a pair. */
static void read_pair(const json_t *merge, span *left, span *right) {
    span joined = json_span(merge);
    const char *space = memchr(joined.text, ' ', joined.length);
    *left = space ? span_part(joined, 0, space - joined.text) : json_span(json_array_get(merge, 0));
    *right = space ? span_part(joined, left->length + 1, joined.length)
                   : json_span(json_array_get(merge, 1));
}

static bool add_merge(bpe_model *model, const json_t *vocabulary, const json_t *merge, int32_t rank,
                      text_buffer *joined) {
    span left, right, mark = span_of(SPACE_MARK);
    read_pair(merge, &left, &right);
    joined->length = 0;
    text_append(joined, left.text, left.length);
    text_append(joined, right.text, right.length);
    merge_rule rule = {token_spelled(vocabulary, left), token_spelled(vocabulary, right), rank,
                       token_spelled(vocabulary, (span){joined->bytes, joined->length})};
    if (rule.left == NO_TOKEN || rule.right == NO_TOKEN || rule.merged == NO_TOKEN)
        return span_starts_with(json_span(merge), span_of("#version"));
    *bpe_rule(model, rule.left, rule.right) = rule;
    span last = span_part(left, ct_max(0, left.length - mark.length), left.length);
    if (span_starts_with(right, mark) && !span_starts_with(last, mark))
        model->marks_start_words = false;
    return true;
}

static ct_status load_merges(bpe_model *model, const json_t *vocabulary, const json_t *merges) {
    size_t count = json_array_size(merges), done = 0;
    model->merge_mask = table_mask(count);
    model->merges = ct_allocate((int64_t)model->merge_mask + 1, sizeof *model->merges);
    model->marks_start_words = !model->byte_level && !model->ignore_merges &&
                               bpe_find(model, span_of(SPACE_MARK)) != NO_TOKEN;
    text_buffer joined = {0};
    while (done < count &&
           add_merge(model, vocabulary, json_array_get(merges, done), (int32_t)done + 1, &joined))
        done++;
    free(joined.bytes);
    if (done < count)
        return ct_fail(CT_INVALID, "merge %zu is not two tokens that join to a third", done + 1);
    return CT_OK;
}

static ct_status find_byte_tokens(bpe_model *model, bool fallback) {
    for (int byte = 0; byte < 256; byte++) {
        char name[8] = {(char)byte};
        span text = {name, model->byte_level ? 1 : snprintf(name, sizeof name, "<0x%02X>", byte)};
        model->byte_tokens[byte] = model->byte_level || fallback ? bpe_find(model, text) : NO_TOKEN;
        if (model->byte_level && fallback && model->byte_tokens[byte] == NO_TOKEN)
            return ct_fail(CT_INVALID, "byte_fallback under ByteLevel is not supported");
    }
    return CT_OK;
}

ct_status bpe_check_supported(const json_t *json) {
    const char *type = json_string_value(json_object_get(json, "type"));
    const json_t *vocabulary = json_object_get(json, "vocab");
    if (!type && json_is_array(vocabulary))
        type = "Unigram";
    if (!type && json_object_get(json, "max_input_chars_per_word"))
        type = "WordPiece";
    if (type && strcmp(type, "BPE") != 0)
        return ct_fail(CT_INVALID, "the model %.40s is not supported, only BPE", type);
    if (json_object_size(vocabulary) == 0 || !json_is_array(json_object_get(json, "merges")))
        return ct_fail(CT_INVALID, "has no BPE model with a vocab and merges");
    if (json_number_value(json_object_get(json, "dropout")) != 0)
        return ct_fail(CT_INVALID, "BPE dropout is not supported");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int i = 0; i < CT_COUNT(affixes); i++)
        if (json_span(json_object_get(json, affixes[i])).length > 0)
            return ct_fail(CT_INVALID, "BPE's %s is not supported", affixes[i]);
    return CT_OK;
}

ct_status bpe_load(bpe_model *model, const json_t *json) {
    json_t *vocabulary = json_object_get(json, "vocab");
    const json_t *unknown = json_object_get(json, "unk_token");
    model->fuse_unknown = json_flag(json, "fuse_unk", false);
    model->ignore_merges = json_flag(json, "ignore_merges", false);
    CT_TRY(load_tokens(model, vocabulary));
    model->unknown =
        json_is_string(unknown) ? token_spelled(vocabulary, json_span(unknown)) : NO_TOKEN;
    CT_TRY(find_byte_tokens(model, json_flag(json, "byte_fallback", false)));
    return load_merges(model, vocabulary, json_object_get(json, "merges"));
}

void bpe_free(bpe_model *model) {
    free(model->bytes.bytes);
    free(model->entries);
    free(model->by_text);
    free(model->merges);
}
