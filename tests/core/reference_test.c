/* One rank against what PyTorch computes in float64, on the device in CTRAIN_TEST_DEVICE. */
#include "tests/support/training.h"

#include <math.h>

static const char *const cases[] = {"llama",   "llama3-tied", "qwen2", "qwen3",
                                    "mistral", "granite",     "packed"};
static const char *const variations[] = {
    "",
    "train.micro_batch=3 train.recompute=selective",
    "train.micro_batch=8 train.recompute=full",
    "run.precision=bf16",
    "run.precision=bf16 train.micro_batch=5 train.recompute=selective",
    "run.precision=bf16 train.micro_batch=100 optimizer.state=bf16",
};

START_TEST(matches) {
    test_reference(cases[_i % CT_COUNT(cases)], variations[_i / CT_COUNT(cases)]);
}
END_TEST

START_TEST(fp8_follows_bf16) {
    assert_exit(test_ctrain("train", cases[_i], "run.precision=bf16 run.output=bf16"), 0);
    assert_exit(test_ctrain("train", cases[_i], "run.precision=fp8 train.micro_batch=4"), 0);
    test_series wide = test_metric("bf16", "loss"), narrow = test_metric("out", "loss");
    ck_assert(narrow.values[0] != wide.values[0]);
    for (int i = 0; i < 3; i++)
        ck_assert_double_le(fabs(narrow.values[i] / wide.values[i] - 1), 2e-2);
    ck_assert_double_le(fabs(test_metric("out", "grad_norm").values[0] /
                                 test_metric("bf16", "grad_norm").values[0] -
                             1),
                        5e-2);
}
END_TEST

START_TEST(recomputation_keeps_the_bits) {
    static const char *const modes[] = {"none", "selective", "full"};
    double last[3];
    for (int i = 0; i < 3; i++) {
        assert_exit(
            test_ctrain(
                "train", "qwen3",
                test_format(
                    "run.deterministic=true run.precision=%s train.recompute=%s run.output=%s",
                    _i ? "fp8" : "bf16", modes[i], modes[i])),
            0);
        last[i] = test_metric(modes[i], "grad_norm").values[7];
    }
    ck_assert(last[0] == last[1] && last[0] == last[2]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("reference");
    TCase *tests = test_case(suite, "reference");
    tcase_add_loop_test(tests, matches, 0, CT_COUNT(cases) * CT_COUNT(variations));
    tcase_add_loop_test(tests, fp8_follows_bf16, 0, CT_COUNT(cases));
    tcase_add_loop_test(tests, recomputation_keeps_the_bits, 0, 2);
    return suite;
}
