/* The training loop: limits, rates, the order of the data, initial weights, and steps that go
 * wrong. */
#include "core/data/order.h"
#include "core/data/pack.h"
#include "core/run/rate.h"
#include "core/state/initial.h"
#include "tests/support/training.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FRESH "model.weights= model.config=$CASES/llama/model "

static const struct {
    const char *name, *settings;
    int steps, tokens;
} limits[] = {
    {"llama", "train.steps=3", 3, 768},
    {"llama", "train.max_tokens=513", 3, 768},
    {"llama", "train.steps= train.epochs=1", 9, 65 * 32},
    {"llama", "train.steps= train.epochs=2 data.max_samples=12", 3, 24 * 32},
    {"llama", "train.steps=100 train.epochs=1 data.skip=2-3,9", 6, 48 * 32},
    {"llama", "train.stop_at_step=2", 2, 512},
};

START_TEST(the_first_limit_ends_the_run) {
    assert_exit(test_ctrain("train", limits[_i].name, limits[_i].settings), 0);
    test_series tokens = test_metric("out", "tokens");
    ck_assert_int_eq(tokens.count, limits[_i].steps);
    ck_assert_int_eq(tokens.values[tokens.count - 1], limits[_i].tokens);
}
END_TEST

START_TEST(max_tokens_counts_real_lengths) {
    assert_exit(
        test_ctrain("train", "packed", "train.steps= train.max_tokens=4000 data.shuffle=true"), 0);
    test_series tokens = test_metric("out", "tokens"), rates = test_metric("out", "lr");
    ck_assert(tokens.values[tokens.count - 2] < 4000 && tokens.values[tokens.count - 1] >= 4000);
    ck_assert_double_eq_tol(rates.values[rates.count - 1], 0.004, 1e-12);
}
END_TEST

START_TEST(skipping_passes_over_whole_batches) {
    assert_exit(test_ctrain("train", "llama", "optimizer.lr=0 optimizer.min_lr=0 run.output=all"),
                0);
    assert_exit(test_ctrain("train", "llama", "optimizer.lr=0 optimizer.min_lr=0 data.skip=2-4"),
                0);
    test_series all = test_metric("all", "loss"), some = test_metric("out", "loss");
    ck_assert(some.values[0] == all.values[0] && some.values[1] == all.values[4]);
}
END_TEST

START_TEST(rates_follow_their_schedules) {
    static const struct {
        const char *schedule;
        double at[4]; /* steps 5, 10, 95 and 110 of 110 */
    } expected[] = {{"schedule=constant", {0.5, 1, 1, 1}},
                    {"schedule=linear", {0.5, 1, 0.235, 0.1}},
                    {"schedule=cosine", {0.5, 1, 0.149047064, 0.1}},
                    {"schedule=wsd", {0.5, 1, 0.775, 0.1}}};
    ct_options *options;
    const char *settings[] = {"lr=1", "warmup_steps=10", "decay_steps=20", expected[_i].schedule,
                              NULL};
    const ct_core_section *section = ct_core_sections;
    while (strcmp(section->name, "optimizer") != 0)
        section++;
    assert_ok(ct_options_create(section->options, settings, &options));
    for (int i = 0; i < 4; i++)
        ck_assert_double_eq_tol(ct_learning_rate(options, (int[]){5, 10, 95, 110}[i], 110),
                                expected[_i].at[i], 1e-9);
    ct_options_destroy(options);
}
END_TEST

START_TEST(an_epoch_has_each_sample_once) {
    for (int64_t count = 1; count < 3000; count = count * 3 + 1) {
        CT_SCOPED bool *seen = ct_allocate(count, sizeof *seen);
        int64_t unmoved = 0;
        for (int64_t i = 0; i < count; i++) {
            int64_t sample = ct_shuffled(i, count, 42, 0);
            ck_assert(sample >= 0 && sample < count && !seen[sample]);
            seen[sample] = true;
            unmoved +=
                sample == ct_shuffled(i, count, 42, 1) || sample == ct_shuffled(i, count, 43, 0);
        }
        ck_assert_int_le(unmoved, 10);
    }
    /* A resumed run relies on the order that its first part had. */
    ck_assert_int_eq(ct_shuffled(0, 1000, 42, 0), 157);
    ck_assert_int_eq(ct_shuffled(5000000000, 7000000000, 42, 3), 452585480);
}
END_TEST

