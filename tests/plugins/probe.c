/* A strategy of one rank that watches the others from inside a run on the cpu device, and fails the
 * run when it sees something wrong. */
#include <ctrain/strategy.h>

#include <math.h>
#include <stdlib.h>

typedef struct probe {
    const ct_options *options;
    const ct_plan *plan;
    ct_group **holders; /* for each local parameter */
} probe;

/* ---- check = replicas: every holder of an element has the same bits, at every step. ---- */

static ct_status compare_replicas(void *self, ct_batch *batch) {
    (void)batch;
    const probe *p = self;
    const ct_plan *plan = p->plan;
    CT_TRY(ct_stream_finish(plan->stream));
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *parameter = plan->parameters[i];
        if (!parameter->local)
            continue;
        uint64_t hash = 0;
        for (int64_t b = 0; b < parameter->owned.count * ct_dtype_size(plan->dtype); b++)
            hash = hash * 1099511628211u + ((const uint8_t *)parameter->owned_weight)[b];
        int64_t extremes[] = {(int64_t)(hash >> 1), -(int64_t)(hash >> 1)};
        ct_transfer most = {CT_ALL_REDUCE, CT_I64, extremes, extremes, 2, CT_MAX};
        CT_TRY(ct_group_transfer(p->holders[i], plan->stream, &most, 1));
        CT_TRY(ct_stream_finish(plan->stream));
        if (extremes[0] != -extremes[1])
            return ct_fail(CT_FAILED, "the holders of %s differ", parameter->name);
    }
    return CT_OK;
}

/* ---- check = attention: one document and one head, with sharply peaked scores, in bf16. Results
 * must be fp64's, rounded once. ---- */

enum { Q, K, V, D_OUT, INPUTS, OUT = INPUTS, D_Q, D_K, D_V, TENSORS };
enum { LENGTH = 128, HEAD = 8 };
typedef double tensors[TENSORS][LENGTH][HEAD];

static double rounded(double value) {
    uint16_t narrow;
    ct_convert(&narrow, CT_BF16, &value, CT_F64, 1);
    ct_convert(&value, CT_F64, &narrow, CT_BF16, 1);
    return value;
}

static double dot(const double *a, const double *b) {
    double sum = 0;
    for (int i = 0; i < HEAD; i++)
        sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *sum, double scale, const double *x) {
    for (int i = 0; i < HEAD; i++)
        sum[i] += scale * x[i];
}

static void attend_exactly(tensors t, int query, double scale) {
    double weights[LENGTH], total = 0, stored[HEAD];
    for (int key = 0; key <= query; key++)
        total += weights[key] = exp(scale * dot(t[Q][query], t[K][key]));
    for (int key = 0; key <= query; key++)
        add_scaled(t[OUT][query], weights[key] /= total, t[V][key]);
    for (int i = 0; i < HEAD; i++)
        stored[i] = rounded(t[OUT][query][i]);
    for (int key = 0; key <= query; key++) {
        const double *d_out = t[D_OUT][query];
        double d_score = scale * weights[key] * (dot(d_out, t[V][key]) - dot(d_out, stored));
        add_scaled(t[D_V][key], weights[key], d_out);
        add_scaled(t[D_Q][query], d_score, t[K][key]);
        add_scaled(t[D_K][key], d_score, t[Q][query]);
    }
}

/* Writes this rank's rows of an input, or compares those of a result. */
static ct_status visit(tensors t, int which, ct_matrix matrix, const ct_batch *batch) {
    for (int32_t row = 0; row < matrix.rows; row++) {
        void *stored = ct_matrix_rows(matrix, row, 1).data;
        double *exact = t[which][batch->positions[row]], got[HEAD];
        if (which < INPUTS)
            ct_convert(stored, CT_BF16, exact, CT_F64, HEAD);
        ct_convert(got, CT_F64, stored, CT_BF16, HEAD);
        for (int i = 0; i < HEAD; i++)
            if (!(fabs(got[i] - exact[i]) <= 0x1p-8 * fabs(exact[i]) + 1e-4))
                return ct_fail(CT_FAILED, "tensor %d at position %d is %g, and should be %g", which,
                               batch->positions[row], got[i], exact[i]);
    }
    return CT_OK;
}

