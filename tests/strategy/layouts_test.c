/* A layout never changes the result: the strategies alone and together, on the reference cases and
 * on random runs. CTRAIN_TEST_SEED and CTRAIN_TEST_DRAWS choose other and more of those. */
#include "tests/support/strategies.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Expands "tp=2 pp=3 pp.chunks=2 run.precision=bf16". The axis seq is the ulysses example. */
static const char *spell_out(const char *layout) {
    const char *settings = "";
    for (size_t length; *(layout += strspn(layout, " ")); layout += length) {
        length = strcspn(layout, " ");
        int name = (int)strcspn(layout, ".=");
        if (layout[name] == '=')
            settings = test_format("%s parallel.%.*s.size%.*s", settings, name, layout,
                                   (int)length - name, layout + name);
        else
            settings = test_format("%s %s%.*s", settings, name == 2 ? "parallel." : "", (int)length,
                                   layout);
    }
    return strstr(settings, "parallel.seq.")
               ? test_format("%s parallel.seq.plugin=%s", settings, ulysses_plugin())
               : settings;
}

enum { CASES = CT_COUNT(reference_cases) };

/* These run on every case. */
static const char *const everywhere[] = {
    "tp=2", "tp=4", "cp=2", "cp=3", "dp=2", "dp=3", "pp=2", "pp=3", "tp=2 cp=2 dp=2 pp=2"};

START_TEST(every_case) {
    test_reference(reference_cases[_i % CASES], spell_out(everywhere[_i / CASES]));
}
END_TEST

/* These run in fp32 on one case and in bf16 on the next. */
static const char *const in_turn[] = {"tp=2 tp.sequence_parallel=false",
                                      "tp=8",
                                      "cp=4",
                                      "dp=4",
                                      "pp=4",
                                      "seq=2",
                                      "seq=8",
                                      "tp=2 cp=2",
                                      "tp=2 dp=2",
                                      "tp=2 pp=2",
                                      "cp=2 dp=2",
                                      "cp=2 pp=2",
                                      "dp=2 pp=2",
                                      "seq=2 tp=2",
                                      "seq=2 dp=2 dp.zero=2",
                                      "seq=2 pp=2",
                                      "tp=2 cp=2 dp=2 pp=2 dp.zero=3 pp.schedule=zero-bubble",
                                      "seq=2 tp=2 dp=2 pp=2",
                                      "tp=2 cp=3 dp=2 run.mesh=dp,cp,tp"};

START_TEST(both_precisions) {
    test_reference(
        reference_cases[(_i / 2 + _i % 2) % CASES],
        spell_out(test_format("%s run.precision=%s", in_turn[_i / 2], _i % 2 ? "bf16" : "fp32")));
}
END_TEST

static const char *const schedules[] = {"afab", "1f1b", "interleaved", "zero-bubble"};
static const char *const recomputations[] = {"none", "selective", "full"};

/* Each ZeRO stage with each schedule, and either of those with each kind of recomputation. */
START_TEST(stages_schedules_and_recomputation) {
    int zero = _i / 4, schedule = _i % 4;
    const char *layout = test_format("%s=2 dp=2 pp=2 dp.zero=%d pp.schedule=%s train.recompute=%s",
                                     (zero + schedule) % 2 ? "tp" : "cp", zero, schedules[schedule],
                                     recomputations[(zero + schedule) % 3]);
    test_reference(reference_cases[_i % CASES], with_probe("replicas", spell_out(layout)));
}
END_TEST

static const char *const in_fp8[] = {
    "tp=2", "tp=2 tp.sequence_parallel=false", "cp=2", "dp=2 dp.zero=3",
    "tp=2 cp=2 dp=2 pp=2 pp.schedule=zero-bubble train.recompute=selective"};

typedef struct gradient {
    float *values;
    size_t count;
} gradient;

