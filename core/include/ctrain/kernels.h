/* A device's kernels: their arguments, and the maths that each must compute.
 *
 * Pointers are device memory unless marked "host"; host arguments are read before the call returns.
 * Arithmetic is fp32 or better whatever the storage. "Activations" are F32 or BF16, the same for
 * all the activations and weights of one call. A parameter's gradient is F32 or BF16 by itself, and
 * is always added to. Any extent may be 0, no alignment beyond the element's is promised, and a
 * matrix whose `data` is NULL is absent.
 *
 * The structs here are frozen: new maths is a new device slot, with arguments of its own. */
#ifndef CTRAIN_KERNELS_H
#define CTRAIN_KERNELS_H

#include <ctrain/base.h>

CT_BEGIN_DECLARATIONS

/* A row-major view; `stride` counts elements from one row to the next. Frozen. */
typedef struct ct_matrix {
    void *data;
    int64_t rows, columns, stride;
    ct_dtype dtype;
} ct_matrix;

static inline ct_matrix ct_matrix_of(const void *data, int64_t rows, int64_t columns,
                                     ct_dtype dtype) {
    ct_matrix matrix = {(void *)data, rows, columns, columns, dtype};
    return matrix;
}

static inline ct_matrix ct_matrix_rows(ct_matrix matrix, int64_t first, int64_t count) {
    if (matrix.data)
        matrix.data = ct_element(matrix.data, matrix.dtype, first * matrix.stride);
    matrix.rows = count;
    return matrix;
}

static inline ct_matrix ct_matrix_columns(ct_matrix matrix, int64_t first, int64_t count) {
    if (matrix.data)
        matrix.data = ct_element(matrix.data, matrix.dtype, first);
    matrix.columns = count;
    return matrix;
}

/* out = scale * (A B + bias) + addend, with A [m, k] and B [k, n].
 * `a` and `b` share a type, and `out` has that type or is F32. FP8 is the exception: each of them
 * is E4M3 or E5M2 (not both E5M2), only `b` is transposed, and `out` is F32 or BF16. */
typedef struct ct_gemm_args {
    size_t size;
    ct_matrix a, b;                /* as stored */
    bool transpose_a, transpose_b; /* A is a's transpose; B is b's */
    ct_matrix out;
    ct_matrix addend; /* optional; out's shape and type; may be `out` itself */
    ct_matrix bias;   /* optional; [1, n], of out's type */
    float scale;
    const float *a_scale, *b_scale; /* FP8 only: what the stored values are multiplied by */
} ct_gemm_args;

/* out = scale * x + addend, each F32 or BF16 by itself: a copy, a cast, a sum. `out` may be either
 * input. With scale 1, no addend and one type, the bits are copied. */
typedef struct ct_combine_args {
    size_t size;
    ct_matrix x, addend, out; /* addend is optional */
    float scale;
} ct_combine_args;

/* gradient[0, c] += scale * the sum over r of x[r, c]: a bias's gradient. */
typedef struct ct_column_sum_args {
    size_t size;
    ct_matrix x, gradient;
    float scale;
} ct_column_sum_args;

/* With s = max|x| / the largest value of out's type (1 if x is all zero): out = x / s, rounded to
 * nearest and saturating, and *scale = s. */
typedef struct ct_quantize_args {
    size_t size;
    ct_matrix x;               /* activations */
    ct_matrix out, transposed; /* FP8, [rows, columns] and [columns, rows]; either is optional */
    const float *largest;      /* optional: max|x|, as the kernel that made x left it */
    float *scale;
} ct_quantize_args;

/* NF4: each run of 64 weights along a row is its largest magnitude times one of these. */
#define CT_NF4_CODES                                                                            \
    -1.0f, -0.6961928009986877f, -0.5250730514526367f, -0.39491748809814453f,                   \
        -0.28444138169288635f, -0.18477343022823334f, -0.09105003625154495f, 0.0f,              \
        0.07958029955625534f, 0.16093020141124725f, 0.24611230194568634f, 0.33791524171829224f, \
        0.44070982933044434f, 0.5626170039176941f, 0.7229568362236023f, 1.0f
