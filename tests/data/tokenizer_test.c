#include "lib/common/utf8.h"
#include "lib/tokenizer/tokenizer.h"
#include "tests/support/support.h"

static const char *const families[] = {"smollm",   "llama3", "qwen",    "granite",  "tekken",
                                       "prefixed", "llama2", "mistral", "crossing", "unknowns"};

static const char *folder_of(const char *family) {
    return test_source(test_format("tests/tokenizers/%s", family));
}

static text_tokenizer *open_family(const char *family) {
    text_tokenizer *tokenizer;
    assert_ok(tokenizer_open(folder_of(family), &tokenizer));
    return tokenizer;
}

static json_t *expectations(const char *family) {
    json_t *rows =
        json_load_file(test_format("%s/expected.json", folder_of(family)), JSON_ALLOW_NUL, NULL);
    ck_assert_uint_gt(json_array_size(rows), 0);
    return rows;
}

static void assert_same_tokens(const token_list *a, const token_list *b) {
    ck_assert_int_eq(a->count, b->count);
    ck_assert(memcmp(a->ids, b->ids, a->count * sizeof *a->ids) == 0);
}

/* Enough rounds for the encoder to start answering from its cache. */
START_TEST(encodes_as_hugging_face_does) {
    text_tokenizer *tokenizer = open_family(families[_i]);
    token_encoder *encoder = token_encoder_create(tokenizer);
    json_auto_t *rows = expectations(families[_i]);
    token_list tokens = {0};
    for (size_t i = 0; i < 100 * json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i % json_array_size(rows));
        const json_t *text = json_object_get(row, "text"), *ids = json_object_get(row, "ids");
        tokens.count = 0;
        ct_status status = token_encoder_run(encoder, json_string_value(text),
                                             json_string_length(text), ENCODE_SPECIAL, &tokens);
        bool same = status == CT_OK && tokens.count == (int64_t)json_array_size(ids);
        for (int64_t k = 0; same && k < tokens.count; k++)
            same = tokens.ids[k] == json_integer_value(json_array_get(ids, k));
        ck_assert_msg(same, "%s differs on: %s", families[_i], json_string_value(text));
    }
    free(tokens.ids);
    token_encoder_destroy(encoder);
    tokenizer_close(tokenizer);
}
END_TEST

START_TEST(decodes_in_whole_characters) {
    text_tokenizer *tokenizer = open_family(families[_i]);
    json_auto_t *rows = expectations(families[_i]);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *ids = json_object_get(json_array_get(rows, i), "ids");
        token_decoder decoder = {tokenizer, .skip_special = true};
        text_buffer text = {0};
        for (size_t k = 0; k < json_array_size(ids); k++) {
            token_decoder_add(&decoder, (int32_t)json_integer_value(json_array_get(ids, k)), &text);
            ck_assert_int_eq(utf8_valid_length(text.bytes, text.length), text.length);
        }
        token_decoder_finish(&decoder, &text);
        /* Hugging Face's byte-level decoder garbles an added token with an accent. */
        const json_t *decoded = json_object_get(json_array_get(rows, i), "decoded");
        if (!strstr(text.bytes, "caf\xc3\xa9 au"))
            ck_assert_str_eq(text.bytes, json_string_value(decoded));
        free(text.bytes);
    }
    tokenizer_close(tokenizer);
}
END_TEST

START_TEST(broken_characters_decode_as_replacements) {
    text_tokenizer *tokenizer = open_family("mistral");
    int32_t lead = tokenizer_find(tokenizer, "<0xE4>");
    const int32_t tokens[] = {lead, tokenizer_find(tokenizer, "a"), 1 << 20, -1, lead};
    token_decoder decoder = {tokenizer};
    text_buffer text = {0};
    for (int i = 0; i < CT_COUNT(tokens); i++)
        token_decoder_add(&decoder, tokens[i], &text);
    token_decoder_finish(&decoder, &text);
    ck_assert_str_eq(text.bytes, UTF8_REPLACEMENT "a" UTF8_REPLACEMENT);
    token_list unused = {0};
    assert_fails(tokenizer_encode(tokenizer, "ab\xed\xa0\x80", 5, 0, &unused), CT_INVALID,
                 "byte 0xED at offset 2");
    free(text.bytes);
    tokenizer_close(tokenizer);
}
END_TEST