/* The first step's, times a constant: Adam's first moment, read from behind its file's header. */
static gradient gradient_of(const char *layout) {
    static int runs;
    const char *settings =
        test_format("run.output=%d train.steps=1 optimizer.clip=0 checkpoint.format=hf %s", ++runs,
                    spell_out(layout));
    test_result run = test_ctrain("train", "llama", settings);
    assert_exit(run, 0);
    enum { MOST_VALUES = 1 << 18 };
    gradient g = {ct_allocate(MOST_VALUES, sizeof(float))};
    FILE *file = fopen(test_format("%d/checkpoints/step-1/exp_avg.moments", runs), "rb");
    int64_t header = 0;
    ck_assert(file && fread(&header, sizeof header, 1, file) && !fseek(file, header, SEEK_CUR));
    g.count = fread(g.values, sizeof(float), MOST_VALUES, file);
    ck_assert(g.count && feof(file) && !fclose(file));
    return g;
}

static double distance_from(gradient exact, const char *layout) {
    gradient got = gradient_of(layout);
    ck_assert_uint_eq(got.count, exact.count);
    double sum = 0;
    for (size_t i = 0; i < got.count; i++)
        sum += pow(got.values[i] - exact.values[i], 2);
    free(got.values);
    return sqrt(sum);
}

/* Ranks scale their own parts of a matrix, so they round otherwise than one rank does, and the two
 * are far apart. But both must be equally near to fp32. */
START_TEST(fp8_composes) {
    gradient exact = gradient_of("");
    double alone = distance_from(exact, "run.precision=fp8");
    double split = distance_from(exact, test_format("%s run.precision=fp8", in_fp8[_i]));
    free(exact.values);
    ck_assert_double_eq_tol(split / alone, 1, 0.15);
}
END_TEST

static const char *const lopsided[] = {"pp=3", "dp=3 dp.zero=1",
                                       "tp=2 dp=2 pp=2 dp.zero=2 pp.schedule=zero-bubble"};

/* Few ranks hold the gradient that decides the norm. Every stretch of the first moment shows by
 * what factor its owner clipped. */
START_TEST(all_ranks_clip_by_the_whole_norm) {
    enum { STRETCH = 512 };
    const char *clipped = with_probe("lopsided", "optimizer.clip=1");
    gradient exact = gradient_of(clipped);
    gradient got = gradient_of(test_format("%s %s", clipped, lopsided[_i]));
    ck_assert_uint_eq(got.count, exact.count);
    double norm = test_metric("1", "grad_norm").values[0];
    ck_assert_double_gt(norm, 100);
    ck_assert_double_eq_tol(test_metric("2", "grad_norm").values[0] / norm, 1, 3e-5);
    for (size_t first = 0; first < got.count; first += STRETCH) {
        double error = 0, size = 0;
        for (size_t i = first; i < first + STRETCH && i < got.count; i++) {
            error += pow(got.values[i] - exact.values[i], 2);
            size += pow(exact.values[i], 2);
        }
        ck_assert_msg(sqrt(error) <= 1e-4 * sqrt(size), "at element %zu: off by %g of %g", first,
                      sqrt(error), sqrt(size));
    }
    free(exact.values);
    free(got.values);
}
END_TEST

/* The first stage holds only the embedding, and the last only the head that is tied to it. */
START_TEST(a_groups_ranks_issue_the_same_collectives) {
    const char *layout =
        test_format("%s dp=2 pp=3 pp.split=0,4,0 dp.zero=%d run.device=cpu run.comm=%s",
                    _i % 2 ? "" : "tp=2", _i, test_built("tests/plugins/.libs/recorder.so"));
    test_reference("llama3-tied", spell_out(layout));
    test_result compared = test_shell(
        "for group in collectives/*; do set -- $group/*; (($# > 1)) || exit 1; "
        "for rank; do diff $1 $rank >&2 || exit 1; done; [ ! -s $1 ] || ((++used)); done; "
        "echo $used");
    assert_exit(compared, 0);
    /* The world, each stage's data ranks, and the two pairs of ends. */
    ck_assert_int_ge(strtol(compared.out, NULL, 10), 1 + 3 + 2);
}
END_TEST

/* ---- Random runs ---- */

enum { MOST_RANKS = 12, USUAL_DRAWS = 60 };

static int64_t from_environment(const char *name, int64_t fallback) {
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : fallback;
}

static uint64_t state;
static int32_t draw(int32_t low, int32_t high) { return trial_draw(&state, low, high); }
#define PICK(array) (array)[draw(0, CT_COUNT(array) - 1)]

