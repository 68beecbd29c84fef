/* The pickle machine, and tensors as views of an archive's storages. */
#include "plugins/ckpt/torch/view.h"
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#define BYTES(literal) literal, sizeof(literal) - 1

/* A tensor of storage "0": its class, then pickled offset, shape and strides. */
#define TENSOR(class, geometry) \
    "ctorch._utils\n_rebuild_tensor_v2\n((Nctorch\n" class "Storage\n\x8c\0010NNtQ" geometry "tR."

START_TEST(reads_nested_containers_through_the_memo) {
    pickle parsed;
    assert_ok(pickle_parse(BYTES("\x80\x04}q\x00(\x8c\x01l]\x94(K\x07M\x00\x01J\xff\xff\xff\xff"
                                 "\x8a\x05\x00\x00\x00\x00\x01\x8a\x01\xfe"
                                 "e\x8c\x04selfh\x00u."),
                           &parsed));
    static const int64_t expected[] = {7, 256, -1, 1LL << 32, -2};
    for (int i = 0; i < CT_COUNT(expected); i++)
        ck_assert_int_eq(pickle_item(pickle_get(parsed.root, "l"), i)->integer, expected[i]);
    ck_assert_ptr_eq(pickle_get(parsed.root, "self"), parsed.root);
    pickle_free(&parsed);
}
END_TEST

START_TEST(records_a_call_without_making_it) {
    pickle parsed;
    assert_ok(pickle_parse(BYTES("cos\nmkdir\n\x8c\x04made\x85R."), &parsed));
    ck_assert_str_eq(pickle_global(parsed.root->target), "os.mkdir");
    ck_assert_str_eq(pickle_text(pickle_item(parsed.root->arguments, 0)), "made");
    ck_assert_int_ne(access("made", F_OK), 0);
    pickle_free(&parsed);
}
END_TEST

static const struct {
    const char *data;
    int64_t bytes;
    const char *message;
} wrong[] = {
    {BYTES(""), "ends too soon"},
    {BYTES("N"), "ends too soon"},
    {BYTES("X\xff\xff\xff\xffz."), "ends too soon"},
    {BYTES("\x96\xff\xff\xff\xff\xff\xff\xff\xff."), "ends too soon"},
    {BYTES("cmodule"), "ends too soon"},
    {BYTES("."), "an operand is missing"},
    {BYTES("NN(R."), "an operand is missing"},
    {BYTES("(Ne."), "an operand is missing"},
    {BYTES("Nt."), "a mark is missing"},
    {BYTES("Nq\x05h\x02."), "no entry 2"},
    {BYTES("Nr\xff\xff\xff\xff."), "memo is too large"},
    {BYTES("NN\x93."), "no proper name"},
    {BYTES("(ios\nsystem\n."), "opcode 0x69"},
    {BYTES("N."), "not a plain tensor"},
    {BYTES("ctorch._utils\n_rebuild_tensor_v2\nNR."), "no storage"},
    {BYTES(TENSOR("Long", "K\0K\2\x85K\1\x85")), "torch.LongStorage"},
    {BYTES(TENSOR("Float", "K\0))")), "not a vector or a matrix"},
    {BYTES(TENSOR("Float", "K\0K\2K\2K\2\x87K\5K\2K\1\x87")), "save it contiguous"},
    {BYTES(TENSOR("Float", "K\0K\2\x85J\xff\xff\xff\xff\x85")), "negative"},
    {BYTES(TENSOR("Float", "K\0K\2K\2\x86K\1\x85")), "negative"},
    {BYTES(TENSOR("Float", "K\0K\x09\x85\x8a\x08\0\0\0\0\0\0\0\x40\x85")), "impossibly large"},
};

START_TEST(refuses_a_wrong_pickle) {
    pickle parsed;
    view tensor;
    ct_status status = pickle_parse(wrong[_i].data, wrong[_i].bytes, &parsed);
    assert_fails(status == CT_OK ? view_parse(parsed.root, &tensor) : status, CT_INVALID,
                 wrong[_i].message);
    pickle_free(&parsed);
}
END_TEST

/* ---- Views ---- */

enum { STORAGE_COUNT = 600000 }; /* more than one gather's worth */

typedef struct opened {
    ct_reader *reader;
    archive *archive;
} opened;

