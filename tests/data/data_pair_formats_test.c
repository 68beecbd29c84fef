/* The formats of preference's lines, and their columns. */
#include "tests/data/pairs.h"

#define USER(text) MESSAGE("user", text)
#define REPLY(text) MESSAGE("assistant", text)
#define TURN(from, value) "{'from': '" from "', 'value': '" value "'}"
#define HI "[" USER("hi") "]"
#define YES "[" REPLY("yes") "]"
#define NO "[" REPLY("no") "]"
#define WHOLE_CHATS REPLIES("[" USER("hi") "," REPLY("yes") "]", "[" USER("hi") "," REPLY("no") "]")
#define STRINGS REPLIES("'yes'", "'no'")
#define GOOD PAIR(HI, YES, NO)

#define YES_NO(prompt) prompt "[a] {yes</s>\n}|" prompt "[a] {no</s>\n}"
#define HI_YES_NO YES_NO("[u] hi</s>\n")

/* A newline follows each stop token, as in ChatML. [INST] keeps a reply's first token apart
 * from its role, and is shown as a space. */
#define TEMPLATE                                                                               \
    "{% for t in tools or [] %}({{ t.function.name }}){% endfor %}{{ mood }}"                  \
    "{% for m in messages %}[{{ m.role[0] }}][INST]{{ m.content }}"                            \
    "{% for c in m.tool_calls %}!{{ c.function.name }}{% endfor %}</s>{{ '\\n' }}{% endfor %}" \
    "{% if add_generation_prompt %}[a][INST]{{ hint }}{% endif %}"

static ct_status open_lines(const char *plugin, const char *lines, const char *setting) {
    write_json(lines);
    test_write("t.jinja", TEMPLATE);
    return open_hearing((test_data){plugin,
                                    SETTINGS("path=a.jsonl", "chat_template=t.jinja", setting), 200,
                                    .model = folder_of("tekken")});
}

static void add_token(token_decoder *decoder, long token, text_buffer *text) {
    if (token == tokenizer_find(decoder->tokenizer, "[INST]"))
        text_add(text, " ");
    else
        token_decoder_add(decoder, (int32_t)token, text);
}

/* The first pair as text, with a bar between its documents and braces around what is scored. */
static const char *shown_pair(void) {
    text_tokenizer *tokenizer;
    assert_ok(tokenizer_open(data_info.tokenizer, &tokenizer));
    token_decoder decoder = {tokenizer, .started = true};
    text_buffer text = {0};
    char *input = (char *)data_sample(0), *target = strchr(input, '>') + 1;
    for (bool scored = false; *target;) {
        if (strncmp(input, " |", 2) == 0) {
            text_add(&text, "}|");
            input += 2;
            scored = false;
        }
        long token = strtol(input, &input, 10);
        if (!scored)
            add_token(&decoder, token, &text);
        if (target[1] == '-') {
            ck_assert(!scored);
            target += 2;
            continue;
        }
        text_add(&text, scored ? "" : "{");
        add_token(&decoder, strtol(target, &target, 10), &text);
        scored = true;
    }
    CT_SCOPED char *bytes = text.bytes;
    tokenizer_close(tokenizer);
    return test_format("%s}", bytes);
}

