/* What ptxas said of every kernel, for every architecture, as the cuda device was built. */
#include "tests/support/support.h"

#include <stdlib.h>
#include <string.h>

/* A multiprocessor has 65,536 registers, so these keep 64 warps on it at 32, 32 at 64, 24 at 80 and
 * 16 at 128. A kernel is held to the first row whose text is in its mangled name. */
static const struct {
    const char *name;
    long registers;
} caps[] = {
    {"13norm_backwardI4bf164TeamILi8ELi32ELi4E", 128}, /* widths 776 to 1,024 */
    {"13norm_backwardI4bf164TeamILi8ELi32ELi3E", 80},  /* widths 136 to 768 */
    {"13norm_backwardI4bf16", 64},
    {"4normI4bf16", 64},
    {"4lossI", 64},
    {"8row_lossI", 64},
    {"5adamwI", 80},
    {"5blendI", 64},
    {"11sum_squaresI", 64},
    {"4ropeI4bf16", 48},
    {"6swigluI4bf16", 40},
    {"15swiglu_backwardI4bf16", 48},
    {"8quantizeI4bf16Lb1E", 48},
    {"10unpack_nf4I", 32},
    {"4gateI4bf16", 40},
    {"13gate_backwardI4bf16", 48},
    {"9delta_job", 168}, /* three blocks of 128 threads */
};

typedef struct kernel {
    const char *name; /* "'_Z4loss...' for 'sm_90'" */
    long stack_bytes, spilled_bytes, registers;
} kernel;

static long number_before(const char *text, const char *unit) {
    const char *digits = strstr(text, unit);
    ck_assert_msg(digits, "ptxas gave no \"%s\" in: %s", unit, text);
    while (digits > text && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    char *end;
    long number = strtol(digits, &end, 10);
    ck_assert_msg(end > digits, "ptxas gave no number before \"%s\" in: %s", unit, text);
    return number;
}

/* Reads the next kernel of the report, if there is one. */
static bool next_kernel(const char **report, kernel *found) {
    static const char heading[] = "Compiling entry function ";
    const char *text = strstr(*report, heading);
    if (!text)
        return false;
    *report = text += strlen(heading);
    found->name = test_format("%.*s", (int)strcspn(text, "\n"), text);
    found->stack_bytes = number_before(text, " bytes stack frame");
    found->spilled_bytes =
        number_before(text, " bytes spill stores") + number_before(text, " bytes spill loads");
    found->registers = number_before(text, " registers");
    return true;
}

static const char *read_report(void) {
    return test_read(test_built("plugins/device/cuda/kernels/all.ptxas"));
}

START_TEST(no_kernel_uses_local_memory) {
    const char *report = read_report(), *faults = "";
    int count = 0;
    for (kernel one; next_kernel(&report, &one); count++)
        if (one.stack_bytes || one.spilled_bytes)
            faults = test_format("%s\n%s has %ld bytes of stack, and moves %ld in spills", faults,
                                 one.name, one.stack_bytes, one.spilled_bytes);
    ck_assert_int_gt(count, 0);
    ck_assert_msg(!*faults, "%.2000s", faults);
}
END_TEST

START_TEST(hot_kernels_keep_their_occupancy) {
    const char *report = read_report();
    bool used[CT_COUNT(caps)] = {0};
    for (kernel one; next_kernel(&report, &one);) {
        int row = 0;
        while (row < CT_COUNT(caps) && !strstr(one.name, caps[row].name))
            row++;
        if (row == CT_COUNT(caps))
            continue;
        used[row] = true;
        ck_assert_msg(one.registers <= caps[row].registers, "%s has %ld registers, over its %ld",
                      one.name, one.registers, caps[row].registers);
    }
    for (int row = 0; row < CT_COUNT(caps); row++)
        ck_assert_msg(used[row], "no kernel has %s in its name", caps[row].name);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda registers");
    TCase *tests = test_case(suite, "ptxas");
    tcase_add_test(tests, no_kernel_uses_local_memory);
    tcase_add_test(tests, hot_kernels_keep_their_occupancy);
    return suite;
}
