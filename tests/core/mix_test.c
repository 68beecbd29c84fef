/* Mixes, and the place in the data across a resume. */
#include "core/base/message.h"
#include "core/data/pack.h"
#include "core/data/place.h"
#include "core/data/record.h"
#include "tests/support/data.h"
#include "tests/support/planning.h"

#include <math.h>

enum { SEQUENCE = 4, MOST = 4096 };

static const char *said = "";

static void hear(bool warning, const char *text) {
    said = test_format("%s%s%s\n", said, warning ? "warning: " : "", text);
}

/* An llm.c file whose tokens count up from `first`. */
static void write_source(const char *path, int first, int samples) {
    static struct {
        int32_t header[256];
        uint16_t tokens[MOST * SEQUENCE + 1];
    } file;
    int count = samples * SEQUENCE + 1;
    memcpy(file.header, (int32_t[]){20240520, 1, count}, 3 * sizeof(int32_t));
    for (int i = 0; i < count; i++)
        file.tokens[i] = (uint16_t)(first + i);
    write_bytes(path, &file, (int64_t)sizeof file.header + 2 * count);
}

typedef struct run {
    ct_spec *spec;
    ct_walk walk;
    int64_t cursor;
} run;

/* `lines` follow those of a [data] section. */
static ct_status try_open(run *r, const char *lines, ct_feed_use use) {
    ct_config *config = ct_config_create(), *changes = ct_config_create();
    assert_ok(ct_config_parse(config, "[train]\nseq_len=4\nglobal_batch=4\n", "", "."));
    assert_ok(ct_config_parse(changes, test_format("[data]\n%s", lines), "", "."));
    ct_config_merge(config, changes);
    ct_config_destroy(changes);
    *r = (run){0};
    assert_ok(ct_spec_open(config, CT_FOR_TRAINING, &r->spec));
    return ct_walk_open(&r->walk, r->spec, 1 << 16, use);
}

static run start(const char *lines) {
    run r;
    assert_ok(try_open(&r, lines, CT_FEED_TRAINING));
    return r;
}

static void end(run *r) {
    ct_walk_close(&r->walk);
    ct_spec_close(r->spec);
}

static void resume(run *r, const char *lines) {
    json_auto_t *record = ct_record_write(&r->walk, r->cursor);
    CT_SCOPED char *config = ct_config_text(r->spec->config);
    int64_t cursor = r->cursor;
    end(r);
    *r = start(lines);
    r->cursor = cursor;
    said = "";
    ct_messages_to((ct_message_sink){hear});
    assert_ok(ct_place_restore(&r->walk, record, config, &r->cursor));
    ct_messages_to((ct_message_sink){0});
}

/* The next sample, by its first token over SEQUENCE. */
static int next(run *r) {
    int32_t inputs[2 * SEQUENCE], targets[2 * SEQUENCE];
    bool restarts[2 * SEQUENCE] = {0};
    r->cursor = ct_skips_pass(&r->walk.skips, r->cursor);
    ct_pick pick = ct_order_at(&r->walk.order, r->cursor++);
    assert_ok(ct_dataset_read(&r->walk.data, pick.sample, r->spec->sequence,
                              CT_ARGS(ct_sample, inputs, targets, restarts)));
    return inputs[0] / SEQUENCE;
}

static int draws[MOST];

static void draw(run *r, int count) {
    while (count-- > 0)
        draws[next(r)]++;
}

/* Asserts that no sample of the range was drawn twice more than another. Returns their sum. */
static int even_draws(int first, int count) {
    int64_t least = INT32_MAX, most = 0, sum = 0;
    for (int i = first; i < first + count; i++) {
        least = ct_min(least, draws[i]);
        most = ct_max(most, draws[i]);
        sum += draws[i];
    }
    ck_assert_msg(most <= least + 1, "samples from %d were drawn %d to %d times", first, (int)least,
                  (int)most);
    return (int)sum;
}

