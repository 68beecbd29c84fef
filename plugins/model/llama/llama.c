/* The llama model plugin: its vtable, scratch memory and RoPE tables. */
#include "plugins/model/llama/llama.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void close_model(void *self) {
    llama *model = self;
    free(model->shape.config);
    free(model->shape.identity);
    llama_free_stacks(model);
    free(model->blocks);
    free(model);
}

static ct_status open_model(const ct_options *options, const char *config, const char *origin,
                            void **self) {
    llama *model = ct_allocate(1, sizeof *model);
    ct_status status = llama_shape_read(options, config, origin, &model->shape);
    if (status == CT_OK)
        *self = model;
    else
        close_model(model);
    return status;
}

static const char *config(void *self) { return ((llama *)self)->shape.config; }
static const char *identity(void *self) { return ((llama *)self)->shape.identity; }

static bool takes_long_factors(const rope_setting *rope, const ct_plan *plan) {
    return rope->long_after && plan->sequence > rope->long_after;
}

static void advise(void *self, const ct_plan *plan) {
    const llama_shape *shape = &((const llama *)self)->shape;
    const rope_setting *rope = &shape->ropes[MAIN_ROPE];
    if (plan->sequence > shape->positions)
        ct_warn("seq_len = %lld is past the model's max_position_embeddings of %lld",
                (long long)plan->sequence, (long long)shape->positions);
    if (shape->family->heads_divide_hidden && shape->hidden % shape->heads)
        ct_warn("transformers will not load this model: it wants a %s's %lld attention heads to "
                "divide its hidden_size of %lld; change one%s",
                shape->family->name, (long long)shape->heads, (long long)shape->hidden,
                shape->family == families ? ", or set model_type = mistral and sliding_window = 0"
                                          : "");
    if (shape->foreign_rope_key)
        ct_warn("transformers does not implement this %s for a %s, so it will refuse the export or "
                "compute something else",
                shape->foreign_rope_key, shape->family->name);
    if (plan->training && takes_long_factors(rope, plan))
        ct_warn("seq_len = %lld is past the original context of %lld, so longrope's long_factor "
                "applies to every sample; transformers takes short_factor for shorter texts",
                (long long)plan->sequence, (long long)rope->long_after);
}

/* Release 1 gave every layer of a Mistral the window, and its checkpoints must resume. */
static bool may_change(void *self, const char *key) {
    (void)self;
    return llama_is_rope_key(key) || !strcmp(key, "rope_local_base_freq") ||
           !strcmp(key, LLAMA_WINDOW_EXCEPTIONS);
}

static void describe_workload(const llama *model, ct_workload *work) {
    const ct_plan *plan = model->plan;
    const llama_shape *shape = &model->shape;
    block_parts parts = shape->family->parts;
    work->rows = ct_max(work->rows, plan->token_rows);
    work->sequence = plan->sequence;
    work->hidden = plan->hidden;
    work->heads = (int32_t)ct_max(work->heads, model->q_width / plan->head_size);
    work->kv_heads = (int32_t)ct_max(work->kv_heads, model->kv_width / plan->head_size);
    work->head_size = plan->head_size;
    work->gate = parts.gated_attention || parts.activation != CT_SILU || shape->shared_expert ||
                 plan->delta.taps;
    work->centered_norm = parts.centered_norms;
    work->partial_rope = shape->rotated < shape->head_size;
    if (plan->delta.taps && !work->delta_rows) {
        work->delta_rows = plan->token_rows;
        work->delta = model->delta;
    }
}

