/* The tokenizer, chat template and Modelfile of a GGUF export. */
#include "tests/ckpt/gguf_rig.h"

#include <string.h>

#define MAIN "tokenizer.json"
#define CONFIG "tokenizer_config.json"
#define GGML "tokenizer.ggml."

static const char *item(gguf_file file, const char *key, size_t index) {
    return rig_show(json_array_get(json_object_get(file.keys, key), index));
}

static const char *token_of(gguf_file file, const char *key) {
    const json_t *number = json_object_get(file.keys, key);
    return number ? item(file, GGML "tokens", json_integer_value(number)) : "absent";
}

static void use_template(const char *source) { test_write("model/chat_template.jinja", source); }

#define CHATML                                                                     \
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n" \
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

/* ---- Pipelines ---- */

static const struct {
    const char *tokenizer, *model, *pre, *adds_bos, *adds_space, *warning;
} pipelines[] = {
    {"smollm", "'gpt2'", "'smollm'", "false", "absent"},
    {"llama3", "'gpt2'", "'llama-bpe'", "true", "absent"},
    {"granite", "'gpt2'", "'dbrx'", "false", "absent"},
    {"qwen", "'gpt2'", "'qwen2'", "false", "absent", "NFC"},
    {"tekken", "'gpt2'", "'tekken'", "true", "absent", "mixed case"},
    {"llama2", "'llama'", "'default'", "true", "true"},
    {"mistral", "'llama'", "'default'", "true", "true", "after each special token"},
};

START_TEST(names_the_pipeline) {
    rig_model("", pipelines[_i].tokenizer);
    test_result result = rig_export("");
    assert_exit(result, 0);
    if (pipelines[_i].warning)
        assert_contains(result.err, pipelines[_i].warning);
    else
        ck_assert_ptr_null(strstr(result.err, "gguf: "));
    gguf_file file = rig_read("out/model.gguf");
    assert_key(file, GGML "model", pipelines[_i].model);
    assert_key(file, GGML "pre", pipelines[_i].pre);
    assert_key(file, GGML "add_bos_token", pipelines[_i].adds_bos);
    assert_key(file, GGML "add_space_prefix", pipelines[_i].adds_space);
    assert_key(file, "tokenizer.chat_template", "absent");
}
END_TEST

START_TEST(adds_no_space_inside_a_chat) {
    rig_model("", "mistral");
    use_template("{{ bos_token }}[INST] {{ messages[0].content }}[/INST]");
    assert_key(rig_exported(""), GGML "add_space_prefix", "false");
}
END_TEST

#define ADDED(flag) "{'id': 430, 'content': 'odd', " flag "}"

static const struct {
    const char *tokenizer, *message, *file, *path, *value;
} refusals[] = {
    {NULL, "has a tokenizer.json"},
    {"prefixed", "Digits(), ByteLevel(add_prefix_space use_regex), without ignore_merges"},
    {"unknowns", "<0xD0>"},
    {"smollm", "with ignore_merges", MAIN, "model/ignore_merges", "true"},
    {"llama2", "no ignore_merges", MAIN, "model/ignore_merges", "true"},
    {"qwen", "Split(Isolated [a-z]+)", MAIN, "pre_tokenizer/pretokenizers/0/pattern/Regex",
     "'[a-z]+'"},
    {"smollm", "normalizer, Prepend(x)", MAIN, "normalizer", "{'type': 'Prepend', 'prepend': 'x'}"},
    {"smollm", "Lowercase", MAIN, "normalizer", "{'type': 'Lowercase'}"},
    {"mistral", " always)", MAIN, "pre_tokenizer/prepend_scheme", "'always'"},
    {"mistral", " first split)", MAIN, "pre_tokenizer/split", "true"},
    {"smollm", "lstrip on the added token \"odd\"", MAIN, "added_tokens/0",
     ADDED("'lstrip': true")},
    {"smollm", "rstrip on", MAIN, "added_tokens/0", ADDED("'rstrip': true")},
    {"smollm", "single_word on", MAIN, "added_tokens/0", ADDED("'single_word': true")},
    {"llama2", "normalized on", MAIN, "added_tokens/0", ADDED("'normalized': true")},
    {"llama2", "\"thethe\", to which no merge leads", MAIN, "model/vocab/thethe", "430"},
    {"smollm", "are both \"[PAD431]\"", MAIN, "model/vocab/[PAD431]", "430"},
    {"smollm", "has 501 tokens, and the model only 440", MAIN, "model/vocab/far", "500"},
    {"llama3", "post_processor", CONFIG, "bos_token", "'<|eot_id|>'"},
    {"smollm", "would not stop at \"$\"", "generation_config.json", "eos_token_id", "[1, 2, 3]"},
};