START_TEST(a_cut_changes_nothing) {
    text_tokenizer *tokenizer = open_family(families[_i]);
    text_buffer text = {0};
    for (int i = 0; i < 40; i++)
        text_add(&text, "say hello  <left> to the world\n\n12 caf\xc3\xa9 au lait. ");
    token_list whole = {0}, parted = {0};
    assert_ok(tokenizer_encode(tokenizer, text.bytes, text.length, ENCODE_SPECIAL, &whole));
    for (int64_t window = 1000; window < 1050; window++) {
        int64_t cut = tokenizer_cut(tokenizer, text.bytes, window);
        ck_assert_int_gt(cut, 0);
        parted.count = 0;
        assert_ok(tokenizer_encode(tokenizer, text.bytes, cut, ENCODE_PREFIX, &parted));
        assert_ok(tokenizer_encode(tokenizer, text.bytes + cut, text.length - cut,
                                   ENCODE_CONTINUES | ENCODE_SUFFIX, &parted));
        assert_same_tokens(&whole, &parted);
    }
    free(whole.ids);
    free(parted.ids);
    free(text.bytes);
    tokenizer_close(tokenizer);
}
END_TEST

/* Quadratic work on any of these would pass the suite's time limit. */
START_TEST(huge_words_round_trip) {
    static const char *const units[][2] = {
        {"llama3", "the"}, {"llama3", " "}, {"llama2", "the"}, {"qwen", "\xcc\x81\xcc\xa3"}};
    text_tokenizer *tokenizer = open_family(units[_i][0]);
    text_buffer text = {0}, decoded = {0};
    while (text.length < 2000000)
        text_add(&text, units[_i][1]);
    token_list tokens = {0};
    assert_ok(tokenizer_encode(tokenizer, text.bytes, text.length, 0, &tokens));
    token_decoder decoder = {tokenizer};
    for (int64_t i = 0; i < tokens.count; i++)
        token_decoder_add(&decoder, tokens.ids[i], &decoded);
    ck_assert_int_eq(decoded.length, text.length);
    ck_assert_int_eq(memcmp(decoded.bytes, text.bytes, text.length) != 0, _i == 3); /* NFC sorts */
    free(tokens.ids);
    free(text.bytes);
    free(decoded.bytes);
    tokenizer_close(tokenizer);
}
END_TEST

START_TEST(stop_tokens_come_from_the_files) {
    assert_exit(test_shell("cp %s/tokenizer.json .", folder_of("smollm")), 0);
    text_tokenizer *tokenizer;
    assert_ok(tokenizer_open("tokenizer.json", &tokenizer));
    ck_assert_int_eq(tokenizer_eos(tokenizer), tokenizer_find(tokenizer, "<|endoftext|>"));
    ck_assert(tokenizer_stops(tokenizer, tokenizer_find(tokenizer, "<|im_end|>")));
    ck_assert(!tokenizer_stops(tokenizer, 7));
    tokenizer_close(tokenizer);
    test_write("tokenizer_config.json", "{\"eos_token\": {\"content\": \"<left>\"},"
                                        " \"model_max_length\": 1000000000000000019884624838656}");
    test_write("generation_config.json", "{\"eos_token_id\": [6, 7]}");
    assert_ok(tokenizer_open("./", &tokenizer));
    ck_assert_int_eq(tokenizer_eos(tokenizer), tokenizer_find(tokenizer, "<left>"));
    ck_assert(tokenizer_stops(tokenizer, 7));
    tokenizer_close(tokenizer);
}
END_TEST

