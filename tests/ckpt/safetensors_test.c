/* The safetensors reader, on headers that are right and wrong in each way. */
#include "lib/safetensors/safetensors.h"
#include "tests/support/support.h"

#include <stdio.h>
#include <string.h>

#define TENSOR(name, type, shape, begin, end) \
    "'" name "':{'dtype':'" type "','shape':[" shape "],'data_offsets':[" #begin "," #end "]}"

/* `header` has ' for ". The length field claims `more_length` bytes more than there are. */
static ct_status open_made(const char *header, int data_bytes, uint64_t more_length,
                           safetensors_file *file) {
    FILE *out = fopen("made.safetensors", "wb");
    uint64_t length = strlen(header) + more_length;
    fwrite(&length, sizeof length, 1, out);
    for (const char *c = header; *c; c++)
        fputc(*c == '\'' ? '"' : *c, out);
    fprintf(out, "%*s", data_bytes, "");
    fclose(out);
    ct_reader *reader;
    assert_ok(ct_reader_open("made.safetensors", &reader));
    ct_status status = safetensors_open(reader, file);
    ct_reader_close(reader);
    return status;
}

START_TEST(reads_tensors_in_any_order) {
    /* clang-format off */
    const char *header = "{" TENSOR("b", "BF16", "2,3", 4, 16) ",'__metadata__':{'k':'v'},"
                         TENSOR("empty", "F32", "0,9", 4, 4) "," TENSOR("scalar", "F32", "", 0, 4) ","
                         TENSOR("packed", "F4", "4", 16, 18) "}  ";
    /* clang-format on */
    safetensors_file file;
    assert_ok(open_made(header, 18, 0, &file));
    const safetensors_tensor *b = safetensors_find(&file, "b");
    ck_assert(b->real && b->dtype == CT_BF16 && b->shape[0] == 2 && b->shape[1] == 3);
    ck_assert_int_eq(b->offset, 8 + strlen(header) + 4);
    ck_assert_int_eq(safetensors_find(&file, "scalar")->count, 1);
    ck_assert_int_eq(safetensors_find(&file, "empty")->count, 0);
    ck_assert(!safetensors_find(&file, "packed")->real);
    ck_assert_ptr_null(safetensors_find(&file, "absent"));
    ck_assert_str_eq(safetensors_metadata(&file, "k"), "v");
    safetensors_close(&file);
}
END_TEST

static const struct {
    const char *header;
    int data_bytes;
    const char *message;
    uint64_t more_length;
} wrong[] = {
    {"{" TENSOR("a", "F32", "2", 0, 8) "}", 7, "truncated"},
    {"{" TENSOR("a", "F32", "2", 0, 8) "}", 9, "1 stray bytes"},
    {"{" TENSOR("a", "F32", "2", 4, 12) "}", 12, "leaves a gap"},
    {"{" TENSOR("a", "F32", "2", 0, 8) "," TENSOR("b", "F32", "2", 4, 12) "}", 12, "overlaps"},
    {"{" TENSOR("a", "F32", "1", 0, 4) "," TENSOR("a", "F32", "1", 4, 8) "}", 8, "duplicate"},
    {"{" TENSOR("a", "F32", "3", 0, 8) "}", 8, "3 elements of F32 do not take 8 bytes"},
    {"{" TENSOR("a", "F32", "1", 8, 4) "}", 8, "do not take -4 bytes"},
    {"{" TENSOR("a", "F4", "3", 0, 1) "}", 1, "do not take"},
    {"{" TENSOR("a", "F32", "4294967296,4294967296", 0, 0) "}", 0, "too many elements"},
    {"{" TENSOR("a", "F32", "4611686018427387904", 0, 0) "}", 0, "do not take 0 bytes"},
    {"{" TENSOR("a", "F32", "-1,-1", 0, 4) "}", 4, "not a list of counts"},
    {"{" TENSOR("a", "F32", "1.0", 0, 4) "}", 4, "not a list of counts"},
    {"{" TENSOR("a", "F32", "1", -4, 0) "}", 0, "not two counts"},
    {"{" TENSOR("a", "F33", "1", 0, 4) "}", 4, "\"F33\" is unknown"},
    {"{'a':7}", 0, "no dtype"},
    {"{'__metadata__':{'k':1}}", 0, "not a string"},
    {"{'\xff':1}", 0, "not JSON"},
    {"[]", 0, "not a safetensors file"},
    {"", 0, "truncated"},
    {"{}", 0, "inside the header", 1},
    {"{}", 0, "not a safetensors file", UINT64_MAX - 9},
};

START_TEST(refuses_a_wrong_header) {
    safetensors_file file;
    assert_fails(open_made(wrong[_i].header, wrong[_i].data_bytes, wrong[_i].more_length, &file),
                 CT_INVALID, wrong[_i].message);
    assert_contains(ct_error(), "made.safetensors");
    safetensors_close(&file);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("safetensors");
    TCase *tests = test_case(suite, "header");
    tcase_add_test(tests, reads_tensors_in_any_order);
    tcase_add_loop_test(tests, refuses_a_wrong_header, 0, CT_COUNT(wrong));
    return suite;
}
