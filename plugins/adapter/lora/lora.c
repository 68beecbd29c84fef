/* The lora adapter: its vtable, its parameters, and merging them. */
#include "plugins/adapter/lora/lora.h"

#include "lib/common/text.h"

#include <math.h>
#include <stdlib.h>

static void close_lora(void *handle) {
    lora *self = handle;
    lora_settings_free(&self->settings);
    for (int32_t i = 0; i < self->model_parameters; i++)
        text_list_free(self->pairs[i].stack_names);
    free(self->pairs);
    free(self->whole);
    free(self->config);
    free(self->identity);
    free(self);
}

static ct_status open_lora(const ct_options *options, const char *config, const char *origin,
                           void **handle) {
    lora *self = ct_allocate(1, sizeof *self);
    const lora_settings *s = &self->settings;
    ct_status status = lora_settings_read(options, config, origin, &self->settings);
    if (status != CT_OK) {
        close_lora(self);
        return status;
    }
    self->scale = (float)(s->alpha / (s->rslora ? sqrt((double)s->rank) : (double)s->rank));
    *handle = self;
    return CT_OK;
}

/* ---- Declaring ---- */

/* The matrix on the projection's split side is split with it. The other is whole on every rank, and
 * each has only its own part of the width's share of the gradient. */
static ct_parameter *add_matrix(ct_plan *plan, ct_unit *unit, const char *module,
                                const char *letter, ct_parameter declared) {
    CT_SCOPED char *name = ct_format("%s.lora_%s.weight", module, letter);
    bool whole = declared.row_role == CT_ROLE_HIDDEN || declared.column_role == CT_ROLE_HIDDEN;
    declared.size = sizeof declared;
    declared.name = name;
    declared.dimensions = 2;
    if (whole)
        declared.source = CT_FROM_LOCAL_WIDTH;
    unit->flops += 2.0 * (double)declared.rows * (double)declared.columns;
    return ct_plan_add_parameter(plan, unit, &declared);
}

static bool is_later_section(const ct_parameter *w) {
    return lora_is_section(w) && w->stack_row > 0;
}

/* It starts uniform within 1 / sqrt(in). */
static void add_a(lora *self, ct_plan *plan, ct_unit *unit, const ct_parameter *w, bool joined) {
    CT_SCOPED char *module = lora_module_of(w);
    ct_parameter *a =
        add_matrix(plan, unit, module, "A",
                   (ct_parameter){.rows = self->settings.rank,
                                  .columns = w->columns,
                                  .column_role = w->column_role,
                                  .joined = joined,
                                  .deviation = (float)(1 / sqrt(3.0 * (double)w->columns))});
    a->uniform = true;
    self->pairs[w->index].a = a;
}

static const ct_stack *stack_like(lora_pair *pair, const ct_stack *weights) {
    int64_t count = 0;
    for (const char *const *name = weights->names; *name; name++) {
        CT_SCOPED char *module = lora_module_in(*name);
        CT_APPEND(pair->stack_names, count, ct_format("%s.lora_B.weight", module));
    }
    CT_APPEND(pair->stack_names, count, (char *)NULL);
    pair->stack = *weights;
    pair->stack.names = (const char *const *)pair->stack_names;
    return &pair->stack;
}

/* It starts at 0. */
static void add_b(lora *self, ct_plan *plan, ct_unit *unit, const ct_parameter *w) {
    lora_pair *pair = &self->pairs[w->index];
    CT_SCOPED char *section = lora_module_in(w->name);
    ct_parameter *b = add_matrix(plan, unit, section, "B",
                                 (ct_parameter){.rows = w->rows,
                                                .columns = self->settings.rank,
                                                .row_role = w->row_role,
                                                .source = w->source});
    pair->b = b;
    if (!lora_is_section(w))
        return;
    b->stack = is_later_section(w) ? pair[-1].b->stack : stack_like(pair, w->stack);
    b->stack_row = w->stack_row;
}

/* For the unit's parameters that share one GEMM. */
static void add_pairs(lora *self, ct_plan *plan, ct_unit *unit, ct_range joined) {
    int64_t ranks = 0;
    for (int64_t i = joined.first; i < joined.first + joined.count; i++) {
        const ct_parameter *w = unit->parameters[i];
        if (w->adapted && is_later_section(w)) {
            self->pairs[w->index].a = self->pairs[w->index - 1].a;
        } else if (w->adapted) {
            add_a(self, plan, unit, w, ranks > 0);
            ranks += self->settings.rank;
        }
    }
    for (int64_t i = joined.first; i < joined.first + joined.count; i++)
        if (unit->parameters[i]->adapted)
            add_b(self, plan, unit, unit->parameters[i]);
    self->widest = ct_max(self->widest, ranks);
}

