#include "lib/tokenizer/parts.h"

#include <inttypes.h>

struct token_encoder {
    const text_tokenizer *tokenizer;
    token_list *tokens;
    bpe_scratch scratch;
    text_buffer normalized[MOST_STEPS], rewritten[MOST_STEPS];
    pcre2_match_data *match;
    pcre2_match_context *limits;
    const char *fault; /* the first in this run */
};

token_encoder *token_encoder_create(const text_tokenizer *tokenizer) {
    token_encoder *encoder = ct_allocate(1, sizeof *encoder);
    encoder->tokenizer = tokenizer;
    encoder->match = pcre2_match_data_create(1, NULL);
    encoder->limits = pcre2_match_context_create(NULL);
    /* Backing out of a long run of spaces counts a step for each. */
    pcre2_set_match_limit(encoder->limits, UINT32_MAX);
    return encoder;
}

void token_encoder_destroy(token_encoder *encoder) {
    if (!encoder)
        return;
    for (int i = 0; i < MOST_STEPS; i++) {
        free(encoder->normalized[i].bytes);
        free(encoder->rewritten[i].bytes);
    }
    bpe_scratch_free(&encoder->scratch);
    pcre2_match_data_free(encoder->match);
    pcre2_match_context_free(encoder->limits);
    free(encoder);
}

static piece_place place_at(int64_t offset, piece_place whole) {
    return offset == 0 ? whole : PLACE_INSIDE;
}

static bool find_match(token_encoder *encoder, const step *split, span text, int64_t from) {
    PCRE2_SPTR subject = (PCRE2_SPTR)text.text;
    int found = split->compiled ? pcre2_jit_match(split->pattern, subject, text.length, from, 0,
                                                  encoder->match, encoder->limits)
                                : PCRE2_ERROR_JIT_STACKLIMIT;
    if (found == PCRE2_ERROR_JIT_STACKLIMIT)
        found = pcre2_match(split->pattern, subject, text.length, from,
                            PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, encoder->match, encoder->limits);
    if (found < 0 && found != PCRE2_ERROR_NOMATCH)
        encoder->fault = "the tokenizer's Split pattern is too costly for this text";
    return found >= 0;
}

static void run_steps(token_encoder *encoder, int index, span text, piece_place place);

static void run_split(token_encoder *encoder, int index, span text, piece_place place) {
    const step *split = &encoder->tokenizer->splitter.steps[index];
    span seen = unicode_for_matching(text, &encoder->rewritten[index]);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(encoder->match);
    int64_t done = 0;
    for (int64_t from = 0; from < text.length && find_match(encoder, split, seen, from);) {
        int64_t start = (int64_t)bounds[0], end = (int64_t)bounds[1];
        if (split->cut_before && start > done) {
            if (!split->drop_others)
                run_steps(encoder, index + 1, span_part(text, done, start), place_at(done, place));
            done = start;
        }
        if (split->cut_after && end > done) {
            if (!split->drop_matches)
                run_steps(encoder, index + 1, span_part(text, done, end), place_at(done, place));
            done = end;
        }
        from = end > start || end == text.length ? end : end + utf8_width(text.text[end]);
    }
    if (!split->drop_others)
        run_steps(encoder, index + 1, span_part(text, done, text.length), place_at(done, place));
}

/* Takes a piece through the pre-tokenizer from step `index` on, and then through the model. */
static void run_steps(token_encoder *encoder, int index, span text, piece_place place) {
    const step_list *list = &encoder->tokenizer->splitter;
    for (; index < list->count && list->steps[index].kind != STEP_SPLIT; index++)
        text = step_rewrite(&list->steps[index], text, place, &encoder->rewritten[index]);
    if (text.length == 0)
        return;
    if (index < list->count)
        run_split(encoder, index, text, place);
    else if (!bpe_encode(&encoder->tokenizer->model, &encoder->scratch, text, encoder->tokens))
        encoder->fault = "a word of over 64 MiB cannot be tokenized; break it into lines";
}

