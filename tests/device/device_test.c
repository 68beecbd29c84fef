/* The device suite on each shipped device, and what only the cpu device promises. */
#include "conformance/device_rig.h"
#include "tests/support/support.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const ct_plugin *load(const char *name) {
    const ct_plugin *plugin;
    ct_status status = ct_plugin_load(CT_KIND_DEVICE, name, &plugin);
    if (status == CT_NOT_FOUND)
        test_skip(test_format("the %s device was not built", name));
    assert_ok(status);
    return plugin;
}

/* Three threads cut work unevenly, on any machine. */
START_TEST(cpu_conforms) {
    const char *large = getenv("CTRAIN_TEST_LARGE");
    bool tries_large = large && strcmp(large, "1") == 0;
    const char *left_out[] = {tries_large ? NULL : "more than 2^31 logits", NULL};
    test_conformance_except(&conformance_device[_i], CT_KIND_DEVICE, "cpu",
                            (const char *[]){"threads=3", NULL}, left_out);
}
END_TEST

/* The self-check would put a right form in place of a wrong one, and so hide it. */
START_TEST(cuda_conforms) {
    load("cuda");
    test_conformance_on_hardware(&conformance_device[_i], CT_KIND_DEVICE, "cuda",
                                 (const char *[]){"self_check=false", NULL});
}
END_TEST

static void check_inner_loops(rig *r) {
    static const rig_check checks[] = {
        check_combine,    check_quantize, check_norm,      check_rope,  check_norm_backward,
        check_swiglu,     check_loss,     check_attention, check_adamw, check_sum_squares,
        check_unpack_nf4, check_row_loss, check_blend};
    r->layout = RIG_UNALIGNED;
    for (int i = 0; i < 2 * CT_COUNT(checks); i++) {
        r->dtype = i % 2 ? CT_BF16 : CT_F32;
        checks[i / 2](r);
    }
}

START_TEST(narrower_vectors_conform) {
    const char *settings[] = {"threads=1", _i ? "instructions=avx2" : "instructions=baseline",
                              NULL};
    conformance_subject subject = {load("cpu"), .settings = settings};
    ct_status status = rig_run(&subject, false, check_inner_loops);
    if (status == CONFORMANCE_SKIPPED && _i) /* a CPU without AVX2 */
        test_skip(ct_error());
    assert_ok(status);
}
END_TEST

static ct_device *open_cpu(int ranks, const char *setting) {
    static ct_options *options; /* they outlive the device */
    const ct_plugin *plugin = load("cpu");
    ct_device *device;
    if (options)
        ct_options_destroy(options);
    assert_ok(ct_options_create(plugin->options, (const char *[]){setting, NULL}, &options));
    assert_ok(
        ct_device_open(plugin, options, CT_ARGS(ct_device_setup, .local_ranks = ranks), &device));
    return device;
}

static const char *describe_cpu(int ranks, const char *setting) {
    ct_device *device = open_cpu(ranks, setting);
    const char *description = test_format("%s", ct_device_describe(device)->description);
    ct_device_close(device);
    return description;
}

START_TEST(threads_follow_the_option_then_the_environment_then_the_cores) {
    setenv("OMP_NUM_THREADS", "5,1", 1);
    assert_contains(describe_cpu(1, "threads=7"), " 7 threads");
    assert_contains(describe_cpu(16, NULL), " 5 threads");
    setenv("OMP_NUM_THREADS", "many", 1);
    assert_contains(describe_cpu(4096, NULL), " 1 thread,");
    unsetenv("OMP_NUM_THREADS");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    assert_contains(describe_cpu(1, NULL), " 1 thread,");
}
END_TEST

START_TEST(ranks_share_the_memory) {
    ct_device *device = open_cpu(64, NULL);
    ck_assert_int_le(ct_device_describe(device)->memory_bytes,
                     sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 64);
    ct_device_close(device);
}
END_TEST

START_TEST(zeroing_fresh_memory_does_not_touch_it) {
    const int64_t bytes = 256 << 20, pages = bytes / sysconf(_SC_PAGESIZE);
    ct_device *device = open_cpu(1, NULL);
    void *memory;
    assert_ok(ct_device_allocate(device, bytes, false, &memory));
    assert_ok(ct_zero(ct_device_stream(device), memory, bytes));
    CT_SCOPED unsigned char *resident = ct_allocate(pages, 1);
    ck_assert_int_eq(mincore(memory, (size_t)bytes, resident), 0);
    int64_t touched = 0;
    for (int64_t page = 0; page < pages; page++)
        touched += resident[page] & 1;
    ct_device_release(device, memory, false);
    ct_device_close(device);
    ck_assert_int_eq(touched, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("device");
    TCase *cpu = test_case(suite, "cpu"), *cuda = test_case(suite, "cuda");
    tcase_add_loop_test(cpu, cpu_conforms, 0, test_case_count(conformance_device));
    tcase_add_loop_test(cpu, narrower_vectors_conform, 0, 2);
    tcase_add_test(cpu, threads_follow_the_option_then_the_environment_then_the_cores);
    tcase_add_test(cpu, ranks_share_the_memory);
    tcase_add_test(cpu, zeroing_fresh_memory_does_not_touch_it);
    tcase_add_loop_test(cuda, cuda_conforms, 0, test_case_count(conformance_device));
    return suite;
}