enum { CT_NF4_RUN = 64 };

/* Frozen. */
typedef struct ct_nf4_run {
    float scale;
    uint8_t codes[CT_NF4_RUN / 2]; /* weight 2i has the low four bits of codes[i] */
} ct_nf4_run;

/* out[r, c] = weight skip + c of row r's runs: scale * code in fp32, rounded to out's type. */
typedef struct ct_unpack_args {
    size_t size;
    const ct_nf4_run *runs; /* [out.rows, ceil((skip + out.columns) / 64)], aligned to 4 bytes */
    int64_t skip;           /* below 64 */
    ct_matrix out;          /* activations */
} ct_unpack_args;

/* Forward:  x[r] = scale * table[tokens[r] - first_token], or zeros where the table lacks it.
 * Backward: table[tokens[r] - first_token] += scale * x[r], to the same bits on every run, but not
 * for `frozen_token`. There `table` is the table's gradient, and `x` the output's. */
typedef struct ct_embed_args {
    size_t size;
    ct_matrix table, x;
    const int32_t *tokens; /* [x.rows]; negative in inert rows */
    int64_t first_token;
    int64_t frozen_token; /* or -1 */
    float scale;
} ct_embed_args;

/* RMSNorm over each run of weight.columns columns: once in a row, or once for each head.
 * With a branch, sum = x + branch is stored, and its stored value is what is normalised.
 *     inverse_rms = 1 / sqrt(mean(x^2) + epsilon);  out = x * inverse_rms * weight */
typedef struct ct_norm_args {
    size_t size;
    ct_matrix x, weight, out; /* weight: [1, width] */
    ct_matrix branch, sum;    /* optional, together; `sum` may be `branch` */
    float *inverse_rms;       /* [rows, columns / width] */
    float epsilon;
    float *largest; /* optional: set to max|out| */
} ct_norm_args;

/* d_x = the norm's input gradient + d_residual. `x` is what was normalised. */
typedef struct ct_norm_backward_args {
    size_t size;
    ct_matrix x, weight, d_out;
    const float *inverse_rms;
    ct_matrix d_residual; /* optional */
    ct_matrix d_x;        /* may be d_out or d_residual */
    ct_matrix d_weight;   /* [1, width], to the same bits on every run; absent if it is frozen */
} ct_norm_backward_args;

/* In place, in each head, with h = head_size / 2 and (c, s) = table[position][i], [h + i]:
 *     (x[i], x[i + h]) = (x[i] c - x[i + h] s, x[i + h] c + x[i] s)
 * `inverse` negates s, which is the backward pass. */
typedef struct ct_rope_args {
    size_t size;
    ct_matrix x;              /* [rows, heads * head_size] */
    ct_matrix table;          /* F32 [positions, head_size]: cosines, then sines */
    const int32_t *positions; /* [rows] */
    bool inverse;
} ct_rope_args;

/* RoPE on the first rope->table.columns of each head, in halves of those. The rest are left. */
typedef struct ct_partial_rope_args {
    size_t size;
    const ct_rope_args *rope; /* host */
    int64_t head_size;
} ct_partial_rope_args;

/* Forward: out = silu(gate) * up, where gate_up is [rows, 2 * width], gate first.
 * Backward: `out` holds the output's gradient, and gate_up is overwritten with its own. */
typedef struct ct_swiglu_args {
    size_t size;
    ct_matrix gate_up, out;
    float *largest; /* optional: set to the largest magnitude written */
} ct_swiglu_args;

typedef enum ct_activation {
    CT_SILU = 0,
    CT_GELU_TANH = 1, /* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) */
    CT_SIGMOID = 2,
} ct_activation;

/* out = activation(gate) * x. A gate of one column applies to its whole row. */
typedef struct ct_gate_args {
    size_t size;
    ct_activation activation;
    ct_matrix gate, x;
    ct_matrix out;                /* forward only; may be x */
    ct_matrix d_out, d_gate, d_x; /* backward only. d_gate may be gate; d_x may be x or d_out */
} ct_gate_args;