/* Samples 0-499, 1000-1036 and 2000-2099. */
static void write_three(void) {
    write_source("a.bin", 0, 500);
    write_source("b.bin", 1000 * SEQUENCE, 37);
    write_source("c.bin", 2000 * SEQUENCE, 100);
}

START_TEST(a_source_is_used_up_before_it_repeats) {
    write_three();
    run r = start("path = 5 a.bin, 3 b.bin, 2 c.bin");
    ck_assert_int_eq(r.walk.order.epoch, 1000);
    for (int tens = 1; tens <= 250; tens++) {
        draw(&r, 10);
        ck_assert_int_eq(even_draws(0, 500), 5 * tens);
        ck_assert_int_eq(even_draws(1000, 37), 3 * tens);
        ck_assert_int_eq(even_draws(2000, 100), 2 * tens);
    }
    end(&r);
    assert_fails(try_open(&r, "path = 1 a.bin, 1e-30 b.bin", CT_FEED_TRAINING), CT_INVALID,
                 "too far apart");
    end(&r);
}
END_TEST

START_TEST(the_order_is_frozen_and_survives_a_resume) {
    write_three();
    run r = start("path = 5 a.bin, 3 b.bin, 2 c.bin");
    const char *order = "";
    for (int i = 0; i < 12; i++) {
        order = test_format("%s %d", order, next(&r));
        resume(&r, "path = 50% a.bin, 30% b.bin, 20% c.bin");
        ck_assert_str_eq(said, "");
    }
    end(&r);
    r = start("path = 5 a.bin, 3 b.bin, 2 c.bin");
    const char *unbroken = "";
    for (int i = 0; i < 12; i++)
        unbroken = test_format("%s %d", unbroken, next(&r));
    ck_assert_str_eq(order, unbroken);
    ck_assert_str_eq(order, " 2077 157 1029 276 2000 250 1036 63 1009 40 2042 461");
    end(&r);
}
END_TEST

START_TEST(a_change_of_mix_replays_nothing) {
    static const char *const mixes[][2] = {
        {"path = 1 a.bin, 1 b.bin", "b.bin is new"},
        {"path = 1 b.bin, 9 a.bin", ""},
        {"path = 1 c.bin, 2 a.bin", "b.bin is no longer in the data"},
        {"path = 1 moved.bin, 1 a.bin, 1 c.bin\n[train]\nglobal_batch = 7", ""},
        {"path = c.bin", "a.bin is no longer in the data"}};
    write_three();
    test_shell("cp b.bin moved.bin");
    run r = start("path = a.bin");
    draw(&r, 51);
    for (int i = 0; i < CT_COUNT(mixes); i++) {
        resume(&r, mixes[i][0]);
        assert_contains(said, mixes[i][1]);
        ck_assert_ptr_null(strstr(said, "warning"));
        draw(&r, 45);
        even_draws(0, 500), even_draws(1000, 37), even_draws(2000, 100);
    }
    ck_assert_int_gt(even_draws(1000, 37), 37);
    end(&r);
}
END_TEST

START_TEST(sources_of_one_size_have_their_own_shuffles) {
    write_source("a.bin", 0, 500);
    write_source("b.bin", 1000 * SEQUENCE, 500);
    run r = start("path = 1 a.bin, 1 b.bin");
    int alike = 0;
    for (int i = 0; i < 500; i++) {
        int one = next(&r), other = next(&r);
        alike += one % 1000 == other % 1000;
    }
    ck_assert_int_lt(alike, 10);
    end(&r);
}
END_TEST

START_TEST(labels_tell_sources_apart) {
    static const char *const labels[][2] = {
        {"path = web/a.bin, code/a.bin", " a.bin and others"},
        {"path = 1 web/*.bin, 1 code/a.bin", " web/*.bin a.bin"},
        {"path = 1 web/a.bin, 1 code/a.bin, 1 web/a.bin", " web/a.bin code/a.bin web/a.bin#2"}};
    test_shell("mkdir web code");
    write_source("web/a.bin", 0, 5);
    write_source("code/a.bin", 0, 5);
    run r = start(labels[_i][0]);
    const char *all = "";
    for (int i = 0; i < r.walk.data.count; i++)
        all = test_format("%s %s", all, r.walk.data.sources[i].label);
    ck_assert_str_eq(all, labels[_i][1]);
    end(&r);
}
END_TEST

