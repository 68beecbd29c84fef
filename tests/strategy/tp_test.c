/* Tensor parallelism by itself. layouts_test.c has it on the reference cases and beside others. */
#include "core/plan/layout.h"
#include "tests/support/strategies.h"

#include <math.h>

/* The plan of one rank of qwen3 with other sizes. Release it with close_plan. */
static ct_plan *plan_of(ct_purpose purpose, int32_t index, const char *settings) {
    ct_config *config = ct_config_create();
    assert_ok(ct_config_read(config, test_source("tests/cases/qwen3/run.ini")));
    for (size_t length; *settings; settings += length + (settings[length] != 0)) {
        length = strcspn(settings, " ");
        assert_ok(ct_config_set(config, "%.*s", (int)length, settings));
    }
    ct_spec *spec;
    ct_layout *layout;
    assert_ok(ct_spec_open(config, purpose, &spec));
    assert_ok(ct_layout_plan(spec, index, &layout));
    return &layout->plan;
}

static void close_plan(ct_plan *plan) {
    ct_spec *spec = (ct_spec *)ct_layout_of(plan)->spec;
    ct_layout_close(ct_layout_of(plan));
    ct_spec_close(spec);
}

static const struct {
    int32_t ranks;
    int64_t rows, grain, largest;
} widths[] = {{2, 50257, 64, 25152}, {8, 128256, 64, 16064}, {8, 11008, 16, 1376}, {4, 257, 8, 72},
              {8, 64, 8, 8},         {8, 63, 1, 8},          {4, 4, 1, 1}};

START_TEST(parts_are_aligned_and_have_no_padding) {
    int64_t end = 0, rows = widths[_i].rows;
    for (int32_t rank = 0; rank < widths[_i].ranks; rank++) {
        ct_plan *plan = plan_of(CT_FOR_TRAINING, rank,
                                test_format("parallel.tp.size=%d model.vocab_size=%ld "
                                            "model.intermediate_size=%ld",
                                            widths[_i].ranks, rows, rows));
        ct_range part = plan->parameters[0]->box.rows;
        ck_assert_int_eq(part.first, end);
        ck_assert_int_eq(part.first % widths[_i].grain, 0);
        ck_assert(rank ? part.count > 0 && part.count <= widths[_i].largest
                       : part.count == widths[_i].largest);
        /* The head and the MLP are cut as the embedding is. */
        for (int32_t i = 0; i < plan->parameter_count; i++) {
            const ct_parameter *p = plan->parameters[i];
            if (p->row_role == CT_ROLE_VOCABULARY || p->row_role == CT_ROLE_FFN)
                ck_assert(memcmp(&p->box.rows, &part, sizeof part) == 0);
            if (p->column_role == CT_ROLE_FFN)
                ck_assert(memcmp(&p->box.columns, &part, sizeof part) == 0);
        }
        end += part.count;
        close_plan(plan);
    }
    ck_assert_int_eq(end, rows);
}
END_TEST

/* The norm sums over canonical ranges, so with gradients of 1 its square would be this count. */
START_TEST(every_element_counts_once_in_the_norm) {
    int32_t ranks = 2 << _i;
    int64_t counted = 0, total = 0;
    for (int32_t rank = 0; rank < ranks; rank++) {
        ct_plan *plan = plan_of(CT_FOR_TRAINING, rank,
                                test_format("parallel.tp.size=%d model.attention_bias=true "
                                            "model.num_key_value_heads=2 model.hidden_size=4100",
                                            ranks));
        for (int32_t i = 0; i < plan->parameter_count; i++)
            counted += ct_parameter_canonical(plan, plan->parameters[i]).count;
        total = ct_plan_parameter_total(plan);
        close_plan(plan);
    }
    ck_assert_int_eq(counted, total);
}
END_TEST

/* 3 layers, 8 micro-batches of 128 rows and 64 floats, and a rank sends half of each gather. */
START_TEST(estimates_traffic) {
    static const struct {
        ct_purpose purpose;
        const char *settings;
        int halves, exposed;
    } all[] = {{CT_FOR_TRAINING, "", 3 * 10 + 4, 3 * 6 + 4},
               {CT_FOR_TRAINING, "parallel.tp.sequence_parallel=false", 3 * 8 + 4, 3 * 4 + 4},
               {CT_FOR_INFERENCE, "", 3 * 4 + 2, 3 * 4 + 2}};
    for (int i = 0; i < CT_COUNT(all); i++) {
        ct_plan *plan =
            plan_of(all[i].purpose, 0, test_format("parallel.tp.size=2 %s", all[i].settings));
        ck_assert_double_eq(plan->axes[0]->sent_bytes, all[i].halves * 8 * 128 * 64 * 4 / 2.0);
        ck_assert_double_eq(plan->axes[0]->exposed_bytes, all[i].exposed * 8 * 128 * 64 * 4 / 2.0);
        close_plan(plan);
    }
}
END_TEST

