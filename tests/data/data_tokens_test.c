#include "lib/megatron/megatron.h"
#include "tests/support/data.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define OPEN(...) data_open((test_data){"tokens", SETTINGS(__VA_ARGS__)})

static const char *const readers[] = {"reader=mmap", "reader=pread"};

/* The tokens first, first + 1, ..., in documents of `each`. */
static void write_counting(const char *prefix, int32_t first, int count, int each) {
    megatron_writer *writer;
    assert_ok(megatron_writer_create(prefix, token_type_for(first + count), &writer));
    for (int32_t i = 0; i < count; i++) {
        assert_ok(megatron_writer_append(writer, &(int32_t){first + i}, 1));
        if ((i + 1) % each == 0)
            megatron_writer_end_document(writer);
    }
    assert_ok(megatron_writer_finish(writer, CT_OK));
}

START_TEST(conforms) {
    const char *path = test_format("path=%s", test_source("tests/cases/llama/corpus"));
    test_conformance(&conformance_data[_i], CT_KIND_DATA, "tokens",
                     SETTINGS(path, "document_mask=true", "validation_split=0.2"), NULL);
}
END_TEST

START_TEST(conforms_with_no_settings) {
    test_conformance(&conformance_data[_i], CT_KIND_DATA, "tokens", NULL, NULL);
}
END_TEST

START_TEST(samples_share_one_token) {
    write_counting("a", 0, 12, 3);
    const char *names[] = {"a", "a.bin", "a.idx", ".", "a*", "*.idx", "**/a.bin"};
    for (int i = 0; i < CT_COUNT(names); i++) {
        assert_ok(OPEN(test_format("path=%s", names[i]), readers[_i]));
        ck_assert_int_eq(data_info.samples, 2);
        ck_assert_str_eq(data_sample(1), "4 5 6 7 > 5 6 7 8");
        ck_assert_str_eq(data_info.description, "12 tokens in 1 file");
    }
}
END_TEST

START_TEST(files_join_and_documents_restart) {
    write_counting("d/a", 0, 6, 4);
    write_counting("d/b", 6, 0, 1);
    write_counting("d/deeper/c", 6, 7, 3);
    test_write("d/README", "not tokens");
    const char *paths[] = {"path=d",
                           "path=d/",
                           "path=d/a, d/b,d/deeper",
                           "path=d/**/*.bin",
                           "path=d/**",
                           "path=far://d",
                           "path=far://d/a, far://d/**/[bc].idx"};
    for (int i = 0; i < CT_COUNT(paths); i++) {
        assert_ok(OPEN(paths[i], "document_mask=true", readers[_i]));
        ck_assert_str_eq(data_sample(0), "|0 1 2 3 > 1 2 3 4");
        ck_assert_str_eq(data_sample(1), "|4 5 |6 7 > 5 6 7 8");
        ck_assert_str_eq(data_sample(2), "8 |9 10 11 > 9 10 11 12");
    }
}
END_TEST

START_TEST(odd_names_mean_what_they_say) {
    write_counting("x [1]/2024 notes,v2", 0, 5, 5);
    const char *paths[] = {"x [1]/2024 notes,v2.bin", "x [1]/*.idx", "2 'x [1]/2024 notes,v2'"};
    assert_ok(OPEN(test_format("path=%s", paths[_i])));
    ck_assert_int_eq(data_info.samples, 1);
}
END_TEST

START_TEST(more_files_than_descriptors) {
    write_counting("seed", 0, 4, 4);
    assert_exit(
        test_shell("mkdir d && tee d/{1..300}.bin <seed.bin && tee d/{1..300}.idx <seed.idx"), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){200, 200}), 0);
    assert_ok(OPEN("path=d", "document_mask=on", readers[_i]));
    ck_assert_int_eq(data_info.samples, 299);
    for (int i = 0; i < 299; i++)
        ck_assert_str_eq(data_sample(i * 7 % 299), "|0 1 2 3 > 1 2 3 0");
}
END_TEST

START_TEST(weights_make_a_source_of_each_path) {
    write_counting("a", 0, 25, 25);
    write_counting("b", 100, 9, 9);
    const char *three_to_one[] = {"path=3 a, 1 b", "path=0.75 a 0.25 b", "path=75% a, 25% b"};
    for (int i = 0; i < CT_COUNT(three_to_one); i++) {
        assert_ok(OPEN(three_to_one[i]));
        ck_assert_str_eq(data_first_inputs(), "0 4 8 12 16 20 100 104");
        const ct_data_source *sources = data_info.sources;
        ck_assert(data_info.source_count == 2 && sources[0].weight == 3 * sources[1].weight);
        ck_assert(sources[1].samples == 2 && sources[1].tokens == 8);
    }
    assert_ok(OPEN("path=a, b"));
    ck_assert_int_eq(data_info.source_count, 1);
    assert_fails(OPEN("path=1 a, b"), CT_INVALID, "a weight before every path");
    assert_fails(OPEN("path=1 a, 0 b"), CT_INVALID, "weights must be above 0");
}
END_TEST

