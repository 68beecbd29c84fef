/* The formats of sft's lines, and their columns. */
#include "tests/data/chats.h"

#define PLAIN_TEMPLATE                                                                     \
    "{% for t in tools or [] %}({{ t.function.name }}){% endfor %}"                        \
    "{% for m in messages %}[{{ m.role[0] }}]{{ m.reasoning_content }}{{ m.content }}"     \
    "{% for c in m.tool_calls %}!{{ c.function.name }}{{ c.function.arguments | tojson }}" \
    "{% endfor %}</s>{% endfor %}{{ '[a]' if add_generation_prompt }}"

#define QUOTED_CALL(name) "{" Q("name") ": " Q(name) ", " Q("arguments") ": {" Q("n") ": null}}"
#define QUOTED_TOOLS "'tools': '[{" Q("name") ": " Q("f") "}]'"
#define TURN(from, value) "{'from': '" from "', 'value': '" value "'}"
#define PART(type, value) "{'type': '" type "', 'value': '" value "'}"
#define PARTS(role, parts) "{'role': '" role "', 'content': [" parts "]}"
#define HI_HELLO "[u]hi</s>[a]{hello</s>}"

static ct_status open_lines(const char *lines, const char *setting) {
    write_json(lines);
    test_write("t.jinja", PLAIN_TEMPLATE);
    return open_chats("tekken", SETTINGS("path=a.jsonl", "chat_template=t.jinja", setting));
}