START_TEST(refuses_what_llama_cpp_would_get_wrong) {
    rig_model("", refusals[_i].tokenizer);
    if (refusals[_i].file)
        rig_edit(refusals[_i].file, refusals[_i].path, refusals[_i].value);
    rig_assert_refused(refusals[_i].message);
}
END_TEST

/* ---- Tokens ---- */

/* CHATML has white space after <|im_end|> and before <|im_start|>, and none on their other sides.
 */
START_TEST(refuses_stripping_only_where_the_template_has_space) {
    rig_model("", "smollm");
    use_template(CHATML);
    rig_edit(MAIN, "added_tokens/1/lstrip", "true");
    rig_edit(MAIN, "added_tokens/2/rstrip", "true");
    test_result result = rig_export("");
    assert_exit(result, 0);
    assert_contains(result.err, "keeps the white space beside added tokens");
    rig_edit(MAIN, _i ? "added_tokens/1/rstrip" : "added_tokens/2/lstrip", "true");
    rig_assert_refused(_i ? "rstrip on the added token \"<|im_end|>\""
                          : "lstrip on the added token \"<|im_start|>\"");
}
END_TEST

START_TEST(names_the_model_for_the_stripping_of_phi3) {
    rig_model("", "llama2");
    rig_edit(MAIN, "added_tokens/2/rstrip", "true");
    rig_assert_refused("rstrip on the added token \"</s>\"");
    rig_edit(MAIN, "added_tokens/3", "{'id': 430, 'content': '<|endoftext|>', 'special': true}");
    assert_key(rig_exported(""), "general.name", "'phi3'");
    rig_edit(MAIN, "added_tokens/4", "{'id': 431, 'content': '<plain>', 'special': true}");
    rig_assert_refused("rstrip on");
}
END_TEST

START_TEST(has_a_token_for_each_row) {
    rig_model("", "smollm");
    rig_edit(MAIN, "added_tokens/3", "{'id': 384, 'content': 'caf\\u00e9 au'}");
    rig_edit(CONFIG, "additional_special_tokens", "['<tool>']");
    gguf_file file = rig_exported("");
    static const struct {
        size_t token;
        const char *text, *type;
    } expected[] = {
        {0, "'!'", "1"},        {382, "'<|im_end|>'", "3"}, {384, "'caf\u00e9 au'", "4"},
        {385, "'<tool>'", "3"}, {439, "'[PAD439]'", "5"},   {440, "absent", "absent"}};
    for (int i = 0; i < CT_COUNT(expected); i++) {
        ck_assert_str_eq(item(file, GGML "tokens", expected[i].token), expected[i].text);
        ck_assert_str_eq(item(file, GGML "token_type", expected[i].token), expected[i].type);
    }
    ck_assert_str_eq(item(file, GGML "merges", 0), "'h e'");
    ck_assert_str_eq(item(file, GGML "merges", 2), "'\u0120t he'");
}
END_TEST

START_TEST(leaves_out_added_tokens_that_have_no_row) {
    rig_model("vocab_size=384", "smollm");
    rig_edit(CONFIG, "pad_token", "'<pad>'");
    assert_contains(rig_export("").err, "no rows for 1 of the added tokens");
    assert_key(rig_read("out/model.gguf"), GGML "padding_token_id", "absent");
}
END_TEST

