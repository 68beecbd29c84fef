#include "lib/samples/rules.h"

#include "lib/ingest/choice.h"
#include "lib/samples/kind.h"

#include <ctrain/storage.h>
#include <inttypes.h>

/* An INI value has no newlines, so a marker spells them \n. */
static char *read_marker(const ct_options *options, const char *name) {
    const char *typed = ct_option_text(options, name);
    if (!typed)
        return NULL;
    static const char letters[] = "ntr\\", meanings[] = "\n\t\r\\";
    char *marker = ct_format("%s", typed), *to = marker;
    for (; *typed; typed++) {
        const char *escape = typed[0] == '\\' && typed[1] ? strchr(letters, typed[1]) : NULL;
        *to++ = escape ? meanings[escape - letters] : *typed;
        typed += escape != NULL;
    }
    *to = '\0';
    return marker;
}

static bool adds_bos(const text_tokenizer *tokenizer) {
    token_list tokens = {0};
    tokenizer_encode(tokenizer, "", 0, ENCODE_PREFIX, &tokens);
    free(tokens.ids);
    return tokens.count > 0;
}

/* Leaves `*source` NULL if no marker is given. */
static ct_status source_from_markers(const ct_options *options, const text_tokenizer *tokenizer,
                                     char **source) {
    CT_SCOPED char *system_start = read_marker(options, "system_start");
    CT_SCOPED char *system_end = read_marker(options, "system_end");
    CT_SCOPED char *user_start = read_marker(options, "user_start");
    CT_SCOPED char *user_end = read_marker(options, "user_end");
    CT_SCOPED char *assistant_start = read_marker(options, "assistant_start");
    CT_SCOPED char *assistant_end = read_marker(options, "assistant_end");
    if (!system_start && !system_end && !user_start && !user_end && !assistant_start &&
        !assistant_end)
        return CT_OK;
    if (!user_start || !assistant_start)
        return ct_option_fail(options, user_start ? "assistant_start" : "user_start",
                              "is needed with the other role markers");
    if (ct_option_text(options, "chat_template"))
        return ct_option_fail(options, "chat_template", "cannot be combined with role markers");
    const char *bos = json_string_value(json_object_get(tokenizer_config(tokenizer), "bos_token"));
    const char *first = system_start ? system_start : user_start;
    bool has_bos = bos && (strstr(first, bos) == first || strstr(user_start, bos) == user_start);
    *source = chat_markers_source(&(chat_markers){system_start, system_end, user_start, user_end,
                                                  assistant_start, assistant_end,
                                                  adds_bos(tokenizer) && !has_bos});
    return CT_OK;
}

static ct_status source_from_option(const ct_options *options, char **source) {
    const char *given = ct_option_text(options, "chat_template");
    if (chat_built_in(given)) {
        *source = ct_format("%s", chat_built_in(given));
        return CT_OK;
    }
    CT_SCOPED char *url = ct_option_resolve(options, "chat_template", given);
    ct_status status = ct_storage_read(url, source, NULL);
    if (status == CT_NOT_FOUND)
        return ct_option_fail(options, "chat_template",
                              "is neither a Jinja file nor one of " CHAT_BUILT_INS);
    return status;
}

/* A template that the INI gives must work. One that the model brings need only if chats come. */
static ct_status open_template(const ct_options *options, sample_rules *rules) {
    const char *given = ct_option_text(options, "chat_template");
    CT_SCOPED char *source = NULL;
    CT_TRY(source_from_markers(options, rules->tokenizer, &source));
    if (given)
        CT_TRY(source_from_option(options, &source));
    const char *origin = given ? given : "the role markers";
    ct_status status = chat_template_open(rules->tokenizer, source, origin, &rules->chat);
    if (status == CT_OK || source)
        return status;
    rules->no_chat = ct_format("%s; set [data] chat_template to a Jinja file or one of "
                               "%s, or give role markers such as user_start",
                               ct_error(), CHAT_BUILT_INS);
    return CT_OK;
}

static json_t *sample_chat(void) {
    return json_pack("[{ssss}{ssss}]", "role", "user", "content", "Hello", "role", "assistant",
                     "content", "Hello");
}

/* Some templates need tools. */
static bool encode_sample(const sample_rules *rules, chat_sample *sample) {
    json_auto_t *messages = sample_chat();
    json_auto_t *tools =
        json_pack("[{sss{sssss{sss{}}}}]", "type", "function", "function", "name", "greet",
                  "description", "Greets.", "parameters", "type", "object", "properties");
    chat_scoring scoring = {.messages = (bool[]){false, true}};
    token_encoder *encoder = token_encoder_create(rules->tokenizer);
    ct_status status = chat_encode(rules->chat, encoder, &(chat_input){messages}, &scoring, sample);
    if (status != CT_OK)
        status =
            chat_encode(rules->chat, encoder, &(chat_input){messages, tools}, &scoring, sample);
    token_encoder_destroy(encoder);
    return status == CT_OK;
}

