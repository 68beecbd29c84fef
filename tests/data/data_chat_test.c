/* What a chat scores, and what is said when its template drops some of it. */
#include "tests/data/chats.h"

#define QUESTION MESSAGE("user", "hi")
#define REPLY(fields) "{'role': 'assistant', " fields "}"
#define CALLS(arguments) "'tool_calls': [{'function': {'name': 'f', 'arguments': " arguments "}}]"
#define CALLING(content, arguments) QUESTION "," REPLY("'content': " content ", " CALLS(arguments))
#define TOOL_CHAT \
    CHAT(CALLING("''", "{'n': 2}") "," MESSAGE("tool", "hot") "," MESSAGE("assistant", "yes"))
#define LINE(fields, messages) "{" fields ", 'messages': [" messages "]}\n"

#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define PROMPT "{{ '[a]' if add_generation_prompt }}"
#define HEADER "[{{ m.role[0] }}]"
#define EACH_CALL(body) "{% for c in m.tool_calls %}{% set f = c.function %}" body "{% endfor %}"
#define CALL_TEXT EACH_CALL("!{{ f.name }}{{ f.arguments | tojson }}")
#define TURN HEADER "{{ m.content or '' }}" CALL_TEXT "</s>"
#define PLAIN EACH(TURN) PROMPT

static ct_status open_with(const char *template, const char *line) {
    write_json(line);
    test_write("t.jinja", template);
    return open_chats("tekken", SETTINGS("path=a.jsonl", "chat_template=t.jinja"));
}

typedef struct chat_case {
    const char *template, *line;
    const char *sample; /* as shown() has it */
} chat_case;

#define EMPTY(role) MESSAGE(role, "")
#define YES MESSAGE("assistant", "yes")
#define UNSCORED(content) REPLY("'content': '" content "', 'weight': 0")
#define WITHOUT(condition) EACH("{% if not (" condition ") %}" TURN "{% endif %}") PROMPT
#define GENERATION(body) "{% generation %}" body "{% endgeneration %}"