static void assert_templates(const char *usual, const char *for_tools) {
    text_tokenizer *tokenizer;
    assert_ok(tokenizer_open(".", &tokenizer));
    ck_assert_pstr_eq(tokenizer_named_template(tokenizer, "default"), usual);
    ck_assert_pstr_eq(tokenizer_named_template(tokenizer, "tool_use"), for_tools);
    tokenizer_close(tokenizer);
}

START_TEST(templates_have_names_and_files_come_first) {
    assert_exit(test_shell("cp %s/tokenizer.json .", folder_of("smollm")), 0);
    assert_templates(NULL, NULL);
    test_write("tokenizer_config.json", "{\"chat_template\": \"one\"}");
    assert_templates("one", NULL);
    test_write("tokenizer_config.json",
               "{\"chat_template\": [{\"name\": \"tool_use\", \"template\": \"tools\"},"
               " {\"name\": \"default\", \"template\": \"listed\"}]}");
    assert_templates("listed", "tools");
    test_write("chat_template.jinja", "file");
    assert_templates("file", NULL);
    assert_exit(test_shell("mkdir additional_chat_templates"), 0);
    test_write("additional_chat_templates/tool_use.jinja", "tools' file");
    assert_templates("file", "tools' file");
}
END_TEST

#define MODEL(more) "{\"model\": {\"vocab\": {\"a\": 0}, \"merges\": [" more "}"
#define WITH(key, part) MODEL("]}, \"" key "\": {\"type\": " part "}")
#define SPLIT(behavior, pattern) \
    WITH("pre_tokenizer",        \
         "\"Split\", \"behavior\": \"" behavior "\", \"pattern\": {\"Regex\": \"" pattern "\"}")

static const char *const refusals[][2] = {
    {"{\"model\": {\"type\": \"Unigram\"}}", "the model Unigram is not supported"},
    {"{\"model\": {\"max_input_chars_per_word\": 100}}", "the model WordPiece"},
    {MODEL("], \"dropout\": 0.1}"), "dropout"},
    {MODEL("], \"end_of_word_suffix\": \"</w>\"}"), "end_of_word_suffix"},
    {MODEL("\"a b\"]}"), "merge 1 is not two tokens"},
    {MODEL("]}, \"added_tokens\": [{\"id\": -1}]"), "not an integer from 0"},
    {WITH("normalizer", "\"Sequence\", \"normalizers\": [{\"type\": \"NFKC\"}]"),
     "normalizer NFKC"},
    {WITH("pre_tokenizer", "\"Whitespace\""), "pre_tokenizer Whitespace"},
    {WITH("post_processor", "\"BertProcessing\""), "post_processor BertProcessing"},
    {WITH("decoder", "\"CTC\""), "decoder CTC"},
    {SPLIT("Contiguous", "a"), "behavior Contiguous"},
    {SPLIT("Isolated", "[a&&b]"), "\"&&\" in a Split pattern"},
    {SPLIT("Isolated", "(a"), "a Split pattern is not supported"},
    {"{\n\"model\": {", "tokenizer.json:2: not valid JSON"},
    {"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"},
};

START_TEST(what_it_lacks_is_refused_by_name) {
    test_write("tokenizer.json", refusals[_i][0]);
    text_tokenizer *tokenizer;
    assert_fails(tokenizer_open(".", &tokenizer), CT_INVALID, refusals[_i][1]);
}
END_TEST

START_TEST(another_kind_is_not_none) {
    text_tokenizer *tokenizer;
    assert_fails(tokenizer_open("owner/name", &tokenizer), CT_NOT_FOUND, "hf://owner/name");
    test_write("tokenizer.model", "pieces");
    assert_fails(tokenizer_open(".", &tokenizer), CT_INVALID, "has only tokenizer.model");
    assert_fails(tokenizer_open("tokenizer.model", &tokenizer), CT_INVALID, "SentencePiece");
}
END_TEST

