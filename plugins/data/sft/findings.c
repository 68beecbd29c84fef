#include "plugins/data/sft/findings.h"

#include <inttypes.h>

#define LEFT_OUT ", which the chat template leaves out"
#define OTHER_TEMPLATE "set [data] chat_template to one that prints "

static const struct kind {
    uint32_t bit;
    const char *key; /* in the cache */
    const char *what, *way_out;
} kinds[] = {
    {CHAT_LOST_SYSTEM, "system", "a system prompt" LEFT_OUT,
     "move it into the first user message, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_DEVELOPER, "developer", "a developer message" LEFT_OUT,
     "give it the role system, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_USER, "user", "a user message" LEFT_OUT, OTHER_TEMPLATE "it"},
    {CHAT_LOST_REPLY, "reply", "text in a reply" LEFT_OUT,
     "keep text and tool_calls in separate messages, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_REASONING, "reasoning", "reasoning in the last reply" LEFT_OUT, OTHER_TEMPLATE "it"},
    {CHAT_LOST_TOOL, "tool", "tools" LEFT_OUT,
     "describe them in the system prompt, or " OTHER_TEMPLATE "them"},
    {CHAT_LOST_CALL, "call", "a tool call" LEFT_OUT,
     "give each call a message with no text, try its arguments as a JSON string, or " OTHER_TEMPLATE
     "it"},
    {CHAT_LOST_RESULT, "result", "a tool's result" LEFT_OUT,
     "give it the role tool, or " OTHER_TEMPLATE "it"},
    {CHAT_UNPARSED_CALL, "unparsed_call",
     "a call whose arguments are a string with no JSON object in it",
     "the template gets the string, so mend it unless that is meant"},
    {CHAT_UNREAD_ARGUMENT, "unread_argument",
     "chat_template_kwargs that the chat template never reads",
     "check their names, or set [data] chat_template"},
    {LINE_REJECTED, "rejected",
     "\"label\": false or \"kto_tag\": false, and were dropped as bad examples",
     "remove that field to train on them"},
    {LINE_UNSCORED, "unscored", "no reply left to score, and were dropped",
     "remove them, or check their marks"},
    {LINE_NULL_ARGUMENTS, "null_arguments",
     "nulls among a call's arguments, which were removed as a table's filling",
     "to keep a null, give the arguments as a JSON string"},
    {LINE_ODD_WEIGHT, "odd_weight", "a weight other than 0 or 1, which counts as 1",
     "to weigh samples, part them into files with weights in [data] path"},
    {LINE_SECOND_SYSTEM, "second_system",
     "a \"system\" field, which is left out as the chat has a system message",
     "keep only one of them"},
    {LINE_MEDIA, "media", "images, videos or audio, which are left out",
     "remove those lines, as ctrain trains on text alone"},
};

static int64_t number_at(const json_t *entry, const char *key) {
    return json_integer_value(json_object_get(entry, key));
}

void findings_add(json_t *tally, uint32_t findings, int64_t file, int64_t line) {
    for (int i = 0; findings && i < CT_COUNT(kinds); i++) {
        if (!(findings & kinds[i].bit))
            continue;
        const json_t *entry = json_object_get(tally, kinds[i].key);
        if (entry)
            json_integer_set(json_object_get(entry, "count"), number_at(entry, "count") + 1);
        else
            json_object_set_new(tally, kinds[i].key,
                                json_pack("{sisIsI}", "count", 1, "file", (json_int_t)file, "line",
                                          (json_int_t)line));
    }
}

/* Templates differ in where they look for reasoning. The caller frees the advice. */
static char *reasoning_advice(const chat_template *chat) {
    for (int i = 0; chat && i < CHAT_REASONING_KEYS; i++)
        if (chat_template_reads(chat, chat_reasoning_keys[i]))
            return ct_format("end the chat with that reply and give the reasoning as \"%s\", or ",
                             chat_reasoning_keys[i]);
    return NULL;
}

void findings_warn(json_t *tally, int64_t records, const file_list *files,
                   const chat_template *chat) {
    for (int i = 0; i < CT_COUNT(kinds); i++) {
        const json_t *entry = json_object_get(tally, kinds[i].key);
        int64_t file = number_at(entry, "file");
        if (!entry || file < 0 || file >= files->count)
            continue;
        CT_SCOPED char *advice =
            kinds[i].bit == CHAT_LOST_REASONING ? reasoning_advice(chat) : NULL;
        ct_warn("%s:%" PRId64 ": %" PRId64 " of %" PRId64 " lines, from this one on, have %s; %s%s",
                files->files[file].url, number_at(entry, "line"), number_at(entry, "count"),
                records, kinds[i].what, advice ? advice : "", kinds[i].way_out);
    }
}