static const chat_case layouts[] = {
    /* A loop over indexes, and turns that a macro prints or a variable gathers. */
    {"{% for i in range(messages | length) %}{% set m = messages[i] %}" TURN "{% endfor %}" PROMPT,
     CHAT(EXCHANGE), "[u]hi</s>[a]{hello</s>}"},
    {"{% macro all() %}" EACH(TURN) "{% endmacro %}{{ all() | trim }}" PROMPT, TOOL_CHAT,
     "[u]hi</s>[a]{!f{\"n\": 2}</s>}[t]hot</s>[a]{yes</s>}"},
    {"{% set n = namespace(all='') %}" EACH(
         "{% set n.all = n.all ~ m.role[0] ~ ':' ~ m.content ~ '</s>' %}") "{{ n.all }}",
     CHAT(EXCHANGE "," EXCHANGE), "u:hi</s>a:{hello</s>}u:hi</s>a:{hello</s>}"},
    /* Indentation, which the prompt has not. */
    {EACH("\n    " HEADER "\n{{ m.content }}</s>\n  .\n") PROMPT, CHAT(EXCHANGE),
     "    [u]\nhi</s>\n  .\n    [a]{\nhello</s>}\n  .\n"},
    /* A reply that its question also holds, and an empty one. */
    {PLAIN,
     CHAT(MESSAGE("user", "[a]hi") "," MESSAGE("assistant", "hi") "," MESSAGE(
         "user", "") "," MESSAGE("assistant", "")),
     "[u][a]hi</s>[a]{hi</s>}[u]</s>[a]{</s>}"},
    /* The prompt closes the results, in place of a header. */
    {EACH("{% if m.role == 'tool' %}({{ m.content }}{% elif loop.index == 4 %})</s>{{ m.content "
          "}}</s>{% else %}" TURN
          "{% endif %}") "{% if add_generation_prompt %}{{ ')</s>' if messages[-1].role == 'tool' "
                         "else '[a]' }}{% endif %}",
     TOOL_CHAT, "[u]hi</s>[a]{!f{\"n\": 2}</s>}(hot)</s>{yes</s>}"},
    /* A result within the call's turn, under the call's name, and then the call's own text. */
    {EACH("{% if m.role != 'tool' %}" HEADER CALL_TEXT
          "{% if m.tool_calls %}</s>({{ m.tool_calls[0].function.name }}:"
          "{{ messages[loop.index].content }}){% endif %}{{ m.content }}</s>{% endif %}") PROMPT,
     CHAT(CALLING("'so'", "{}") "," MESSAGE("tool", "hot")),
     "[u]hi</s>[a]{!f{}</s>}(f:hot){so</s>}"},
    /* Only the last question gets a suffix. */
    {EACH(HEADER "{{ m.content }}{{ '/go' if m.role == 'user' and loop.revindex < 3 }}</s>") PROMPT,
     CHAT(EXCHANGE "," EXCHANGE), "[u]hi</s>[a]{hello</s>}[u]hi/go</s>[a]{hello</s>}"},
    /* The template needs tools. */
    {"{% for t in tools %}{{ t.name }}{% endfor %}" PLAIN,
     LINE("'tools': [{'name': 'f'}]", EXCHANGE), "f[u]hi</s>[a]{hello</s>}"},
    /* A generation block in a macro. */
    {"{% macro say(m) %}{% generation %}!{{ m.content }}{% endgeneration %}{% endmacro %}" EACH(
         "{{ say(m) if m.role == 'assistant' else m.content }}</s>"),
     CHAT(QUESTION "," REPLY("'content': 'no', 'train': false") "," EXCHANGE),
     "hi</s>!no</s>hi</s>{!hello</s>}"},
    /* Empty messages in a row. */
    {PLAIN, CHAT(QUESTION "," EMPTY("assistant") "," EMPTY("tool") "," YES),
     "[u]hi</s>[a]{</s>}[t]</s>[a]{yes</s>}"},
    {PLAIN, CHAT(QUESTION "," UNSCORED("") "," YES), "[u]hi</s>[a]</s>[a]{yes</s>}"},
    {PLAIN, CHAT(QUESTION "," EMPTY("assistant") "," EMPTY("user") "," UNSCORED("no")),
     "[u]hi</s>[a]{</s>}[u]</s>[a]no</s>"},
    {EACH(HEADER "{% if m.role == 'user' %}</s>{% else %}" GENERATION(
         "{{ m.content }}</s>") "{% endif %}"),
     CHAT(EMPTY("user") "," UNSCORED("") "," EMPTY("user") "," EMPTY("assistant")),
     "[u]</s>[a]</s>[u]</s>[a]{</s>}"},
    /* The same where a placeholder would change the text. */
    {EACH(HEADER "{{ m.content or '-' }}</s>") PROMPT,
     CHAT(QUESTION "," UNSCORED("") "," EMPTY("tool") "," EMPTY("assistant") "," YES),
     "[u]hi</s>[a]-</s>[t]-</s>[a]{-</s>}[a]{yes</s>}"},
    {WITHOUT("not m.content"),
     CHAT(QUESTION "," EMPTY("assistant") "," UNSCORED("no") "," EXCHANGE),
     "[u]hi</s>[a]no</s>[u]hi</s>[a]{hello</s>}"},
    /* A call in a field of the template's own. */
    {EACH(HEADER "{{ m.content }}{{ m.function_calls }}</s>") PROMPT,
     CHAT(QUESTION "," REPLY("'content': null, 'function_calls': 'f()'") "," EMPTY("tool") "," YES),
     "[u]hi</s>[a]{f()</s>}[t]</s>[a]{yes</s>}"},
    /* A reply that is also quoted, before its turn or after it. */
    {"{{ messages[-1].content }}:" PLAIN, CHAT(EXCHANGE), "hello:[u]hi</s>[a]{hello</s>}"},
    {EACH("{{ m.content }},") "</s>" PLAIN, CHAT(EXCHANGE), "hi,hello,</s>[u]hi</s>[a]{hello</s>}"},
    {PLAIN "{{ messages[0].content ~ messages[1].content if messages[1] }}</s>",
     CHAT(EXCHANGE "," QUESTION), "[u]hi</s>[a]{hello</s>}[u]hi</s>hihello</s>"},
    /* A name in the header. */
    {EACH("[{{ m.role[0] }}{{ m.name }}]{{ m.content }}</s>") PROMPT,
     CHAT(QUESTION "," REPLY("'content': 'yes', 'name': '1'")), "[u]hi</s>[a1]{yes</s>}"},
    /* A call with no stop token, and an instruction that ends every chat. */
    {EACH("[|]" HEADER "{{ m.content }}" CALL_TEXT
          "{{ ';\\n' if m.tool_calls else '</s>' }}") "[|][s]go</s>",
     CHAT(CALLING("''", "{}") "," MESSAGE("tool", "hot") "," REPLY(CALLS("{}"))),
     "[|][u]hi</s>[|][a]{!f{};}\n[|][t]hot</s>[|][a]{!f{};}\n[|][s]go</s>"},
};

