/* A step's bookkeeping on the host. */
#include "core/step/pool.h"
#include "tests/support/planning.h"

#include <malloc.h>

START_TEST(buffers_in_transfer_are_reused_last_and_oldest_first) {
    ct_pool pool = {0};
    ct_buffer *buffers[4], *buffer;
    for (int i = 0; i < 4; i++)
        assert_ok(ct_pool_take(&pool, 256, &buffers[i]));
    for (int i = 0; i < 4; i++) {
        buffer = buffers[i];
        buffer->in_transfer = i % 2 == 0;
        ct_pool_give(&buffer);
    }
    static const int order[] = {3, 1, 0, 2};
    for (int i = 0; i < 4; i++) {
        assert_ok(ct_pool_take(&pool, 256, &buffer));
        ck_assert_ptr_eq(buffer, buffers[order[i]]);
    }
    ct_pool_free(&pool);
}
END_TEST

/* This stage has a million passes over a layer, so a record of each would show. */
START_TEST(a_plan_keeps_nothing_for_each_layer_of_each_micro_batch) {
    plan_of("llama",
            "parallel.pp.size=2 model.num_hidden_layers=256 train.micro_batch=1 "
            "train.global_batch=4096",
            0);
    struct mallinfo2 heap = mallinfo2();
    ck_assert_uint_lt(heap.uordblks + heap.hblkhd, 16 << 20);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("step");
    TCase *tests = test_case(suite, "step");
    tcase_add_test(tests, buffers_in_transfer_are_reused_last_and_oldest_first);
    tcase_add_test(tests, a_plan_keeps_nothing_for_each_layer_of_each_micro_batch);
    return suite;
}