static ct_status reserve(void *self, ct_plan *plan) {
    llama *model = self;
    llama_read_local_shape(model);
    model->direct = ct_linear_is_direct(plan);
    for (int32_t u = 1; u < plan->unit_count - 1; u++) {
        if (plan->units[u]->routes)
            CT_TRY(experts_reserve(model, plan->units[u], &model->blocks[u - 1].experts));
        block_reserve(model, plan->units[u]);
    }
    head_reserve(model, plan->units[plan->unit_count - 1]);

    int64_t rows = plan->token_rows, element = ct_dtype_size(plan->dtype);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows / plan->residual_parts * plan->hidden * element,
                    &model->hidden_scratch);
    int64_t values = (int64_t)model->delta.value_heads * model->delta.value_size;
    int64_t inner = ct_max(model->ffn, ct_max(model->q_width, values));
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * inner * element, &model->inner_scratch);
    for (int i = 0; i < ROPES && model->shape.ropes[i].magnitude; i++)
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH,
                        plan->sequence * model->shape.rotated * (int64_t)sizeof(float),
                        &model->rope_tables[i]);
    if (plan->fp8) {
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, sizeof(float), &model->largest);
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, GRADIENTS * sizeof(float),
                        &model->gradient_maxima);
    }
    describe_workload(model, plan->workload);
    return CT_OK;
}

/* The angles are doubles: in floats, a position near 100,000 is off by a hundredth of a radian. */
static ct_status fill_rope_table(const llama *model, rope_kind kind) {
    const ct_plan *plan = model->plan;
    const rope_setting *rope = &model->shape.ropes[kind];
    const double *frequencies =
        takes_long_factors(rope, plan) ? rope->long_frequencies : rope->frequencies;
    int64_t size = model->shape.rotated, half = size / 2;
    CT_SCOPED float *table = ct_allocate(plan->sequence * size, sizeof *table);
    for (int64_t position = 0; position < plan->sequence; position++)
        for (int64_t i = 0; i < half; i++) {
            double angle = (double)position * frequencies[i];
            table[position * size + i] = (float)(rope->magnitude * cos(angle));
            table[position * size + half + i] = (float)(rope->magnitude * sin(angle));
        }
    CT_TRY(ct_copy(plan->stream, model->rope_tables[kind], table,
                   plan->sequence * size * (int64_t)sizeof *table));
    return ct_stream_finish(plan->stream);
}

static ct_status start(void *self, const ct_plan *plan) {
    llama *model = self;
    model->measures_gradients = plan->fp8 && ct_device_finds_largest(plan->device);
    for (rope_kind kind = MAIN_ROPE; kind < ROPES && model->rope_tables[kind]; kind++)
        CT_TRY(fill_rope_table(model, kind));
    return CT_OK;
}

static ct_status forward(void *self, const ct_pass *pass) {
    const llama *model = self;
    if (pass->unit->index == 0)
        return embedding_forward(model, pass);
    return pass->unit->index > model->shape.layers ? head_forward(model, pass)
                                                   : block_forward(model, pass);
}

static ct_status backward(void *self, const ct_pass *pass, ct_parts parts) {
    llama *model = self;
    if (pass->unit->index == 0)
        return parts & CT_WEIGHT_GRADIENT ? embedding_backward(model, pass) : CT_OK;
    CT_TRY(pass->unit->index > model->shape.layers ? head_backward(model, pass)
                                                   : block_backward(model, pass, parts));
    if (parts & CT_INPUT_GRADIENT) {
        model->measured_batch = pass->batch;
        model->measured_unit = pass->unit->index;
    }
    return CT_OK;
}

static const ct_model_ops ops = {.size = sizeof ops,
                                 .open = open_model,
                                 .close = close_model,
                                 .config = config,
                                 .identity = identity,
                                 .declare = llama_declare,
                                 .reserve = reserve,
                                 .start = start,
                                 .forward = forward,
                                 .backward = backward,
                                 .advise = advise,
                                 .ignores = llama_ignores,
                                 .may_change = may_change,
                                 .other_name = llama_other_name,
                                 .can_freeze = 1};

CT_PLUGIN(.kind = CT_KIND_MODEL, .name = "llama", .version = PACKAGE_VERSION,
          .summary = "Llama, SmolLM, Mistral, Granite, Phi, Gemma 3 and Qwen2 to 3.5, dense or "
                     "with experts.",
          .options = llama_options, .ops = &ops)