static const struct {
    const char *lines, *setting;
    const char *sample;  /* the first, as shown() has it */
    const char *warning; /* NULL for none */
} readings[] = {
    /* Alpaca */
    {"{'instruction': 'hi', 'output': 'hello'}", NULL, HI_HELLO},
    {"{'instruction': 'a', 'input': 'b', 'output': 7}", NULL, "[u]a\nb</s>[a]{7</s>}"},
    {"{'instruction': '', 'input': 'hi', 'output': 'hello', 'history': null}", NULL, HI_HELLO},
    {"{'system': 's', 'history': [['a', 'b']], 'instruction': 'hi', 'output': 'hello'}", NULL,
     "[s]s</s>[u]a</s>[a]{b</s>}" HI_HELLO},
    {"{'history': '[[" Q("a") ", " Q("b") "]]', 'instruction': 'hi', 'output': 'hello'}",
     "loss=last_reply", "[u]a</s>[a]b</s>" HI_HELLO},
    {"{'instruction': 'hi', 'output': 'hello', " QUOTED_TOOLS "}", NULL, "(f)" HI_HELLO},
    {"{'instruction': 'hi', 'context': 'a', 'output': 'hello'}", NULL, HI_HELLO,
     "leaves out (\"context\")"},
    {"{'instruction': 'hi', 'Input': 'a', 'output': 'hello'}", NULL, HI_HELLO, "(\"Input\")"},
    {"{'instruction': 'hi', 'output': ''}", NULL, "[u]hi</s>[a]{</s>}", "an empty instruction"},
    /* Prompt and completion, and text */
    {"{'prompt': '1', 'completion': ''}", NULL, "<s>1{</s>}", "output or completion"},
    {"{'prompt': '1', 'completion': '2'}", NULL, "<s>1{2</s>}"},
    {"{'prompt': '1', 'completion': '2</s>'}", "loss=all", "<s>{12</s>}"},
    {"{'prompt': '1', 'completion': '2', 'system': 's'}", NULL, "<s>1{2</s>}", "(\"system\")"},
    {"{'prompt': '1', 'completion': '2', 'label': 'FALSE'}\n{'prompt': '3', 'completion': '4'}",
     NULL, "<s>3{4</s>}", "bad examples"},
    {"{'system': 's', 'prompt': [" EXCHANGE
     ", " MESSAGE("user", "a") "], 'completion': [" MESSAGE("assistant", "b") "]}",
     NULL, "[s]s</s>[u]hi</s>[a]hello</s>[u]a</s>[a]{b</s>}"},
    {"{'text': 'hi'}", NULL, "<s>{hi</s>}"},
    {"{'text': '<s>hi</s>'}", NULL, "<s>{hi</s>}"},
    {"{'text': '', 'id': 1}\n{'text': 'hi'}", NULL, "<s>{hi</s>}", "1 of 2 lines"},
    /* LLaMA-Factory's calls */
    {"{" QUOTED_TOOLS ", 'conversations': [" TURN("human", "hi") ", " TURN(
         "function_call", QUOTED_CALL("f")) ", " TURN("observation", "3") ", " TURN("gpt",
                                                                                    "a") "]}",
     NULL, "(f)[u]hi</s>[a]{!f{\"n\": null}</s>}[t]3</s>[a]{a</s>}"},
    {CHAT(MESSAGE("user", "hi") ", " MESSAGE(
         "function_call", "<think>a</think>[" QUOTED_CALL("f") ", " QUOTED_CALL("g") "]")),
     NULL, "[u]hi</s>[a]{<think>a</think>!f{\"n\": null}!g{\"n\": null}</s>}"},
    {CHAT(PARTS("user", PART("text", "hi")) ", " PARTS(
         "assistant",
         PART("reasoning", "1") ", " PART("text", "2") ", " PART("tool_call", QUOTED_CALL("f")))),
     NULL, "[u]hi</s>[a]{12!f{\"n\": null}</s>}"},
    /* Rows of a CSV file */
    {"{'messages': '[" QUOTED_MESSAGE("user", "hi") ", " QUOTED_MESSAGE(
         "assistant", "hello") "]', 'text': '', 'tools': ''}",
     NULL, HI_HELLO},
    {"{'prompt': '[" QUOTED_MESSAGE("user", "hi") "]', 'completion': '[" QUOTED_MESSAGE(
         "assistant", "hello") "]'}",
     NULL, HI_HELLO},
    {"{'messages': '', 'instruction': 'hi', 'output': 'hello', 'history': '', 'system': ''}", NULL,
     HI_HELLO},
    {"{'instruction': '', 'output': ''}\n{'instruction': 'hi', 'output': 'hello'}", NULL, HI_HELLO,
     "no text, and were dropped"},
    /* Nulls */
    {"{'text': null}\n{'text': 'hi'}", NULL, "<s>{hi</s>}",
     "1 of 2 lines, from this one on, have a null"},
    {"{'instruction': 'a', 'output': null}\n{'instruction': 'hi', 'output': 'hello'}", NULL,
     HI_HELLO, "were dropped (\"output\")"},
    {"{'q': null, 'a': 'b'}\n{'q': 'hi', 'a': 'hello'}", "columns=instruction: q, output: a",
     HI_HELLO, "were dropped (\"q\")"},
    {"{'conversations': null}\n" CHAT(EXCHANGE), NULL, HI_HELLO, "(\"conversations\")"},
    {"{'id': '1', 'messages': ''}\n" CHAT(EXCHANGE), NULL, HI_HELLO, "were dropped (\"messages\")"},
    {"{'messages': null, 'output': null, 'instruction': null, 'text': 'hi'}", NULL, "<s>{hi</s>}"},
    /* Columns that are left out */
    {"{'prompt': '1', 'completion': '2', 'input': 'a', 'Context': 'b'}", NULL, "<s>1{2</s>}",
     "(\"input\", \"Context\")"},
    {"{'prompt': '1', 'completion': '2', 'input': '1'}", NULL, "<s>1{2</s>}"},
    {"{'instruction': '', 'input': 'hi', 'context': 'a', 'output': 'hello'}", NULL, HI_HELLO,
     "(\"context\")"},
    {"{'id': 'a', 'question': 'b', 'answer': 'c', 'text': 'hi'}", NULL, "<s>{hi</s>}",
     "(\"question\", \"answer\")"},
    {"{'question': 'b', 'answer': 'c', 'text': 'hi'}", "format=text", "<s>{hi</s>}"},
    /* JSON that is no chat */
    {"{'prompt': '1', 'completion': '[{" Q("value") ": 2}]'}", "loss=all",
     "<s>{1[{\"value\": 2}]</s>}"},
    /* Two formats */
    {"{'instruction': 'hi', 'output': 'hello', 'text': 'a'}", NULL, HI_HELLO, "alpaca, not text"},
    {"{'instruction': 'hi', 'output': 'hello', 'text': 'a'}", "format=alpaca", HI_HELLO},
    {"{'instruction': 'hi', 'output': 'hello', 'text': 'a'}", "format=text", "<s>{a</s>}"},
    {"{'instruction': 'hi', 'text': 'a'}", NULL, "<s>{a</s>}", "text, not alpaca"},
    {"{'prompt': 'a', 'completion': 'b', 'messages': [" EXCHANGE "]}", NULL, HI_HELLO,
     "messages, not prompt_completion"},
    /* Other names */
    {"{'The question': 'hi', 'text': 'hello', 'output': 'no'}",
     "columns=instruction: The question, output = text", HI_HELLO},
    {"{'output': 'hi', 'instruction': 'hello'}", "columns=instruction: output, output: instruction",
     HI_HELLO},
    {"{'instruction': 'hi', 'input': 'no', 'output': 'hello'}\n"
     "{'instruction': 'a', 'c': 'b', 'output': 'c'}",
     "columns=input: c", HI_HELLO},
    {"{'s': 'a', 'dialog': [" EXCHANGE "]}", "columns=messages: dialog, system: s",
     "[s]a</s>" HI_HELLO},
    {"{'prompt': '1', 'chosen': '2', 'rejected': '3'}", "columns=completion: chosen",
     "<s>1{2</s>}"},
};