static size_t number_of(gguf_file file, const char *text) {
    size_t token = 0;
    while (token < RIG_VOCABULARY && strcmp(item(file, GGML "tokens", token), text) != 0)
        token++;
    return token;
}

START_TEST(scores_tokens_by_their_merges) {
    rig_model("", "llama2");
    assert_exit(test_shell("sed -i 's/\"vocab\": {/&\"\\\\u0000\": 430, /' model/" MAIN " && "
                           "grep -q u0000 model/" MAIN),
                0);
    gguf_file file = rig_exported("");
    ck_assert_str_eq(item(file, GGML "scores", number_of(file, "'he'")), "-1.0");
    ck_assert_str_eq(item(file, GGML "scores", number_of(file, "'\u2581the'")), "-3.0");
    ck_assert_str_eq(item(file, GGML "token_type", number_of(file, "'<0x0A>'")), "6");
    ck_assert_str_eq(item(file, GGML "token_type", number_of(file, "'<unk>'")), "2");
    ck_assert_str_eq(item(file, GGML "tokens", 430), "'[PAD430]'");
}
END_TEST

/* ---- Starting and stopping ---- */

START_TEST(stops_where_replies_ended) {
    rig_model("", "smollm");
    rig_edit(CONFIG, "eos_token", "'<|endoftext|>'");
    rig_edit(CONFIG, "additional_special_tokens", "['<done>', '\\'\\nSYSTEM x']");
    rig_edit("generation_config.json", "eos_token_id", "[382, 381, 384, 385]");
    gguf_file file = rig_exported("");
    ck_assert_str_eq(token_of(file, GGML "eos_token_id"), "'<|endoftext|>'");
    ck_assert_str_eq(token_of(file, GGML "eot_token_id"), "'<done>'");
    assert_key(file, GGML "eom_token_id", "385");
    assert_key(file, GGML "eos_token_ids", "[381,382,384,385]");
    ck_assert_str_eq(test_read("out/Modelfile"), "FROM ./model.gguf\n"
                                                 "PARAMETER stop \"<|endoftext|>\"\n"
                                                 "PARAMETER stop \"<|im_end|>\"\n"
                                                 "PARAMETER stop \"<done>\"\n");
}
END_TEST

START_TEST(needs_an_end_token) {
    rig_model("", "smollm");
    test_write("model/" CONFIG, "{}");
    ck_assert_str_eq(token_of(rig_exported(""), GGML "eos_token_id"), "'<|endoftext|>'");
    rig_edit(MAIN, "added_tokens", "[]");
    rig_assert_refused("needs an eos_token");
}
END_TEST

START_TEST(adds_a_bos_only_if_chats_have_one) {
    rig_model("", "llama3");
    use_template("{{ bos_token }}" CHATML);
    gguf_file file = rig_exported("");
    assert_key(file, GGML "add_bos_token", "true");
    ck_assert_str_eq(token_of(file, GGML "bos_token_id"), "'<|begin_of_text|>'");
    ck_assert_ptr_null(strstr(test_read("out/Modelfile"), "<|begin_of_text|>"));
    use_template(CHATML);
    assert_contains(rig_export("").err, "does not start with <|begin_of_text|>");
    assert_key(rig_read("out/model.gguf"), GGML "add_bos_token", "false");
}
END_TEST

/* ---- Templates ---- */

