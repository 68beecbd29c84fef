/* Asks the real cuDNN, with no GPU, whether it has an engine for each graph that the cuda device
 * would build on three cards, and whether the scratch that the device plans is enough. */
#include "plugins/cp/zigzag.h"
#include "plugins/device/cuda/attention/fused.h"
#include "plugins/device/cuda/attention/fused_sample.h"
#include "plugins/device/cuda/attention/fused_scratch.h"
#include "plugins/device/cuda/attention/fused_shape.h"
#include "plugins/device/cuda/attention/graph.h"
#include "tests/support/support.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#ifndef NVCC /* the build names the one that it was configured with */
#define NVCC "nvcc"
#endif

/* The properties that tell these cards apart. */
static const struct card {
    const char *name;
    int capability, multiprocessors, blocks, threads, shared_kib, cache_mib, memory_gib;
} cards[] = {
    {"NVIDIA H100 80GB HBM3", 90, 132, 32, 2048, 227, 50, 80},
    {"NVIDIA A100-SXM4-80GB", 80, 108, 32, 2048, 163, 40, 80},
    {"NVIDIA GeForce RTX 4090", 89, 128, 24, 1536, 99, 72, 24},
};

typedef struct training {
    const char *name;
    int rows, sequence, heads, kv_heads, head_size; /* the rows are one rank's */
    int window;
    int samples; /* if packed: about this many in a micro-batch */
    int ring;    /* ranks of context parallelism, or 0 */
    bool deterministic;
} training;

static const training trainings[] = {
    {"smollm2-135m", 32768, 2048, 9, 3, 64},
    {"smollm-1.7b", 8192, 1024, 32, 32, 64},
    {"qwen2.5-1.5b", 8192, 1024, 12, 2, 128},
    {"llama3-8b", 8192, 8192, 32, 8, 128},
    {"an odd length", 4000, 1000, 16, 4, 80},
    {"windowed", 8192, 8192, 32, 8, 128, .window = 4096},
    {"deterministic", 8192, 1024, 12, 2, 128, .deterministic = true},
    {"deterministic and long", 8192, 8192, 32, 8, 128, .deterministic = true},
    {"packed", 8192, 1024, 12, 2, 128, .samples = 32},
    {"packed and long", 16384, 4096, 32, 32, 64, .samples = 150},
    {"packed and windowed", 8192, 4096, 32, 8, 128, .window = 1024, .samples = 12},
    {"packed and deterministic", 8192, 1024, 12, 2, 128, .samples = 30, .deterministic = true},
    {"a ring", 4096, 16384, 32, 8, 128, .ring = 4},
    {"a ring of half tiles", 768, 768, 14, 2, 64, .ring = 2},
    {"a windowed ring", 4096, 16384, 32, 8, 128, .window = 4096, .ring = 4},
    {"a packed ring", 4096, 4096, 12, 2, 128, .samples = 8, .ring = 2},
    {"heads of 256", 4096, 2048, 8, 4, 256},
    {"packed heads of 256", 2048, 1024, 4, 1, 256, .window = 512, .samples = 4},
};

static const struct card *card;
static cudnnBackendDescriptor_t properties;

/* The toolkit's stub has the driver's name, so cuDNN finds it once it is loaded. */
static void load_stub_driver(void) {
    const char *path = test_shell("ls \"$(dirname \"$(readlink -f \"$(command -v '%s')\")\")\""
                                  "/../lib*/stubs/libcuda.so | head -n 1 | tr -d '\\n'",
                                  NVCC)
                           .out;
    if (!*path || !dlopen(path, RTLD_NOW | RTLD_GLOBAL))
        test_skip("the CUDA toolkit has no stub of the driver library, stubs/libcuda.so");
}

