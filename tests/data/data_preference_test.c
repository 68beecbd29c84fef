/* The preference plugin's samples: their layout, their lengths, and where they come from. */
#include "tests/data/pairs.h"
#include "tests/data/tables.h"

#define SHORT IDS("1, 2", "3, 4", "5")
#define SHORT_SAMPLE "1 2 3 |1 2 > - 3 4 - 5"

static ct_status open_pairs(int64_t sequence, const char *const *settings) {
    return open_hearing((test_data){"preference", settings, sequence});
}

START_TEST(conforms) {
    test_conformance(&conformance_data[_i], CT_KIND_DATA, "preference", NULL, NULL);
}
END_TEST

/* Together, these two documents are longer than the suite's seq_len. */
START_TEST(conforms_with_long_documents) {
    const char *prompt = "1";
    for (int i = 0; i < 120; i++)
        prompt = test_format("%s, 2", prompt);
    write_json(test_format(IDS("%s", "3, 4", "5"), prompt));
    test_conformance(&conformance_data[_i], CT_KIND_DATA, "preference", SETTINGS("path=a.jsonl"),
                     NULL);
}
END_TEST

START_TEST(a_wrong_count_of_documents_does_not_conform) {
    const ct_plugin *honest;
    assert_ok(ct_plugin_load(CT_KIND_DATA, "preference", &honest));
    ct_data_ops ops = *(const ct_data_ops *)honest->ops;
    ct_plugin plugin = *honest;
    ops.documents = 3;
    plugin.ops = &ops;
    assert_fails(conformance_data[0].run(&(conformance_subject){.plugin = &plugin, .scratch = "."}),
                 CT_FAILED, "it has 2 documents, and the plugin declares 3");
}
END_TEST

START_TEST(a_pair_is_two_documents) {
    write_json(SHORT IDS("6", "7", "8, 9, 0"));
    assert_ok(open_pairs(4, SETTINGS("path=a.jsonl")));
    ck_assert_str_eq(data_sample(0), SHORT_SAMPLE);
    ck_assert_str_eq(data_sample(1), "6 |6 8 9 > 7 8 9 0");
    ck_assert_str_eq(data_info.description, "9 tokens, 78% of them scored");
    ck_assert_str_eq(warnings, "");
}
END_TEST

#define LONG_REPLY IDS("1, 2", "3", "5, 6, 7")
#define LONG_PROMPT IDS("1, 2, 3, 4", "5", "6")
#define LATE_DIFFERENCE IDS("1, 2", "3, 4, 5", "3, 4, 6")
#define NO_ROOM                                                                                 \
    "a.jsonl:3: 1 of 4 pairs, from this one on, have a prompt that leaves no room for a reply " \
    "within seq_len = 4 (the longest has 4 tokens)"
#define TOO_LONG                                                                                 \
    "a.jsonl:2: 2 of 4 pairs, from this one on, are longer than seq_len = 4 (the longest has 5 " \
    "tokens in its prompt and one reply)"

START_TEST(long_pairs_are_dropped) {
    write_json(SHORT LONG_REPLY LONG_PROMPT LATE_DIFFERENCE);
    assert_ok(open_pairs(4, SETTINGS("path=a.jsonl")));
    ck_assert_int_eq(data_info.samples, 1);
    ck_assert_int_eq(data_info.dropped, 3);
    assert_contains(warnings, NO_ROOM ", and were dropped");
    assert_contains(warnings, TOO_LONG ", and were dropped");
}
END_TEST

START_TEST(long_replies_can_be_cut) {
    write_json(SHORT LONG_REPLY LONG_PROMPT LATE_DIFFERENCE);
    assert_ok(open_pairs(4, SETTINGS("path=a.jsonl", "overlong=cut")));
    ck_assert_int_eq(data_info.dropped, 1);
    ck_assert_str_eq(data_sample(1), "1 2 |1 2 5 > - 3 - 5 6");
    ck_assert_str_eq(data_sample(2), "1 2 3 |1 2 3 > - 3 4 - 3 4");
    assert_contains(warnings, NO_ROOM ", and were dropped");
    assert_contains(warnings, TOO_LONG ", and were cut");
    assert_contains(warnings,
                    "a.jsonl:4: 1 of 4 pairs, from this one on, have two equal replies once");
}
END_TEST

START_TEST(long_pairs_can_stop_the_run) {
    write_json(SHORT LONG_REPLY SHORT LATE_DIFFERENCE);
    assert_fails(open_pairs(4, SETTINGS("path=a.jsonl", "overlong=error")), CT_INVALID, TOO_LONG);
    write_json(LONG_PROMPT);
    assert_fails(open_pairs(4, SETTINGS("path=a.jsonl", "overlong=cut")), CT_INVALID,
                 "a.jsonl:1: 1 of 1 pairs, from this one on, have a prompt that leaves no room");
}
END_TEST

START_TEST(text_needs_a_tokenizer) {
    write_json(PAIR("'a'", "'b'", "'c'"));
    assert_fails(open_pairs(4, SETTINGS("path=a.jsonl")), CT_INVALID, "set [data] tokenizer");
}
END_TEST