typedef struct mesh {
    int32_t tp, positions, ep, dp, pp, chunks;
    bool ulysses, has_experts, is_recent;
} mesh;

static int32_t draw_size(void) { return draw(0, 1) ? 1 : draw(2, draw(2, 4)); }

static mesh draw_mesh(void) {
    for (;;) {
        mesh m = {.ep = 1, .has_experts = draw(0, 1)};
        int32_t *sizes[] = {&m.tp, &m.positions, &m.dp, &m.pp, &m.ep}, ranks = 1;
        for (int i = 0; i < CT_COUNT(sizes) - !m.has_experts; i++)
            ranks *= *sizes[i] = draw_size();
        m.is_recent = draw(0, 2) == 0;
        m.ulysses = !m.is_recent && draw(0, 3) == 0;
        if (ranks > 1 && ranks <= MOST_RANKS)
            return m;
    }
}

static void draw_layout(trial *run, mesh *m) {
    static const char *const axes[] = {"tp", "seq", "ep", "dp", "pp"};
    trial_set(run, "parallel.tp.size=%d", m->tp);
    trial_set(run, "parallel.tp.sequence_parallel=%d", draw(0, 2) > 0);
    trial_set(run, "parallel.seq.plugin=%s", m->ulysses ? ulysses_plugin() : "cp");
    trial_set(run, "parallel.seq.size=%d", m->positions);
    trial_set(run, "parallel.ep.size=%d", m->ep);
    trial_set(run, "parallel.dp.size=%d", m->dp);
    trial_set(run, "parallel.dp.zero=%d", draw(0, 3));
    trial_set(run, "parallel.dp.bucket_mb=%s", draw(0, 1) ? "0.002" : "25");
    if (m->dp == 4 && draw(0, 1))
        trial_set(run, "parallel.dp.shard_size=2");
    const char *schedule = PICK(schedules);
    m->chunks = !strcmp(schedule, "interleaved")   ? 2
                : !strcmp(schedule, "zero-bubble") ? draw(1, 2)
                                                   : 1;
    trial_set(run, "parallel.pp.size=%d", m->pp);
    trial_set(run, "parallel.pp.schedule=%s", schedule);
    trial_set(run, "parallel.pp.chunks=%d", m->chunks);
    if (draw(0, 3) == 0)
        trial_set(run, "run.mesh=%s", PICK(axes));
}

static void draw_family(trial *run) {
    static const char *const families[] = {
        "llama",
        "llama model.attention_bias=true model.mlp_bias=true",
        "mistral",
        "qwen3",
        "qwen2 model.use_sliding_window=true model.max_window_layers=1",
        "granite model.mlp_bias=true model.residual_multiplier=0.4 model.logits_scaling=2",
        "granite model.embedding_multiplier=3 model.attention_multiplier=0.2"};
    const char *family = PICK(families);
    trial_set_all(run, test_format("model.model_type=%s", family));
    if (!strcmp(family, "mistral") || strstr(family, "window"))
        trial_set(run, "model.sliding_window=%d", draw(2, run->sequence));
    trial_set(run, "model.tie_word_embeddings=%d", draw(0, 1));
    if (draw(0, 3) == 0)
        trial_set(run, "model.pad_token_id=%d", draw(0, run->vocabulary - 1));
}

static void draw_experts(trial *run, mesh m) {
    static const char *const families[] = {"mixtral", "granitemoe model.residual_multiplier=0.4",
                                           "qwen3_moe model.norm_topk_prob=true", "qwen3_moe"};
    const char *family = PICK(families);
    int32_t experts = m.ep + draw(0, 7);
    trial_set_all(run, test_format("model.model_type=%s", family));
    trial_set(run, "model.num_local_experts=%d", experts);
    trial_set(run, "model.num_experts_per_tok=%d", draw(1, (int32_t)ct_min(experts, 4)));
    trial_set(run, "model.router_aux_loss_coef=%g", 0.3 * draw(0, 1));
    trial_set(run, "model.tie_word_embeddings=%d", draw(0, 1));
    if (strstr(family, "qwen3"))
        trial_set(run, "model.moe_intermediate_size=%d", draw(m.tp, 20));
    if (strstr(family, "qwen3") && draw(0, 1))
        trial_set(run, "model.mlp_only_layers=1");
}