START_TEST(packing_fits_and_balances) {
    enum { COUNT = 500, SEQUENCE = 2048, MICRO_BATCH = 4 };
    int64_t lengths[COUNT], bins[COUNT], loads[COUNT] = {0}, total = 0, fullest = 0;
    int32_t parts = (int[]){1, 3, 7}[_i];
    srand48(_i);
    for (int i = 0; i < COUNT; i++)
        total += lengths[i] = 1 + (int64_t)(SEQUENCE * pow(drand48(), 3));
    int32_t rounds = ct_pack(lengths, COUNT, parts, SEQUENCE * MICRO_BATCH, bins);
    for (int i = 0; i < COUNT; i++) {
        ck_assert(bins[i] >= 0 && bins[i] < (int64_t)rounds * parts);
        fullest = ct_max(fullest, loads[bins[i]] += lengths[i]);
    }
    ck_assert_int_le(fullest, SEQUENCE * MICRO_BATCH);
    ck_assert_int_le(rounds, ct_divide_up(total, (int64_t)parts * SEQUENCE * MICRO_BATCH) + 1);
    ck_assert_double_ge((double)total / (double)(fullest * rounds * parts), 0.99);
}
END_TEST

START_TEST(initial_weights_are_normal_and_placeless) {
    enum { ROWS = 4001, COLUMNS = 66 };
    ct_config *config = ct_config_create();
    ct_spec *spec;
    ct_layout *layout;
    assert_ok(ct_config_parse(
        config,
        "[model]\nvocab_size=4001\nhidden_size=66\nintermediate_size=8\n"
        "num_hidden_layers=1\nnum_attention_heads=3\npad_token_id=2\ninitializer_range=1",
        "", "."));
    assert_ok(ct_spec_open(config, CT_FOR_STATE, &spec));
    assert_ok(ct_layout_plan(spec, 0, &layout));
    static float whole[ROWS][COLUMNS];
    ct_piece piece =
        ct_piece_of(layout->plan.parameters[0], CT_WEIGHT, CT_F32, (ct_range){0, ROWS * COLUMNS});
    assert_ok(ct_piece_read(ct_initial_reader(layout), &piece, whole));
    double moments[5] = {0}, neighbours = 0;
    for (int r = 3; r < ROWS; r++)
        for (int c = 0; c < COLUMNS; c++) {
            for (int k = 0; k < 5; k++)
                moments[k] += pow(whole[r][c], k);
            neighbours += whole[r][c] * whole[r][(c + 1) % COLUMNS];
        }
    for (int k = 1; k < 5; k++)
        ck_assert_double_eq_tol(moments[k] / moments[0], ((double[]){0, 0, 1, 0, 3})[k],
                                0.01 * k * k / 2 + 0.005);
    ck_assert_double_eq_tol(neighbours / moments[0], 0, 0.01);
    ck_assert(whole[2][0] == 0 && whole[2][COLUMNS - 1] == 0);
    /* Philox and the transform, worked out in float64. */
    ck_assert_double_eq_tol(whole[0][0], 0.42533779, 1e-6);
    ck_assert_double_eq_tol(whole[4000][65], 2.30292071, 1e-6);

    float some[100];
    piece.box = (ct_box){{1, 9}, {5, 13}};
    piece.range = (ct_range){7, 100};
    assert_ok(ct_piece_read(ct_initial_reader(layout), &piece, some));
    for (int i = 0; i < 100; i++)
        ck_assert(some[i] == whole[1 + (i + 7) / 13][5 + (i + 7) % 13]);
    ct_layout_close(layout);
    ct_spec_close(spec);
}
END_TEST

START_TEST(a_seed_checkpoint_changes_nothing) {
    assert_exit(test_ctrain("train", "llama", FRESH "run.output=direct"), 0);
    assert_exit(test_ctrain("seed", "llama", FRESH "parallel.tp.size=4 parallel.pp.size=2"), 0);
    assert_exit(test_ctrain("seed", "llama", FRESH), 2);
    test_result run = test_ctrain("train", "llama", FRESH "run.seed=7");
    assert_contains(run.err, "step-0 at step 0");
    ck_assert(test_metric("out", "loss").values[7] == test_metric("direct", "loss").values[7]);
}
END_TEST

