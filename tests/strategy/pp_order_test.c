/* The pipeline's arithmetic, with no ranks: splits, schedules, simulation and tables. */
#include "plugins/pp/pp.h"
#include "tests/support/support.h"

#include <stdlib.h>

enum { AFAB, ONE_F_ONE_B, INTERLEAVED, ZERO_BUBBLE };
static const ct_schedule_ops *const schedules[] = {&pp_afab, &pp_1f1b, &pp_interleaved,
                                                   &pp_zero_bubble};

static pipeline_split split;
static pipeline_order order;

static void forget(void) {
    pipeline_order_free(&order);
    pipeline_split_free(&split);
    order = (pipeline_order){0};
    split = (pipeline_split){0};
}

/* Costs that differ a hundredfold from run to run, or equal ones for seed 0. A negative `schedule`
 * is the forward-only order. */
static double simulate(int schedule, int stages, int chunks, int micro_batches, unsigned seed) {
    forget();
    pipeline_cost costs[64];
    for (unsigned i = 0, state = seed; i < 64; i++)
        costs[i] = (pipeline_cost){(int64_t)(rand_r(&state) % 100) << 24,
                                   (int64_t)(rand_r(&state) % 100) << 24,
                                   (int64_t)(rand_r(&state) % 100) << 24};
    const ct_schedule_ops *ops = schedules[schedule < 0 ? AFAB : schedule];
    assert_ok(pipeline_split_place(&split, ops, stages, chunks));
    if (schedule < 0)
        pipeline_order_forward_only(&order, &split, micro_batches);
    else
        assert_ok(pipeline_order_training(&order, &split, micro_batches, ops, NULL));
    assert_ok(pipeline_order_simulate(&order, seed ? costs : NULL));
    return order.idle_share;
}

/* The most inputs that any stage holds, each from its receive to the last work that needs it. */
static int most_held(bool training) {
    int most = 0;
    for (int stage = 0; stage < split.stages; stage++) {
        pipeline_table table = pipeline_table_of(&order, stage);
        for (int i = 0, held = 0; i < table.count; i++) {
            ct_action a = table.actions[i];
            held += a.kind == CT_RECEIVE_INPUT || (a.kind == CT_FORWARD && !stage && !a.chunk);
            most = held > most ? held : most;
            held -= training ? a.kind == CT_BACKWARD || a.kind == CT_BACKWARD_WEIGHT
                             : a.kind == CT_FORWARD;
        }
        free(table.actions);
    }
    return most;
}

START_TEST(shipped_schedules_conform) {
    ct_plugin plugin = {sizeof plugin, CT_KIND_SCHEDULE, .ops = schedules[_i]};
    for (const conformance_case *one = conformance_schedule; one->name; one++)
        assert_ok(one->run(&(conformance_subject){&plugin}));
}
END_TEST

START_TEST(plugins_conform) {
    const char *example = test_built("examples/plugins/.libs/breadth_first.so");
    test_conformance(&conformance_schedule[_i], CT_KIND_SCHEDULE, example, NULL, NULL);
    test_conformance(&conformance_schedule[_i], CT_KIND_SCHEDULE, example,
                     (const char *const[]){"round=3", NULL}, NULL);
    test_conformance(&conformance_schedule[_i], CT_KIND_SCHEDULE,
                     test_built("tests/plugins/.libs/folded.so"), NULL, NULL);
}
END_TEST

START_TEST(the_suite_finds_faults) {
    static const char *const faults[][2] = {{"fault=omit", "omits the weight gradient"},
                                            {"fault=repeat", "repeats the backward pass"},
                                            {"fault=invent", "work that does not exist"},
                                            {"fault=reverse", "would deadlock"},
                                            {"fault=hurry", "would deadlock"},
                                            {"fault=decline", "serves 0 of the 100"},
                                            {"fault=choosy", "serves 5 of the 100"},
                                            {"fault=drift", "changes from call to call"}};
    for (int i = 0; i < CT_COUNT(faults); i++) {
        conformance_subject subject = {.settings = (const char *const[]){faults[i][0], NULL}};
        assert_ok(ct_plugin_load(0, test_built("tests/plugins/.libs/folded.so"), &subject.plugin));
        const conformance_case *one = conformance_schedule;
        while (one->name && one->run(&subject) == CT_OK)
            one++;
        ck_assert_msg(one->name, "%s passes", faults[i][0]);
        assert_contains(ct_error(), faults[i][1]);
    }
}
END_TEST

START_TEST(tables_finish_with_blocking_sends_whatever_the_costs) {
    for (int stages = 2; stages <= 8; stages++)
        for (int chunks = 1; chunks <= (_i == AFAB || _i == ONE_F_ONE_B ? 1 : 3); chunks++)
            for (int count = 1; count <= 3 * stages + 1; count++) {
                simulate(_i, stages, chunks, count, stages * 1000 + chunks * 100 + count);
                assert_ok(pipeline_order_verify(&order));
            }
}
END_TEST

START_TEST(neighbours_that_both_send_first_are_refused) {
    ct_action first[] = {{CT_SEND_OUTPUT, 0, 1, 1}, {CT_RECEIVE_GRADIENT, 0, 0, 1}};
    ct_action second[] = {{CT_SEND_GRADIENT, 0, 0, 0}, {CT_RECEIVE_INPUT, 0, 1, 0}};
    assert_fails(pipeline_tables_verify((pipeline_table[]){{first, 2}, {second, 2}}, 2), CT_INVALID,
                 "stage 0 waits for stage 1 to move micro-batch 1");
    ct_action mended[] = {second[1], second[0]};
    assert_ok(pipeline_tables_verify((pipeline_table[]){{first, 2}, {mended, 2}}, 2));
}
END_TEST

