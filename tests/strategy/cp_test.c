/* The two strategies that split positions: cp, and the ulysses example. */
#include "plugins/cp/zigzag.h"
#include "tests/support/strategies.h"

#include <stdlib.h>

enum { MOST_RANKS = 7, MOST_DOCUMENTS = 6, LONGEST = 40, MOST_ROWS = MOST_DOCUMENTS * LONGEST };

/* A random micro-batch, and what each rank has in each of its rows. */
typedef struct dealt {
    int32_t ranks, documents[MOST_DOCUMENTS], tokens;
    ct_batch batch;
    int32_t rows[MOST_RANKS];
    ct_span held[MOST_RANKS][MOST_ROWS];
} dealt;

static void deal(uint64_t *state, dealt *d) {
    *d = (dealt){trial_draw(state, 2, MOST_RANKS)};
    d->batch = (ct_batch){sizeof d->batch, d->documents, trial_draw(state, 0, MOST_DOCUMENTS)};
    for (int32_t i = 0; i < d->batch.document_count; i++)
        d->tokens += d->documents[i] = trial_draw(state, 1, trial_draw(state, 1, LONGEST));
    for (int32_t rank = 0; rank < d->ranks; rank++) {
        ct_span spans[2 * MOST_DOCUMENTS];
        ct_batch mine = d->batch;
        mine.spans = spans;
        zigzag_map(&mine, d->ranks, rank);
        ck_assert_int_eq(mine.token_rows, ct_divide_up(d->tokens, d->ranks));
        for (const ct_span *span = spans; span < spans + mine.span_count; span++)
            for (int32_t t = 0; t < span->count; t++)
                d->held[rank][d->rows[rank]++] = (ct_span){span->document, span->position + t, 1};
    }
}

START_TEST(every_position_has_one_rank_and_ranks_have_equal_rows) {
    uint64_t state = 1;
    for (int draw = 0; draw < 500; draw++) {
        dealt d;
        deal(&state, &d);
        int holders[MOST_DOCUMENTS][LONGEST] = {{0}}, wrong = 0;
        for (int32_t rank = 0; rank < d.ranks; rank++) {
            ck_assert_int_eq(d.rows[rank], ct_divide_up(d.tokens - rank, d.ranks));
            for (int32_t row = 0; row < d.rows[rank]; row++)
                holders[d.held[rank][row].document][d.held[rank][row].position]++;
        }
        for (int i = 0; i < MOST_DOCUMENTS; i++)
            for (int position = 0; position < LONGEST; position++)
                wrong += holders[i][position] != (position < d.documents[i]);
        ck_assert_int_eq(wrong, 0);
    }
}
END_TEST

static bool sees(int32_t query, int32_t key, int32_t window) {
    return key <= query && (!window || query - key < window);
}

/* Counts how often one attention call lets each query row see each key row. */
static void count_pairs(const dealt *d, zigzag_meeting meeting, uint8_t (*seen)[MOST_ROWS]) {
    ct_segment all[2 * MOST_DOCUMENTS];
    int32_t count = zigzag_segments(&d->batch, meeting, all);
    for (const ct_segment *s = all; s < all + count; s++) {
        bool ascends = s == all || (s->query_row >= s[-1].query_row + s[-1].query_count &&
                                    s->key_row >= s[-1].key_row + s[-1].key_count);
        bool square = s->query_position == s->key_position && s->query_count == s->key_count;
        ck_assert(ascends && (square || s->query_position >= s->key_position + s->key_count));
        for (int32_t q = 0; q < s->query_count; q++)
            for (int32_t k = 0; k < s->key_count; k++)
                seen[s->query_row + q][s->key_row + k] +=
                    sees(s->query_position + q, s->key_position + k, meeting.window);
    }
}

START_TEST(each_query_meets_each_of_its_keys_once) {
    uint64_t state = 2;
    for (int draw = 0; draw < 200; draw++) {
        dealt d;
        deal(&state, &d);
        int32_t window = draw % 2 ? trial_draw(&state, 1, 12) : 0, wrong = 0;
        for (int32_t pair = 0; pair < d.ranks * d.ranks; pair++) {
            zigzag_meeting meeting = {d.ranks, pair / d.ranks, pair % d.ranks, .window = window};
            uint8_t seen[MOST_ROWS][MOST_ROWS] = {{0}};
            count_pairs(&d, meeting, seen);
            meeting.pairing = ZIGZAG_ACROSS;
            count_pairs(&d, meeting, seen);
            for (int32_t q = 0; q < d.rows[meeting.queries]; q++)
                for (int32_t k = 0; k < d.rows[meeting.keys]; k++) {
                    ct_span query = d.held[meeting.queries][q], key = d.held[meeting.keys][k];
                    wrong += seen[q][k] != (query.document == key.document &&
                                            sees(query.position, key.position, window));
                }
        }
        ck_assert_int_eq(wrong, 0);
    }
}
END_TEST

START_TEST(ranks_have_equal_work) {
    for (int32_t rank = 0; rank < 4; rank++) {
        ct_span spans[2];
        ct_batch batch = {sizeof batch, (int32_t[]){64}, 1, spans};
        zigzag_map(&batch, 4, rank);
        ct_span wanted[] = {{0, 8 * rank, 8}, {0, 56 - 8 * rank, 8}};
        ck_assert(memcmp(spans, wanted, sizeof spans) == 0);
    }
}
END_TEST