START_TEST(a_changed_path_leaves_release_1s_order) {
    static const struct {
        const char *was;
        ct_order_kind kind;
        int64_t starts[2];
        bool warns;
    } cases[] = {{"1 \"@/a.bin\", 3 @/b.bin", CT_ORDER_RELEASE_1, {0, 0}, true},
                 {"3 @/a.bin, 1 @/b.bin", CT_ORDER_MIXED, {30, 10}, true},
                 {"@/b.bin", CT_ORDER_MIXED, {0, 40}, false},
                 {"@/a.bin, @/b.bin", CT_ORDER_MIXED, {0, 0}, true}};
    write_three();
    run r = start("path = 1 a.bin, 3 b.bin");
    const char *config =
        test_shell("echo '[data]'; echo 'path = %s' | sed \"s|@|$(pwd -P)|g\"", cases[_i].was).out;
    ct_messages_to((ct_message_sink){hear});
    assert_ok(ct_place_restore(&r.walk, NULL, config, &(int64_t){40}));
    ck_assert_int_eq(r.walk.order.kind, cases[_i].kind);
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(r.walk.order.strands[i].start, cases[_i].starts[i]);
    ck_assert(cases[_i].warns == (strstr(said, "may be repeated") != NULL));
    end(&r);
}
END_TEST

START_TEST(epochs_end_when_every_source_has_had_its_passes) {
    write_three();
    run r = start("path = 1 a.bin, 1 c.bin\n[train]\nepochs = 1");
    ck_assert_int_eq(ct_walk_end(&r.walk), 1000);
    draw(&r, 400);
    resume(&r, "path = 3 a.bin, 1 c.bin\n[train]\nepochs = 1");
    draw(&r, (int)(ct_walk_end(&r.walk) - r.cursor));
    ck_assert_int_eq(even_draws(0, 500), 500);
    end(&r);
}
END_TEST

START_TEST(changed_data_is_named) {
    static const struct { int first, samples; } changes[] = {{0, 501}, {0, 20}, {4, 500}};
    write_three();
    run r = start("path = 1 a.bin, 1 b.bin");
    draw(&r, 100);
    test_shell("rm a.bin");
    write_source("a.bin", changes[_i].first, changes[_i].samples);
    resume(&r, "path = 1 a.bin, 1 b.bin");
    assert_contains(said, "a.bin has changed since the checkpoint (it had 500 samples");
    ck_assert_ptr_null(strstr(said, "b.bin"));
    resume(&r, "path = c.bin");
    assert_contains(said, "warning: the checkpoint was trained on other data");
    draw(&r, 100);
    ck_assert_int_eq(even_draws(2000, 100), 100);
    resume(&r, "path = c.bin, a.bin");
    assert_contains(said, "a.bin has changed since the checkpoint (it had 100 samples");
    resume(&r, "path = c.bin, a.bin\n[run]\nseed = 1");
    assert_contains(said, "run.seed has changed");
    resume(&r, "path = 1 c.bin, 1 a.bin\n[run]\nseed = 1");
    assert_contains(said, "c.bin starts at its beginning, and will repeat samples");
    end(&r);
}
END_TEST