START_TEST(lines_are_read) {
    assert_ok(open_lines(readings[_i].lines, readings[_i].setting));
    ck_assert_str_eq(shown(0), readings[_i].sample);
    if (readings[_i].warning)
        assert_contains(warning, readings[_i].warning);
    else
        ck_assert_str_eq(warning, "");
}
END_TEST

static const char *const faults[][3] = {
    {"{'q': 'a', 'a': 'b'}", NULL, "a.jsonl:1: no known format among the fields \"q\", \"a\""},
    {"{'instruction': 'a', 'output': null}", NULL,
     "every line was dropped, with nulls in \"output\""},
    {"{'instruction': 'a'}", NULL, "no known format"},
    {"{'prompt': 'a', 'completion': '[" QUOTED_MESSAGE("assistant", "b") "]'}", NULL,
     "must both be strings"},
    {"{'text': 'a'}", "format=alpaca", "no field \"instruction\" among \"text\""},
    {"{'q': 'a', 'a': 'b'}", "columns=instruction: q, output: b",
     "no field \"b\" among \"q\", \"a\""},
    {"{'q': 'a', 'output': 'b', 'context': 'c'}", "columns=instruction: q, input: contxt",
     "has \"contxt\", which [data] columns names as the input; the columns are \"q\", \"output\", "
     "\"context\""},
    {"{}", "columns=question: instruction", "has \"question\" before a colon"},
    {"{}", "columns=question, answer", "must name each column once"},
    {"{}", "columns=text: a, text: b", "must name each column once"},
    {"{}", "columns=prompt: a, output: b", "has output, which the format prompt_completion lacks"},
    {"{'instruction': 'a', 'output': 1.5}", NULL, "the output must be a string"},
    {"{'instruction': 'a', 'output': 'b', 'history': [['c']]}", NULL, "history must be JSON pairs"},
    {"{'prompt': 'a', 'completion': [" EXCHANGE "]}", NULL, "must both be strings"},
    {"{'prompt': '[" QUOTED_MESSAGE("user", "hi") "]', 'completion': 'a'}", NULL,
     "both be strings"},
    {"{'prompt': '[{\\u0027role\\u0027: 1}]', 'completion': '[]'}", NULL, "JSON arrays"},
    {CHAT(MESSAGE("function_call", "f()")), NULL, "message 1 is a function_call, so its text"},
    {CHAT(PARTS("assistant", PART("tool_call", "{}"))), NULL, "as a tool_call's \"value\""},
    {CHAT(PARTS("user", PART("image_url", "a.png"))), NULL, "not text, in part 1"},
};