START_TEST(a_token_may_hold_nul) {
    test_write("tokenizer.json", "{\"model\": {\"vocab\": {\"\\u0000\": 0, \"\\u0000\\u0000\": 1},"
                                 " \"merges\": [[\"\\u0000\", \"\\u0000\"]]}}");
    text_tokenizer *tokenizer;
    token_list tokens = {0};
    assert_ok(tokenizer_open(".", &tokenizer));
    assert_ok(tokenizer_encode(tokenizer, "\0\0", 3, 0, &tokens));
    assert_same_tokens(&tokens, &(token_list){(int32_t[]){1, 0}, 2});
    free(tokens.ids);
    tokenizer_close(tokenizer);
}
END_TEST

/* A file beside llama2's tokenizer.json, whose last token is 426; a text; and transformers' tokens
 * for it. 421 is </s>. */
static const char *const configured[][4] = {
    {"tokenizer_config.json",
     "{\"added_tokens_decoder\": {\"1000\": {\"content\": \"<y>\", \"special\": true, \"rstrip\": "
     "true},"
     "\"999\": {\"content\": \"<x>\", \"special\": true}}}",
     "<y> <x>", " 428 427"},
    {"tokenizer_config.json",
     "{\"added_tokens_decoder\": {\"421\": {\"content\": \"</s>\", \"special\": true, \"rstrip\": "
     "true}}}",
     "</s>  </s>", " 421 421"},
    {"tokenizer_config.json",
     "{\"additional_special_tokens\": [\"<x>\"], \"pad_token\": \"[PAD]\"}", "<x>[PAD]",
     " 428 427"},
    {"special_tokens_map.json", "{\"eos_token\": {\"content\": \"<z>\", \"normalized\": false}}",
     "<z><z>", " 427 427"},
    {"added_tokens.json", "{\"<y>\": 901, \"<x>\": 900}", "<y> <x>", " 428 427"},
};

START_TEST(the_configuration_adds_tokens) {
    const char *const *row = configured[_i];
    assert_exit(test_shell("cp %s/tokenizer.json .", folder_of("llama2")), 0);
    test_write(row[0], row[1]);
    text_tokenizer *plain = open_family("llama2"), *tokenizer;
    assert_ok(tokenizer_open(".", &tokenizer));
    token_list tokens = {0};
    assert_ok(tokenizer_encode(tokenizer, row[2], (int64_t)strlen(row[2]), 0, &tokens));
    const char *listed = "";
    for (int64_t i = 0; i < tokens.count; i++)
        listed = test_format("%s %d", listed, tokens.ids[i]);
    ck_assert_str_eq(listed, row[3]);
    ck_assert_int_eq(tokenizer_least_size(tokenizer), tokenizer_size(plain));
    ck_assert_uint_ne(tokenizer_fingerprint(tokenizer), tokenizer_fingerprint(plain));
    free(tokens.ids);
    tokenizer_close(tokenizer);
    tokenizer_close(plain);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tokenizer");
    TCase *tests = test_case(suite, "tokenizer");
    tcase_add_loop_test(tests, encodes_as_hugging_face_does, 0, CT_COUNT(families));
    tcase_add_loop_test(tests, decodes_in_whole_characters, 0, CT_COUNT(families));
    tcase_add_test(tests, broken_characters_decode_as_replacements);
    tcase_add_loop_test(tests, a_cut_changes_nothing, 0, CT_COUNT(families));
    tcase_add_loop_test(tests, huge_words_round_trip, 0, 4);
    tcase_add_test(tests, stop_tokens_come_from_the_files);
    tcase_add_loop_test(tests, what_it_lacks_is_refused_by_name, 0, CT_COUNT(refusals));
    tcase_add_test(tests, templates_have_names_and_files_come_first);
    tcase_add_test(tests, another_kind_is_not_none);
    tcase_add_test(tests, a_token_may_hold_nul);
    tcase_add_loop_test(tests, the_configuration_adds_tokens, 0, CT_COUNT(configured));
    return suite;
}
