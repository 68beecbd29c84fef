/* Muon, as torch.optim.Muon with Nesterov momentum and match_rms_adamw. A block's matrix moves
 * along its momentum, with the singular values brought near 1 by a Newton-Schulz iteration. The
 * other parameters take AdamW's step. */
#include "plugins/optimizer/adamw_step.h"

#include <math.h>
#include <stdlib.h>

/* An iteration is X = A X + (B S + C S S) X, with S = X X^T. */
static const double A = 3.4445, B = -4.7750, C = 2.0315, LEAST_NORM = 1e-7;
enum { ITERATIONS = 5 };

typedef struct muon {
    const ct_options *options;
    void *other;             /* a matrix: each iteration writes to this or to the whole, in turn */
    void *gram, *polynomial; /* square, by the shorter side */
    void *squares;           /* a double */
} muon;

static ct_status muon_open(const ct_options *options, void **self) {
    muon *m = *self = ct_allocate(1, sizeof *m);
    m->options = options;
    return CT_OK;
}

static ct_status muon_declare(void *self, ct_plan *plan) {
    (void)self;
    for (int32_t u = 0; u < plan->unit_count; u++) {
        const ct_unit *unit = plan->units[u];
        bool is_block = u > 0 && u < plan->unit_count - 1;
        for (int32_t i = 0; i < unit->parameter_count; i++) {
            ct_parameter *p = unit->parameters[i];
            double shorter = (double)ct_min(p->rows, p->columns);
            double longer = (double)ct_max(p->rows, p->columns);
            bool is_projection = is_block && (ct_parameter_is_projection(p) || p->expert);
            p->moments = is_projection ? 1 : ADAMW_MOMENTS;
            p->assembly_flops =
                is_projection ? ITERATIONS * shorter * shorter * (4 * longer + 2 * shorter) : 0;
        }
    }
    return CT_OK;
}

static ct_status muon_reserve(void *self, ct_plan *plan) {
    muon *m = self;
    int64_t elements = 0, side = 0, size = ct_dtype_size(plan->dtype);
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!p->local || p->assembly_flops == 0)
            continue;
        elements = ct_max(elements, p->rows * p->columns);
        side = ct_max(side, ct_min(p->rows, p->columns));
    }
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, elements * size, &m->other);
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, side * side * size, &m->gram);
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, side * side * size, &m->polynomial);
    ct_plan_reserve(plan, CT_MEMORY_OPTIMIZER, sizeof(double), &m->squares);
    return CT_OK;
}

/* With b the momentum: M = b M + (1 - b) G, and then G = b M + (1 - b) G. */
static ct_status muon_update(void *self, const ct_update *update) {
    const muon *m = self;
    double momentum = ct_option_real(m->options, "momentum");
    for (int32_t i = 0; i < update->count; i++) {
        const ct_owned *owned = update->owned[i];
        if (owned->parameter->assembly_flops == 0)
            continue;
        ct_blend_args args = {.size = sizeof args,
                              .count = owned->count,
                              .dtype = update->dtype,
                              .x = owned->gradient,
                              .y = owned->moments[0],
                              .out = owned->moments[0],
                              .a = (1 - momentum) * update->gradient_scale,
                              .b = momentum,
                              .seed = owned->seed + 1};
        CT_TRY(ct_blend(update->stream, &args));
        args.out = owned->gradient;
        args.seed = 0;
        CT_TRY(ct_blend(update->stream, &args));
    }
    return adamw_step(m->options, update);
}

/* One iteration, where X is `scale` * x before it, and A * `scale` * out after it. A GEMM cannot
 * scale its addend, and this way none has to. A tall matrix gets the transposed products. */
static ct_status iterate(const muon *m, ct_stream *stream, ct_matrix x, double scale,
                         ct_matrix out) {
    bool tall = x.rows > x.columns;
    int64_t side = ct_min(x.rows, x.columns);
    ct_matrix gram = ct_matrix_of(m->gram, side, side, x.dtype);
    ct_matrix polynomial = ct_matrix_of(m->polynomial, side, side, x.dtype);
    /* gram = B S / A */
    CT_TRY(ct_gemm(stream,
                   CT_ARGS(ct_gemm_args, .a = x, .b = x, .transpose_a = tall, .transpose_b = !tall,
                           .out = gram, .scale = (float)(B / A * scale * scale))));
    /* polynomial = (B S + C S S) / A */
    CT_TRY(ct_gemm(stream, CT_ARGS(ct_gemm_args, .a = gram, .b = gram, .out = polynomial,
                                   .addend = gram, .scale = (float)(C * A / (B * B)))));
    return ct_gemm(stream,
                   CT_ARGS(ct_gemm_args, .a = tall ? x : polynomial, .b = tall ? polynomial : x,
                           .out = out, .addend = x, .scale = 1));
}

static ct_status muon_transform(void *self, ct_stream *stream, const ct_parameter *parameter,
                                ct_matrix whole) {
    _Static_assert(ITERATIONS % 2, "the last iteration must write to the whole");
    const muon *m = self;
    int64_t count = parameter->rows * parameter->columns;
    ct_matrix other = ct_matrix_of(m->other, whole.rows, whole.columns, whole.dtype);
    double scale = pow(A, -ITERATIONS); /* so that it ends as 1 */
    CT_TRY(ct_zero(stream, m->squares, sizeof(double)));
    CT_TRY(
        ct_sum_squares(stream, CT_ARGS(ct_sum_squares_args, .x = whole.data, .dtype = whole.dtype,
                                       .count = count, .total = m->squares)));
    CT_TRY(ct_blend(stream, CT_ARGS(ct_blend_args, .count = count, .dtype = whole.dtype,
                                    .x = whole.data, .out = other.data, .squares = m->squares,
                                    .a = 1 / scale, .epsilon = LEAST_NORM)));
    for (int i = 0; i < ITERATIONS; i++) {
        CT_TRY(iterate(m, stream, i % 2 ? whole : other, scale, i % 2 ? other : whole));
        scale *= A;
    }
    return CT_OK;
}

/* The factor gives the step about the size of AdamW's, so that its rate and decay carry over. */
static ct_status muon_finish(void *self, const ct_update *update) {
    const muon *m = self;
    double decay = ct_option_real(m->options, "weight_decay");
    for (int32_t i = 0; i < update->count; i++) {
        const ct_owned *owned = update->owned[i];
        double factor =
            0.2 * sqrt((double)ct_max(owned->parameter->rows, owned->parameter->columns));
        CT_TRY(ct_blend(update->stream,
                        CT_ARGS(ct_blend_args, .count = owned->count, .dtype = update->dtype,
                                .x = owned->gradient, .y = owned->master, .out = owned->master,
                                .rounded = owned->rounded, .a = -update->rate * factor,
                                .b = 1 - update->rate * decay, .seed = owned->seed)));
    }
    return CT_OK;
}

static const ct_option options[] = {
    {"momentum", CT_OPTION_REAL, "0.95", "The decay of Muon's momentum.", 0, 0.999999999},
    ADAMW_OPTIONS,
    {0}};

static const ct_optimizer_ops ops = {
    .size = sizeof ops,
    .open = muon_open,
    .close = free,
    .declare = muon_declare,
    .reserve = muon_reserve,
    .update = muon_update,
    .transform = muon_transform,
    .finish = muon_finish,
    .uses_blend = 1,
};

CT_PLUGIN(.kind = CT_KIND_OPTIMIZER, .name = "muon", .version = PACKAGE_VERSION,
          .summary = "Muon for the blocks' matrices, and AdamW for the rest", .options = options,
          .ops = &ops)