static bool either_divides(int32_t a, int32_t b) { return a % b == 0 || b % a == 0; }

static void draw_delta_rule(trial *run, mesh m) {
    int32_t heads = m.tp * draw(1, 3), key_heads;
    do
        key_heads = draw(1, heads);
    while (heads % key_heads || !either_divides(key_heads, m.tp));
    trial_set(run, "model.linear_num_value_heads=%d", heads);
    trial_set(run, "model.linear_num_key_heads=%d", key_heads);
    trial_set(run, "model.linear_key_head_dim=%d", draw(4, 20));
    trial_set(run, "model.linear_value_head_dim=%d", draw(4, 20));
    trial_set(run, "model.linear_conv_kernel_dim=%d", draw(1, 5));
    trial_set(run, "model.full_attention_interval=%d", draw(2, 3));
    /* The norm of a head that is near zero magnifies rounding. */
    trial_set_all(run, "model.partial_rotary_factor=1 model.rms_norm_eps=0.01");
}

/* The families whose blocks have other parts than Llama's. */
static void draw_recent_family(trial *run, mesh m) {
    static const char *const dense[] = {
        "qwen3_5_text", "qwen3_5_text", "phi3 model.sliding_window=5",
        "smollm3 model.no_rope_layer_interval=2 model.rope_type=yarn model.factor=4",
        "gemma3_text model.sliding_window=4 model.sliding_window_pattern=2"};
    const char *family = m.has_experts ? "qwen3_5_moe_text" : PICK(dense);
    trial_set_all(run, test_format("model.model_type=%s", family));
    trial_set(run, "model.tie_word_embeddings=%d", draw(0, 1));
    if (strstr(family, "qwen"))
        draw_delta_rule(run, m);
    if (!m.has_experts)
        return;
    trial_set(run, "model.intermediate_size=");
    trial_set(run, "model.num_experts=%d", m.ep + draw(1, 5));
    trial_set(run, "model.num_experts_per_tok=%d", draw(1, 2));
    trial_set(run, "model.moe_intermediate_size=%d", draw(m.tp, 20));
}

/* Any shape that the mesh can split. */
static void draw_shape(trial *run, mesh m) {
    int32_t traders = m.ulysses ? m.positions : 1, heads = m.tp * traders * draw(1, 3), kv_heads;
    do
        kv_heads = draw(1, heads);
    while (heads % kv_heads || !either_divides(kv_heads, m.tp) ||
           !either_divides((int32_t)ct_max(1, kv_heads / m.tp), traders));
    trial_set(run, "model.num_attention_heads=%d", heads);
    trial_set(run, "model.num_key_value_heads=%d", kv_heads);
    /* A head of 2 is often near zero, and then its norm magnifies rounding a hundredfold. */
    trial_set(run, "model.head_dim=%d", 2 * draw(2, 8));
    trial_set(run, "model.hidden_size=%d", draw(9, 40));
    trial_set(run, "model.%sintermediate_size=%d",
              m.is_recent && m.has_experts ? "shared_expert_" : "", draw(m.tp, 70));
    trial_set(run, "model.num_hidden_layers=%d", (int)ct_max(1, m.pp * m.chunks - 2) + draw(0, 2));
}