static ct_status compare_attention(void *self, const ct_seam *inner, const ct_attend *call) {
    const ct_attention_args *args = call->args;
    ct_stream *stream = ((probe *)self)->plan->stream;
    tensors t = {{{0}}};
    unsigned short seed[3] = {1, 2, 3};
    for (int which = 0; which < INPUTS; which++)
        for (int i = 0; i < LENGTH * HEAD; i++)
            t[which][i / HEAD][i % HEAD] = rounded((2 * erand48(seed) - 1) * (which <= K ? 4 : 1));
    for (int query = 0; query < LENGTH; query++)
        attend_exactly(t, query, args->scale);

    const ct_matrix matrices[TENSORS] = {args->q,   args->k,   args->v,   args->d_out,
                                         args->out, args->d_q, args->d_k, args->d_v};
    CT_TRY(ct_stream_finish(stream));
    for (int which = 0; which < TENSORS; which++) {
        if (which == INPUTS) {
            CT_TRY(args->d_out.data ? ct_seam_attend_backward(inner, call)
                                    : ct_seam_attend(inner, call));
            CT_TRY(ct_stream_finish(stream));
        }
        CT_TRY(visit(t, which, matrices[which], call->batch));
    }
    return CT_OK;
}

/* ---- check = largest: what a projection is told of its operand's magnitude is true. ---- */

static ct_status compare_largest(const probe *p, ct_matrix x, const float *told) {
    CT_TRY(ct_stream_finish(p->plan->stream));
    float largest = 0, value;
    for (int64_t i = 0; told && i < x.rows * x.columns; i++) {
        ct_convert(&value, CT_F32, ct_element(x.data, x.dtype, i), x.dtype, 1);
        largest = fmaxf(largest, fabsf(value));
    }
    if (told && *told != largest)
        return ct_fail(CT_FAILED, "`largest` is %g, and should be %g", *told, largest);
    return CT_OK;
}

#define WATCH(slot, operand)                                                           \
    static ct_status slot(void *self, const ct_seam *inner, const ct_linear *linear) { \
        CT_TRY(compare_largest(self, linear->operand, linear->largest));               \
        return ct_seam_##slot(inner, linear);                                          \
    }

WATCH(fan_out, x)
WATCH(fan_in, x)
WATCH(fan_out_backward, d_y)
WATCH(fan_in_backward, d_y)

/* ---- check = lopsided: no check, but the embedding's gradient dwarfs all others. ---- */

static ct_status inflate_embedding(void *self, const ct_seam *inner, const ct_embed_args *args) {
    (void)self;
    ct_embed_args inflated = *args;
    inflated.scale *= 1024;
    return ct_seam_embed_backward(inner, &inflated);
}

static ct_status open_probe(const ct_options *options, ct_axis *axis, void **self) {
    (void)axis;
    probe *p = *self = ct_allocate(1, sizeof *p);
    p->options = options;
    return CT_OK;
}

static void close_probe(void *self) {
    free(((probe *)self)->holders);
    free(self);
}

/* Wrapping in the first phase makes the probe innermost, and in the last outermost. */
static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    probe *p = self;
    p->plan = plan;
    if (phase == CT_PHASE_PLACEMENT && ct_option_is(p->options, "check", "largest"))
        ct_plan_wrap(plan,
                     CT_ARGS(ct_seam_ops, .fan_out = fan_out, .fan_in = fan_in,
                             .fan_out_backward = fan_out_backward,
                             .fan_in_backward = fan_in_backward),
                     p);
    if (phase == CT_PHASE_PLACEMENT && ct_option_is(p->options, "check", "lopsided"))
        ct_plan_wrap(plan, CT_ARGS(ct_seam_ops, .embed_backward = inflate_embedding), p);
    if (phase == CT_PHASE_SCHEDULE && ct_option_is(p->options, "check", "attention"))
        ct_plan_wrap(
            plan,
            CT_ARGS(ct_seam_ops, .attend = compare_attention, .attend_backward = compare_attention),
            p);
    if (phase != CT_PHASE_SCHEDULE || !ct_option_is(p->options, "check", "replicas"))
        return CT_OK;
    p->holders = ct_allocate(plan->parameter_count, sizeof *p->holders);
    for (int32_t i = 0; i < plan->parameter_count; i++)
        if (plan->parameters[i]->local)
            p->holders[i] = ct_plan_group(plan, "the probe", &plan->parameters[i]->duplicated);
    ct_plan_wrap(plan, CT_ARGS(ct_seam_ops, .map_tokens = compare_replicas), p);
    return CT_OK;
}

static const ct_option options[] = {{"check", CT_OPTION_CHOICE, "replicas", "What to watch.",
                                     .choices = "replicas|attention|largest|lopsided"},
                                    {0}};

static const ct_strategy_ops ops = {
    .size = sizeof ops, .always = 1, .open = open_probe, .close = close_probe, .edit = edit};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "probe", .version = PACKAGE_VERSION,
          .summary = "Checks other strategies from inside a run.", .options = options, .ops = &ops)