static void describe_card(void) {
    const char *json = test_format(
        "{\"deviceName\":\"%s\",\"deviceVer\":%d,\"multiProcessorCount\":%d,\"maxCtasPerSM\":%d,"
        "\"maxThreadsPerSM\":%d,\"maxSharedMemoryPerBlockOptin\":%d,\"l2CacheSize\":%d,"
        "\"totalGlobalMem\":%lld,\"warpSize\":32,\"maxSharedMemoryPerBlock\":49152,"
        "\"reservedSharedMemoryPerBlock\":1024,\"maxRegistersPerSM\":65536,\"regsPerBlock\":65536,"
        "\"maxThreadsPerBlock\":1024,\"maxBlockSize\":[1024,1024,64],"
        "\"maxGridSize\":[2147483647,65535,65535],\"smClockRateKHz\":1500000,"
        "\"memClockRateKHz\":1500000,\"supportCoopLaunch\":1,\"pciDeviceId\":0,\"isTccDriver\":0,"
        "\"cudaDeviceId\":0,\"driverVer\":13000}",
        card->name, 10 * card->capability, card->multiprocessors, card->blocks, card->threads,
        card->shared_kib << 10, card->cache_mib << 20, (long long)card->memory_gib << 30);
    ck_assert(!cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &properties));
    ck_assert(!cudnnBackendSetAttribute(properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                        CUDNN_TYPE_CHAR, (int64_t)strlen(json), json));
    ck_assert(!cudnnBackendFinalize(properties));
}

/* Asks about each shape once. */
static int64_t workspace_of(const attention_shape *shape, const char *what) {
    static struct answer {
        attention_shape shape;
        int64_t bytes;
    } * answers;
    static int count;
    for (int i = 0; i < count; i++)
        if (memcmp(&answers[i].shape, shape, sizeof *shape) == 0)
            return answers[i].bytes;
    struct answer answer = {.shape = *shape};
    graph *built = attention_graph(shape);
    ck_assert_msg(graph_probe(built, properties, &answer.bytes) == CT_OK, "%s: %s", what,
                  ct_error());
    graph_destroy(built);
    CT_APPEND(answers, count, answer);
    return answer.bytes;
}

/* As the models have them: q, k and v side by side. No data is touched. */
static ct_attention_args arguments_of(const training *t, const ct_segment *segments, int count) {
    static _Alignas(16) char nowhere[16];
    int64_t queries = (int64_t)t->heads * t->head_size, keys = (int64_t)t->kv_heads * t->head_size;
    ct_matrix out = ct_matrix_of(nowhere, t->rows, queries, CT_BF16);
    ct_matrix all = ct_matrix_of(nowhere, t->rows, queries + 2 * keys, CT_BF16);
    ct_matrix q = ct_matrix_columns(all, 0, queries), k = ct_matrix_columns(all, 0, keys);
    ct_attention_args args = {.size = sizeof args, .q = q, .k = k, .v = k, .out = out};
    args.d_out = out, args.d_q = q, args.d_k = args.d_v = k;
    args.segments = segments;
    args.segment_count = count;
    args.head_size = t->head_size;
    args.window = t->window;
    args.accumulate = t->ring;
    return args;
}

static fused_request request_for(const attention_job *job, attention_mask mask, bool backward) {
    return (fused_request){.job = job,
                           .mask = mask,
                           .backward = backward,
                           .capability = card->capability,
                           .version = cudnnGetVersion()};
}

/* The self-check must reach the form, and compile only one graph for it. */
static void probe_sample(const fused_form *form, const char *what) {
    attention_case c = sample_of(form);
    training t = {"", c.query_rows, 0, c.heads, c.kv_heads, c.head_size, c.window};
    ct_attention_args args = arguments_of(&t, c.segments, c.segment_count);
    args.accumulate = form->accumulates;
    ct_segment chosen[MOST_SEGMENTS];
    attention_job job = job_of(&args, form->mask, chosen);
    ck_assert_int_eq(job.args.segment_count, c.segment_count);
    fused_request request = request_for(&job, form->mask, form->backward);
    request.deterministic = form->deterministic;
    fused_form forms[LAYOUTS];
    int count = list_forms(&request, forms);
    while (count > 0 && memcmp(&forms[count - 1], form, sizeof *form) != 0)
        count--;
    ck_assert_msg(count > 0, "%s: the self-check's sample has another form", what);
    fused_schedule schedule = schedule_runs(&request, form);
    for (int i = 0; i < schedule.run_count; i++)
        ck_assert_mem_eq(&schedule.runs[i].shape, &schedule.runs[0].shape, sizeof(attention_shape));
    workspace_of(&schedule.runs[0].shape, test_format("%s, in its self-check", what));
    free_schedule(&schedule);
}

