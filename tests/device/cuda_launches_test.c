/* How many launches the cuda device spends on work that it promises to do in few. */
#include "tests/device/cuda_rig.h"

enum { PARAMETERS = 300 };

static int launches_of(rig_check body) {
    test_write("launches", "");
    setenv("EMULATED_LOG", "launches", 1);
    run_rig(emulator(), (const char *[]){"self_check=false", NULL}, false, body);
    return lines_in("launches", "^kernel ");
}

/* They overlap, so that little memory gives a launch more chunks than it has blocks. */
static void sum_all_squares(rig *r) {
    enum { LONGEST = 100000 };
    tensor *x = rig_vector(r, LONGEST, CT_F32, 1), *total = rig_vector(r, 1, CT_F64, 0);
    ct_sum_squares_args each[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        each[i] = (ct_sum_squares_args){sizeof each[i], x->matrix.data, CT_F32, LONGEST - 7 * i,
                                        total->matrix.data};
        for (int64_t at = 0; at < each[i].count; at++)
            total->values[0] += x->values[at] * x->values[at];
    }
    RIG_DO(r, ct_sum_squares_many(r->stream, each, PARAMETERS));
    rig_expect(r, "total", total, total->values, 1e-7);
}

START_TEST(the_gradient_norm_takes_three_launches) {
    ck_assert_int_eq(launches_of(sum_all_squares), 3);
}
END_TEST

/* With no momentum, each weight moves by the rate, against its gradient. */
static void update_all(rig *r) {
    enum { LENGTH = 13, ALL = PARAMETERS * LENGTH };
    tensor *master = rig_vector(r, ALL, CT_F32, 1), *gradient = rig_vector(r, ALL, CT_F32, 1);
    tensor *mean = rig_vector(r, ALL, CT_F32, 0), *square = rig_vector(r, ALL, CT_F32, 0);
    ct_adamw_args each[PARAMETERS];
    for (int64_t i = 0; i < PARAMETERS; i++)
        each[i] =
            (ct_adamw_args){.size = sizeof each[i],
                            .count = LENGTH,
                            .dtype = CT_F32,
                            .master = ct_element(master->matrix.data, CT_F32, i * LENGTH),
                            .first_moment = ct_element(mean->matrix.data, CT_F32, i * LENGTH),
                            .second_moment = ct_element(square->matrix.data, CT_F32, i * LENGTH),
                            .gradient = ct_element(gradient->matrix.data, CT_F32, i * LENGTH),
                            .rate = 0.5,
                            .gradient_scale = 1,
                            .step = 1};
    RIG_DO(r, ct_adamw_many(r->stream, each, PARAMETERS));
    for (int i = 0; i < ALL; i++)
        master->values[i] -= copysign(0.5, gradient->values[i]);
    rig_expect(r, "master", master, master->values, TIGHT);
}

START_TEST(adamw_takes_six_launches) { ck_assert_int_eq(launches_of(update_all), 6); }
END_TEST

static void rope_with_largest(rig *r) {
    ct_rope_args args = {.size = sizeof args, .x = rig_tensor(r, 4, 64, CT_BF16, 1)->matrix};
    args.table = rig_vector(r, 64, CT_F32, 1)->matrix;
    args.positions = rig_vector(r, 4, CT_I32, 0)->matrix.data;
    RIG_DO(r, ct_rope_largest(r->stream, &args, rig_vector(r, 1, CT_F32, 0)->matrix.data));
}

static void norm_backward_with_largest(rig *r) {
    ct_norm_backward_args args = {.size = sizeof args};
    args.x = rig_tensor(r, 4, 64, CT_BF16, 1)->matrix;
    args.d_x = args.d_out = rig_tensor(r, 4, 64, CT_BF16, 1)->matrix;
    args.weight = rig_vector(r, 64, CT_BF16, 1)->matrix;
    args.d_weight = rig_vector(r, 64, CT_F32, 0)->matrix;
    args.inverse_rms = rig_vector(r, 4, CT_F32, 1)->matrix.data;
    RIG_DO(r, ct_norm_backward_largest(r->stream, &args, rig_vector(r, 1, CT_F32, 0)->matrix.data));
}

START_TEST(a_maximum_takes_no_launch) {
    ck_assert_int_eq(launches_of(rope_with_largest), 1);
    ck_assert_int_eq(launches_of(norm_backward_with_largest), 2); /* one adds up d_weight */
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda launches");
    TCase *tests = test_case(suite, "emulator");
    tcase_add_test(tests, the_gradient_norm_takes_three_launches);
    tcase_add_test(tests, adamw_takes_six_launches);
    tcase_add_test(tests, a_maximum_takes_no_launch);
    return suite;
}