static const char *const misfits[][2] = {
    {"parallel.tp.size=3",
     "[parallel.tp] size = 3 does not divide the model's 8 attention heads (try 2, 4 or 8)\n"},
    {"parallel.tp.size=3 model.num_attention_heads=12",
     "nor a multiple of the model's 4 key and value heads (try 2, 4 or 12)\n"},
    {"parallel.tp.size=2 model.num_attention_heads=1 model.num_key_value_heads=1", "(try 1)\n"},
    {"parallel.tp.size=4 model.intermediate_size=3",
     "3 rows of the model's MLP or vocabulary (try 2)\n"},
    {"parallel.tp.size=2 parallel.wide.plugin=tp parallel.wide.size=2", "another axis has split"}};

START_TEST(refuses_a_size_that_does_not_fit) {
    test_result run = test_ctrain("train", "llama", misfits[_i][0]);
    assert_exit(run, 2);
    assert_contains(run.err, misfits[_i][1]);
    ck_assert_ptr_null(strstr(strstr(run.err, misfits[_i][1]) + 1, misfits[_i][1]));
}
END_TEST

START_TEST(an_odd_vocabulary_changes_nothing) {
    trial run = trial_here(TRIAL_STREAM, 40, 4);
    run.vocabulary = 257;
    assert_parity(run, test_format("parallel.tp.size=%d", 2 << _i));
}
END_TEST

/* The rate is 0, so the export shows the weights that the ranks drew or loaded. */
START_TEST(shards_join_into_the_weights_of_one_rank) {
    const char *source = _i ? "" : "model.weights= model.config=$CASES/granite/model";
    for (int ranks = 1; ranks <= 8; ranks *= 2) {
        test_result run = test_ctrain("train", "granite",
                                      test_format("%s parallel.tp.size=%d run.output=%d "
                                                  "train.steps=1 optimizer.lr=0 optimizer.min_lr=0 "
                                                  "checkpoint.format=none checkpoint.export=hf",
                                                  source, ranks, ranks));
        assert_exit(run, 0);
        run = test_shell("cmp {1,%d}/export/model.safetensors >&2", ranks);
        assert_exit(run, 0);
    }
}
END_TEST

static const char *const replicated[][2] = {
    {"qwen3", "parallel.tp.size=8"},
    {"granite", "parallel.tp.size=4"},
    {"granite", "parallel.tp.size=4 parallel.tp.sequence_parallel=false"},
    {"qwen3", "parallel.tp.size=2 parallel.tp.sequence_parallel=false run.precision=bf16"}};

START_TEST(copies_stay_equal_bit_for_bit) {
    test_reference(replicated[_i][0], with_probe("replicas", replicated[_i][1]));
}
END_TEST

/* 8 micro-batches and 5 layers, each with 2 fan-outs: a sum, and with sequence parallelism a
 * gather. */
START_TEST(backward_collectives_run_beside_the_gemms) {
    const char *settings = test_format("parallel.tp.size=2 parallel.tp.sequence_parallel=%d", _i);
    ck_assert_int_eq(transfers_on_the_side(settings), 8 * 5 * 2 * (1 + _i));
}
END_TEST

START_TEST(fp8_scales_come_from_the_gathered_matrix) {
    const char *settings = test_format(
        "parallel.tp.size=2 parallel.tp.sequence_parallel=%d run.precision=fp8 train.steps=1", _i);
    test_result run = test_ctrain("train", "llama", with_probe("largest", settings));
    assert_exit(run, 0);
}
END_TEST

START_TEST(evaluates) {
    test_result plain = test_ctrain("eval", "granite", "run.output=plain");
    test_result split = test_ctrain(
        "eval", "granite", test_format("parallel.tp.size=4 parallel.tp.sequence_parallel=%d", _i));
    assert_exit(plain, 0);
    assert_exit(split, 0);
    ck_assert_double_eq_tol(test_metric("out", "val_loss").values[0],
                            test_metric("plain", "val_loss").values[0], 1e-5);
}
END_TEST

/* The smallest block of logits has 256 rows, and this vocabulary makes it so. */
START_TEST(logits_come_in_several_blocks) {
    trial run = trial_here(TRIAL_STREAM, 301, 2);
    run.vocabulary = 70001;
    assert_parity(run, "parallel.tp.size=2 train.micro_batch=2 model.num_hidden_layers=1 "
                       "model.hidden_size=8");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tp");
    TCase *tests = test_case(suite, "plan");
    tcase_add_loop_test(tests, parts_are_aligned_and_have_no_padding, 0, CT_COUNT(widths));
    tcase_add_loop_test(tests, every_element_counts_once_in_the_norm, 0, 3);
    tcase_add_test(tests, estimates_traffic);
    tcase_add_loop_test(tests, refuses_a_size_that_does_not_fit, 0, CT_COUNT(misfits));
    tests = test_case(suite, "runs");
    tcase_add_loop_test(tests, an_odd_vocabulary_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, shards_join_into_the_weights_of_one_rank, 0, 2);
    tcase_add_loop_test(tests, copies_stay_equal_bit_for_bit, 0, CT_COUNT(replicated));
    tcase_add_loop_test(tests, backward_collectives_run_beside_the_gemms, 0, 2);
    tcase_add_loop_test(tests, fp8_scales_come_from_the_gathered_matrix, 0, 2);
    tcase_add_loop_test(tests, evaluates, 0, 2);
    tcase_add_test(tests, logits_come_in_several_blocks);
    return suite;
}
