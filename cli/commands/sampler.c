#include "cli/commands/sampler.h"

#include <math.h>
#include <stdlib.h>

static ct_status map_tokens(void *self, ct_batch *batch) {
    const sampler *s = self;
    batch->spans[0] = (ct_span){0, s->cached, s->length - s->cached};
    return CT_OK;
}

static ct_status copy_rows(const ct_plan *plan, ct_matrix from, ct_matrix to) {
    return ct_combine(plan->stream, CT_ARGS(ct_combine_args, .x = from, .out = to, .scale = 1));
}

/* A unit that recurs has no keys and values to keep. */
static int64_t attending_before(const ct_plan *plan, int32_t unit) {
    int64_t count = 0;
    for (int32_t u = 0; u < unit; u++)
        count += !plan->units[u]->recurs;
    return count;
}

static ct_status attend(void *self, const ct_seam *inner, const ct_attend *call) {
    const sampler *s = self;
    const ct_plan *plan = s->job->rank->plan;
    ct_attention_args args = *call->args;
    int64_t width = args.k.columns, fresh = s->length - s->cached;
    ct_matrix cache =
        ct_matrix_rows(ct_matrix_of(s->cache, 0, 2 * width, plan->dtype),
                       attending_before(plan, call->unit) * plan->sequence, s->length);
    ct_matrix *both[] = {&args.k, &args.v};
    for (int i = 0; i < 2; i++) {
        ct_matrix kept = ct_matrix_columns(cache, i * width, width);
        CT_TRY(copy_rows(plan, ct_matrix_rows(*both[i], 0, fresh),
                         ct_matrix_rows(kept, s->cached, fresh)));
        *both[i] = kept;
    }
    args.segments = &(ct_segment){0, (int32_t)fresh, s->cached, 0, s->length, 0};
    ct_attend cached = *call;
    cached.args = &args;
    return ct_seam_attend(inner, &cached);
}

/* The columns of the delta rule's five inputs, side by side. */
static int64_t input_columns(ct_delta_shape d) {
    return 2 * ((int64_t)d.key_heads * d.key_size + d.value_heads) +
           (int64_t)d.value_heads * d.value_size;
}

static int64_t state_bytes(ct_delta_shape d) {
    return (int64_t)sizeof(float) * d.value_heads * d.key_size * d.value_size;
}

/* The rule goes on from its state, and its convolution from the last rows of the call before. */
static ct_status recur(void *self, const ct_seam *inner, const ct_recur *call) {
    const sampler *s = self;
    const ct_plan *plan = s->job->rank->plan;
    ct_delta_args args = *call->args;
    int64_t lead = plan->delta.taps - 1, fresh = s->length - s->cached,
            columns = input_columns(plan->delta);
    ct_matrix past = ct_matrix_rows(ct_matrix_of(s->past_inputs, 0, columns, plan->dtype),
                                    call->unit * plan->delta.taps, lead);
    ct_matrix all = ct_matrix_of(s->inputs, lead + fresh, columns, plan->dtype);
    args.lead = ct_min(lead, s->cached);
    args.runs = &(ct_range){lead, fresh};
    args.state = (float *)((char *)s->states + call->unit * state_bytes(plan->delta));
    args.out = ct_matrix_of(s->outputs, lead + fresh, args.out.columns, plan->dtype);
    if (!s->cached)
        CT_TRY(ct_zero(plan->stream, args.state, state_bytes(plan->delta)));
    CT_TRY(copy_rows(plan, past, ct_matrix_rows(all, 0, lead)));
    for (int64_t i = 0, first = 0; i < CT_DELTA_INPUTS;
         first += args.operands.inputs[i++].columns) {
        ct_matrix given = ct_matrix_rows(args.operands.inputs[i], 0, fresh);
        args.operands.inputs[i] = ct_matrix_columns(all, first, given.columns);
        CT_TRY(copy_rows(plan, given, ct_matrix_rows(args.operands.inputs[i], lead, fresh)));
    }
    CT_TRY(ct_seam_recur(inner, &(ct_recur){sizeof *call, &args, call->batch, call->unit}));
    CT_TRY(copy_rows(plan, ct_matrix_rows(all, fresh, lead), past));
    return copy_rows(plan, ct_matrix_rows(args.out, lead, fresh),
                     ct_matrix_rows(call->args->out, 0, fresh));
}

