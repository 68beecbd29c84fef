/* The state table, and the index of the parameters. */
#include "core/state/write.h"
#include "tests/support/planning.h"

static const struct {
    const char *settings;
    int entries;             /* for each parameter */
    int64_t saved, resident; /* bytes for each element */
} precisions[] = {
    {"", 4, 12, 16},
    {"run.precision=bf16", 5, 12, 18},
    {"run.precision=bf16 optimizer.state=bf16", 4, 6, 8},
};

START_TEST(a_parameter_costs_what_the_manual_says) {
    const ct_plan *plan = plan_of("llama", precisions[_i].settings, 0);
    const ct_state_table *state = planned->state;
    int64_t elements = ct_plan_parameter_total(plan), reserved = 0;
    ct_save_setup setup = ct_save_setup_of_run(planned->layout, NULL);
    ck_assert_int_eq(state->count, precisions[_i].entries * plan->parameter_count);
    ck_assert_int_eq(ct_save_bytes(&setup, state), precisions[_i].saved * elements);
    setup.contents = CT_WEIGHTS_ONLY;
    ck_assert_int_eq(ct_save_elements(&setup, state), elements);
    for (int kind = 0; kind < CT_STATE_KINDS; kind++)
        reserved += state->blocks[kind].bytes;
    ck_assert_int_eq(reserved / elements, precisions[_i].resident); /* but for the padding */
}
END_TEST

static const char *const layouts[] = {
    "run.precision=bf16 parallel.pp.size=2 parallel.tp.size=2",
    "run.precision=bf16 parallel.dp.size=3 parallel.dp.zero=2",
    "parallel.dp.size=3 parallel.dp.zero=3",
};

START_TEST(an_entry_has_one_index_on_every_rank) {
    const ct_plan *plan = plan_of("llama3-tied", layouts[_i], 0);
    ct_state_table *other;
    assert_ok(ct_state_plan(planned->layout->spec, plan->ranks - 1, &other));
    ck_assert_int_eq(other->count, planned->state->count);
    for (int32_t i = 0; i < other->count; i++) {
        const ct_state_entry *own = &planned->state->entries[i];
        ck_assert_str_eq(other->entries[i].parameter->name, own->parameter->name);
        ck_assert_int_eq(other->entries[i].kind, own->kind);
    }
    ct_state_close(other);
}
END_TEST

START_TEST(entries_lie_apart_within_their_blocks) {
    plan_of("llama3-tied", layouts[_i], 1);
    ct_state_table *state = planned->state;
    for (int kind = 0; kind < CT_STATE_KINDS; kind++)
        state->blocks[kind].memory = ct_allocate(state->blocks[kind].bytes, 1);
    ct_state_bind(state);
    int64_t ends[CT_STATE_KINDS] = {0};
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        ck_assert((e->data != NULL) == e->parameter->local);
        if (!e->data)
            continue;
        ct_piece owned = ct_entry_owned(e);
        int64_t start = (char *)e->data - (char *)state->blocks[e->kind].memory;
        ck_assert_int_ge(start, ends[e->kind]);
        ends[e->kind] = start + ct_piece_bytes(&owned);
        ck_assert_int_le(ends[e->kind], state->blocks[e->kind].bytes);
    }
}
END_TEST

START_TEST(parameters_are_found_by_name) {
    const ct_plan *plan = plan_of("qwen3", "parallel.pp.size=2", 1);
    for (int i = 0; i < plan->parameter_count; i++) {
        const char *copy = test_format("%s", plan->parameters[i]->name);
        ck_assert_ptr_eq(ct_plan_find(plan, copy), plan->parameters[i]);
    }
    ck_assert_ptr_null(ct_plan_find(plan, "model.layers.0"));
    ck_assert_ptr_null(ct_plan_find(plan, ""));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("state");
    TCase *tests = test_case(suite, "state");
    tcase_add_loop_test(tests, a_parameter_costs_what_the_manual_says, 0, CT_COUNT(precisions));
    tcase_add_loop_test(tests, an_entry_has_one_index_on_every_rank, 0, CT_COUNT(layouts));
    tcase_add_loop_test(tests, entries_lie_apart_within_their_blocks, 0, CT_COUNT(layouts));
    tcase_add_test(tests, parameters_are_found_by_name);
    return suite;
}