/* Two runs in three train only part of the model. */
static void draw_what_trains(trial *run, mesh m) {
    static const char *const frozen[] = {
        "model.embed_tokens.*", "*.layers.0.self_attn.*", "*.k_proj.*",         "*.q_proj.weight",
        "*.gate_proj.*",        "*.down_proj.*",          "*.post_attention_*", "model.norm.*"};
    static const char *const targets[] = {"all-linear", "q_proj,v_proj", "k_proj,down_proj",
                                          "up_proj", "*.layers.0.*.o_proj"};
    static const char *const whole[] = {"", "", "lm_head", "embed_tokens", "norm,input_layernorm"};
    int kind = draw(0, 2);
    if (kind == 1 && m.is_recent) {
        static const char *const patterns[] = {"*.layers.0.*_attn.*", "*norm.weight",
                                               "*_attn.*_proj.weight", "*.down_proj*"};
        trial_set(run, "train.freeze=model.embed_tokens.*,%s", patterns[draw(0, 3)]);
    } else if (kind == 1 && m.has_experts) {
        trial_set(run, "train.freeze=%s,%s",
                  draw(0, 1) ? "*.layers.0.*.experts.*" : "*.experts.*.[dw][o2]*",
                  frozen[draw(0, 3)]);
    } else if (kind == 1) {
        const char *first = PICK(frozen), *second = PICK(frozen), *third = PICK(frozen);
        trial_set(run, "train.freeze=%s,%s,%s", first, second, third);
    } else if (kind == 2) {
        trial_set(run, "adapter.rank=%d", draw(1, 9));
        trial_set(run, "adapter.targets=%s",
                  m.is_recent     ? targets[0]
                  : m.has_experts ? targets[draw(0, 1)]
                                  : PICK(targets));
        trial_set(run, "adapter.train=%s", PICK(whole));
        trial_set(run, "adapter.rslora=%d", draw(0, 1));
        trial_set(run, "adapter.base=%s", draw(0, 1) ? "nf4" : "auto");
        if (draw(0, 4) == 0)
            trial_set(run, "train.freeze=*.lora_A.*");
    }
}

static void draw_method(trial *run) {
    static const char *const losses[] = {"sigmoid", "ipo"};
    if (draw(0, 1))
        trial_set_all(run, "optimizer.plugin=muon optimizer.lr=0.003");
    if (draw(0, 2) == 0) {
        run->data = TRIAL_PAIRS;
        trial_set(run, "objective.plugin=dpo");
        trial_set(run, "objective.loss=%s", PICK(losses));
        trial_set(run, "objective.cross_entropy=%g", 0.5 * draw(0, 1));
    } else if (draw(0, 3) == 0) {
        trial_set(run, "objective.z_loss=0.01");
    }
}

START_TEST(random_runs_agree_with_one_rank) {
    int64_t seed = from_environment("CTRAIN_TEST_SEED", 1) + _i;
    state = (uint64_t)seed;
    trial run = trial_here((trial_data)draw(TRIAL_STREAM, TRIAL_PACKED), 0, 0);
    run.seed = (uint64_t)seed;
    run.vocabulary = draw(8, 300);
    run.sequence = draw(3, draw(3, 150));
    run.samples = draw(1, 12);
    trial_set(&run, "train.micro_batch=%d", draw(1, 3));
    trial_set(&run, "train.recompute=%s", PICK(recomputations));
    mesh m = draw_mesh();
    draw_layout(&run, &m);
    if (m.is_recent)
        draw_recent_family(&run, m);
    else if (m.has_experts)
        draw_experts(&run, m);
    else
        draw_family(&run);
    draw_shape(&run, m);
    draw_what_trains(&run, m);
    draw_method(&run);
    const char *settings = "";
    for (int i = 0; i < run.setting_count; i++)
        settings = test_format("%s %s", settings, run.settings[i]);
    ck_assert_msg(verify_on_test_device(&run) == CT_OK,
                  "CTRAIN_TEST_SEED=%lld CTRAIN_TEST_DRAWS=1:%s\n%s", (long long)seed, settings,
                  ct_error());
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("layouts");
    TCase *tests = test_case(suite, "reference");
    tcase_add_loop_test(tests, every_case, 0, CASES * CT_COUNT(everywhere));
    tcase_add_loop_test(tests, both_precisions, 0, 2 * CT_COUNT(in_turn));
    tcase_add_loop_test(tests, stages_schedules_and_recomputation, 0, 4 * CT_COUNT(schedules));
    TCase *agreement = test_case(suite, "agreement");
    tcase_add_loop_test(agreement, all_ranks_clip_by_the_whole_norm, 0, CT_COUNT(lopsided));
    tcase_add_loop_test(agreement, a_groups_ranks_issue_the_same_collectives, 0, 4);
    tcase_add_loop_test(test_case(suite, "fp8"), fp8_composes, 0, CT_COUNT(in_fp8));
    tcase_add_loop_test(test_case(suite, "random"), random_runs_agree_with_one_rank, 0,
                        (int)from_environment("CTRAIN_TEST_DRAWS", USUAL_DRAWS));
    return suite;
}