static ct_status pack(const lora *self, const ct_unit *unit, ct_range joined) {
    const ct_parameter *first = unit->parameters[joined.first];
    for (int64_t i = joined.first; i < joined.first + joined.count; i++) {
        ct_parameter *w = unit->parameters[i];
        if (w->frozen != first->frozen)
            return ct_option_fail(self->settings.options, "base",
                                  "cannot pack one of \"%s\" and \"%s\" while the other trains "
                                  "whole, as they share a GEMM; name both in `train`, or neither",
                                  first->name, w->name);
        if (w->frozen)
            w->packing = CT_PACKED_NF4;
    }
    return CT_OK;
}

static ct_status adapt_unit(lora *self, ct_plan *plan, ct_unit *unit) {
    int32_t count = unit->parameter_count;
    for (int32_t first = 0, end; first < count; first = end) {
        end = first + 1;
        while (end < count && unit->parameters[end]->joined)
            end++;
        bool is_projection = ct_parameter_is_projection(unit->parameters[first]);
        if (is_projection)
            add_pairs(self, plan, unit, (ct_range){first, end - first});
        if (self->settings.nf4 && (is_projection || unit->parameters[first]->expert))
            CT_TRY(pack(self, unit, (ct_range){first, end - first}));
    }
    return CT_OK;
}

static ct_status declare(void *handle, ct_plan *plan) {
    lora *self = handle;
    self->plan = plan;
    self->model_parameters = plan->parameter_count;
    self->pairs = ct_allocate(plan->parameter_count, sizeof *self->pairs);
    self->whole = ct_allocate(plan->parameter_count, sizeof *self->whole);
    if (plan->training)
        CT_TRY(lora_settings_check_training(&self->settings));
    CT_TRY(lora_choose_modules(self, plan));
    for (int32_t u = 0; u < plan->unit_count; u++)
        CT_TRY(adapt_unit(self, plan, plan->units[u]));
    ct_plan_wrap(plan, &lora_seams, self);
    lora_summarize(self);
    return CT_OK;
}

static const char *config(void *self) { return ((lora *)self)->config; }
static const char *identity(void *self) { return ((lora *)self)->identity; }

static ct_status reserve(void *handle, ct_plan *plan) {
    lora *self = handle;
    for (int32_t i = 0; i < self->model_parameters; i++)
        if (self->whole[i] && plan->parameters[i]->frozen)
            return ct_option_fail(self->settings.options, "train",
                                  "has \"%s\" train whole, and train.freeze freezes it",
                                  plan->parameters[i]->name);
    int64_t rows = ct_max(plan->token_rows, plan->workload->rows);
    int64_t bytes = rows * self->widest * ct_dtype_size(plan->dtype);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, bytes, &self->low);
    ct_plan_reserve(plan, CT_MEMORY_SCRATCH, bytes, &self->d_low);
    return CT_OK;
}

/* ---- Merging: W += scale * B A ---- */

static void add_multiple(float *restrict sum, float factor, const float *restrict row,
                         int64_t count) {
    for (int64_t c = 0; c < count; c++)
        sum[c] += factor * row[c];
}

static ct_status merge(void *handle, const ct_merge *merge) {
    const lora *self = handle;
    lora_pair pair = self->pairs[merge->parameter->index];
    int64_t rank = self->settings.rank, columns = merge->parameter->columns;
    CT_SCOPED float *a = ct_allocate(rank * columns, sizeof *a);
    CT_SCOPED float *b = ct_allocate(merge->rows.count * rank, sizeof *b);
    CT_TRY(merge->read(merge->context, pair.a, (ct_range){0, rank}, a));
    CT_TRY(merge->read(merge->context, pair.b, merge->rows, b));
    for (int64_t row = 0; row < merge->rows.count; row++)
        for (int64_t j = 0; j < rank; j++)
            add_multiple(merge->values + row * columns, self->scale * b[row * rank + j],
                         a + j * columns, columns);
    return CT_OK;
}

static const ct_adapter_ops ops = {.size = sizeof ops,
                                   .open = open_lora,
                                   .close = close_lora,
                                   .declare = declare,
                                   .config = config,
                                   .identity = identity,
                                   .reserve = reserve,
                                   .merge = merge};

CT_PLUGIN(.kind = CT_KIND_ADAPTER, .name = "lora", .version = PACKAGE_VERSION,
          .summary = "LoRA and QLoRA, as PEFT has them", .options = lora_options, .ops = &ops)