START_TEST(a_step_that_is_not_finite_is_never_saved) {
    test_result run =
        test_ctrain("train", "llama", "optimizer.lr=1e30 checkpoint.every=1 checkpoint.keep=0");
    assert_exit(run, 1);
    assert_contains(run.err, "is not finite");
    ck_assert_str_eq(test_shell("ls out/checkpoints").out, "step-1\n");
}
END_TEST

START_TEST(steps_that_are_not_finite_can_be_skipped) {
    /* The file ends with the final norm's weights, which become 3e38. */
    test_shell(
        "cp -r $CASES/llama/model .; chmod -R u+w model; truncate -s -128 model/model.safetensors; "
        "head -c 128 /dev/zero | tr '\\0' '\\177' >>model/model.safetensors");
    test_result run = test_ctrain(
        "train", "llama", "model.weights=model optimizer.skip_nonfinite=true parallel.dp.size=2");
    assert_exit(run, 0);
    assert_contains(run.err, "step 8 is not finite, and is skipped");
    assert_contains(test_read("out/checkpoints/step-8/ctrain.json"), "\"updates\": 0");
}
END_TEST

START_TEST(a_step_with_no_target_changes_nothing) {
    test_write("data.jsonl", "{\"input_ids\": [1, 2, 3], \"labels\": [1, 2, 3]}\n"
                             "{\"input_ids\": [1, 2, 3], \"labels\": [-100, -100, -100]}\n");
    const char *common = "data.path=data.jsonl train.global_batch=1 optimizer.schedule=constant "
                         "optimizer.warmup_steps=0";
    assert_exit(test_ctrain("train", "packed", test_format("%s train.steps=5", common)), 0);
    assert_exit(test_ctrain("train", "packed",
                            test_format("%s data.max_samples=1 run.output=dense", common)),
                0);
    test_series losses = test_metric("out", "loss");
    ck_assert(losses.values[1] == 0 && losses.values[4] == test_metric("dense", "loss").values[2]);
}
END_TEST

START_TEST(validation_leaves_training_alone) {
    const char *layout = _i ? "parallel.pp.size=2 parallel.dp.size=2 parallel.dp.zero=3" : "";
    const char *settings =
        test_format("data.validation=$CASES/llama/corpus train.validate_every=3 %s", layout);
    assert_exit(test_ctrain("train", "llama", settings), 0);
    test_matches_reference("llama", "out", false);
    assert_exit(test_ctrain("eval", "llama", _i ? "" : "parallel.tp.size=2 parallel.cp.size=2"), 0);
    test_series losses = test_metric("out", "val_loss");
    ck_assert_int_eq(losses.count, 5);
    for (int i = 0; i < losses.count; i++)
        ck_assert_double_eq(losses.steps[i], ((int[]){0, 3, 6, 8, 8})[i]);
    ck_assert_double_eq_tol(losses.values[4], losses.values[3], 1e-5);
    ck_assert_double_lt(losses.values[3], losses.values[1]);
}
END_TEST

START_TEST(eval_gives_the_first_steps_loss) {
    assert_exit(test_ctrain("eval", "packed", "train.validation_samples=8"), 0);
    double measured = test_metric("out", "val_loss").values[0];
    assert_exit(test_ctrain("train", "packed", ""), 0);
    ck_assert_double_eq_tol(test_metric("out", "loss").values[0], measured, 1e-5);
}
END_TEST

START_TEST(a_trace_has_a_track_for_each_rank_and_stream) {
    assert_exit(test_ctrain("train", "llama", "log.trace=3-4 parallel.pp.size=2"), 0);
    json_auto_t *trace = json_load_file("out/trace.json", 0, NULL);
    int forwards[2] = {0}, receives[2] = {0}, depth = 0;
    size_t index;
    json_t *event;
    json_array_foreach (json_object_get(trace, "traceEvents"), index, event) {
        const char *phase = json_string_value(json_object_get(event, "ph"));
        const char *name = json_string_value(json_object_get(event, "name"));
        json_int_t rank = json_integer_value(json_object_get(event, "pid"));
        depth += (*phase == 'B') - (*phase == 'E');
        forwards[rank] += *phase == 'B' && !strncmp(name, "forward", 7);
        receives[rank] += *phase == 'B' && !strcmp(name, "receive") &&
                          json_integer_value(json_object_get(event, "tid"));
    }
    ck_assert(!depth && forwards[0] == 16 && forwards[1] == 16 && receives[0] == 16 &&
              receives[1] == 16);
}
END_TEST