static void reserve_for_delta_rule(sampler *s, ct_plan *plan) {
    ct_delta_shape d = plan->delta;
    int64_t row_bytes = input_columns(d) * ct_dtype_size(plan->dtype);
    int64_t rows = plan->workload->delta_rows += d.taps;
    ct_plan_reserve(plan, CT_MEMORY_ACTIVATIONS, plan->unit_count * state_bytes(d), &s->states);
    ct_plan_reserve(plan, CT_MEMORY_ACTIVATIONS, plan->unit_count * d.taps * row_bytes,
                    &s->past_inputs);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * row_bytes, &s->inputs);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * row_bytes, &s->outputs);
}

static ct_status head(void *self, const ct_seam *inner, const ct_head *args) {
    (void)inner;
    const sampler *s = self;
    return ct_gemm(s->job->rank->plan->stream,
                   CT_ARGS(ct_gemm_args, .a = ct_matrix_rows(args->x, s->length - s->cached - 1, 1),
                           .b = args->weight, .transpose_b = true,
                           .out = ct_matrix_of(s->logits, 1, args->weight.rows, CT_F32),
                           .scale = args->logit_scale));
}

void sampler_attach(sampler *s, ct_job *job) {
    ct_plan *plan = job->rank->plan;
    int64_t row_bytes = 2 * (int64_t)plan->kv_heads * plan->head_size * ct_dtype_size(plan->dtype);
    *s = (sampler){job};
    ct_plan_reserve(plan, CT_MEMORY_ACTIVATIONS,
                    attending_before(plan, plan->unit_count) * plan->sequence * row_bytes,
                    &s->cache);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, plan->vocabulary * (int64_t)sizeof(float), &s->logits);
    if (plan->delta.taps)
        reserve_for_delta_rule(s, plan);
    ct_plan_wrap(plan,
                 CT_ARGS(ct_seam_ops, .map_tokens = map_tokens, .attend = attend, .recur = recur,
                         .head = head),
                 s);
}

ct_status sampler_predict(sampler *s, int32_t *tokens, int32_t length, float *logits) {
    const ct_plan *plan = s->job->rank->plan;
    s->length = length;
    ct_packed document = {
        .documents = &s->length, .document_count = 1, .inputs = tokens, .targets = tokens};
    ct_step_data data = {.micro_batches = &document, .micro_batch_count = 1};
    CT_TRY(ct_job_compute(s->job, &data, false));
    s->cached = length;
    CT_TRY(ct_copy(plan->stream, logits, s->logits, plan->vocabulary * (int64_t)sizeof *logits));
    return ct_stream_finish(plan->stream);
}

/* The delta rule's state cannot go back, so such a model starts again. */
void sampler_rewind(sampler *s, int32_t length) {
    if (length < s->cached)
        s->cached = s->states ? 0 : length;
}

typedef struct choice {
    double weight;
    int32_t token;
} choice;

static int likeliest_first(const void *a, const void *b) {
    const choice *x = a, *y = b;
    return x->weight != y->weight ? (x->weight < y->weight) - (x->weight > y->weight)
                                  : x->token - y->token;
}

int32_t sampler_draw(const float *logits, int32_t count, double temperature, double top_p,
                     double uniform) {
    int32_t best = 0, kept = 0;
    for (int32_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    if (temperature == 0)
        return best;
    CT_SCOPED choice *choices = ct_allocate(count, sizeof *choices);
    double total = 0, nucleus = 0;
    for (int32_t i = 0; i < count; i++) {
        choices[i] = (choice){exp((logits[i] - logits[best]) / temperature), i};
        total += choices[i].weight;
    }
    qsort(choices, count, sizeof *choices, likeliest_first);
    do
        nucleus += choices[kept++].weight;
    while (kept < count && nucleus < top_p * total);
    double left = uniform * nucleus;
    for (int32_t i = 0; i < kept - 1; i++) {
        left -= choices[i].weight;
        if (left < 0)
            return choices[i].token;
    }
    return choices[kept - 1].token;
}
