/* Finds llama.cpp's equal of the normalizer and the pre-tokenizer. Each is first spelt as one line
 * that has all that decides its result, and that line must be in a table. */
#include "plugins/ckpt/gguf/tokenizer.h"

#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS_AND(digits) \
    CONTRACTIONS "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define LLAMA3 WORDS_AND("\\p{N}{1,3}")
#define QWEN2 WORDS_AND("\\p{N}")
#define QWEN35 \
    CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS_AND(ending, digits)                                            \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES
#define TEKKEN CASED_WORDS_AND("", "\\p{N}")
#define O200K CASED_WORDS_AND(CONTRACTIONS "?", "\\p{N}{1,3}")

static const struct splitter {
    const char *name, *steps;
    bool ignore_merges;
    bool minds_case; /* which llama.cpp knows only in ASCII */
} splitters[] = {
    {"gpt-2", "ByteLevel(use_regex)"},
    {"smollm", "Digits(individual_digits), ByteLevel(use_regex)"},
    {"llama-bpe", "Split(Isolated " LLAMA3 "), ByteLevel()", .ignore_merges = true},
    {"dbrx", "Split(Isolated " LLAMA3 "), ByteLevel()"},
    {"qwen2", "Split(Isolated " QWEN2 "), ByteLevel()"},
    {"qwen35", "Split(Isolated " QWEN35 "), ByteLevel()"},
    {"tekken", "Split(Isolated " TEKKEN "), ByteLevel()", .ignore_merges = true,
     .minds_case = true},
    {"gpt-4o", "Split(Isolated " O200K "), ByteLevel()", .minds_case = true},
    /* These patterns match every character, so removing the rest removes nothing. */
    {"dbrx", "Split(inverted Removed " LLAMA3 "), ByteLevel()"},
    {"gpt-4o", "Split(inverted Removed " O200K "), ByteLevel()", .minds_case = true},
};

/* Where the SentencePiece kind puts a space of its own. */
typedef enum space_rule { NO_SPACE, SPACE_AT_START, SPACE_AFTER_EACH_SPECIAL } space_rule;

#define MARK_SPACES "Replace(\" \" by " SPACE_MARK ")"

static const struct spacer {
    const char *normalizer, *steps;
    space_rule rule;
} spacers[] = {
    {"Prepend(" SPACE_MARK "), " MARK_SPACES, "", SPACE_AFTER_EACH_SPECIAL},
    {MARK_SPACES, "", NO_SPACE},
    /* Gemma's splits at spaces, of which its normalizer has left none. */
    {MARK_SPACES, "Split(MergedWithPrevious \" \")", NO_SPACE},
    {"", "Metaspace(" SPACE_MARK " never)", NO_SPACE},
    {"", "Metaspace(" SPACE_MARK " first)", SPACE_AT_START},
};

/* ---- Spelling ---- */

static const char *text_of(const json_t *json, const char *key) {
    return json_span(json_object_get(json, key)).text;
}

static const char *word_if(const json_t *json, const char *key, bool fallback, const char *word) {
    return json_flag(json, key, fallback) ? word : "";
}

static char *spell_metaspace(const json_t *json) {
    const char *scheme = text_of(json, "prepend_scheme");
    if (!json_flag(json, "add_prefix_space", true))
        scheme = "never";
    return ct_format("Metaspace(%s %s%s)", text_of(json, "replacement"),
                     *scheme ? scheme : "always", word_if(json, "split", true, " split"));
}

/* pipeline_load has refused any step that has other settings than these. */
static char *spell_step(const json_t *json) {
    const char *type = text_of(json, "type");
    const json_t *pattern = json_object_get(json, "pattern");
    if (!strcmp(type, "ByteLevel"))
        return ct_format("ByteLevel(%s%s)",
                         word_if(json, "add_prefix_space", true, "add_prefix_space "),
                         word_if(json, "use_regex", true, "use_regex"));
    if (!strcmp(type, "Digits"))
        return ct_format("Digits(%s)",
                         word_if(json, "individual_digits", false, "individual_digits"));
    if (!strcmp(type, "Split") && json_object_get(pattern, "Regex"))
        return ct_format("Split(%s%s %s)", word_if(json, "invert", false, "inverted "),
                         text_of(json, "behavior"), text_of(pattern, "Regex"));
    if (!strcmp(type, "Split"))
        return ct_format("Split(%s%s \"%s\")", word_if(json, "invert", false, "inverted "),
                         text_of(json, "behavior"), text_of(pattern, "String"));
    if (!strcmp(type, "Metaspace"))
        return spell_metaspace(json);
    if (!strcmp(type, "Prepend"))
        return ct_format("Prepend(%s)", text_of(json, "prepend"));
    if (!strcmp(type, "Replace"))
        return ct_format("Replace(\"%s\" by %s)", text_of(pattern, "String"),
                         text_of(json, "content"));
    return ct_format("%s", type);
}