static const struct {
    const char *lines, *setting;
    const char *pair;    /* the first, as shown_pair() has it */
    const char *warning; /* NULL for none */
} readings[] = {
    /* TRL's strings */
    {PAIR("'1'", "'2'", "'3</s>'"), NULL, "<s>1{2</s>}|<s>1{3</s>}"},
    {PAIR("1", "2", "3"), NULL, "<s>1{2</s>}|<s>1{3</s>}"},
    {PAIR("'1 th'", "'e'", "'2'"), NULL, "<s>1{ the</s>}|<s>1{ th2</s>}"},
    {"{" REPLIES("'1 2 3'", "'1 2 4'"), NULL, "<s>1 2{ 3</s>}|<s>1 2{ 4</s>}"},
    {"{" REPLIES("'1\u00e9'", "'1\u00e8'"), NULL, "<s>1{\u00e9</s>}|<s>1{\u00e8</s>}"},
    {"{" REPLIES("'12'", "'123'"), NULL, "<s>1{2</s>}|<s>1{23</s>}"},
    {"{'question': '1', " REPLIES("'12'", "'13'"), NULL, "<s>1{2</s>}|<s>1{3</s>}"},
    {"{'question': 'q', " REPLIES("'12'", "'13'"), "format=implicit", "<s>1{2</s>}|<s>1{3</s>}"},
    {"{'system': 's', 'prompt': '1', " REPLIES("'2'", "'3'"), NULL, "<s>1{2</s>}|<s>1{3</s>}",
     "have a column that their format leaves out (\"system\")"},
    /* TRL's messages */
    {GOOD, NULL, HI_YES_NO},
    {"{" WHOLE_CHATS, NULL, HI_YES_NO},
    {"{'prompt': 'other', 'messages': [" EXCHANGE "], " WHOLE_CHATS, NULL, HI_YES_NO},
    {"{'instruction': 'hi', " WHOLE_CHATS, NULL, HI_YES_NO},
    {"{'prompt': null, " WHOLE_CHATS, NULL, HI_YES_NO},
    {PAIR("'hi'", YES, NO), NULL, HI_YES_NO},
    {PAIR(HI, "'yes'", "'no'"), NULL, HI_YES_NO},
    {PAIR("'[" QUOTED_MESSAGE("user", "hi") "]'", "'[" QUOTED_MESSAGE("assistant", "yes") "]'", NO),
     NULL, HI_YES_NO},
    {PAIR("[" EXCHANGE "," USER("b") "]", YES, NO), NULL,
     YES_NO("[u] hi</s>\n[a] hello</s>\n[u] b</s>\n")},
    {"{'chat_template_kwargs': {'mood': 'm'}, 'prompt': " HI ", " STRINGS, NULL,
     YES_NO("m[u] hi</s>\n")},
    {"{'tools': [{'function': {'name': 'f'}}], 'prompt': " HI ", " REPLIES(
         "[{'role': 'assistant', 'content': null, 'tool_calls': [{'function': {'name': 'f'}}]}]",
         NO),
     NULL, "(f)[u] hi</s>\n[a] {!f</s>\n}|(f)[u] hi</s>\n[a] {no</s>\n}"},
    {GOOD, "chat_template_kwargs={\"hint\": \"?\"}", HI_YES_NO,
     "a prompt whose tokens change once a reply follows"},
    {PAIR(HI, "[" USER("b") "," REPLY("yes") "]", NO), NULL,
     "[u] hi</s>\n[{u] b</s>\n[a] yes</s>\n}|[u] hi</s>\n[{a] no</s>\n}",
     "a reply that starts with a user or system message"},
    {PAIR(HI, "[{'role': 'assistant', 'content': 'yes', 'weight': 0}]", NO), NULL, HI_YES_NO,
     "marks of what to score in a reply, which are ignored"},
    {"{'conversations': [" EXCHANGE "], 'history': [['a', 'b']], 'prompt': " HI ", " STRINGS, NULL,
     HI_YES_NO, "leaves out (\"conversations\", \"history\")"},
    {PAIR(HI, YES, YES), NULL, "[u] hi</s>\n[a] {yes</s>\n}|[u] hi</s>\n[a] {yes</s>\n}",
     "a.jsonl:1: 1 of 1 lines, from this one on, have two equal replies"},
    /* LLaMA-Factory's */
    {"{'instruction': 'hi', 'input': '', " STRINGS, NULL, HI_YES_NO},
    {"{'system': 's', 'history': [['a', 'b']], 'instruction': 'c', 'input': 'd', " STRINGS, NULL,
     YES_NO("[s] s</s>\n[u] a</s>\n[a] b</s>\n[u] c\nd</s>\n")},
    {"{'conversations': [" TURN("human", "hi") "], " REPLIES(TURN("gpt", "yes"), TURN("gpt", "no")),
     NULL, HI_YES_NO},
    {"{'messages': '[" QUOTED_MESSAGE("user", "hi") "]', " REPLIES(
         "'" QUOTED_MESSAGE("assistant", "yes") "'", "'no'"),
     NULL, HI_YES_NO},
    {"{'prompt': null, 'prompt_ids': null, 'chosen_ids': null, 'instruction': 'hi', " STRINGS, NULL,
     HI_YES_NO},
    {"{'prompt': 'other', 'instruction': 'hi', " STRINGS, "format=alpaca", HI_YES_NO},
    /* Other columns */
    {"{'system': 's', 'question': 'hi', " STRINGS, "columns=instruction: question",
     YES_NO("[s] s</s>\n[u] hi</s>\n")},
    {"{'q': " HI ", 'a': 'yes', 'b': 'no'}", "columns=messages: q, chosen: a, rejected: b",
     HI_YES_NO},
    {PAIR(HI, NO, YES), "columns=chosen: rejected, rejected: chosen", HI_YES_NO},
};

START_TEST(lines_are_read) {
    assert_ok(open_lines("preference", readings[_i].lines, readings[_i].setting));
    ck_assert_str_eq(shown_pair(), readings[_i].pair);
    if (readings[_i].warning)
        assert_contains(warnings, readings[_i].warning);
    else
        ck_assert_str_eq(warnings, "");
}
END_TEST

#define NO_REPLY(key) "a reply that is null or empty, and were dropped (\"" key "\")"
#define NO_PROMPT "an empty prompt, and were dropped"

