/* Merges one word: always the pair of lowest rank, and of equal ones the leftmost. A heap keeps
 * that at n log n, and a cache spares most words the work. */
#include "lib/tokenizer/parts.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { CACHED_BYTES = 26, CACHED_TOKENS = 9, CACHE_SLOTS = 1 << 16, WORDS_BEFORE_CACHING = 1024 };

typedef struct symbol {
    int32_t token; /* NO_TOKEN once it has merged into the one before */
    int32_t before, after;
} symbol;

/* One line of the processor's cache. */
typedef struct cached_word {
    uint8_t length, count;
    char text[CACHED_BYTES];
    int32_t tokens[CACHED_TOKENS];
} cached_word;

static void heap_push(bpe_scratch *scratch, uint64_t key) {
    int64_t at = scratch->heap_count++;
    uint64_t *heap = scratch->heap =
        buffer_fit(scratch->heap, at, at, &scratch->heap_capacity, sizeof key);
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
}

static uint64_t heap_pop(bpe_scratch *scratch) {
    uint64_t *heap = scratch->heap, top = heap[0];
    int64_t count = --scratch->heap_count, at = 0;
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += heap[child + 1] < heap[child];
        if (heap[child] >= heap[count])
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return top;
}

/* The rule for a symbol and the next, or NULL. */
static const merge_rule *rule_at(const bpe_model *model, const symbol *symbols, int32_t at) {
    if (at < 0 || symbols[at].token == NO_TOKEN || symbols[at].after < 0)
        return NULL;
    const merge_rule *rule = bpe_rule(model, symbols[at].token, symbols[symbols[at].after].token);
    return rule->rank ? rule : NULL;
}

static void offer(const bpe_model *model, bpe_scratch *scratch, int32_t at) {
    const merge_rule *rule = rule_at(model, scratch->symbols, at);
    if (rule)
        heap_push(scratch, (uint64_t)rule->rank << 32 | (uint32_t)at);
}

/* Merges `count` tokens in place, and returns how many are left. */
static int32_t merge(const bpe_model *model, bpe_scratch *scratch, int32_t *tokens, int32_t count) {
    symbol *symbols = scratch->symbols =
        buffer_fit(scratch->symbols, 0, count, &scratch->symbol_capacity, sizeof *symbols);
    for (int32_t i = 0; i < count; i++)
        symbols[i] = (symbol){tokens[i], i - 1, i + 1 < count ? i + 1 : -1};
    for (int32_t i = 0; i < count; i++)
        offer(model, scratch, i);
    while (scratch->heap_count > 0) {
        uint64_t key = heap_pop(scratch);
        int32_t at = (int32_t)(uint32_t)key;
        const merge_rule *rule = rule_at(model, symbols, at);
        if (!rule || rule->rank != (int32_t)(key >> 32))
            continue; /* one of the two has changed since */
        symbol *left = &symbols[at], *right = &symbols[left->after];
        *left = (symbol){rule->merged, left->before, right->after};
        right->token = NO_TOKEN;
        if (left->after >= 0)
            symbols[left->after].before = at;
        offer(model, scratch, left->before);
        offer(model, scratch, at);
    }
    int32_t left = 0;
    for (int32_t at = 0; at >= 0; at = symbols[at].after)
        tokens[left++] = symbols[at].token;
    return left;
}

static bool spell_as_bytes(const bpe_model *model, span character, int32_t *tokens) {
    for (int64_t i = 0; i < character.length; i++)
        if ((tokens[i] = model->byte_tokens[(uint8_t)character.text[i]]) == NO_TOKEN)
            return false;
    return true;
}

/* The tokens before any merge. What the model cannot spell becomes its unknown token, which as in
 * Hugging Face's code waits for the next known character; without one, it is left out. */
static int32_t spell(const bpe_model *model, span word, int32_t *tokens) {
    int32_t count = 0;
    bool waiting = false;
    for (int64_t at = 0, width; at < word.length; at += width) {
        width = model->byte_level ? 1 : utf8_width(word.text[at]);
        span character = {word.text + at, width};
        int32_t token = model->byte_level ? model->byte_tokens[(uint8_t)word.text[at]]
                                          : bpe_find(model, character);
        if (token == NO_TOKEN && spell_as_bytes(model, character, tokens + count)) {
            count += (int32_t)width;
            continue;
        }
        if (waiting && (token != NO_TOKEN || !model->fuse_unknown))
            tokens[count++] = model->unknown;
        waiting = token == NO_TOKEN && model->unknown != NO_TOKEN;
        if (token != NO_TOKEN)
            tokens[count++] = token;
    }
    if (waiting)
        tokens[count++] = model->unknown;
    return count;
}

/* `tokens` has room for one for each byte. */
static int32_t encode_afresh(const bpe_model *model, bpe_scratch *scratch, span word,
                             int32_t *tokens) {
    if (model->ignore_merges && (tokens[0] = bpe_find(model, word)) != NO_TOKEN)
        return 1;
    int32_t count = spell(model, word, tokens);
    return count > 1 ? merge(model, scratch, tokens, count) : count;
}

static cached_word *cache_slot(bpe_scratch *scratch, span word) {
    if (!scratch->cache && ++scratch->words_seen > WORDS_BEFORE_CACHING)
        scratch->cache = ct_allocate(CACHE_SLOTS, sizeof *scratch->cache);
    if (!scratch->cache || word.length > CACHED_BYTES)
        return NULL;
    return &scratch->cache[XXH3_64bits(word.text, word.length) % CACHE_SLOTS];
}

static bool encode_word(const bpe_model *model, bpe_scratch *scratch, span word, token_list *list) {
    if (word.length > LONGEST_WORD)
        return false;
    int32_t *tokens = token_list_reserve(list, word.length + CACHED_TOKENS);
    cached_word *slot = cache_slot(scratch, word);
    if (slot && slot->length == word.length && memcmp(slot->text, word.text, word.length) == 0) {
        memcpy(tokens, slot->tokens, sizeof slot->tokens);
        list->count += slot->count;
        return true;
    }
    int32_t count = encode_afresh(model, scratch, word, tokens);
    list->count += count;
    if (slot && count <= CACHED_TOKENS) {
        slot->length = (uint8_t)word.length;
        slot->count = (uint8_t)count;
        memcpy(slot->text, word.text, word.length);
        memcpy(slot->tokens, tokens, count * sizeof *tokens);
    }
    return true;
}

/* SentencePiece models see a whole text as one word. Where no merge can cross, it is cut anyway,
 * so that the cache can work. */
bool bpe_encode(const bpe_model *model, bpe_scratch *scratch, span word, token_list *tokens) {
    const span mark = span_of(SPACE_MARK);
    int64_t start = 0, after_mark = 0;
    const char *found = word.text, *end = word.text + word.length;
    while (model->marks_start_words && (found = memchr(found, mark.text[0], end - found))) {
        int64_t at = found++ - word.text;
        if (!span_starts_with(span_part(word, at, word.length), mark))
            continue;
        if (at > after_mark) {
            if (!encode_word(model, scratch, span_part(word, start, at), tokens))
                return false;
            start = at;
        }
        after_mark = at + mark.length;
    }
    return encode_word(model, scratch, span_part(word, start, word.length), tokens);
}

void bpe_scratch_free(bpe_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
    free(scratch->cache);
}