START_TEST(carries_the_templates) {
    rig_model("", "smollm");
    rig_edit(CONFIG, "bos_token", "null");
    rig_edit(CONFIG, "chat_template",
             "[{'name': 'tool_use', 'template': '{{ bos_token }}{{ pad_token }}{{ eos_token }}'},"
             " {'name': 'default', 'template': 'plain'}]");
    gguf_file file = rig_exported("");
    assert_key(file, "tokenizer.chat_template", "'plain'");
    assert_key(file, "tokenizer.chat_template.tool_use",
               "'{% set pad_token = \\'<|im_end|>\\' %}\\n{% set bos_token = \\'\\' %}\\n"
               "{{ bos_token }}{{ pad_token }}{{ eos_token }}'");
    use_template("{% unknown %}");
    assert_key(rig_exported(""), "tokenizer.chat_template", "'{% unknown %}'");
}
END_TEST

START_TEST(restates_the_template_for_ollama) {
    rig_model("", "smollm");
    use_template(
        "{% if messages[0].role != 'system' %}{{ '\"\"\"\\n{{ \\\\ \u00e9' }}{% endif %}" CHATML);
    rig_exported("");
    ck_assert_str_eq(
        test_read("out/Modelfile"),
        "FROM ./model.gguf\n"
        "TEMPLATE \"\"\"{{ $last := \"\" }}\n"
        "{{- if .System }}{{ \"<|im_start|>system\\n\" }}{{ .System }}"
        "{{ \"<|im_end|>\\n<|im_start|>user\\n\" }}\n"
        "{{- else }}{{ \"\\x22\\x22\\x22\\n{{ \\x5c \\xc3\\xa9<|im_start|>user\\n\" }}\n"
        "{{- end }}\n"
        "{{- range .Messages }}\n"
        "{{- if eq .Role \"assistant\" }}{{ \"<|im_end|>\\n<|im_start|>assistant\\n\" }}\n"
        "{{- else if and (ne .Role \"system\") (eq $last \"assistant\") }}"
        "{{ \"<|im_end|>\\n<|im_start|>user\\n\" }}\n"
        "{{- end }}\n"
        "{{- if ne .Role \"system\" }}{{ .Content }}{{ $last = .Role }}{{ end }}\n"
        "{{- end }}\n"
        "{{- if ne $last \"assistant\" }}{{ \"<|im_end|>\\n<|im_start|>assistant\\n\" }}"
        "{{ end }}\"\"\"\n"
        "PARAMETER stop \"<|im_end|>\"\n");
}
END_TEST

static const char *const unframed[] = {
    "{% for m in messages %}{{ loop.index }}: {{ m.content }}{% endfor %}",
    "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}",
    "{{ raise_exception('no') }}",
};

START_TEST(gives_ollama_no_wrong_template) {
    rig_model("", "smollm");
    use_template(unframed[_i]);
    assert_contains(rig_export("").err, "has no TEMPLATE");
    ck_assert_ptr_null(strstr(test_read("out/Modelfile"), "TEMPLATE"));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("gguf_tokenizer");
    TCase *tests = test_case(suite, "pipelines");
    tcase_add_loop_test(tests, names_the_pipeline, 0, CT_COUNT(pipelines));
    tcase_add_test(tests, adds_no_space_inside_a_chat);
    tcase_add_loop_test(tests, refuses_what_llama_cpp_would_get_wrong, 0, CT_COUNT(refusals));
    tests = test_case(suite, "tokens");
    tcase_add_test(tests, has_a_token_for_each_row);
    tcase_add_loop_test(tests, refuses_stripping_only_where_the_template_has_space, 0, 2);
    tcase_add_test(tests, names_the_model_for_the_stripping_of_phi3);
    tcase_add_test(tests, leaves_out_added_tokens_that_have_no_row);
    tcase_add_test(tests, scores_tokens_by_their_merges);
    tcase_add_test(tests, stops_where_replies_ended);
    tcase_add_test(tests, needs_an_end_token);
    tcase_add_test(tests, adds_a_bos_only_if_chats_have_one);
    tests = test_case(suite, "templates");
    tcase_add_test(tests, carries_the_templates);
    tcase_add_test(tests, restates_the_template_for_ollama);
    tcase_add_loop_test(tests, gives_ollama_no_wrong_template, 0, CT_COUNT(unframed));
    return suite;
}