START_TEST(faults_are_named) {
    assert_fails(open_lines(faults[_i][0], faults[_i][1]), CT_INVALID, faults[_i][2]);
}
END_TEST

START_TEST(tokens_may_come_from_a_csv_file) {
    assert_ok(open_lines("{'input_ids': '[1, 2, 3]', 'labels': '[-100, -100, 3]'}", NULL));
    ck_assert_str_eq(data_sample(0), "1 2 3 > - 3 -");
}
END_TEST

START_TEST(text_needs_a_tokenizer_and_no_template) {
    write_json("{'text': 'hi'}");
    assert_fails(open_chats(NULL, SETTINGS("path=a.jsonl")), CT_INVALID, "set [data] tokenizer");
    assert_ok(open_chats("llama2", SETTINGS("path=a.jsonl")));
    ck_assert_str_eq(shown(0), "<s>{ hi</s>}");
}
END_TEST

START_TEST(the_cache_knows_the_format_and_the_columns) {
    write_json(
        test_format("{'prompt': '1', 'completion': '2', 'text': '3', 'b': '4'%4200000s}", ""));
    const char *const choices[][2] = {{"format=auto", "<s>1{2</s>}"},
                                      {"format=text", "<s>{3</s>}"},
                                      {"columns=text: b", "<s>{4</s>}"}};
    for (int i = 0; i < CT_COUNT(choices); i++) {
        assert_ok(open_chats("tekken", SETTINGS("path=a.jsonl", choices[i][0])));
        ck_assert_str_eq(shown(0), choices[i][1]);
    }
    for (int round = 0; round < 2; round++)
        assert_fails(open_chats("tekken", SETTINGS("path=a.jsonl", "columns=system: s")),
                     CT_INVALID, "has \"s\", which");
}
END_TEST

START_TEST(chatml_prints_tools_and_calls) {
    write_json("{'system': 's', " QUOTED_TOOLS ", 'conversations': [" TURN("human", "hi") ", " TURN(
        "function_call", "[" QUOTED_CALL("f") ", " QUOTED_CALL(
                             "g") "]") ", " TURN("observation", "3") ", " TURN("gpt", "a") "]}");
    assert_ok(
        data_open((test_data){"sft", SETTINGS("path=a.jsonl"), 999, .model = folder_of("qwen")}));
    ck_assert_str_eq(warning, "");
    ck_assert_str_eq(
        shown(0),
        "<|im_start|>system\ns\n\nYou can call these tools:\n<tools>\n"
        "{\"type\": \"function\", \"function\": {\"name\": \"f\"}}\n</tools>\nWrite each call as:\n"
        "<tool_call>\n{\"name\": NAME, \"arguments\": OBJECT}\n</tool_call><|im_end|>\n"
        "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
        "{<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": null}}\n</tool_call>\n"
        "<tool_call>\n{\"name\": \"g\", \"arguments\": {\"n\": null}}\n</tool_call><|im_end|>}\n"
        "<|im_start|>tool\n3<|im_end|>\n<|im_start|>assistant\n{a<|im_end|>}\n");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("formats");
    TCase *tests = test_case(suite, "formats");
    tcase_add_loop_test(tests, lines_are_read, 0, CT_COUNT(readings));
    tcase_add_loop_test(tests, faults_are_named, 0, CT_COUNT(faults));
    tcase_add_test(tests, tokens_may_come_from_a_csv_file);
    tcase_add_test(tests, text_needs_a_tokenizer_and_no_template);
    tcase_add_test(tests, the_cache_knows_the_format_and_the_columns);
    tcase_add_test(tests, chatml_prints_tools_and_calls);
    return suite;
}