#define MARKED(mark) CHAT(QUESTION "," REPLY("'content': 'no', " mark) "," EXCHANGE)
#define SECOND_ONLY "[u]hi</s>[a]no</s>[u]hi</s>[a]{hello</s>}"
#define DETAIL(first, last, train) \
    "{'begin_offset': " #first ", 'end_offset': " #last ", 'train': " #train "}"
#define DETAILED(details) \
    CHAT(QUESTION "," REPLY("'content': '1234', 'train_detail': [" details "]"))
#define THINKER EACH(HEADER "{{ m.thinking }}|{{ m.content }}</s>") PROMPT

static const chat_case marks[] = {
    {PLAIN, MARKED("'train': 'False'"), SECOND_ONLY},
    {PLAIN, MARKED("'training_detail': []"), SECOND_ONLY},
    {PLAIN, MARKED("'train': false, 'masked': true"), SECOND_ONLY},
    {PLAIN,
     LINE("'chat_template_kwargs': NaN, 'tools': NaN, 'weight': NaN, 'n': -Infinity",
          QUESTION "," REPLY("'content': 'NaN', 'train': NaN, 'weight': NaN, 'tool_calls': NaN, "
                             "'train_detail': NaN")),
     "[u]hi</s>[a]{NaN</s>}"},
    {PLAIN, DETAILED(DETAIL(3.0, 4.0, 1) "," DETAIL(0, 0, true)), "[u]hi</s>[a]{1}23{4</s>}"},
    {PLAIN, DETAILED(DETAIL(0, 2, false) "," DETAIL(2, 3, true)), "[u]hi</s>[a]12{34</s>}"},
    {PLAIN,
     CHAT(QUESTION "," REPLY(
         "'content': [{'text': '1', 'training': false}, {'text': '2', 'loss_weight': 0}, '3']")),
     "[u]hi</s>[a]12{3</s>}"},
    {PLAIN, CHAT("{'role': 'user', 'content': [{'text': '1'}, {'text': '2', 'train': true}]}," YES),
     "[u]1{2}</s>[a]{yes</s>}"},
    {PLAIN,
     CHAT(QUESTION
          "," REPLY("'content': [{'text': 'no', 'train': true}], 'weight': 0") "," EXCHANGE),
     SECOND_ONLY},
    {THINKER,
     CHAT(QUESTION "," REPLY("'content': [{'type': 'reasoning', 'text': '1'}, {'text': '3'}, "
                             "{'type': 'thinking', 'thinking': '2', 'train': false}]")),
     "[u]|hi</s>[a]{1}2{|3</s>}"},
    {PLAIN, LINE("'system': [{'text': 'see'}]", EXCHANGE), "[s]see</s>[u]hi</s>[a]{hello</s>}"},
    /* Names that the template uses only for its own ends. */
    {"{% set text = 1 %}{% macro say(id) %}{{ id.source }}{% endmacro %}" PLAIN,
     LINE("'prompt': 'a', 'id': 1, 'source': 'b', 'm': 2", EXCHANGE), "[u]hi</s>[a]{hello</s>}"},
    {PLAIN, MARKED("'train': false"), SECOND_ONLY},
    {PLAIN, MARKED("'training': 0"), SECOND_ONLY},
    {PLAIN, MARKED("'loss_weight': 0.0"), SECOND_ONLY},
    {PLAIN, MARKED("'weight': 0, 'train': null"), SECOND_ONLY},
    {PLAIN, CHAT("{'role': 'user', 'content': 'hi', 'train': true}," MESSAGE("assistant", "yes")),
     "[u]{hi}</s>[a]{yes</s>}"},
    {PLAIN, CHAT("{'role': 'user', 'content': 'hi', 'weight': 1}," MESSAGE("assistant", "yes")),
     "[u]hi</s>[a]{yes</s>}"},
    {PLAIN, LINE("'unmask': true, 'system': 'see'", EXCHANGE),
     "[s]see</s>[u]{hi}</s>[a]{hello</s>}"},
    {PLAIN, LINE("'unmask': true", QUESTION), "[u]{hi}</s>"},
    {PLAIN,
     CHAT(QUESTION "," REPLY("'content': [{'text': '12', 'train': false}, {'text': '34'}, {'text': "
                             "'5', 'weight': 0}]")),
     "[u]hi</s>[a]12{34}5{</s>}"},
    {EACH(HEADER "{{ m.content | trim }}</s>") PROMPT,
     CHAT(QUESTION "," REPLY("'content': ' \\u00e91234', 'train_detail': [{'begin_offset': 0, "
                             "'end_offset': 2, 'train': false},"
                             "{'begin_offset': 3, 'end_offset': 4, 'train': true}]")),
     "[u]hi</s>[a]\u00e91{23}4{</s>}"},
    {"{{ think }}" PLAIN, LINE("'chat_template_kwargs': {'think': 1, 'other': null}", EXCHANGE),
     "1[u]hi</s>[a]{hello</s>}"},
    {"{{ think }}" PLAIN, LINE("'chat_template_kwargs': '{\\'think\\': 2}'", EXCHANGE),
     "2[u]hi</s>[a]{hello</s>}"},
};