static const char *const dropped[][2] = {
    {PAIR("'1'", "null", "'3'"), NO_REPLY("chosen")},
    {PAIR("'1'", "'2'", "''"), NO_REPLY("rejected")},
    {PAIR(HI, "[]", NO), NO_REPLY("chosen")},
    {PAIR(HI, YES, "[" REPLY("") "]"), NO_REPLY("rejected")},
    {PAIR(HI, YES, "[{'role': 'assistant', 'content': null}]"), NO_REPLY("rejected")},
    {"{" REPLIES("[" EXCHANGE "," USER("b") "]", "[" EXCHANGE "," EXCHANGE "]"),
     NO_REPLY("chosen")},
    {IDS("1", "2", ""), NO_REPLY("rejected_ids")},
    {PAIR("''", "'12'", "'13'"), NO_PROMPT},
    {PAIR("null", "'12'", "'13'"), NO_PROMPT},
    {PAIR("[]", YES, NO), NO_PROMPT},
    {PAIR("[" USER("") "]", YES, NO), NO_PROMPT},
    {"{" STRINGS, NO_PROMPT},
    {"{" REPLIES(YES, NO), NO_PROMPT},
    {"{'instruction': '', " STRINGS, NO_PROMPT},
    {IDS("", "2", "3"), NO_PROMPT},
};

START_TEST(incomplete_pairs_are_dropped_and_counted) {
    const char *line = dropped[_i][0];
    assert_ok(open_lines("preference", test_format(GOOD "%s%s", line, line), NULL));
    ck_assert_int_eq(data_info.samples, 1);
    ck_assert_int_eq(data_info.dropped, 2);
    assert_contains(warnings, test_format("a.jsonl:2: 2 of 3 lines, from this one on, have %s",
                                          dropped[_i][1]));
}
END_TEST

static const struct {
    const char *lines, *setting, *message;
} faults[] = {
    {GOOD "{'prompt': '1', 'chosen': '2'}", NULL, "a.jsonl:2: no field \"rejected\" among"},
    {"{'prompt_ids': [1], 'chosen_ids': [2]}", NULL, "no field \"rejected_ids\""},
    {"{'chosen_ids': [2], 'rejected_ids': [3]}", NULL, "no field \"prompt_ids\""},
    {CHAT(EXCHANGE), NULL, "fine-tune on it with [data] plugin = sft"},
    {"{'instruction': 'a', 'output': 'b'}", NULL, "plugin = sft"},
    {"{'prompt': 'a', 'completion': 'b'}", NULL, "plugin = sft"},
    {"{'system': 's', 'question': 'hi', " STRINGS, NULL, "columns = instruction: question"},
    {PAIR("'1'", "null", "'3'"), NULL, "every line was dropped"},
    {PAIR("'1'", "true", "'3'"), NULL, "\"chosen\" must be a string, or a JSON array"},
    {"{" REPLIES(YES, "'no'"), NULL, "must both be strings, or both"},
    {PAIR(HI, YES, "[" MESSAGE("robot", "no") "]"), NULL,
     "in the prompt and the rejected reply: message 2 has the role \"robot\""},
    {PAIR("'[{role\\u0027: 1}]'", YES, NO), NULL, "\"prompt\" looks like a list of messages"},
    {IDS("1", "2, 2.5", "3"), NULL, "chosen_ids[1] is not a token number"},
    {IDS("1", "2", "-3"), NULL, "rejected reply: token -3 at position 1 is outside"},
    {GOOD, "format=alpaca", "no field \"instruction\""},
    {GOOD, "columns=chosen: better", "no field \"better\""},
    {GOOD, "columns=system: rules", "has \"rules\", which [data] columns names as the system"},
    {GOOD, "columns=output: chosen", "has \"output\" before a colon"},
    {GOOD, "columns=prompt: a, input: b", "has input, which the format prompt lacks"},
};

START_TEST(faults_are_named) {
    assert_fails(open_lines("preference", faults[_i].lines, faults[_i].setting), CT_INVALID,
                 faults[_i].message);
}
END_TEST

#define USE_DPO "[data] plugin = preference and [objective] plugin = dpo"

static const char *const pairs[] = {GOOD, IDS("1", "2", "3"), "{'instruction': 'hi', " STRINGS,
                                    "{'conversations': " HI ", " STRINGS};

START_TEST(sft_names_the_plugin_for_pairs) {
    assert_fails(open_lines("sft", pairs[_i], NULL), CT_INVALID, "preference pairs");
    assert_contains(ct_error(), USE_DPO);
}
END_TEST

START_TEST(sft_warns_of_a_pair_beside_its_chat) {
    const char *line = "{'messages': [" EXCHANGE "], " WHOLE_CHATS;
    assert_ok(open_lines("sft", line, NULL));
    assert_contains(warnings, USE_DPO);
    assert_ok(open_lines("sft", line, "format=messages"));
    ck_assert_str_eq(warnings, "");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pair formats");
    TCase *tests = test_case(suite, "pair formats");
    tcase_add_loop_test(tests, lines_are_read, 0, CT_COUNT(readings));
    tcase_add_loop_test(tests, incomplete_pairs_are_dropped_and_counted, 0, CT_COUNT(dropped));
    tcase_add_loop_test(tests, faults_are_named, 0, CT_COUNT(faults));
    tcase_add_loop_test(tests, sft_names_the_plugin_for_pairs, 0, CT_COUNT(pairs));
    tcase_add_test(tests, sft_warns_of_a_pair_beside_its_chat);
    return suite;
}