/* An archive whose storage "0" holds 0, 1, 2, ... */
static opened open_counting_archive(zip_int32_t method) {
    CT_SCOPED float *values = ct_allocate(STORAGE_COUNT, sizeof *values);
    for (int i = 0; i < STORAGE_COUNT; i++)
        values[i] = (float)i;
    zip_t *zip = zip_open("made.pt", ZIP_CREATE, NULL);
    zip_source_t *source = zip_source_buffer(zip, values, STORAGE_COUNT * sizeof *values, 0);
    zip_set_file_compression(zip, zip_file_add(zip, "any/data/0", source, 0), method, 1);
    ck_assert_int_eq(zip_close(zip), 0);
    opened made;
    assert_ok(ct_reader_open("made.pt", &made.reader));
    assert_ok(archive_open(made.reader, &made.archive));
    return made;
}

static void close_archive(opened made) {
    archive_close(made.archive);
    ct_reader_close(made.reader);
}

static const view views[] = {
    {.rows = 5, .columns = 7, .offset = 3, .row_stride = 7, .column_stride = 1},
    {.rows = 5, .columns = 7, .offset = 3, .row_stride = 20, .column_stride = 1}, /* some columns */
    {.rows = 5, .columns = 7, .offset = 0, .row_stride = 1, .column_stride = 5},  /* transposed */
    {.rows = 5, .columns = 7, .offset = 1, .row_stride = 100000, .column_stride = 3},
    {.rows = 5, .columns = 7, .offset = 2, .row_stride = 0, .column_stride = 0}, /* expanded */
    {.rows = 35, .columns = 1, .offset = 9, .row_stride = 17000, .column_stride = 1},
};

START_TEST(reads_runs_of_a_view) {
    opened made = open_counting_archive(ZIP_CM_STORE);
    view tensor = views[_i];
    tensor.key = "0";
    assert_ok(view_attach(&tensor, made.archive));
    static const ct_range runs[] = {{0, 35}, {3, 2}, {5, 20}, {34, 1}, {6, 7}, {9, 0}};
    for (const ct_range *run = runs; run < runs + CT_COUNT(runs); run++) {
        CT_SCOPED float *got = ct_allocate(run->count, sizeof *got);
        assert_ok(view_read(&tensor, *run, got));
        for (int64_t i = 0; i < run->count; i++) {
            int64_t row = (run->first + i) / tensor.columns;
            int64_t column = (run->first + i) % tensor.columns;
            ck_assert_int_eq((int64_t)got[i], tensor.offset + row * tensor.row_stride +
                                                  column * tensor.column_stride);
        }
    }
    close_archive(made);
}
END_TEST

START_TEST(refuses_a_view_beyond_its_storage) {
    opened made = open_counting_archive(ZIP_CM_STORE);
    view tensor = {.key = "0", .storage_bytes = 4 * STORAGE_COUNT + 4};
    assert_fails(view_attach(&tensor, made.archive), CT_INVALID, "a storage that has 2400000");
    tensor.key = "1";
    assert_fails(view_attach(&tensor, made.archive), CT_NOT_FOUND, "has no data/1");
    close_archive(made);
}
END_TEST

START_TEST(refuses_a_compressed_storage) {
    opened made = open_counting_archive(ZIP_CM_DEFLATE);
    view tensor = {.key = "0"};
    assert_fails(view_attach(&tensor, made.archive), CT_INVALID, "is compressed");
    close_archive(made);
}
END_TEST

START_TEST(checks_the_crc_across_reads) {
    opened made = open_counting_archive(ZIP_CM_STORE);
    assert_exit(test_shell("printf x | dd of=made.pt bs=1 seek=999 conv=notrunc"), 0);
    int64_t half = 2 * (int64_t)STORAGE_COUNT;
    CT_SCOPED char *data = ct_allocate(half, 1);
    assert_ok(archive_read(made.archive, 0, 0, data, half));
    assert_fails(archive_read(made.archive, 0, half, data, half), CT_INVALID, "CRC");
    assert_contains(ct_error(), "made.pt");
    close_archive(made);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pickle");
    TCase *tests = test_case(suite, "pickle");
    tcase_add_test(tests, reads_nested_containers_through_the_memo);
    tcase_add_test(tests, records_a_call_without_making_it);
    tcase_add_loop_test(tests, refuses_a_wrong_pickle, 0, CT_COUNT(wrong));
    tests = test_case(suite, "views");
    tcase_add_loop_test(tests, reads_runs_of_a_view, 0, CT_COUNT(views));
    tcase_add_test(tests, refuses_a_view_beyond_its_storage);
    tcase_add_test(tests, refuses_a_compressed_storage);
    tcase_add_test(tests, checks_the_crc_across_reads);
    return suite;
}