START_TEST(generation_continues_what_was_learned) {
#ifndef WITH_TOKENIZER
    test_skip("built without the tokenizer");
#endif
    test_shell("yes 'the quick brown fox jumps' | head -n 200 >text.txt");
    assert_exit(
        test_ctrain(
            "train", "qwen3",
            "model.weights= model.config=$CASES/qwen3/model data.plugin=text data.path=text.txt "
            "data.cache=cache train.steps=120 train.micro_batch=8 optimizer.lr=0.005 "
            "optimizer.min_lr=0 "
            "optimizer.eps=1e-8 checkpoint.format=flat"),
        0);
    test_result run =
        test_shell("ctrain generate out --prompt 'the qu' --temperature 0 --max-tokens 23");
    ck_assert_str_eq(run.out, "the quick brown fox jumps\nthe\n");
    const char *draw =
        "ctrain generate out --prompt t --temperature 5 --top-p %s --seed %d -n 20 | od";
    ck_assert_str_eq(test_shell(draw, "1", 1).out, test_shell(draw, "1", 1).out);
    ck_assert_str_ne(test_shell(draw, "1", 1).out, test_shell(draw, "1", 2).out);
    ck_assert_str_eq(test_shell(draw, "0.001", 1).out, test_shell(draw, "0.001", 2).out);
}
END_TEST

START_TEST(validation_that_is_trained_on_is_warned_of) {
    assert_exit(test_shell("mkdir data; for name in a b; do for kind in bin idx; do "
                           "cp $CASES/llama/corpus.$kind data/$name.$kind; done; done"),
                0);
    const char *settings = "train.steps=1 checkpoint.format=none data.validation=data/b";
    test_result apart = test_ctrain("train", "llama", test_format("%s data.path=data/a", settings));
    assert_exit(apart, 0);
    ck_assert_ptr_null(strstr(apart.err, "not held out"));
    static const char *const overlaps[] = {"data", "data/b.idx", "data/../data/b", "link/b"};
    ck_assert_int_eq(symlink("data", "link"), 0);
    for (int i = 0; i < CT_COUNT(overlaps); i++) {
        test_result mixed =
            test_ctrain("train", "llama", test_format("%s data.path=%s", settings, overlaps[i]));
        assert_exit(mixed, 0);
        assert_contains(mixed.err, "data/b.bin, so it is not held out");
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("train");
    TCase *tests = test_case(suite, "train");
    tcase_add_loop_test(tests, the_first_limit_ends_the_run, 0, CT_COUNT(limits));
    tcase_add_test(tests, max_tokens_counts_real_lengths);
    tcase_add_test(tests, skipping_passes_over_whole_batches);
    tcase_add_loop_test(tests, rates_follow_their_schedules, 0, 4);
    tcase_add_test(tests, an_epoch_has_each_sample_once);
    tcase_add_loop_test(tests, packing_fits_and_balances, 0, 3);
    tcase_add_test(tests, initial_weights_are_normal_and_placeless);
    tcase_add_test(tests, a_seed_checkpoint_changes_nothing);
    tcase_add_test(tests, a_step_that_is_not_finite_is_never_saved);
    tcase_add_test(tests, steps_that_are_not_finite_can_be_skipped);
    tcase_add_test(tests, a_step_with_no_target_changes_nothing);
    tcase_add_loop_test(tests, validation_leaves_training_alone, 0, 2);
    tcase_add_test(tests, eval_gives_the_first_steps_loss);
    tcase_add_test(tests, a_trace_has_a_track_for_each_rank_and_stream);
    tcase_add_test(tests, generation_continues_what_was_learned);
    tcase_add_test(tests, validation_that_is_trained_on_is_warned_of);
    return suite;
}
