#include "cli/commands/marked_text.h"

#include "lib/common/utf8.h"
#include "lib/tokenizer/tokenizer.h"

enum { BYTE_TOKENS = 256 };

typedef struct writer {
    token_decoder decoder;
    bool as_numbers, in_marks;
    text_buffer text;
} writer;

#ifdef WITH_TOKENIZER

ct_status marked_text_open_tokenizer(const char *url, text_tokenizer **tokenizer) {
    *tokenizer = NULL;
    ct_status status = url ? tokenizer_open(url, tokenizer) : CT_OK;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

void marked_text_close_tokenizer(text_tokenizer *tokenizer) { tokenizer_close(tokenizer); }

/* False if the token is not the tokenizer's. */
static bool decode(writer *w, int32_t token) {
    if (!w->decoder.tokenizer || token >= tokenizer_size(w->decoder.tokenizer))
        return false;
    token_decoder_add(&w->decoder, token, &w->text);
    return true;
}

#else

ct_status marked_text_open_tokenizer(const char *url, text_tokenizer **tokenizer) {
    (void)url;
    *tokenizer = NULL;
    return CT_OK;
}

void marked_text_close_tokenizer(text_tokenizer *tokenizer) { (void)tokenizer; }

static bool decode(writer *w, int32_t token) {
    (void)w, (void)token;
    return false;
}

#endif

static void set_marks(writer *w, bool scored) {
    if (scored != w->in_marks)
        text_add(&w->text, scored ? MARK_OPEN : MARK_CLOSE);
    w->in_marks = scored;
}

static void add_token(writer *w, int32_t token, bool scored) {
    set_marks(w, scored);
    if (decode(w, token))
        return;
    CT_SCOPED char *shown =
        w->as_numbers || token == 0 ? ct_format("<%d>", token) : ct_format("%c", token);
    text_add(&w->text, shown);
}

char *marked_text(const text_tokenizer *tokenizer, const ct_sample *sample, int64_t length) {
    writer w = {.decoder = {tokenizer}, .as_numbers = tokenizer != NULL};
    for (int64_t t = 0; t < length; t++)
        w.as_numbers |= ct_max(sample->inputs[t], sample->targets[t]) >= BYTE_TOKENS;
    for (int64_t t = 0; t < length; t++) {
        if (t > 0 && sample->restarts[t])
            text_add(&w.text, MARK_RESTART);
        add_token(&w, sample->inputs[t], t > 0 && sample->targets[t - 1] == sample->inputs[t]);
        /* A target is mostly the next input, and is then shown as that. */
        bool follows = t + 1 < length && sample->targets[t] == sample->inputs[t + 1];
        if (sample->targets[t] >= 0 && !follows)
            add_token(&w, sample->targets[t], true);
    }
    set_marks(&w, false);
    for (int64_t i = 0; i < w.text.length; i++)
        if (!w.text.bytes[i])
            w.text.bytes[i] = '?';
    text_buffer repaired = {0};
    text_add(&repaired, "");
    utf8_append_repaired(&repaired, w.text.bytes, w.text.length);
    free(w.text.bytes);
    return repaired.bytes;
}