static void spell(const json_t *json, const char *sequence_key, text_buffer *line) {
    const json_t *members = json_object_get(json, sequence_key);
    for (size_t i = 0; i < json_array_size(members); i++)
        spell(json_array_get(members, i), sequence_key, line);
    if (members || !json_is_object(json))
        return;
    CT_SCOPED char *text = spell_step(json);
    text_add(line, line->length ? ", " : "");
    text_add(line, text);
}

static char *spell_stage(const json_t *json, const char *key, const char *sequence_key) {
    text_buffer line = {0};
    text_add(&line, "");
    spell(json_object_get(json, key), sequence_key, &line);
    return line.bytes;
}

/* ---- Matching ---- */

static int first_missing_byte(const bpe_model *model) {
    for (int byte = 0; byte < CT_COUNT(model->byte_tokens); byte++)
        if (model->byte_tokens[byte] == NO_TOKEN)
            return byte;
    return -1;
}

static ct_status put_byte_level(gguf_export *export, const bpe_model *model, const char *normalizer,
                                const char *steps) {
    if (!strcmp(normalizer, "NFC"))
        gguf_warn(export, "llama.cpp lacks this tokenizer's NFC normalizer; it gives the same "
                          "tokens for text that is already in NFC, as most is");
    else if (*normalizer)
        return ct_fail(CT_INVALID, "llama.cpp lacks the tokenizer's normalizer, %.200s",
                       normalizer);
    if (model->unknown != NO_TOKEN && first_missing_byte(model) >= 0)
        return ct_fail(CT_INVALID,
                       "llama.cpp would drop byte 0x%02X, for which the tokenizer gives "
                       "its unk_token",
                       first_missing_byte(model));
    for (const struct splitter *row = splitters; row < splitters + CT_COUNT(splitters); row++) {
        if (strcmp(row->steps, steps) != 0 || row->ignore_merges != model->ignore_merges)
            continue;
        gguf_put_string(&export->header, "tokenizer.ggml.model", "gpt2");
        gguf_put_string(&export->header, "tokenizer.ggml.pre", row->name);
        if (row->minds_case)
            gguf_warn(export,
                      "llama.cpp's %s splitter knows the case only of ASCII letters, so other "
                      "words of mixed case, and combining marks, may get other tokens",
                      row->name);
        return CT_OK;
    }
    return ct_fail(CT_INVALID,
                   "no splitter of llama.cpp is known to equal the tokenizer's pre_tokenizer, "
                   "%.300s, %s ignore_merges",
                   steps, model->ignore_merges ? "with" : "without");
}

/* llama.cpp adds its space at the start and after each special token, or nowhere. A chat has many
 * special tokens, and plain text none. */
static bool adds_space(gguf_export *export, space_rule rule, bool for_chats) {
    if (rule != SPACE_AT_START)
        return rule == SPACE_AFTER_EACH_SPECIAL;
    if (for_chats)
        gguf_warn(export,
                  "llama.cpp cannot add a space only at the start of a text, as this "
                  "tokenizer does, and will add none; chats that start with a special token "
                  "get the same tokens, and any other prompt should start with a space");
    else
        gguf_warn(export, "this tokenizer adds a space only at the start of a text that has none; "
                          "llama.cpp will also add one before a first space and after each "
                          "special token");
    return !for_chats;
}

static ct_status put_sentencepiece(gguf_export *export, const gguf_tokenizer *tokenizer,
                                   const char *normalizer, const char *steps) {
    const bpe_model *model = &tokenizer->parsed->model;
    if (first_missing_byte(model) >= 0)
        return ct_fail(CT_INVALID,
                       "llama.cpp needs a ByteLevel tokenizer or byte_fallback, and "
                       "this one does not fall back on <0x%02X>",
                       first_missing_byte(model));
    if (model->ignore_merges)
        return ct_fail(CT_INVALID, "llama.cpp has no ignore_merges for a byte_fallback tokenizer");
    for (const struct spacer *row = spacers; row < spacers + CT_COUNT(spacers); row++) {
        if (strcmp(row->normalizer, normalizer) != 0 || strcmp(row->steps, steps) != 0)
            continue;
        gguf_put_string(&export->header, "tokenizer.ggml.model", "llama");
        gguf_put_string(&export->header, "tokenizer.ggml.pre", "default");
        gguf_put_bool(&export->header, "tokenizer.ggml.add_space_prefix",
                      adds_space(export, row->rule, tokenizer->has_template));
        return CT_OK;
    }
    return ct_fail(CT_INVALID,
                   "llama.cpp has no equal of the tokenizer's normalizer, %.200s, with its "
                   "pre_tokenizer, %.300s",
                   *normalizer ? normalizer : "none", *steps ? steps : "none");
}

ct_status gguf_put_pipeline(gguf_export *export, const gguf_tokenizer *tokenizer) {
    CT_SCOPED char *normalizer = spell_stage(tokenizer->json, "normalizer", "normalizers");
    CT_SCOPED char *steps = spell_stage(tokenizer->json, "pre_tokenizer", "pretokenizers");
    if (tokenizer->parsed->model.byte_level)
        return put_byte_level(export, &tokenizer->parsed->model, normalizer, steps);
    return put_sentencepiece(export, tokenizer, normalizer, steps);
}