START_TEST(validation_is_held_out) {
    write_counting("a", 0, 41, 41);
    write_counting("b", 100, 9, 9);
    test_data request = {"tokens", SETTINGS("path=a", "validation_split=0.2")};
    assert_ok(data_open(request));
    ck_assert_str_eq(data_first_inputs(), "0 4 8 12 16 20 24 28");
    request.validation = true;
    assert_ok(data_open(request));
    ck_assert_str_eq(data_first_inputs(), "32 36");
    request.settings = SETTINGS("path=a", "validation=1 a, 1 b");
    assert_ok(data_open(request));
    ck_assert_str_eq(data_first_inputs(), "0 4 8 12 16 20 24 28 32 36 100 104");
    request.settings = SETTINGS("path=a");
    ck_assert_int_eq(data_open(request), CT_NOT_FOUND);
    request.settings = SETTINGS("path=a", "validation=missing");
    assert_fails(data_open(request), CT_INVALID, "validation = missing");
    assert_fails(OPEN("path=a", "validation=b", "validation_split=0.1"), CT_INVALID, "remove one");
}
END_TEST

START_TEST(wide_tokens_do_not_wrap) {
    const int32_t tokens[] = {65535, 65536, 128255, 0, 1};
    megatron_writer *writer;
    assert_ok(megatron_writer_create("a", token_type_for(128256), &writer));
    assert_ok(megatron_writer_finish(writer, megatron_writer_append(writer, tokens, 5)));
    assert_ok(megatron_writer_create("a", TOKEN_U16, &writer));
    assert_fails(megatron_writer_finish(writer, megatron_writer_append(writer, tokens, 5)),
                 CT_INVALID, "token 65536 does not fit in 16 bits");
    assert_ok(OPEN("path=a"));
    ck_assert_str_eq(data_sample(0), "65535 65536 128255 0 > 65536 128255 0 1");
    assert_fails(data_open((test_data){"tokens", SETTINGS("path=a"), .vocabulary = 128255}),
                 CT_INVALID, "token 128255 at position 2 is outside the model's vocabulary");
}
END_TEST

START_TEST(offsets_pass_32_bits) {
    const int32_t lengths[] = {INT32_MAX, INT32_MAX, 3};
    const int64_t tokens = 2 * (int64_t)INT32_MAX + 3;
    const int64_t starts[] = {0, 2 * (int64_t)INT32_MAX, 4 * (int64_t)INT32_MAX, 0, 1, 2, 3};
    char header[MEGATRON_HEADER_BYTES];
    megatron_header_format(TOKEN_U16, 3, 3, header);
    write_bytes("big.idx", header, sizeof header);
    patch_bytes("big.idx", 34, lengths, sizeof lengths);
    patch_bytes("big.idx", 46, starts, sizeof starts);
    patch_bytes("big.bin", 2 * (tokens - 5), (uint16_t[]){1, 2, 3, 4, 999}, 10);
    write_counting("small", 0, 4, 4);
    test_data request = {"tokens", SETTINGS("path=small, big", "document_mask=on", readers[_i])};
    assert_ok(data_open(request));
    ck_assert_int_eq(data_info.samples, (tokens + 3) / 4);
    ck_assert_str_eq(data_sample(data_info.samples - 1), "1 2 |3 4 > 2 3 4 999");
    request.sequence = 1;
    request.vocabulary = 500;
    assert_ok(data_open(request));
    ck_assert_str_eq(data_sample(data_info.samples - 2), "|3 > 4");
    assert_contains(data_sample(data_info.samples - 1), "token 999 at position 4294967296");
}
END_TEST

