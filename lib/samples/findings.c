#include "lib/samples/findings.h"

#include "lib/common/json.h"
#include "lib/ingest/records.h"

#include <inttypes.h>

#define LEFT_OUT ", which the chat template leaves out"
#define OTHER_TEMPLATE "set [data] chat_template to one that prints "

static const struct kind {
    uint64_t bit;
    const char *key;            /* in the cache */
    const char *what, *way_out; /* NULL for no warning */
} kinds[] = {
    {CHAT_LOST_SYSTEM, "system", "a system prompt" LEFT_OUT,
     "move it into the first user message, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_DEVELOPER, "developer", "a developer message" LEFT_OUT,
     "give it the role system, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_USER, "user", "a user message" LEFT_OUT, OTHER_TEMPLATE "it"},
    {CHAT_LOST_REPLY, "reply", "text in a reply" LEFT_OUT,
     "keep text and tool_calls in separate messages, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_REASONING, "reasoning", "reasoning in the last reply" LEFT_OUT, OTHER_TEMPLATE "it"},
    {CHAT_LOST_TOOL, "tool", "all or part of their tools" LEFT_OUT,
     "describe them in the system prompt, or " OTHER_TEMPLATE "them"},
    {CHAT_LOST_CALL, "call", "all or part of a tool call" LEFT_OUT,
     "give each call a \"name\", \"arguments\" and a message with no text, try the arguments as a "
     "JSON string, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_RESULT, "result", "a tool's result" LEFT_OUT,
     "give it the role tool, or " OTHER_TEMPLATE "it"},
    {CHAT_LOST_FIELD, "field", "other fields in a message" LEFT_OUT,
     "move what should be trained on into \"content\", \"tool_calls\" or the line's \"tools\", "
     "or " OTHER_TEMPLATE "it"},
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
    {LINE_WEIGHTLESS, "weightless", "a weight of 0, and were dropped",
     "remove that field to train on them"},
    {LINE_STRAY_OFFSETS, "stray_offsets", "a begin_offset or end_offset outside the message's text",
     "count characters from 0, within that message"},
    {LINE_UNCLEAR_MARK, "unclear_mark", "what may be a mark of what to score, which is ignored",
     "if it is one, give a line \"weight\": 0, a message \"train\", or tokens \"labels\""},
    {LINE_UNCLEAR_PACKING, "unclear_packing",
     "a field that does not fit the tokens, and is ignored",
     "for packed samples, give \"seq_lengths\" that add up to the line's length"},
    {LINE_UNGIVEN_VARIABLE, "ungiven_variable",
     "a field that the chat template would read, but is not given",
     "move it into the line's \"chat_template_kwargs\""},
    {LINE_UNUSED_FIELD, "unused_field", "a field beside the chat, which is left out",
     "move what should be trained on into the messages, or into \"tools\""},
    {LINE_EMPTY, "empty", "no text, and were dropped", "remove them"},
    {LINE_EMPTY_HALF, "empty_half", "an empty instruction, output or completion",
     "they are trained on as they are, so remove them unless that is meant"},
    {LINE_TWO_FORMATS, "two_formats", "the columns of two formats, and were read as one",
     "choose with [data] format"},
    {LINE_UNUSED_COLUMN, "unused_column", "a column that their format leaves out",
     "to train on it, read them as a chat, with [data] columns = instruction: ..., input: ..., "
     "output: ...; for text alone, set format = text"},
    {LINE_NULL_COLUMN, "null_column", "a null in a column that they need, and were dropped",
     "fill it in, or remove them"},
    {LINE_MERGED_ROWS, "merged_rows", MERGED_ROWS, MERGED_ROWS_WAY_OUT},
    {PAIR_UNUSED, "pair_unused", "\"chosen\" and \"rejected\" replies, which are left out",
     "these are preference pairs, so " PAIRS_WAY_OUT ", or set [data] format to go on without"},
    {PAIR_NO_REPLY, "no_reply", "a reply that is null or empty, and were dropped",
     "fill it in, or remove them"},
    {PAIR_NO_PROMPT, "no_prompt", "an empty prompt, and were dropped",
     "give them a \"prompt\", or start \"chosen\" and \"rejected\" with the same one"},
    {PAIR_EQUAL_REPLIES, "equal_replies", "two equal replies",
     "they are kept but show no preference, so remove them"},
    {PAIR_SCORED_QUESTION, "scored_question",
     "a reply that starts with a user or system message, which is scored too",
     "give the prompt once: in \"prompt\", or alike at the start of both chats"},
    {PAIR_OTHER_PROMPT, "other_prompt",
     "a prompt whose tokens change once a reply follows, so scoring starts where they first differ",
     "to train on the prompt that generation uses, set [data] chat_template or "
     "chat_template_kwargs"},
    {PAIR_MARKS, "pair_marks", "marks of what to score in a reply, which are ignored",
     "all of a reply is scored, so move the rest into the prompt"},
    {PAIR_UNUSED_COLUMN, "pair_unused_column", "a column that their format leaves out",
     "to train on it, choose another [data] format, or read them as a chat with columns = "
     "instruction: ..., input: ..."},
    {LINE_RENAMED_COLUMN, "renamed_column"},
    {LINE_ANY_COLUMN, "any_column"},
};

void findings_add(json_t *tally, uint64_t findings, int64_t file, int64_t line) {
    for (int i = 0; findings && i < CT_COUNT(kinds); i++) {
        if (!(findings & kinds[i].bit))
            continue;
        const json_t *entry = json_object_get(tally, kinds[i].key);
        if (entry)
            json_integer_set(json_object_get(entry, "count"), member_integer(entry, "count") + 1);
        else
            json_object_set_new(tally, kinds[i].key,
                                json_pack("{sisIsI}", "count", 1, "file", (json_int_t)file, "line",
                                          (json_int_t)line));
    }
}

static json_t *entry_of(const json_t *tally, uint64_t finding) {
    for (int i = 0; i < CT_COUNT(kinds); i++)
        if (kinds[i].bit == finding)
            return json_object_get(tally, kinds[i].key);
    return NULL;
}

const json_t *findings_keys(const json_t *tally, uint64_t finding) {
    return json_object_get(entry_of(tally, finding), "keys");
}

void findings_add_key(json_t *tally, const chat_key *key) {
    json_t *entry = entry_of(tally, key->finding);
    if (!json_object_get(entry, "keys"))
        json_object_set_new(entry, "keys", json_array());
    json_t *keys = json_object_get(entry, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (strcmp(json_string_value(json_array_get(keys, i)), key->name) == 0)
            return;
    if (json_array_size(keys) < CHAT_MOST_KEYS)
        json_array_append_new(keys, json_string(key->name));
}

/* Such as ` ("mask", "loss")`, or empty. The caller frees it. */
static char *list_keys(const json_t *entry) {
    CT_SCOPED char *list = json_dumps(json_object_get(entry, "keys"), 0);
    return list ? ct_format(" (%.*s)", (int)strlen(list) - 2, list + 1) : ct_format("%s", "");
}

/* Templates differ in where they look for reasoning. The caller frees the advice. */
static char *reasoning_advice(const chat_template *chat) {
    for (int i = 0; chat && i < CHAT_REASONING_KEYS; i++)
        if (chat_template_reads(chat, chat_reasoning_keys[i]))
            return ct_format("end the chat with that reply and give the reasoning as \"%s\", or ",
                             chat_reasoning_keys[i]);
    return NULL;
}

static bool is_table(const found_file *file) {
    return name_is_parquet(input_name(file)) || name_is_csv(input_name(file));
}

char *findings_place(const found_file *file, int64_t line) {
    return ct_format("%s%s%" PRId64, input_name(file), is_table(file) ? ", row " : ":", line);
}

void findings_warn(json_t *tally, int64_t records, const file_list *files,
                   const chat_template *chat) {
    for (int i = 0; i < CT_COUNT(kinds); i++) {
        const json_t *entry = json_object_get(tally, kinds[i].key);
        int64_t file = member_integer(entry, "file");
        if (!entry || !kinds[i].what || file < 0 || file >= files->count)
            continue;
        CT_SCOPED char *advice =
            kinds[i].bit == CHAT_LOST_REASONING ? reasoning_advice(chat) : NULL;
        CT_SCOPED char *keys = list_keys(entry);
        CT_SCOPED char *place = findings_place(&files->files[file], member_integer(entry, "line"));
        ct_warn("%s: %" PRId64 " of %" PRId64 " %s, from this one on, have %s%s; %s%s", place,
                (int64_t)member_integer(entry, "count"), records,
                is_table(&files->files[file]) ? "rows" : "lines", kinds[i].what, keys,
                advice ? advice : "", kinds[i].way_out);
    }
}