START_TEST(skips_stay_on_their_samples) {
    write_three();
    run r = start("path = a.bin\nshuffle = false\nskip = 2, 6-7");
    draw(&r, 8);
    resume(&r, "path = a.bin\nshuffle = false\nskip = 2, 6-7\n[train]\nglobal_batch = 2");
    ck_assert_str_eq(said, "");
    draw(&r, 2);
    /* Three batches of 4 are behind, so batches 12 and 20 are the 9th and 17th of 2 after them. */
    resume(&r, "path = a.bin\nshuffle = false\nskip = 2, 6-12, 20\n[train]\nglobal_batch = 2");
    ck_assert_int_eq(ct_walk_after(&r.walk, r.cursor, 20), 14 + 40 + 10 + 2);
    draw(&r, 40);
    for (int i = 0; i < 66; i++) {
        bool skipped = (i >= 4 && i < 8) || (i >= 20 && i < 30) || (i >= 44 && i < 46);
        ck_assert_msg(draws[i] == !skipped, "sample %d was drawn %d times", i, draws[i]);
    }
    end(&r);
}
END_TEST

START_TEST(a_new_seq_len_keeps_each_sources_place) {
    write_three();
    run r = start("path = 1 a.bin, 1 c.bin\nshuffle = false");
    draw(&r, 40);
    resume(&r, "path = 1 a.bin, 1 c.bin\nshuffle = false\n[train]\nseq_len = 8");
    ck_assert_str_eq(said, "");
    ck_assert_int_eq(next(&r) + next(&r), 20 + 2020);
    end(&r);
}
END_TEST

START_TEST(a_malformed_record_is_refused) {
    static const char *const faults[][2] = {
        {"anchor", "9"},
        {"order", "\"other\""},
        {"batches", "{}"},
        {"batches", "{\"number\": 4611686018427387904, \"cursor\": 0, \"size\": 1}"},
        {"sources", "[1]"},
        {"sources", "[]"},
        {"skips", "[{\"batches\": [0, 1], \"cursors\": [4611686018427387904, 1]}]"},
        {"skips", "[{\"batches\": [0, 0], \"cursors\": [0, 4]}]"}};
    write_three();
    run r = start("path = a.bin");
    json_auto_t *record = ct_record_write(&r.walk, 0);
    json_object_set_new(record, faults[_i][0], json_loads(faults[_i][1], JSON_DECODE_ANY, NULL));
    assert_fails(ct_place_restore(&r.walk, record, "", &r.cursor), CT_INVALID, "malformed");
    end(&r);
}
END_TEST

START_TEST(an_infinite_weight_in_a_checkpoint_is_no_weight) {
    write_three();
    run r = start("path = 1 a.bin, 1 b.bin");
    const char *config = test_format("[data]\npath = inf %s, 1 b", r.walk.data.sources[0].name);
    r.cursor = 8;
    assert_ok(ct_place_restore(&r.walk, NULL, config, &r.cursor));
    ck_assert_int_eq(r.walk.order.strands[0].start, 0);
    end(&r);
}
END_TEST

START_TEST(max_tokens_counts_real_lengths_in_a_mix) {
#ifndef WITH_TOKENIZER
    test_skip("built without the tokenizer");
#endif
    test_shell(
        "ids() { for n in \"$@\"; do echo \"{\\\"input_ids\\\": [$(seq -s, $n)]}\"; done; }; "
        "ids 2 3 5 4 2 5 3 >a.jsonl; ids 5 2 4 >b.jsonl");
    run r = start("plugin = sft\ncache = cache\npath = 2 a.jsonl, 3 b.jsonl\nskip = 9-12\n"
                  "[train]\nglobal_batch = 1");
    for (int64_t steps = 1, tokens = 0; steps < 300; steps++) {
        r.cursor = ct_skips_pass(&r.walk.skips, r.cursor);
        tokens +=
            ct_dataset_measure(&r.walk.data, ct_order_at(&r.walk.order, r.cursor++).sample, NULL);
        ck_assert_int_eq(ct_walk_steps(&r.walk, 0, tokens, INT64_MAX), steps);
        ck_assert_int_eq(ct_walk_steps(&r.walk, 0, tokens + 1, INT64_MAX), steps + 1);
    }
    end(&r);
}
END_TEST

