/* Added tokens with lstrip or rstrip, which take the white space beside them. GGUF has no key for
 * that, but llama.cpp has Phi-3's rule built in, for any model with "phi3" in its name. */
#include "plugins/ckpt/gguf/tokenizer.h"

#include <ctype.h>

/* The rule gives rstrip to every added token but these. It needs them, and </s>, to exist. */
static const char *const phi3_exceptions[] = {"<unk>", "<s>", "<|endoftext|>"};

static const char *content_of(const json_t *added) {
    return json_span(json_object_get(added, "content")).text;
}

static bool fits_phi3(const json_t *added) {
    bool strips = true;
    for (int i = 0; i < CT_COUNT(phi3_exceptions); i++)
        strips &= strcmp(content_of(added), phi3_exceptions[i]) != 0;
    return !json_flag(added, "lstrip", false) && json_flag(added, "rstrip", false) == strips;
}

static bool has_phi3_tokens(const gguf_tokenizer *tokenizer) {
    const json_t *end = json_object_get(tokenizer->numbers, "</s>");
    bool has = end && tokenizer->types[json_integer_value(end)] != TOKEN_NORMAL;
    for (int i = 0; i < CT_COUNT(phi3_exceptions); i++)
        has &= json_object_get(tokenizer->numbers, phi3_exceptions[i]) != NULL;
    return has;
}

/* Returns the token's flag that would take white space from the prompt, or NULL. Where there is no
 * prompt to judge by, any flag counts. */
static const char *flag_at_work(const json_t *added, const char *prompt) {
    bool left = json_flag(added, "lstrip", false), right = json_flag(added, "rstrip", false);
    const char *text = content_of(added);
    if (!prompt)
        return left ? "lstrip" : right ? "rstrip" : NULL;
    for (const char *at = prompt; *text && (at = strstr(at, text)); at++) {
        if (left && at > prompt && isspace((unsigned char)at[-1]))
            return "lstrip";
        if (right && isspace((unsigned char)at[strlen(text)]))
            return "rstrip";
    }
    return NULL;
}

static char *sample_prompt(const gguf_tokenizer *tokenizer) {
    static const char *const chat[] = {"system", "S",    "user", "Q", "assistant",
                                       "A",      "user", "Q",    NULL};
    char *prompt = gguf_prompt(tokenizer, chat);
    return prompt ? prompt : gguf_prompt(tokenizer, chat + 2);
}

ct_status gguf_put_stripping(gguf_export *export, const gguf_tokenizer *tokenizer) {
    const json_t *list = json_object_get(tokenizer->json, "added_tokens");
    CT_SCOPED char *prompt = sample_prompt(tokenizer);
    bool like_phi3 = has_phi3_tokens(tokenizer);
    const json_t *stripping = NULL, *at_work = NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *added = json_array_get(list, i);
        if (!json_object_get(tokenizer->numbers, content_of(added)))
            continue;
        like_phi3 &= fits_phi3(added);
        if (!stripping && flag_at_work(added, NULL))
            stripping = added;
        if (!at_work && flag_at_work(added, prompt))
            at_work = added;
    }
    if (stripping && like_phi3)
        gguf_put_string(&export->header, "general.name", "phi3");
    else if (at_work)
        return ct_fail(CT_INVALID, "llama.cpp would ignore %s on the added token \"%.60s\"",
                       flag_at_work(at_work, prompt), content_of(at_work));
    else if (stripping)
        gguf_warn(export,
                  "llama.cpp keeps the white space beside added tokens such as \"%.60s\", which "
                  "this tokenizer strips; chats get the same tokens unless a message starts or "
                  "ends with white space",
                  content_of(stripping));
    return CT_OK;
}