static void probe_form(const training *t, const fused_request *request, const fused_form *form) {
    CT_SCOPED char *name = form_name(form);
    const char *what = test_format("%s, %s: %s", card->name, t->name, name);
    int64_t planned = fused_scratch_bytes(
        CT_ARGS(ct_workload, .dtype = CT_BF16, .rows = t->rows, .sequence = t->sequence,
                .heads = t->heads, .kv_heads = t->kv_heads, .head_size = t->head_size,
                .accumulates_attention = t->ring, .deterministic = t->deterministic));
    fused_schedule schedule = schedule_runs(request, form);
    ck_assert_msg(schedule.run_count > 0, "%s is left to the built-in kernel", what);
    int64_t places = 0; /* in rows */
    for (int i = 0; i < schedule.run_count; i++) {
        const attention_shape *shape = &schedule.runs[i].shape;
        places += shape->count * shape->length;
        int64_t needed =
            lay_out_scratch(shape, t->rows, t->rows, NULL).bytes + workspace_of(shape, what) + 256;
        ck_assert_msg(needed <= planned, "%s needs %lld bytes, but %lld are planned", what,
                      (long long)needed, (long long)planned);
    }
    ck_assert_msg(form->layout != PADDED || places <= 3 * (int64_t)t->rows,
                  "%s is padded to %lld rows", what, (long long)places);
    free_schedule(&schedule);
    probe_sample(form, what);
}

/* Every form is asked about, since a failed self-check would move on to the next. */
static void probe_job(const training *t, const attention_job *job, attention_mask mask) {
    for (int backward = 0; backward < 2; backward++) {
        fused_request request = request_for(job, mask, backward);
        request.deterministic = t->deterministic;
        request.sequence = t->sequence;
        fused_form forms[LAYOUTS];
        int count = list_forms(&request, forms);
        /* The exceptions in docs/gpu-attention.md. */
        bool promised = ct_max(job->longest_query, job->longest_key) >= 64 &&
                        !(backward && t->head_size > 128 && card->capability != 90);
        ck_assert_msg(count > 0 || !promised, "%s, %s: left to the built-in kernel", card->name,
                      t->name);
        for (int i = 0; i < count; i++)
            probe_form(t, &request, &forms[i]);
    }
}

static void probe_call(const training *t, ct_segment *segments, int count) {
    for (int i = 0; i < count; i++)
        segments[i] = visible_part(segments[i], t->window);
    ct_attention_args args = arguments_of(t, segments, count);
    CT_SCOPED ct_segment *chosen = ct_allocate(count + 1, sizeof *chosen);
    for (attention_mask mask = CAUSAL; mask < MASKS; mask++) {
        attention_job job = job_of(&args, mask, chosen);
        if (job.args.segment_count)
            probe_job(t, &job, mask);
    }
}

/* The first has the full length, and packed ones then vary about their mean. */
static int make_documents(const training *t, int32_t *lengths) {
    int count = 0, tokens = t->rows * (int)ct_max(1, t->ring);
    for (int left = tokens; left > 0; left -= lengths[count++]) {
        int length = t->samples && count ? 1 + count * 7919 % (2 * tokens / t->samples) : left;
        lengths[count] = (int32_t)ct_min(ct_min(length, t->sequence), left);
    }
    return count;
}

static void probe_training(const training *t) {
    enum { MOST = 256 };
    int32_t lengths[MOST];
    ct_segment segments[2 * MOST];
    ct_batch batch = {.documents = lengths, .document_count = make_documents(t, lengths)};
    for (int keys = 0; keys < t->ring; keys++) {
        for (zigzag_pairing pairing = ZIGZAG_ALIKE; pairing <= ZIGZAG_ACROSS; pairing++) {
            zigzag_meeting meeting = {t->ring, t->ring - 1, keys, pairing, t->window};
            probe_call(t, segments, zigzag_segments(&batch, meeting, segments));
        }
    }
    if (t->ring)
        return;
    for (int i = 0, row = 0; i < batch.document_count; row += lengths[i++])
        segments[i] = (ct_segment){row, lengths[i], 0, row, lengths[i], 0};
    probe_call(t, segments, batch.document_count);
}

START_TEST(every_graph_has_an_engine_and_fits_the_plan) {
    card = &cards[_i];
    load_stub_driver();
    describe_card();
    for (int i = 0; i < CT_COUNT(trainings); i++)
        probe_training(&trainings[i]);
    cudnnBackendDestroyDescriptor(properties);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda engines");
    tcase_add_loop_test(test_case(suite, "cudnn"), every_graph_has_an_engine_and_fits_the_plan, 0,
                        CT_COUNT(cards));
    return suite;
}