/* The stop token that ends a sample reply, or NO_TOKEN. */
static int32_t find_stop(const sample_rules *rules, const char *source, bool quiet) {
    chat_sample sample = {0};
    int32_t stop = NO_TOKEN;
    bool encoded = encode_sample(rules, &sample);
    for (int64_t i = 0; encoded && i < sample.labels.count; i++)
        if (tokenizer_stops(rules->tokenizer, sample.labels.ids[i]))
            stop = sample.labels.ids[i];
    if (encoded && stop == NO_TOKEN && !quiet)
        ct_warn("the chat template of %s ends replies with no stop token, so the model will not "
                "learn to stop; end them with the tokenizer's eos_token%s",
                chat_template_origin(rules->chat),
                strstr(source, "<|im_end|>")
                    ? ", or set [data] added_tokens = <|im_start|>, <|im_end|>"
                    : "");
    free(sample.ids.ids);
    free(sample.labels.ids);
    return stop;
}

/* A sample chat has today's date, if the template prints it. */
static char *describe_details(const sample_rules *rules) {
    if (!rules->chat)
        return ct_format("no chat");
    json_auto_t *messages = sample_chat();
    CT_SCOPED char *tokens = chat_template_tokens(rules->chat);
    text_buffer details = {0};
    text_add(&details, tokens);
    chat_render(rules->chat, messages, false, &details);
    return details.bytes;
}

static char *summarize(const sample_rules *rules) {
    CT_SCOPED char *source = rules->chat ? chat_template_source(rules->chat) : NULL;
    return ct_format("%" PRId64 " %s %" PRIx64 " %d %s", rules->vocabulary, rules->settings_summary,
                     rules->tokenizer ? tokenizer_fingerprint(rules->tokenizer) : 0,
                     rules->tokenizer ? tokenizer_eos(rules->tokenizer) : NO_TOKEN,
                     source ? source : "");
}

static ct_status set_arguments(const ct_options *options, chat_template *chat) {
    json_auto_t *arguments = json_loads(ct_option_text(options, "chat_template_kwargs"), 0, NULL);
    if (chat_template_set_arguments(chat, arguments) == CT_OK)
        return CT_OK;
    CT_SCOPED char *cause = ct_format("%s", ct_error());
    return ct_option_fail(options, "chat_template_kwargs", "%s", cause);
}

static ct_status open_tokenizer(const ct_options *options, const ct_data_setup *setup,
                                sample_rules *rules) {
    ct_status status = tokenizer_choose(options, setup, &rules->tokenizer);
    bool asked_for = ct_option_text(options, "tokenizer") ||
                     ct_option_text(options, "added_tokens") ||
                     ct_option_text(options, "ordinary_tokens");
    if (status != CT_OK && (status != CT_INVALID || asked_for))
        return status;
    if (!rules->tokenizer) {
        rules->no_chat =
            ct_format("%s; set [data] tokenizer",
                      status == CT_OK ? "text and chats need a tokenizer, and the model has none"
                                      : ct_error());
        return CT_OK;
    }
    CT_TRY(open_template(options, rules));
    if (!rules->chat)
        return CT_OK;
    const char *arguments = ct_option_text(options, "chat_template_kwargs");
    rules->dated = chat_template_reads(rules->chat, "strftime_now");
    if (arguments && *arguments)
        return set_arguments(options, rules->chat);
    rules->own_template =
        strcmp(chat_template_origin(rules->chat), tokenizer_folder(rules->tokenizer)) == 0;
    return CT_OK;
}

/* The trained model must be prompted with the template that it was trained with. */
ct_status sample_rules_publish(const sample_rules *rules, const ct_data_setup *setup,
                               char **folder) {
    if (!rules->chat)
        return rules->tokenizer ? tokenizer_publish(rules->tokenizer, NULL, setup, folder) : CT_OK;
    CT_SCOPED char *source = chat_template_source(rules->chat);
    chat_habits habits = {.source = source,
                          .own = rules->own_template,
                          .stop = find_stop(rules, source, setup->validation)};
    return tokenizer_publish(rules->tokenizer, &habits, setup, folder);
}

ct_status sample_rules_open(const sample_kind *kind, const ct_options *options,
                            const ct_data_setup *setup, sample_rules *rules) {
    *rules = (sample_rules){.kind = kind, .vocabulary = setup->vocabulary};
    CT_TRY(kind->read_settings(options, rules));
    CT_TRY(open_tokenizer(options, setup, rules));
    rules->summary = summarize(rules);
    rules->details = describe_details(rules);
    return CT_OK;
}

void sample_rules_close(sample_rules *rules) {
    chat_template_close(rules->chat);
    tokenizer_close(rules->tokenizer);
    free(rules->no_chat);
    rules->kind->free_settings(rules);
    free(rules->settings_summary);
    free(rules->summary);
    free(rules->details);
}