#define QUOTED "'{\\'n\\':null}'"
#define CALLED "[u]hi</s>[a]{!f{\"n\": null}</s>}"
#define CALLED_AS_GIVEN "[u]hi</s>[a]{f{\"n\":null}</s>}"
#define CALLS_IF_NONE                                                                          \
    EACH(HEADER "{% if m.content is none %}" CALL_TEXT "{% endif %}{{ m.content or '' }}</s>") \
    PROMPT

/* Each template gets a call in the form that it can print. */
static const chat_case calls[] = {
    {PLAIN, CHAT(CALLING("''", QUOTED)), CALLED},
    {PLAIN, CHAT(QUESTION "," REPLY("'function_call': {'name': 'f', 'arguments': " QUOTED "}")),
     CALLED},
    {EACH(HEADER "{{ m.content }}" EACH_CALL("{{ f.name + f.arguments }}") "</s>") PROMPT,
     CHAT(CALLING("''", QUOTED)), CALLED_AS_GIVEN},
    {EACH(HEADER "{{ m.content }}" EACH_CALL("{{ f.name }}{{ f.arguments }}") "</s>") PROMPT,
     CHAT(CALLING("null", QUOTED)), CALLED_AS_GIVEN},
    {CALLS_IF_NONE, CHAT(CALLING("null", QUOTED)), CALLED},
    {CALLS_IF_NONE, CHAT(CALLING("''", QUOTED)), CALLED},
    {EACH(HEADER "{{ '' + m.content }}" CALL_TEXT "</s>") PROMPT, CHAT(CALLING("null", QUOTED)),
     CALLED},
    {EACH("{{ 'tool_calls' in m }}" TURN),
     CHAT(QUESTION "," REPLY("'content': 'a', 'tool_calls': []")), "False[u]hi</s>False[a]{a</s>}"},
    {"{{ tools | tojson }}" PLAIN,
     LINE("'tools': [{'a': {'b': null, 'c': 'd', 'default': null}}]", EXCHANGE),
     "[{\"a\": {\"c\": \"d\"}}][u]hi</s>[a]{hello</s>}"},
    {"{{ tools | tojson }}" PLAIN, LINE("'tools': [{'c': 'd', 'default': null}]", EXCHANGE),
     "[{\"c\": \"d\", \"default\": null}][u]hi</s>[a]{hello</s>}"},
    {"{{ tools[0].function.name }}" PLAIN, LINE("'functions': [{'name': 'f'}]", EXCHANGE),
     "f[u]hi</s>[a]{hello</s>}"},
    {"{{ tools[0].function.name }}" PLAIN, LINE("'functions': '[{\\'name\\': \\'f\\'}]'", EXCHANGE),
     "f[u]hi</s>[a]{hello</s>}"},
    {"{{ tools[0] }}" PLAIN, LINE("'chat_template_kwargs': {'tools': ['f']}", EXCHANGE),
     "f[u]hi</s>[a]{hello</s>}"},
    {PLAIN,
     CHAT(QUESTION
          "," REPLY("'function_call': '{\\'name\\': \\'f\\', \\'arguments\\': {\\'n\\': null}}'")),
     CALLED},
    {EACH(HEADER "{{ m.content }}{{ m.function_call.name if m.function_call }}</s>") PROMPT,
     CHAT(QUESTION "," REPLY("'function_call': {'name': 'f'}")), "[u]hi</s>[a]{f</s>}"},
    {EACH(HEADER "{{ m.content }}" EACH_CALL("{{ c.id }}") "</s>") PROMPT,
     CHAT(QUESTION "," REPLY("'tool_calls': [{'id': 'f:0', 'function': {'name': 'f'}}]")),
     "[u]hi</s>[a]{f:0</s>}"},
};

