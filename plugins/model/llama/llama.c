/* The llama model plugin: its vtable, scratch memory and RoPE table. */
#include "plugins/model/llama/llama.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void close_model(void *self) {
    llama *model = self;
    free(model->shape.config);
    free(model->shape.identity);
    for (int64_t layer = 0; model->blocks && layer < model->shape.layers; layer++) {
        layer_experts *experts = &model->blocks[layer].experts;
        for (int i = 0; i < CT_COUNT(experts->down.names); i++) {
            free(experts->gate_up.names[i]);
            free(experts->down.names[i]);
        }
    }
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

static void advise(void *self, const ct_plan *plan) {
    const llama *model = self;
    if (plan->sequence > model->shape.positions)
        ct_warn("seq_len = %lld is past the model's max_position_embeddings of %lld",
                (long long)plan->sequence, (long long)model->shape.positions);
    if (model->shape.refused_by_transformers)
        ct_warn("transformers will not load this model: it wants a llama's %lld attention heads to "
                "divide its hidden_size of %lld; change one, or set model_type = mistral and "
                "sliding_window = 0",
                (long long)model->shape.heads, (long long)model->shape.hidden);
}

static bool ignores(void *self, const char *name) {
    (void)self;
    return strstr(name, "rotary_emb.inv_freq");
}

/* Release 1 gave every layer of a Mistral the window, and its checkpoints must resume. */
static bool may_change(void *self, const char *key) {
    (void)self;
    return llama_is_rope_key(key) || !strcmp(key, LLAMA_WINDOW_EXCEPTIONS);
}

static char *loaded_router_name(const expert_names *names, const char *name) {
    if (!names || !names->loaded_router)
        return NULL;
    CT_SCOPED char *ending = ct_format(".%s.weight", names->router);
    const char *found = strstr(name, ending);
    return found ? ct_format("%.*s.%s.weight", (int)(found - name), name, names->loaded_router)
                 : NULL;
}

/* A model that was saved without its head's class has no "model." in its names, a tied matrix may
 * have been saved as the head, and a router as transformers has it in memory. */
static char *other_name(void *self, const char *name, int32_t index) {
    static const char prefix[] = "model.";
    const llama_shape *shape = &((llama *)self)->shape;
    if (index == 0 && !strncmp(name, prefix, strlen(prefix)))
        return ct_format("%s", name + strlen(prefix));
    if (index != 1)
        return NULL;
    bool is_head = shape->tied && !shape->drops_head && !strcmp(name, "model.embed_tokens.weight");
    return is_head ? ct_format("lm_head.weight") : loaded_router_name(shape->expert_names, name);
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
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, rows * ct_max(model->ffn, model->q_width) * element,
                    &model->inner_scratch);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH,
                    plan->sequence * plan->head_size * (int64_t)sizeof(float), &model->rope_table);
    if (plan->fp8) {
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, sizeof(float), &model->largest);
        ct_plan_reserve(plan, CT_MEMORY_SCRATCH, GRADIENTS * sizeof(float),
                        &model->gradient_maxima);
    }

    ct_workload *work = plan->workload;
    work->rows = ct_max(work->rows, rows);
    work->sequence = plan->sequence;
    work->hidden = plan->hidden;
    work->heads = (int32_t)ct_max(work->heads, model->q_width / plan->head_size);
    work->kv_heads = (int32_t)ct_max(work->kv_heads, model->kv_width / plan->head_size);
    work->head_size = plan->head_size;
    return CT_OK;
}

/* The angles are doubles: in floats, a position near 100,000 is off by a hundredth of a radian. */
static ct_status start(void *self, const ct_plan *plan) {
    llama *model = self;
    model->measures_gradients = plan->fp8 && ct_device_finds_largest(plan->device);
    int64_t size = plan->head_size, half = size / 2;
    CT_SCOPED float *table = ct_allocate(plan->sequence * size, sizeof *table);
    for (int64_t position = 0; position < plan->sequence; position++)
        for (int64_t i = 0; i < half; i++) {
            double angle = (double)position * model->shape.frequencies[i];
            table[position * size + i] = (float)cos(angle);
            table[position * size + half + i] = (float)sin(angle);
        }
    CT_TRY(ct_copy(plan->stream, model->rope_table, table,
                   plan->sequence * size * (int64_t)sizeof *table));
    return ct_stream_finish(plan->stream);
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
                                 .ignores = ignores,
                                 .may_change = may_change,
                                 .other_name = other_name,
                                 .can_freeze = 1};

CT_PLUGIN(.kind = CT_KIND_MODEL, .name = "llama", .version = PACKAGE_VERSION,
          .summary = "Llama 2 and 3, SmolLM, Mistral, Granite, Qwen2 and Qwen3; Mixtral, Qwen3-MoE "
                     "and Granite MoE.",
          .options = llama_options, .ops = &ops)
