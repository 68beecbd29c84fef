/* The pairs' share of each projection. The As of projections that share a GEMM are joined too, so
 * one GEMM gives `low` = x A^T for them all; each B then has its own columns of y.
 *
 *     forward     y += s low B^T
 *     backward    d_low = s d_y B      d_x += d_low A
 *                 d_A += d_low^T x     d_B += s d_y^T low
 *
 * `low` is made again in the backward pass, which is cheaper than a place to keep it. */
#include "plugins/adapter/lora/lora.h"

enum { MOST_JOINED = 8 };

/* The pairs of one GEMM. */
typedef struct group {
    const lora *lora;
    struct member {
        lora_pair pair;
        ct_range columns, ranks; /* of y, and of low */
        bool shares_a;           /* with the member before */
    } members[MOST_JOINED];
    int count;
    float scale;
    ct_matrix a;          /* all the As: [ranks, in] */
    ct_matrix low, d_low; /* [rows, ranks] */
} group;

static ct_matrix matrix_of(const ct_parameter *p, void *data, ct_dtype dtype) {
    return ct_matrix_of(data, p->box.rows.count, p->box.columns.count, dtype);
}

static ct_matrix columns_of(ct_matrix matrix, ct_range columns) {
    return ct_matrix_columns(matrix, columns.first, columns.count);
}

static ct_status find_group(const lora *self, const ct_linear *linear, group *g) {
    ct_joined joined = ct_plan_joined(self->plan, linear->weight);
    if (!joined.count || joined.count > MOST_JOINED)
        return ct_fail(CT_FAILED, "lora cannot tell which parameters a projection of %s is for",
                       self->plan->running ? self->plan->running->name : "the model");
    *g = (group){.lora = self, .scale = self->scale * linear->scale};
    int64_t column = 0, ranks = 0, rank = self->settings.rank;
    for (int32_t i = 0; i < joined.count; i++) {
        const ct_parameter *p = joined.parameters[i];
        if (p->adapted) {
            lora_pair pair = self->pairs[p->index];
            bool shares_a = g->count && g->members[g->count - 1].pair.a == pair.a;
            ranks += shares_a ? 0 : rank;
            g->members[g->count++] =
                (struct member){pair, .columns = {column, p->box.rows.count},
                                .ranks = {ranks - rank, rank}, .shares_a = shares_a};
        }
        column += p->box.rows.count;
    }
    ct_dtype dtype = self->plan->dtype;
    g->a = ct_matrix_of(g->count ? g->members[0].pair.a->weight : NULL, ranks,
                        linear->weight.columns, dtype);
    g->low = ct_matrix_of(self->low, linear->x.rows, ranks, dtype);
    g->d_low = ct_matrix_of(self->d_low, linear->x.rows, ranks, dtype);
    return CT_OK;
}

static ct_matrix b_of(const group *g, const struct member *m) {
    return matrix_of(m->pair.b, m->pair.b->weight, g->lora->plan->dtype);
}

static ct_status make_low(const group *g, ct_matrix x) {
    return ct_gemm(g->lora->plan->stream, CT_ARGS(ct_gemm_args, .a = x, .b = g->a,
                                                  .transpose_b = true, .out = g->low, .scale = 1));
}

static ct_status add_output(const lora *self, const ct_linear *linear) {
    group g;
    CT_TRY(find_group(self, linear, &g));
    if (g.count)
        CT_TRY(make_low(&g, linear->x));
    for (const struct member *m = g.members; m < g.members + g.count; m++) {
        ct_matrix y = columns_of(linear->y, m->columns);
        CT_TRY(ct_gemm(self->plan->stream,
                       CT_ARGS(ct_gemm_args, .a = columns_of(g.low, m->ranks), .b = b_of(&g, m),
                               .transpose_b = true, .out = y, .addend = y, .scale = g.scale)));
    }
    return CT_OK;
}

/* The gradient of `p`, and of any that are joined to it, += scale * left^T right. */
static ct_status add_gradient(const group *g, const ct_parameter *p, ct_matrix left,
                              ct_matrix right, float scale) {
    const ct_plan *plan = g->lora->plan;
    ct_matrix gradient = ct_matrix_of(p->gradient, left.columns, right.columns, plan->state_dtype);
    if (p->frozen)
        return CT_OK;
    return ct_gemm(plan->stream, CT_ARGS(ct_gemm_args, .a = left, .transpose_a = true, .b = right,
                                         .out = gradient, .addend = gradient, .scale = scale));
}

static ct_status add_pair_gradients(const group *g, const ct_linear *linear) {
    bool every_a_trains = true;
    CT_TRY(make_low(g, linear->x));
    for (const struct member *m = g->members; m < g->members + g->count; m++) {
        every_a_trains &= !m->pair.a->frozen;
        CT_TRY(add_gradient(g, m->pair.b, columns_of(linear->d_y, m->columns),
                            columns_of(g->low, m->ranks), g->scale));
    }
    if (every_a_trains)
        return add_gradient(g, g->members[0].pair.a, g->d_low, linear->x, 1);
    for (const struct member *m = g->members; m < g->members + g->count; m++)
        if (!m->shares_a)
            CT_TRY(add_gradient(g, m->pair.a, columns_of(g->d_low, m->ranks), linear->x, 1));
    return CT_OK;
}

static ct_status add_gradients(const lora *self, const ct_linear *linear) {
    ct_stream *stream = self->plan->stream;
    group g;
    CT_TRY(find_group(self, linear, &g));
    if (!g.count)
        return CT_OK;
    for (const struct member *m = g.members; m < g.members + g.count; m++) {
        ct_matrix d_low = columns_of(g.d_low, m->ranks);
        CT_TRY(ct_gemm(stream,
                       CT_ARGS(ct_gemm_args, .a = columns_of(linear->d_y, m->columns),
                               .b = b_of(&g, m), .out = d_low,
                               .addend = m->shares_a ? d_low : (ct_matrix){0}, .scale = g.scale)));
    }
    if (linear->parts & CT_INPUT_GRADIENT)
        CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = g.d_low, .b = g.a, .out = linear->d_x,
                                       .addend = linear->d_x, .scale = 1)));
    return linear->parts & CT_WEIGHT_GRADIENT ? add_pair_gradients(&g, linear) : CT_OK;
}

static ct_status fan_out(void *self, const ct_seam *inner, const ct_linear *linear) {
    CT_TRY(ct_seam_fan_out(inner, linear));
    return add_output(self, linear);
}

static ct_status fan_out_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    CT_TRY(ct_seam_fan_out_backward(inner, linear));
    return add_gradients(self, linear);
}

static ct_status fan_in(void *self, const ct_seam *inner, const ct_linear *linear) {
    CT_TRY(ct_seam_fan_in(inner, linear));
    return add_output(self, linear);
}

static ct_status fan_in_backward(void *self, const ct_seam *inner, const ct_linear *linear) {
    CT_TRY(ct_seam_fan_in_backward(inner, linear));
    return add_gradients(self, linear);
}

const ct_seam_ops lora_seams = {.size = sizeof lora_seams,
                                .fan_out = fan_out,
                                .fan_out_backward = fan_out_backward,
                                .fan_in = fan_in,
                                .fan_in_backward = fan_in_backward};