START_TEST(packing_finds_the_fewest_micro_batches_far_from_the_bound) {
    enum { COUNT = 3000 };
    int64_t lengths[COUNT], bins[COUNT], loads[COUNT] = {0};
    for (int i = 0; i < COUNT; i++)
        lengths[i] = 51;
    ck_assert_int_eq(ct_pack(lengths, COUNT, 3, 100, bins), COUNT / 3);
    for (int i = 0; i < COUNT; i++)
        ck_assert_int_eq(++loads[bins[i]], 1);
}
END_TEST

/* ---- Whole runs ---- */

static test_result mix_command(const char *command, const char *path, const char *settings) {
    test_shell("for name in llama qwen2; do for kind in bin idx; do "
               "ln -sf $CASES/$name/corpus.$kind $name.$kind; done; done");
    test_write("mix.ini", test_format("[data]\npath = %s\n[run]\noutput = out\n", path));
    return test_shell("ctrain %s -c %s -c mix.ini %s", command,
                      test_source("tests/checkpoints/mix.ini"), test_settings(settings));
}

START_TEST(validation_is_by_source_and_ignores_the_weights) {
    const char *split = "data.validation_split=0.2";
    test_result trained = mix_command("train", "9 llama, 1 qwen2", split);
    assert_exit(trained, 0);
    assert_contains(trained.err, "90.0% llama: 1.66K tokens, 1.2");
    assert_exit(
        mix_command("eval", "1 llama, 9 qwen2", test_format("%s parallel.dp.size=2", split)), 0);
    assert_exit(mix_command("eval", "qwen2", split), 0);
    test_series all = test_metric("out", "val_loss"), part = test_metric("out", "val_loss/qwen2");
    ck_assert(all.count == 4 && part.count == 3);
    ck_assert_double_eq_tol(all.values[2], all.values[1], 1e-5);
    ck_assert_double_eq_tol(all.values[3], part.values[1], 1e-5);
    ck_assert_double_gt(fabs(all.values[1] - part.values[1]), 1e-3);
    ck_assert_int_eq(test_metric("out", "data").count, 1);
}
END_TEST

/* Each folder has what its release saved at step 4, and the losses that it went on to. */
START_TEST(a_stored_mix_goes_on_in_its_order) {
    const char *stored = test_source(test_format("tests/checkpoints/mix-%d", _i));
    test_shell("cp -r %s out; chmod -R u+w out", stored);
    assert_exit(mix_command("train", "0.7 llama, 0.3 qwen2", "train.stop_at_step=6"), 0);
    assert_exit(
        mix_command("train", "0.7 llama, 0.3 qwen2", "parallel.dp.size=2 checkpoint.writers=rank0"),
        0);
    assert_same_metric("out", stored, "loss", 1e-5);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("mix");
    TCase *tests = test_case(suite, "mix");
    tcase_add_test(tests, a_source_is_used_up_before_it_repeats);
    tcase_add_test(tests, the_order_is_frozen_and_survives_a_resume);
    tcase_add_test(tests, a_change_of_mix_replays_nothing);
    tcase_add_test(tests, sources_of_one_size_have_their_own_shuffles);
    tcase_add_loop_test(tests, labels_tell_sources_apart, 0, 3);
    tcase_add_loop_test(tests, a_changed_path_leaves_release_1s_order, 0, 4);
    tcase_add_test(tests, epochs_end_when_every_source_has_had_its_passes);
    tcase_add_loop_test(tests, changed_data_is_named, 0, 3);
    tcase_add_test(tests, skips_stay_on_their_samples);
    tcase_add_test(tests, a_new_seq_len_keeps_each_sources_place);
    tcase_add_loop_test(tests, a_malformed_record_is_refused, 0, 8);
    tcase_add_test(tests, an_infinite_weight_in_a_checkpoint_is_no_weight);
    tcase_add_test(tests, max_tokens_counts_real_lengths_in_a_mix);
    tcase_add_test(tests, packing_finds_the_fewest_micro_batches_far_from_the_bound);
    tcase_add_test(tests, validation_is_by_source_and_ignores_the_weights);
    tcase_add_loop_test(tests, a_stored_mix_goes_on_in_its_order, 1, 3);
    return suite;
}