START_TEST(idle_shares_are_the_known_ones) {
    double bubble = _i - 1;
    for (int count = _i; count <= 4 * _i; count++) {
        ck_assert_double_eq_tol(simulate(AFAB, _i, 1, count, 0), bubble / (count + bubble), 1e-4);
        ck_assert_double_eq_tol(simulate(ONE_F_ONE_B, _i, 1, count, 0), bubble / (count + bubble),
                                1e-4);
        ck_assert_double_eq_tol(simulate(INTERLEAVED, _i, 3, count, 0),
                                bubble / (3 * count + bubble), 1e-4);
        ck_assert_double_eq_tol(simulate(ZERO_BUBBLE, _i, 1, count, 0),
                                bubble / (3 * count + bubble), 1e-4);
    }
    double whole = simulate(ONE_F_ONE_B, _i, 1, 2 * _i, 0);
    ck_assert_double_le(simulate(ZERO_BUBBLE, _i, 1, 2 * _i, 0), whole / 2);
}
END_TEST

START_TEST(no_stage_holds_more_micro_batches_than_there_are_stages) {
    for (unsigned seed = 0; seed < 20; seed++) {
        simulate(ONE_F_ONE_B, _i, 1, 50, seed);
        ck_assert_int_eq(most_held(true), _i);
    }
}
END_TEST

START_TEST(forward_passes_alone_hold_few_inputs) {
    for (int chunks = 1; chunks <= 4; chunks++) {
        simulate(-1, _i, chunks, 100, 0);
        int few = most_held(false);
        ck_assert_int_le(few, chunks == 1 ? 2 : _i * chunks);
        ck_assert_double_lt(simulate(-1, _i, chunks, 1000, 0), 0.02);
        ck_assert_int_eq(most_held(false), few);
    }
}
END_TEST

START_TEST(a_receive_comes_before_the_work_that_hides_it) {
    simulate(AFAB, 2, 1, 4, 0);
    pipeline_table table = pipeline_table_of(&order, 1);
    ct_action expected[] = {{CT_RECEIVE_INPUT, 0, 0},
                            {CT_RECEIVE_INPUT, 0, 1},
                            {CT_FORWARD, 0, 0},
                            {CT_RECEIVE_INPUT, 0, 2},
                            {CT_FORWARD, 0, 1}};
    ck_assert_mem_eq(table.actions, expected, sizeof expected);
    free(table.actions);
}
END_TEST

/* Balances, checks that each unit has one owner, and returns the heaviest stage's cost. */
static int64_t heaviest(const int64_t *costs, int units, int stages, int chunks) {
    int64_t loads[64] = {0}, next = 0, most = 0;
    forget();
    assert_ok(pipeline_split_place(&split, &pp_interleaved, stages, chunks));
    pp_split_balance(&split, costs, units);
    for (const pipeline_run *run = split.runs; run < split.runs + split.count; run++) {
        if (run->units.first != next || run->units.count < 1)
            ck_abort_msg("%d units on %d x %d: a gap or an empty run", units, stages, chunks);
        for (; next < run->units.first + run->units.count; next++)
            most = ct_max(most, loads[run->stage] += costs[next]);
    }
    ck_assert_int_eq(next, units);
    return most;
}

START_TEST(every_unit_has_one_owner_and_the_stages_are_even) {
    enum { LAYER = 10 };
    int64_t costs[42] = {0}, head = 17 * _i;
    for (int units = 2; units <= CT_COUNT(costs); units++) {
        for (int u = 1; u < units; u++)
            costs[u] = u < units - 1 ? LAYER : head;
        for (int stages = 2; stages <= units; stages++)
            for (int chunks = 1; stages * chunks <= units; chunks++) {
                /* The least limit under which the layers fit, with one in every inner run. */
                int64_t best = ct_max(head + (chunks - 1) * LAYER, stages > 2 ? chunks * LAYER : 0);
                while ((stages - 1) * (best / LAYER) + (best - head) / LAYER < units - 2)
                    best++;
                ck_assert_int_eq(heaviest(costs, units, stages, chunks), best);
            }
    }
}
END_TEST

START_TEST(unequal_layers_are_balanced_too) {
    ck_assert_int_eq(heaviest((int64_t[]){0, 8, 8, 2, 2, 2, 2, 2, 2, 2, 2}, 11, 2, 1), 16);
    ck_assert_int_eq(heaviest((int64_t[]){1, 1, 1, 1, 1, 1, 6, 6}, 8, 3, 1), 6);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pipeline orders");
    TCase *tests = test_case(suite, "orders");
    tcase_add_loop_test(tests, shipped_schedules_conform, 0, CT_COUNT(schedules));
    tcase_add_loop_test(tests, plugins_conform, 0, test_case_count(conformance_schedule));
    tcase_add_test(tests, the_suite_finds_faults);
    tcase_add_loop_test(tests, tables_finish_with_blocking_sends_whatever_the_costs, -1,
                        CT_COUNT(schedules));
    tcase_add_test(tests, neighbours_that_both_send_first_are_refused);
    tcase_add_loop_test(tests, idle_shares_are_the_known_ones, 2, 9);
    tcase_add_loop_test(tests, no_stage_holds_more_micro_batches_than_there_are_stages, 2, 9);
    tcase_add_loop_test(tests, forward_passes_alone_hold_few_inputs, 2, 9);
    tcase_add_test(tests, a_receive_comes_before_the_work_that_hides_it);
    tcase_add_loop_test(tests, every_unit_has_one_owner_and_the_stages_are_even, 0, 4);
    tcase_add_test(tests, unequal_layers_are_balanced_too);
    return suite;
}