/* A kernel that takes a GEMM's `out`, of the activations' type, as its input. */
typedef enum ct_epilogue_kind {
    CT_THEN_ROPE = 0,   /* rope->x is the first columns of `out` */
    CT_THEN_SWIGLU = 1, /* swiglu->gate_up is `out` */
    /* swiglu->out is `out`, whose contents are undefined afterwards. */
    CT_THEN_SWIGLU_BACKWARD = 2,
} ct_epilogue_kind;

typedef struct ct_epilogue {
    size_t size;
    ct_epilogue_kind kind;
    const ct_rope_args *rope;     /* host */
    const ct_swiglu_args *swiglu; /* host */
    /* Optional, with SwiGLU's backward: receives its forward result again. It is not `out`. */
    ct_matrix activated;
} ct_epilogue;

/* A run of query rows, and the run of key rows that it attends to. Positions count up by one from
 * the first. Either run may be empty. Frozen. */
typedef struct ct_segment {
    int32_t query_row, query_count, query_position;
    int32_t key_row, key_count, key_position;
} ct_segment;

/* The query at position p sees its segment's key at position s when 0 <= p - s < window. Query head
 * j uses key head j / (heads / kv_heads). In one call, the segments' query runs ascend and do not
 * overlap, and so do their key runs. Memory must be linear in the rows.
 *
 * Forward: a row that sees no key, or is in no segment, gets out = 0 and log_sum_exp = -inf.
 * Backward: probabilities are exp(score - log_sum_exp) and the row term is dot(d_out, out), so
 * `out` and `log_sum_exp` may be the merged result over more keys than this call's. Rows that take
 * no part get zero gradients.
 *
 * With `accumulate`, what the call writes is F32 and already holds other keys' results. Forward
 * merges into out and log_sum_exp by their weights, backward adds to d_q, d_k and d_v, and rows
 * that take no part are left alone. (Backward's `out` is always of q's type.) */
typedef struct ct_attention_args {
    size_t size;
    ct_matrix q, out;           /* [query rows, heads * head_size] */
    ct_matrix k, v;             /* [key rows, kv_heads * head_size] */
    float *log_sum_exp;         /* [query rows, heads], natural logarithm */
    const ct_segment *segments; /* host */
    int32_t segment_count;
    int32_t head_size; /* even, at most 256 */
    int32_t window;    /* 0 for none */
    float scale;
    bool accumulate;
    ct_matrix d_out, d_q, d_k, d_v; /* backward only */
} ct_attention_args;

typedef enum ct_delta_input {
    CT_DELTA_Q = 0, /* [rows, key heads * key_size] */
    CT_DELTA_K = 1,
    CT_DELTA_V = 2, /* [rows, value heads * value_size] */
    CT_DELTA_B = 3, /* [rows, value heads] */
    CT_DELTA_A = 4,
} ct_delta_input;
enum { CT_DELTA_CONVOLVED = 3, CT_DELTA_INPUTS = 5, CT_DELTA_MOST_TAPS = 8 };

/* What the gated delta rule is a function of; or the gradients of those. Frozen. */
typedef struct ct_delta_operands {
    ct_matrix inputs[CT_DELTA_INPUTS];
    ct_matrix taps[CT_DELTA_CONVOLVED]; /* [that input's columns, taps]; the last is for this row */
    ct_matrix a_log, dt_bias;           /* [1, value heads] */
} ct_delta_operands;

/* The gated delta rule, over each run of rows by itself. Each column of q, k and v is first
 * convolved with its taps, taking the rows before the run as zeros, and passed through SiLU. Each
 * head of q and of k is divided by sqrt(its sum of squares + 1e-6), and q also by sqrt(key_size).
 * Value head j uses key head j / (value heads / key heads). Its state S, [key_size, value_size],
 * starts at zero; and then for each row:
 *     S *= exp(-exp(a_log) * softplus(a + dt_bias))
 *     S += sigmoid(b) * k (v - S^T k)^T
 *     out = S^T q
 * Nothing is rounded on the way, and the same inputs give the same bits on every run. A row in no
 * run gets zeros, in both passes. Time and memory must be linear in the rows. The backward pass
 * needs nothing from the forward. */