static void check_case(const chat_case *one) {
    assert_ok(open_with(one->template, one->line));
    ck_assert_str_eq(shown(0), one->sample);
    ck_assert_str_eq(warning, "");
}

START_TEST(replies_are_found_in_any_layout) { check_case(&layouts[_i]); }
END_TEST

START_TEST(marks_are_honoured) { check_case(&marks[_i]); }
END_TEST

START_TEST(calls_come_in_many_forms) { check_case(&calls[_i]); }
END_TEST

START_TEST(a_reply_with_no_stop_token_ends_with_its_turn) {
    assert_ok(open_with(EACH(HEADER "{{ m.content }}" CALL_TEXT ";\n") PROMPT, TOOL_CHAT));
    ck_assert_str_eq(shown(0), "[u]hi;\n[a]{!f{\"n\": 2};}\n[t]hot;\n[a]{yes;}\n");
    assert_contains(warning, "will not learn to stop");
}
END_TEST

START_TEST(what_ends_every_chat_is_not_scored) {
    assert_ok(
        open_with(EACH("[|]" HEADER "{{ m.content }}[.]") "[|][a]", CHAT(EXCHANGE "," EXCHANGE)));
    ck_assert_str_eq(shown(0), "[|][u]hi[.][|][a]{hello[.]}[|][u]hi[.][|][a]{hello[.]}[|][a]");
    /* Unless it only closes the last turn. */
    assert_ok(open_with(EACH("{{ '[.]' if not loop.first }}" HEADER "{{ m.content }}") "[.]",
                        CHAT(EXCHANGE)));
    ck_assert_str_eq(shown(0), "[u]hi[.][a]{hello[.]}");
}
END_TEST

START_TEST(a_reply_that_cannot_be_placed_is_refused) {
    assert_fails(open_with(EACH(HEADER "{{ m.content or messages | length }}</s>") PROMPT,
                           CHAT(QUESTION "," EMPTY("user") "," EXCHANGE
                                                           "," EMPTY("user") "," YES "," QUESTION)),
                 CT_INVALID, "puts message 6; remove the empty messages");
}
END_TEST

