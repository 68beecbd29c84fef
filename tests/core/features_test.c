/* A strategy that could split a model's feature wrongly is refused, unless it handles it. */
#include "tests/support/planning.h"

static const ct_model_ops *llama;

static ct_status declare_with_features(void *self, ct_plan *plan) {
    ct_plan_add_feature(plan, "gears");
    ct_plan_add_feature(plan, "levers");
    return llama->declare(self, plan);
}

/* Plans llama with two features, under one axis whose strategy `handles` these. */
static ct_status plan_with_features(const char *settings, const char *const *handles) {
    ct_spec spec = *ct_layout_of(plan_of("llama", settings, 0))->spec;
    llama = spec.model_plugin->ops;
    ct_model_ops model = *llama;
    model.declare = declare_with_features;
    ct_strategy_ops strategy = *(const ct_strategy_ops *)spec.axes[0].plugin->ops;
    strategy.handles = handles;
    spec.model_plugin = &(ct_plugin){.ops = &model};
    spec.axes[0].plugin = &(ct_plugin){.ops = &strategy};
    ct_layout *layout;
    ct_status status = ct_layout_plan(&spec, 0, &layout);
    ct_layout_close(layout);
    return status;
}

static const char *const refused[][2] = {
    {"parallel.tp.size=2", "[parallel.tp] splits weights"},
    {"parallel.dp.size=2 parallel.dp.zero=1", "[parallel.dp] splits weights"},
    {"parallel.dp.size=2 parallel.dp.zero=0", "[parallel.dp] owns the parameter store"},
};

START_TEST(a_splitter_must_handle_every_feature) {
    const char *settings = refused[_i][0];
    assert_fails(plan_with_features(settings, NULL), CT_INVALID, refused[_i][1]);
    assert_contains(ct_error(), "does not handle \"gears\"");
    assert_fails(plan_with_features(settings, (const char *[]){"gears", NULL}), CT_INVALID,
                 "does not handle \"levers\"");
    assert_ok(plan_with_features(settings, (const char *[]){"levers", "pulleys", "gears", NULL}));
}
END_TEST

static const char *const unaffected[] = {"parallel.pp.size=2", "parallel.cp.size=2"};

START_TEST(other_strategies_need_not) { assert_ok(plan_with_features(unaffected[_i], NULL)); }
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("features");
    TCase *tests = test_case(suite, "features");
    tcase_add_loop_test(tests, a_splitter_must_handle_every_feature, 0, CT_COUNT(refused));
    tcase_add_loop_test(tests, other_strategies_need_not, 0, CT_COUNT(unaffected));
    return suite;
}