typedef struct ct_delta_args {
    size_t size;
    ct_delta_operands operands;
    int32_t key_size, value_size; /* at most 256 */
    const ct_range *runs;         /* host; they ascend and do not overlap */
    int64_t run_count;

    ct_matrix out; /* forward only, like the next two; shaped like v */
    /* Optional, for a single run that goes on from an earlier call: S to start from, which receives
     * the last; and how many rows before the run the convolution sees as they are. */
    float *state; /* [value heads, key_size, value_size] */
    int64_t lead;

    /* Backward only. The inputs' gradients are set, and are none of the other matrices. A weight's
     * is absent if it is frozen. */
    ct_matrix d_out;
    ct_delta_operands gradients;
} ct_delta_args;

/* A router. With z = x weight^T and p = softmax(z), a row chooses the `count` experts with the
 * largest z, in that order; a tie goes to the lower index, and NaN counts as the least. Their
 * shares are their p, which `normalize` divides by their sum. An inert row has choices of -1,
 * shares of 0 and no gradient. The same inputs give the same bits on every run and every rank.
 *
 * Backward: the gradient is that of sum(d_shares * shares) + balance * sum(loads * p). */
typedef struct ct_route_args {
    size_t size;
    ct_matrix x, weight;   /* [rows, hidden] and [experts, hidden] */
    const int32_t *tokens; /* [rows]; negative in inert rows */
    int32_t count;
    bool normalize;
    bool pinned; /* choice j is (token + j) % experts instead, whatever z is */
    /* Written by the forward pass, and read by the backward. */
    float *logits;    /* [rows, experts] */
    int32_t *choices; /* [rows, count] */
    float *shares;    /* [rows, count] */
    /* Forward only, optional: [2, experts]. The first row gains how many rows chose each expert,
     * and the second the sum of their p, over all rows but the inert. */
    double *totals;

    const float *d_shares; /* backward only, like the rest */
    const float *loads;    /* [experts] */
    float balance;
    ct_matrix d_x;      /* added to */
    ct_matrix d_weight; /* absent if it is frozen */
} ct_route_args;

/* The term of some experts in a mixture. A *pair* is a row and one of its choices that is held:
 *     y[r] = scale * the sum over r's pairs of share * down_e(silu(gate_e x[r]) * up_e x[r])
 * No pair is dropped, and the same inputs give the same bits on every run.
 *
 * Pairs are taken in waves of kept.rows, which bounds the memory whatever the choices. The forward
 * pass leaves its first wave's gate and up in `kept`. The backward pass needs them there, and
 * overwrites them; it makes any other wave's again. */
typedef struct ct_experts_args {
    size_t size;
    ct_matrix x;            /* [rows, hidden] */
    const int32_t *choices; /* [rows, count]; a row has no expert twice */
    const float *shares;    /* [rows, count] */
    int32_t count;
    ct_range held;     /* the experts whose weights these are; at least one */
    ct_matrix gate_up; /* [held * 2 width, hidden]: each expert's gate, and then its up */
    ct_matrix down;    /* [held * hidden, width] */
    ct_matrix kept;    /* [at least 1, 2 width] */
    float scale;
    ct_matrix y; /* forward only; if it is absent, only `kept` is filled */

    ct_matrix d_y, d_x;          /* backward only, like the rest. d_x is set, and may not be x */
    float *d_shares;             /* set, to 0 for a choice that is not held */
    ct_matrix d_gate_up, d_down; /* each absent if it is frozen */
} ct_experts_args;

/* Softmax, loss and gradient over rows of logits, whose columns may be one part of a vocabulary.
 * A row whose target is negative has no loss and a zero gradient. In any other, a NaN logit gives a
 * NaN loss. */