#define CALLS_AS(body) EACH(HEADER "{{ m.content }}" EACH_CALL(body) "</s>") PROMPT
#define TOOLS_AS(body) "{% for t in tools or [] %}" body "{% endfor %}" PLAIN
#define WITH_TOOL \
    LINE("'tools': [{'type': 'function', 'function': {'name': 'f', 'description': 'd'}}]", EXCHANGE)
#define FORGETFUL EACH(HEADER "{{ m.content.split('</think>')[-1] }}</s>") PROMPT

static const struct {
    const char *template, *line, *warning;
    const char *sample; /* or NULL */
} losses[] = {
    {WITHOUT("m.role == 'system'"), CHAT(MESSAGE("system", "hi") "," EXCHANGE),
     "a system prompt, which the chat template leaves out; move it"},
    {WITHOUT("m.role == 'developer'"), CHAT(MESSAGE("developer", "see") "," EXCHANGE),
     "give it the role system"},
    {WITHOUT("m.content == 'h'"), CHAT(MESSAGE("user", "h") "," EXCHANGE), "a user message, which"},
    {WITHOUT("m.role == 'function'"), CHAT(MESSAGE("function", "3") "," EXCHANGE),
     "a tool's result, which"},
    {WITHOUT("m.content == 'no'"), MARKED("'id': 1"), "text in a reply, which",
     "[u]hi</s>[u]hi</s>[a]{hello</s>}"},
    {PLAIN, LINE("'tools': [{'name': 'hi'}]", EXCHANGE), "tools, which"},
    {EACH(HEADER "{{ m.content if not m.tool_calls }}</s>") PROMPT, TOOL_CHAT, "a tool call, which",
     "[u]hi</s>[a]</s>[t]hot</s>[a]{yes</s>}"},
    {"{{ messages[0].thinking }}" PLAIN,
     CHAT(QUESTION "," REPLY("'content': 'a', 'reasoning_content': 'hm'")),
     "the reasoning as \"thinking\""},
    {FORGETFUL, CHAT(QUESTION "," MESSAGE("assistant", "<think>a</think>a")),
     "reasoning in the last reply"},
    {PLAIN, CHAT(CALLING("''", "{'n': [null], 'm': null}")), "nulls among",
     "[u]hi</s>[a]{!f{\"n\": [null]}</s>}"},
    {PLAIN, CHAT(CALLING("''", "'{n'")), "no JSON object in it"},
    {PLAIN, LINE("'chat_template_kwargs': {'think': 1}", EXCHANGE), "never reads"},
    {PLAIN, LINE("'label': false", EXCHANGE), "dropped as bad examples"},
    {PLAIN, LINE("'kto_tag': false", EXCHANGE), "dropped as bad examples"},
    {PLAIN, CHAT(QUESTION "," REPLY("'content': 'a', 'train': false")), "no reply left to score"},
    {PLAIN, MARKED("'weight': 0.5"), "a weight other than 0 or 1"},
    {PLAIN, LINE("'system': 'see'", MESSAGE("system", "other") "," EXCHANGE), "a \"system\" field"},
    {PLAIN, LINE("'images': ['a.png']", EXCHANGE), "images, videos or audio"},
    {CALLS_AS("{{ f.name }}"), CHAT(CALLING("''", "{'n': 2}")), "part of a tool call"},
    {CALLS_AS("{{ c.id }}{{ f.arguments | tojson }}"),
     CHAT(QUESTION "," REPLY(
         "'tool_calls': [{'id': '1', 'function': {'name': 'f', 'arguments': {'n': 'a'}}}]")),
     "part of a tool call"},
    {CALLS_AS("{{ f.name }}{{ f.arguments }}"),
     CHAT(QUESTION
          "," REPLY("'tool_calls': [{'function': {'name': 'f', 'parameters': {'n': 'a'}}}]")),
     "part of a tool call"},
    {TOOLS_AS("{{ t.type }}{{ t.function.description }}"), WITH_TOOL, "part of their tools"},
    {TOOLS_AS("{{ t.function.name }}"), WITH_TOOL, "part of their tools"},
    {PLAIN, CHAT(QUESTION "," REPLY("'content': '', 'tool_plan': 'a', 'tools': [{'name': 'f'}]")),
     "leaves out (\"tool_plan\", \"tools\"); move", "[u]hi</s>[a]{</s>}"},
    {PLAIN, MARKED("'function_call': 'f()'"), "leaves out (\"function_call\")"},
    {"{% set think = think or 0 %}" PLAIN, LINE("'think': false", EXCHANGE),
     "is not given (\"think\")"},
    {PLAIN, LINE("'documents': [{'text': 'a'}]", EXCHANGE), "left out (\"documents\")"},
    {PLAIN, LINE("'system': {'a': 1}, 'functions': 'f'", EXCHANGE),
     "left out (\"system\", \"functions\")"},
    {PLAIN, LINE("'kto_tag': 'false'", EXCHANGE), "dropped as bad examples"},
    {PLAIN, LINE("'weight': 0", EXCHANGE), "a weight of 0"},
    {PLAIN, LINE("'weight': 2", EXCHANGE), "a weight other than 0 or 1"},
    {PLAIN, LINE("'label': 0, 'train': false", EXCHANGE), "ignored (\"label\", \"train\")"},
    {PLAIN, MARKED("'masked': true, 'loss_mask': 0"), "ignored (\"masked\", \"loss_mask\")"},
    {PLAIN, DETAILED(DETAIL(2, 9, true)), "outside the message's text", "[u]hi</s>[a]12{34</s>}"},
    {PLAIN, "{'input_ids': [1, 2], 'assistant_mask': [1, 0]}\n", "ignored (\"assistant_mask\")"},
    {PLAIN, "{'input_ids': [1, 2], 'seq_lengths': [1]}\n", "ignored (\"seq_lengths\")"},
    {PLAIN, "{'input_ids': [1, 2], 'position_ids': [0, 5]}\n", "ignored (\"position_ids\")"},
};