START_TEST(a_split_holds_out_whole_pairs) {
    write_json(IDS("1", "2", "3") IDS("4", "5", "6") IDS("1", "2", "3"));
    const char *const *settings = SETTINGS("path=a.jsonl", "validation_split=0.5");
    assert_ok(open_pairs(4, settings));
    const char *trained = data_first_inputs();
    assert_ok(data_open((test_data){"preference", settings, .validation = true}));
    ck_assert_str_eq(test_format("%s; %s", trained, data_first_inputs()), "1 1; 4");
}
END_TEST

START_TEST(a_mix_names_the_row_of_its_own_file) {
    need_duckdb();
    write_json(SHORT);
    test_write("b.csv", "prompt_ids,chosen_ids,rejected_ids\n[6],[7],[8]\n\"[1,2,3,4]\",[5],[6]\n");
    assert_ok(open_pairs(4, SETTINGS("path=3 a.jsonl, 1 b.csv")));
    ck_assert_int_eq(data_info.source_count, 2);
    ck_assert_str_eq(data_sample(1), "6 |6 > 7 8");
    assert_contains(warnings, "b.csv, row 3: 1 of 2 pairs");
}
END_TEST

START_TEST(the_fingerprint_follows_the_pairs_and_not_their_lines) {
    const char *const texts[] = {SHORT, "\n\n" SHORT, IDS("1, 2", "3", "4, 5")};
    uint64_t prints[CT_COUNT(texts)];
    for (int i = 0; i < CT_COUNT(texts); i++) {
        write_json(texts[i]);
        assert_ok(open_pairs(4, SETTINGS("path=a.jsonl")));
        prints[i] = data_info.sources[0].fingerprint;
    }
    ck_assert_uint_eq(prints[0], prints[1]);
    ck_assert_uint_ne(prints[0], prints[2]);
}
END_TEST

/* Both plugins can read this file, and spaces make it large enough for the cache. */
START_TEST(the_cache_is_apart_from_sfts) {
#define BOTH(prompt) \
    "{'input_ids': [8, 9], 'prompt_ids': [" prompt "], 'chosen_ids': [3, 4], 'rejected_ids': [5]"
    write_json(BOTH("1, 2") "}\n" BOTH("1, 2, 3, 4"));
    assert_exit(test_shell("printf '%%4200000s}' '' >>a.jsonl"), 0);
    for (int round = 0; round < 2; round++) {
        assert_ok(open_pairs(4, SETTINGS("path=a.jsonl")));
        ck_assert_str_eq(data_sample(0), SHORT_SAMPLE);
        assert_contains(warnings, "a.jsonl:2: 1 of 2 pairs");
        assert_ok(data_open((test_data){"sft", SETTINGS("path=a.jsonl")}));
        ck_assert_str_eq(data_sample(0), "8 9 > 9 -");
    }
    assert_ok(open_pairs(6, SETTINGS("path=a.jsonl")));
    ck_assert_int_eq(data_info.samples, 2);
    ck_assert_str_eq(test_shell("ls ctrain/*.bin | wc -l").out, "2\n");
    assert_ok(open_pairs(4, SETTINGS("path=a.jsonl", "columns=chosen_ids: input_ids")));
    ck_assert_str_eq(data_sample(0), "1 2 8 |1 2 > - 8 9 - 5");
}
END_TEST

#define AS_PAIRS " --set data.plugin=preference"

START_TEST(preview_labels_the_documents) {
    write_json(PAIR("[" MESSAGE("user", "hi") "]", "'yes'", "'no'"));
    test_result result = shell("gzip <a.jsonl | chats -" AS_PAIRS);
    assert_exit(result, 0);
#define PROMPT "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    assert_contains(result.out, "scored\n" PROMPT "⟦yes<|im_end|>\n⟧\n- rejected: ");
    assert_contains(result.out, "scored\n" PROMPT "⟦no<|im_end|>\n⟧\n\n");
    ck_assert_ptr_eq(strstr(result.out, "- chosen: "), result.out);
}
END_TEST

START_TEST(the_example_reads_the_same_from_parquet) {
    need_duckdb();
    assert_shell(test_format("cp %s p.jsonl; parquet \"FROM 'p.jsonl'\" p.parquet\n"
                             "chats p.jsonl" AS_PAIRS " >a; chats p.parquet" AS_PAIRS " >b\n"
                             "cmp a b; grep '^32 samples.*; 0 dropped' a",
                             test_source("examples/pairs.jsonl")));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("preference");
    TCase *tests = test_case(suite, "preference");
    tcase_add_loop_test(tests, conforms, 0, test_case_count(conformance_data));
    tcase_add_loop_test(tests, conforms_with_long_documents, 0, test_case_count(conformance_data));
    tcase_add_test(tests, a_wrong_count_of_documents_does_not_conform);
    tcase_add_test(tests, a_pair_is_two_documents);
    tcase_add_test(tests, long_pairs_are_dropped);
    tcase_add_test(tests, long_replies_can_be_cut);
    tcase_add_test(tests, long_pairs_can_stop_the_run);
    tcase_add_test(tests, text_needs_a_tokenizer);
    tcase_add_test(tests, a_split_holds_out_whole_pairs);
    tcase_add_test(tests, a_mix_names_the_row_of_its_own_file);
    tcase_add_test(tests, the_fingerprint_follows_the_pairs_and_not_their_lines);
    tcase_add_test(tests, the_cache_is_apart_from_sfts);
    tcase_add_test(tests, preview_labels_the_documents);
    tcase_add_test(tests, the_example_reads_the_same_from_parquet);
    return suite;
}