/* The even tests run on cp, and the odd ones on ulysses. */
static const char *splitter(int index, int ranks) {
    return test_format("parallel.seq.plugin=%s parallel.seq.size=%d",
                       index % 2 ? ulysses_plugin() : "cp", ranks);
}

START_TEST(samples_weigh_by_their_scored_tokens) {
    trial run = trial_here(TRIAL_PACKED, 208, 2);
    run.listed = (trial_sample[]){{20, 3}, {205, 200}};
    assert_parity(run, test_format("%s train.micro_batch=%d", splitter(_i, 2), 1 + _i / 2));
}
END_TEST

START_TEST(a_rank_may_have_nothing_to_score) {
    trial run = trial_here(TRIAL_PACKED, 32, 1);
    run.listed = &(trial_sample){32, 2};
    assert_parity(run, splitter(_i, 4));
}
END_TEST

/* The first sample's later tokens have no loss, so they could only act through the second. */
START_TEST(packed_samples_do_not_see_each_other) {
    trial run = trial_here(TRIAL_PACKED, 12, 2);
    assert_ok(trial_write(&run));
    double losses[2];
    for (int token = 0; token < 2; token++) {
        test_write(test_format("%d.jsonl", token),
                   test_format("{\"input_ids\": [9, 8, %d, 6, %d, 4, %d], "
                               "\"labels\": [9, 8, -100, -100, -100, -100, -100]}\n"
                               "{\"input_ids\": [1, 2, 3, 4, 5], \"labels\": [1, 2, 3, 4, 5]}\n",
                               token, token, token));
        const char *output = test_format("out%d", token);
        train_trial(output, test_format("%s data.path=%d.jsonl data.shuffle=false",
                                        splitter(_i, 1 + _i / 2), token));
        losses[token] = test_metric(output, "loss").values[0];
    }
    ck_assert(losses[0] > 0 && losses[0] == losses[1]);
}
END_TEST

START_TEST(a_ring_of_any_size_rounds_once) {
    trial run = trial_here(TRIAL_STREAM, 128, 1);
    assert_ok(trial_write(&run));
    train_trial("out", with_probe("attention", test_format("parallel.cp.size=%d run.precision=bf16 "
                                                           "model.num_hidden_layers=1 "
                                                           "model.num_attention_heads=1 "
                                                           "model.num_key_value_heads=1",
                                                           1 << _i)));
}
END_TEST

/* 8 micro-batches and 5 layers. A block makes 2 hops in each pass, and so does its gradient. */
START_TEST(the_ring_runs_beside_attention) {
    ck_assert_int_eq(transfers_on_the_side("parallel.cp.size=3"), 8 * 5 * 3 * 2);
}
END_TEST

START_TEST(evaluates) {
    test_result plain = test_ctrain("eval", "packed", "run.output=plain");
    test_result split = test_ctrain("eval", "packed", splitter(_i, 4));
    assert_exit(plain, 0);
    assert_exit(split, 0);
    ck_assert_double_eq_tol(test_metric("out", "val_loss").values[0],
                            test_metric("plain", "val_loss").values[0], 1e-5);
}
END_TEST

START_TEST(only_one_axis_splits_positions) {
    const char *settings =
        test_format("parallel.cp.size=2 %s run.mesh=%s", splitter(1, 2), _i ? "cp" : "seq");
    test_result run = test_ctrain("train", "llama", settings);
    assert_exit(run, 2);
    assert_contains(run.err, "another axis");
}
END_TEST

START_TEST(ulysses_needs_heads_to_trade) {
    test_result run =
        test_ctrain("train", "llama", test_format("%s parallel.tp.size=2", splitter(1, 3)));
    assert_exit(run, 2);
    assert_contains(run.err, "size = 3 does not split a rank's 4 heads");
    /* It refuses in `reserve`, which commands that need only shapes must hear too. */
    run = test_ctrain("seed", "llama", test_format("%s parallel.tp.size=2", splitter(1, 3)));
    assert_exit(run, 2);
    assert_contains(run.err, "size = 3 does not split a rank's 4 heads");
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cp");
    TCase *tests = test_case(suite, "zigzag");
    tcase_add_test(tests, every_position_has_one_rank_and_ranks_have_equal_rows);
    tcase_add_test(tests, each_query_meets_each_of_its_keys_once);
    tcase_add_test(tests, ranks_have_equal_work);
    tests = test_case(suite, "runs");
    tcase_add_loop_test(tests, samples_weigh_by_their_scored_tokens, 0, 4);
    tcase_add_loop_test(tests, a_rank_may_have_nothing_to_score, 0, 2);
    tcase_add_loop_test(tests, packed_samples_do_not_see_each_other, 1, 4);
    tcase_add_loop_test(tests, a_ring_of_any_size_rounds_once, 0, 4);
    tcase_add_test(tests, the_ring_runs_beside_attention);
    tcase_add_loop_test(tests, evaluates, 0, 2);
    tcase_add_loop_test(tests, only_one_axis_splits_positions, 0, 2);
    tcase_add_test(tests, ulysses_needs_heads_to_trade);
    return suite;
}