START_TEST(what_is_dropped_is_counted) {
    const char *line = losses[_i].line;
    assert_ok(open_with(losses[_i].template, test_format("%s\n%s%s", CHAT(EXCHANGE), line, line)));
    assert_contains(warning, "a.jsonl:3: 2 of 3 lines");
    assert_contains(warning, losses[_i].warning);
    ck_assert_int_eq(data_info.samples + data_info.dropped, 3);
    ck_assert_int_eq(data_info.dropped, strstr(warning, "were dropped") ? 2 : 0);
    if (losses[_i].sample)
        ck_assert_str_eq(shown(1), losses[_i].sample);
}
END_TEST

START_TEST(earlier_and_empty_reasoning_may_go) {
    assert_ok(open_with(
        FORGETFUL,
        CHAT(QUESTION
             "," REPLY("'content': '<think>a</think>b', 'thinking': 'c'") "," QUESTION "," MESSAGE(
                 "assistant", "<think>\\n</think>d"))));
    ck_assert_str_eq(warning, "");
}
END_TEST

START_TEST(a_warning_names_the_right_file) {
    write_json(LINE("'label': false", EXCHANGE));
    assert_exit(test_shell("mv a.jsonl b.jsonl"), 0);
    write_json(CHAT(EXCHANGE));
    assert_ok(open_chats("tekken", SETTINGS("path=a.jsonl, b.jsonl, a.jsonl")));
    assert_contains(warning, "b.jsonl:1: 1 of 3 lines");
}
END_TEST

static void write_named_templates(const char *tool_use) {
    assert_exit(
        test_shell("mkdir -p m/additional_chat_templates; cp -f %s/tok* m", folder_of("tekken")),
        0);
    test_write("m/chat_template.jinja", "  {% if true %}\n{{ mood }}{% endif %}" PLAIN "\n");
    test_write("m/additional_chat_templates/tool_use.jinja", tool_use);
    write_json(CHAT(EXCHANGE) LINE("'tools': ['f']", EXCHANGE)
                   LINE("'chat_template_kwargs': {'mood': 0}", EXCHANGE));
}