/* A segment lies between two of the added tokens that are matched before normalizing. */
static void encode_segment(token_encoder *encoder, span raw, piece_place place) {
    span text = normalize(encoder->tokenizer, raw, place, encoder->normalized);
    added_match match = {0};
    int64_t done = 0;
    for (; added_next(&encoder->tokenizer->added_normalized, text, &match); done = match.end) {
        if (match.start > done)
            run_steps(encoder, 0, span_part(text, done, match.start), place_at(done, place));
        token_list_add(encoder->tokens, match.token);
    }
    run_steps(encoder, 0, span_part(text, done, text.length), place_at(done, place));
}

/* Normalizing moves offsets, so the tokens before an offset are found as those that the segment
 * shares with its own start. The segment's tokens are the list's last, from `first` on. */
static int64_t locate(token_encoder *encoder, span start, piece_place place, int64_t first) {
    token_list *tokens = encoder->tokens;
    int64_t end = tokens->count, shared = 0;
    encode_segment(encoder, start, place);
    while (first + shared < end && end + shared < tokens->count &&
           tokens->ids[first + shared] == tokens->ids[end + shared])
        shared++;
    tokens->count = end;
    return first + shared;
}

static void encode_text(token_encoder *encoder, span text, piece_place place, int64_t *marks,
                        int64_t mark_count) {
    token_list *tokens = encoder->tokens;
    added_match match = {0};
    int64_t mark = 0;
    for (int64_t done = 0;; done = match.end) {
        bool found = added_next(&encoder->tokenizer->added_raw, text, &match);
        int64_t end = found ? ct_max(done, match.start) : text.length, first = tokens->count;
        encode_segment(encoder, span_part(text, done, end), place_at(done, place));
        for (; mark < mark_count && marks[mark] < end; mark++)
            marks[mark] = locate(encoder, span_part(text, done, ct_max(done, marks[mark])),
                                 place_at(done, place), first);
        for (; mark < mark_count && (!found || marks[mark] < match.resume); mark++)
            marks[mark] = tokens->count;
        if (!found)
            return;
        token_list_add(tokens, match.token);
    }
}

static ct_status run(token_encoder *encoder, span text, int flags, int64_t *marks,
                     int64_t mark_count, token_list *tokens) {
    const text_tokenizer *tokenizer = encoder->tokenizer;
    int64_t valid = utf8_valid_length(text.text, text.length);
    if (valid < text.length)
        return ct_fail(CT_INVALID, "the text is not UTF-8: byte 0x%02X at offset %" PRId64,
                       (uint8_t)text.text[valid], valid);
    encoder->tokens = tokens;
    encoder->fault = NULL;
    if (flags & ENCODE_PREFIX)
        token_list_append(tokens, tokenizer->prefix.ids, tokenizer->prefix.count);
    encode_text(encoder, text, flags & ENCODE_CONTINUES ? PLACE_AFTER_CUT : PLACE_START, marks,
                mark_count);
    if (flags & ENCODE_SUFFIX)
        token_list_append(tokens, tokenizer->suffix.ids, tokenizer->suffix.count);
    return encoder->fault ? ct_fail(CT_INVALID, "%s", encoder->fault) : CT_OK;
}

ct_status token_encoder_run(token_encoder *encoder, const char *text, int64_t length, int flags,
                            token_list *tokens) {
    return run(encoder, (span){text, length}, flags, NULL, 0, tokens);
}

ct_status token_encoder_locate(token_encoder *encoder, const char *text, int64_t length,
                               int64_t *marks, int64_t mark_count, token_list *tokens) {
    return run(encoder, (span){text, length}, 0, marks, mark_count, tokens);
}

ct_status tokenizer_encode(const text_tokenizer *tokenizer, const char *text, int64_t length,
                           int flags, token_list *tokens) {
    token_encoder *encoder = token_encoder_create(tokenizer);
    ct_status status = token_encoder_run(encoder, text, length, flags, tokens);
    token_encoder_destroy(encoder);
    return status;
}