static const struct {
    const char *command, *message;
} damages[] = {
    {"truncate -s -2 a.bin", "a.bin is truncated: it has 22 bytes"},
    {"truncate -s +2 a.bin", "a.bin does not match its index"},
    {"truncate -s -1 a.idx", "a.idx is truncated"},
    {"truncate -s 20 a.idx", "a.idx is truncated"},
    {"truncate -s 0 a.idx", "a.idx is truncated"},
    {"rm a.idx", "a.idx is missing"},
    {"rm a.bin", "found neither"},
    {"rm a.*; echo text > a", "plugin = text"},
    {"yes | head -99 > a.idx", "not a Megatron index"},
    {"printf TNTIDX > a.idx", "retired"},
    {"printf '\\2' | dd of=a.idx bs=1 seek=9 conv=notrunc", "version 2"},
    {"printf '\\7' | dd of=a.idx bs=1 seek=17 conv=notrunc", "element type 7"},
    {"printf '\\377' | dd of=a.idx bs=1 seek=25 conv=notrunc", "truncated"},
    {"printf '\\11' | dd of=a.idx bs=1 seek=34 conv=notrunc", "damaged at sequence 1"},
};

START_TEST(damage_is_named) {
    write_counting("a", 0, 12, 3);
    assert_exit(test_shell("%s", damages[_i].command), 0);
    assert_fails(OPEN("path=a"), CT_INVALID, damages[_i].message);
}
END_TEST

START_TEST(too_little_is_refused) {
    write_counting("a", 0, 4, 4);
    assert_fails(OPEN("path=a"), CT_INVALID, "has 4 tokens, and a sample needs seq_len + 1 = 5");
    assert_fails(OPEN("reader=mmap"), CT_INVALID, "needs path");
}
END_TEST

START_TEST(reads_llmc_shards) {
    write_bytes("gpt2.bin", (int32_t[]){20240520, 1, 5}, 12);
    patch_bytes("gpt2.bin", 1024, (uint16_t[]){50256, 1, 50256, 2, 3}, 10);
    write_bytes("llama.bin", (int32_t[]){20240801, 7, 4}, 12);
    patch_bytes("llama.bin", 1024, (uint32_t[]){4, 128000, 70000, 5}, 16);
    assert_ok(OPEN("path=*.bin", "document_mask=true"));
    ck_assert_str_eq(data_sample(0), "|50256 1 |50256 2 > 1 50256 2 3");
    ck_assert_str_eq(data_sample(1), "3 4 |128000 70000 > 4 128000 70000 5");
    assert_ok(OPEN("path=gpt2", "document_mask=true", "document_start=2"));
    ck_assert_str_eq(data_sample(0), "50256 1 50256 |2 > 1 50256 2 3");
    ck_assert_int_eq(truncate("gpt2.bin", 1030), 0);
    assert_fails(OPEN("path=gpt2"), CT_INVALID, "is truncated");
}
END_TEST

START_TEST(reads_dlio_records) {
    write_bytes("a.indexed_binary", (uint8_t[]){1, 2, 3, 4, 5, 254, 9, 9}, 8);
    write_bytes("a.indexed_binary.off.idx", (int64_t[]){0, 3, 0}, 24);
    write_bytes("a.indexed_binary.sz.idx", (int64_t[]){3, 3, 3}, 24);
    assert_ok(OPEN("path=.", "document_mask=true"));
    ck_assert_int_eq(data_info.samples, 2);
    ck_assert_str_eq(data_sample(1), "5 254 |1 2 > 254 1 2 3");
    patch_bytes("a.indexed_binary.off.idx", 16, &(int64_t){6}, 8);
    assert_fails(OPEN("path=a.indexed_binary"), CT_INVALID, "is truncated");
    patch_bytes("a.indexed_binary.sz.idx", 16, &(int64_t){2}, 8);
    assert_fails(OPEN("path=a.indexed_binary"), CT_INVALID, "must have one size");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tokens");
    TCase *tests = test_case(suite, "tokens");
    tcase_add_loop_test(tests, conforms, 0, test_case_count(conformance_data));
    tcase_add_loop_test(tests, conforms_with_no_settings, 0, test_case_count(conformance_data));
    tcase_add_loop_test(tests, samples_share_one_token, 0, CT_COUNT(readers));
    tcase_add_loop_test(tests, files_join_and_documents_restart, 0, CT_COUNT(readers));
    tcase_add_loop_test(tests, odd_names_mean_what_they_say, 0, 3);
    tcase_add_loop_test(tests, more_files_than_descriptors, 0, CT_COUNT(readers));
    tcase_add_test(tests, weights_make_a_source_of_each_path);
    tcase_add_test(tests, validation_is_held_out);
    tcase_add_test(tests, wide_tokens_do_not_wrap);
    tcase_add_loop_test(tests, offsets_pass_32_bits, 0, CT_COUNT(readers));
    tcase_add_loop_test(tests, damage_is_named, 0, CT_COUNT(damages));
    tcase_add_test(tests, too_little_is_refused);
    tcase_add_test(tests, reads_llmc_shards);
    tcase_add_test(tests, reads_dlio_records);
    return suite;
}