START_TEST(chats_with_tools_get_the_tool_use_template) {
    write_named_templates("{{ tools[0] }}" PLAIN);
    assert_ok(open_chats(NULL, SETTINGS("path=a.jsonl", "tokenizer=m")));
    ck_assert_str_eq(shown(0), "[u]hi</s>[a]{hello</s>}");
    ck_assert_str_eq(shown(1), "f[u]hi</s>[a]{hello</s>}");
    write_named_templates("{% if");
    assert_fails(open_chats(NULL, SETTINGS("path=a.jsonl", "tokenizer=m")), CT_INVALID,
                 "a.jsonl:2: cannot read the chat template");
}
END_TEST

START_TEST(template_arguments_go_with_the_model) {
    write_named_templates("\n{{ tools[0] ~ mood[0] }}" PLAIN "\n");
    const char *const *settings = SETTINGS(
        "path=a.jsonl", "tokenizer=m", "chat_template_kwargs={\"mood\": [\"'%}\", null, 1e20]}");
    /* The second round has only the saved tokenizer. */
    for (int round = 0; round < 2; round++) {
        assert_ok(open_chats(NULL, round ? SETTINGS("path=a.jsonl", "tokenizer=saved") : settings));
        ck_assert_str_eq(shown(0), "[\"'%}\", None, 1e+20][u]hi</s>[a]{hello</s>}");
        ck_assert_str_eq(shown(1), "\nf'%}[u]hi</s>[a]{hello</s>}");
        ck_assert_str_eq(shown(2), "0[u]hi</s>[a]{hello</s>}");
        if (round == 0)
            assert_exit(test_shell("cp -r %s saved", data_info.tokenizer), 0);
    }
}
END_TEST

START_TEST(other_named_templates_go_with_the_model) {
    write_named_templates(PLAIN);
    test_write("m/additional_chat_templates/rag.jinja", "rag");
    assert_ok(open_chats(
        NULL, SETTINGS("path=a.jsonl", "tokenizer=m", "chat_template_kwargs={\"mood\": 1}")));
    text_tokenizer *saved;
    assert_ok(tokenizer_open(data_info.tokenizer, &saved));
    ck_assert_pstr_eq(tokenizer_named_template(saved, "rag"), "rag");
    tokenizer_close(saved);
}
END_TEST

/* No built-in template fits this tokenizer. */
START_TEST(a_lone_tool_use_template_serves_every_chat) {
    assert_exit(test_shell("mkdir m; sed 's/INST/TSNI/' %s/tokenizer.json >m/tokenizer.json",
                           folder_of("tekken")),
                0);
    test_write("m/tokenizer_config.json",
               "{\"eos_token\": \"</s>\", \"chat_template\": {\"tool_use\": \"" PLAIN "\"}}");
    write_json(CHAT(EXCHANGE));
    assert_ok(open_chats(NULL, SETTINGS("path=a.jsonl", "tokenizer=m")));
    ck_assert_str_eq(shown(0), "[u]hi</s>[a]{hello</s>}");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("chat");
    TCase *tests = test_case(suite, "chat");
    tcase_add_loop_test(tests, replies_are_found_in_any_layout, 0, CT_COUNT(layouts));
    tcase_add_loop_test(tests, marks_are_honoured, 0, CT_COUNT(marks));
    tcase_add_loop_test(tests, calls_come_in_many_forms, 0, CT_COUNT(calls));
    tcase_add_test(tests, a_reply_with_no_stop_token_ends_with_its_turn);
    tcase_add_loop_test(tests, what_is_dropped_is_counted, 0, CT_COUNT(losses));
    tcase_add_test(tests, earlier_and_empty_reasoning_may_go);
    tcase_add_test(tests, a_warning_names_the_right_file);
    tcase_add_test(tests, chats_with_tools_get_the_tool_use_template);
    tcase_add_test(tests, template_arguments_go_with_the_model);
    tcase_add_test(tests, other_named_templates_go_with_the_model);
    tcase_add_test(tests, a_lone_tool_use_template_serves_every_chat);
    tcase_add_test(tests, what_ends_every_chat_is_not_scored);
    tcase_add_test(tests, a_reply_that_cannot_be_placed_is_refused);
    return suite;
}
