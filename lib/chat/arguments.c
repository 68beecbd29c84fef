/* A template's own variables, such as enable_thinking, and the source that has them built in. */
#include "lib/chat/internal.h"

#include <ctype.h>

ct_status chat_check_arguments(const json_t *arguments) {
    static const char *const taken[] = {"messages", "tools", "add_generation_prompt"};
    if (!json_is_object(arguments))
        return ct_fail(CT_INVALID, "must be a JSON object, such as {\"enable_thinking\": false}");
    for (int i = 0; i < CT_COUNT(taken); i++)
        if (json_object_get(arguments, taken[i]))
            return ct_fail(CT_INVALID, "cannot set \"%s\", which the chat decides", taken[i]);
    return CT_OK;
}

static bool is_name(const char *text) {
    size_t length = 0;
    while (isalnum((uint8_t)text[length]) || text[length] == '_')
        length++;
    return length > 0 && !text[length] && !isdigit((uint8_t)text[0]);
}

ct_status chat_template_set_arguments(chat_template *chat, json_t *arguments) {
    CT_TRY(chat_check_arguments(arguments));
    const char *name;
    json_t *value;
    json_object_foreach (arguments, name, value) {
        if (!is_name(name) || !chat_template_reads(chat, name))
            return ct_fail(CT_INVALID, "has \"%.60s\", which the chat template of %s never reads",
                           name, chat->origin);
    }
    json_object_update(chat->defaults, arguments);
    if (chat->tool_use)
        json_object_update(chat->tool_use->defaults, arguments);
    chat->arguments = json_incref(arguments);
    return CT_OK;
}

/* Python's notation for a value is also Jinja's. transformers always defines `documents`, as none,
 * and the special tokens, which only a plain assignment replaces. */
static const char DEFAULTS[] =
    "{% for name, value in arguments | items %}"
    "{{ '{% set ' ~ name ~ ' = ' }}"
    "{% if name not in specials %}"
    "{{ '{0} if {0} is defined and {0} is not none else '.format(name) }}"
    "{% endif %}"
    "{{ ([value] | string)[1:-1] ~ ' %}\\n' }}"
    "{% endfor %}";

static void add_defaults(text_buffer *source, const chat_template *chat) {
    json_auto_t *variables = json_pack("{sOsO}", "arguments", chat->arguments, "specials",
                                       tokenizer_config(chat->tokenizer));
    jinja_template *parsed;
    if (jinja_parse(DEFAULTS, &parsed) != CT_OK)
        return;
    jinja_render(parsed, variables, NULL, source);
    jinja_free(parsed);
}

/* Jinja drops the line end at the very end of a template, but not within another. */
static void add_branch(text_buffer *source, const char *opening, const char *body) {
    int64_t length = (int64_t)strlen(body);
    length -= length > 0 && body[length - 1] == '\n';
    length -= length > 0 && body[length - 1] == '\r';
    text_add(source, opening);
    text_append(source, body, length);
}

char *chat_template_source(const chat_template *chat) {
    text_buffer source = {0};
    if (chat->arguments)
        add_defaults(&source, chat);
    if (!chat->tool_use) {
        text_add(&source, chat->source);
        return source.bytes;
    }
    add_branch(&source, "{% if tools is defined and tools is not none %}\n",
               chat->tool_use->source);
    add_branch(&source, "{%+ else %}\n", chat->source);
    text_add(&source, "{%+ endif %}");
    return source.bytes;
}