typedef enum ct_loss_steps {
    /* statistics[r] = {log-sum-exp of the row's columns here}. */
    CT_LOSS_MEASURE = 1,
    /* With lse = the log-sum-exp of statistics[0..parts)[r], for the rows whose target is among
     * these columns: *total += lse - logits[r, target], to the same bits on every run. */
    CT_LOSS_SCORE = 2,
    /* logits[r, c] = gradient_scale * (exp(logits[r, c] - lse) - (c is the target)). */
    CT_LOSS_GRADIENT = 4,
} ct_loss_steps;

typedef struct ct_loss_args {
    size_t size;
    ct_matrix logits;       /* activations */
    const int32_t *targets; /* [rows] */
    int64_t first_token;    /* the token of column 0 */
    unsigned steps;         /* ct_loss_steps, in that order; with MEASURE, parts is 1 */
    float *statistics;      /* [parts, rows] */
    int32_t parts;
    float gradient_scale;
    double *total;
} ct_loss_args;

/* `loss`, with more for each row. With p = exp(logits[r, c] - lse), CT_LOSS_GRADIENT gives
 *     logits[r, c] = gradient_scale * weights[r] * ((1 + 2 z lse) p - (c is the target)),
 * which is the gradient of weights[r] * (the row's loss + z lse^2). `total` is as before. */
typedef struct ct_row_loss_args {
    size_t size;
    const ct_loss_args *loss; /* host */
    const float *weights;     /* optional, [rows]; else they are 1 */
    float z;
    /* Both optional, for CT_LOSS_SCORE. losses[r] is set to what the row adds to `total`, which may
     * be 0. The rows that add to `total` add lse^2 to *squares, to the same bits on every run. */
    float *losses;
    double *squares;
} ct_row_loss_args;

/* *total += the sum of x^2, accurate to 1e-7 at any length, to the same bits on every run. */
typedef struct ct_sum_squares_args {
    size_t size;
    const void *x;
    ct_dtype dtype; /* F32 or BF16 */
    int64_t count;
    double *total;
} ct_sum_squares_args;

/* AdamW as PyTorch defines it, with g = gradient_scale * gradient:
 *     m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2
 *     w = w (1 - rate decay) - rate / (1 - beta1^step) * m / (sqrt(v / (1 - beta2^step)) + epsilon)
 * BF16 state is rounded stochastically, with bits that depend only on `seed` and the index. */
typedef struct ct_adamw_args {
    size_t size;
    int64_t count;
    ct_dtype dtype; /* of the next four: F32 or BF16 */
    void *master, *first_moment, *second_moment;
    const void *gradient;
    void *rounded; /* optional: receives the new weights as BF16, rounded to nearest */
    double rate, beta1, beta2, epsilon, decay, gradient_scale;
    int64_t step; /* from 1 */
    uint64_t seed;
} ct_adamw_args;

typedef enum ct_blend_map {
    CT_BLEND_PLAIN = 0,
    CT_BLEND_SIGN = 1, /* -1, 0 or 1; NaN stays NaN */
    CT_BLEND_SQUARE = 2,
} ct_blend_map;

/* The step from which other optimizers are built, element by element:
 *     out = a * map(x) / divisor + b * y
 * The divisor is 1, or max(sqrt(*squares), epsilon), or sqrt(variance[i]) + epsilon. The sum is
 * computed as y + ((b - 1) y + ...), because a float cannot hold a `b` that is very near 1. */
typedef struct ct_blend_args {
    size_t size;
    int64_t count;
    ct_dtype dtype; /* of the next four: F32 or BF16 */
    const void *x;
    const void *y, *variance; /* optional */
    void *out;                /* may be any of those */
    void *rounded;            /* optional: receives what `out` does as BF16, rounded to nearest */
    const double *squares;    /* optional; not with `variance` */
    double a, b, epsilon;
    ct_blend_map map;
    /* 0 rounds a BF16 `out` to nearest. Otherwise it is rounded stochastically, with bits that
     * depend only on this and the index. Neighbouring seeds give unrelated bits. */
    uint64_t seed;
} ct_blend_args;

CT_END_DECLARATIONS
#endif
