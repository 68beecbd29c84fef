/* Seams: the places in a model's computation that a strategy can wrap.
 *
 * The model calls the outermost wrapper. Each wrapper does its part and calls `inner`, with other
 * buffers, rows or heads if it likes; the innermost is the core's default, right for one rank. Work
 * goes on plan->stream, and a wrapper that uses a side stream joins it before returning. */
#ifndef CTRAIN_SEAMS_H
#define CTRAIN_SEAMS_H

#include <ctrain/plan.h>

CT_BEGIN_DECLARATIONS

/* ---- The token map ---- */

/* Consecutive positions of one document, in consecutive local rows. Frozen. */
typedef struct ct_span {
    int32_t document; /* in batch->documents */
    int32_t position, count;
} ct_span;

/* A micro-batch. Its documents are whole samples, or the parts between a sample's restarts. */
typedef struct ct_batch {
    size_t size;
    const int32_t *documents; /* host: their lengths, before any rank takes its share */
    int32_t document_count;   /* 0 in an empty micro-batch, which still has inert rows */

    /* Host: this rank's rows, in order; at first one span for each document. `map_tokens` edits
     * them, in an array with room for 2 * plan->token_rows or the documents if they are more. Spans
     * may be empty; the core drops those afterwards. */
    ct_span *spans;
    int32_t span_count;
    /* At first 0, and `map_tokens` may raise it. Then the core raises it to cover the spans, and to
     * a multiple of plan->row_multiple. The rows past the spans are inert. */
    int64_t token_rows;

    /* Set by the core after `map_tokens`. */
    int64_t residual_rows;
    const ct_segment *segments; /* host: each span with itself */
    int32_t segment_count;
    const int32_t *tokens, *targets, *positions; /* device, [token_rows] */
} ct_batch;

/* ---- The arguments of the other seams. They are frozen, so a wrapper may pass a changed copy
 * inward. Matrices that cross ranks are contiguous. ---- */

typedef enum ct_parts {
    CT_INPUT_GRADIENT = 1,
    CT_WEIGHT_GRADIENT = 2,
    CT_BOTH_GRADIENTS = 3
} ct_parts;

/* y = scale * (x weight^T + bias) + addend.
 * A fan-out takes residual rows to token rows and local width. A fan-in takes them back. */
typedef struct ct_linear {
    size_t size;
    ct_matrix x, weight, y;
    ct_matrix bias, addend; /* optional; only a fan-in has an addend */
    float scale;
    /* Optional, for FP8: max|x| forward, and max|d_y| backward. A wrapper that passes another
     * matrix inward clears it. */
    const float *largest;

    /* Backward only. The input part needs d_y and weight, and sets d_x. The weight part needs d_y
     * and x, and adds to d_weight and d_bias. Where the plan has frozen parameters, those two
     * give only shapes: the default adds to the gradients of the parameters that train. */
    ct_parts parts;
    ct_matrix d_y, d_x, d_weight, d_bias;
} ct_linear;

typedef struct ct_attend {
    size_t size;
    const ct_attention_args *args; /* after RoPE, over token rows */
    const ct_batch *batch;
    int32_t unit;
    char *saved; /* kept from forward to backward; see ct_plan_save_in_attention */
} ct_attend;

typedef struct ct_recur {
    size_t size;
    const ct_delta_args *args; /* over token rows, with a run for each span */
    const ct_batch *batch;
    int32_t unit;
} ct_recur;

/* Logits, loss and, if d_x is present, both gradients, in blocks of rows. */
typedef struct ct_head {
    size_t size;
    ct_matrix x;      /* residual rows */
    ct_matrix weight; /* the local part of the vocabulary */
    int64_t first_token;
    const int32_t *targets; /* token rows */
    float logit_scale, gradient_scale;
    /* The step's loss. A token adds to it only on the rank that holds its target's row of `weight`,
     * so the sum over all ranks counts it once. */
    double *total;
    ct_matrix d_x, d_weight; /* d_weight is absent if the weight is frozen */
} ct_head;

/* Some of a unit's parameters that lie side by side. Frozen. */
typedef struct ct_joined {
    ct_parameter *const *parameters;
    int32_t count;
} ct_joined;

/* Those of plan->running that make up a projection's weight or bias; none if it is absent, or is
 * some other matrix. Each has the next box.rows.count columns of y. */
ct_joined ct_plan_joined(const ct_plan *plan, ct_matrix weight);

/* ---- Wrapping ---- */

typedef struct ct_seam ct_seam; /* a place in the chain of wrappers */

/* Every slot is optional. */
typedef struct ct_seam_ops {
    size_t size;
    /* Host only. Edits the spans; the core calls every wrapper's, outermost first. */
    ct_status (*map_tokens)(void *self, ct_batch *batch);
    /* `x` has residual rows; `tokens` has token rows. */
    ct_status (*embed)(void *self, const ct_seam *inner, const ct_embed_args *args);
    ct_status (*embed_backward)(void *self, const ct_seam *inner, const ct_embed_args *args);
    ct_status (*fan_out)(void *self, const ct_seam *inner, const ct_linear *linear);
    ct_status (*fan_out_backward)(void *self, const ct_seam *inner, const ct_linear *linear);
    ct_status (*fan_in)(void *self, const ct_seam *inner, const ct_linear *linear);
    ct_status (*fan_in_backward)(void *self, const ct_seam *inner, const ct_linear *linear);
    ct_status (*attend)(void *self, const ct_seam *inner, const ct_attend *attend);
    ct_status (*attend_backward)(void *self, const ct_seam *inner, const ct_attend *attend);
    ct_status (*head)(void *self, const ct_seam *inner, const ct_head *head);
    /* The default head calls the outermost of these for each block of logits, always with
     * CT_LOSS_MEASURE. Blocks have the same rows on all ranks that have the same token rows. */
    ct_status (*loss)(void *self, const ct_seam *inner, const ct_loss_args *args);
    /* Since release 2. The model passes residual rows. */
    ct_status (*experts)(void *self, const ct_seam *inner, const ct_experts_args *args);
    ct_status (*experts_backward)(void *self, const ct_seam *inner, const ct_experts_args *args);
    /* A run must be a whole document by the time that it reaches the default. */
    ct_status (*recur)(void *self, const ct_seam *inner, const ct_recur *recur);
    ct_status (*recur_backward)(void *self, const ct_seam *inner, const ct_recur *recur);
} ct_seam_ops;

/* Wraps all that was wrapped before. `ops` is copied. */
void ct_plan_wrap(ct_plan *plan, const ct_seam_ops *ops, void *self);
const ct_seam *ct_plan_seams(const ct_plan *plan); /* the outermost */

/* Adds to what every attention saves, and returns the offset in ct_attend.saved. For a strategy's
 * `reserve`, which runs before the model's. */
int64_t ct_plan_save_in_attention(ct_plan *plan, int64_t bytes);
int64_t ct_plan_attention_saved_bytes(const ct_plan *plan);

ct_status ct_seam_embed(const ct_seam *seam, const ct_embed_args *args);
ct_status ct_seam_embed_backward(const ct_seam *seam, const ct_embed_args *args);
ct_status ct_seam_fan_out(const ct_seam *seam, const ct_linear *args);
ct_status ct_seam_fan_out_backward(const ct_seam *seam, const ct_linear *args);
ct_status ct_seam_fan_in(const ct_seam *seam, const ct_linear *args);
ct_status ct_seam_fan_in_backward(const ct_seam *seam, const ct_linear *args);
ct_status ct_seam_attend(const ct_seam *seam, const ct_attend *args);
ct_status ct_seam_attend_backward(const ct_seam *seam, const ct_attend *args);
ct_status ct_seam_head(const ct_seam *seam, const ct_head *args);
ct_status ct_seam_loss(const ct_seam *seam, const ct_loss_args *args);
ct_status ct_seam_experts(const ct_seam *seam, const ct_experts_args *args);
ct_status ct_seam_experts_backward(const ct_seam *seam, const ct_experts_args *args);
ct_status ct_seam_recur(const ct_seam *seam, const ct_recur *args);
ct_status ct_seam_recur_backward(const ct_seam *seam, const ct_recur *args);

/* ---- A model's way past the seams ----
 *
 * While no wrapper stands around the projections and no parameter is frozen, a model may call their
 * default directly, and ask more of it. Both of these are optional:
 *
 *     then    the kernel that takes y, or d_x, which a device may run inside the GEMM
 *     saved   for FP8: the forward pass leaves the input's transpose here as it quantises, and the
 *             weight's gradient reads that in place of `x` */

bool ct_linear_is_direct(const ct_plan *plan); /* for `reserve` and later, like the next */
/* The size of `saved` for `rows` rows and a weight of this shape, aligned to 256. It is 0 where `x`
 * itself must be kept. */
int64_t ct_linear_saved_bytes(const ct_plan *plan, int64_t rows, int64_t weight_rows,
                              int64_t weight_columns);
/* In place of a fan-out or a fan-in. With `saved` and no `y`, it only saves. */
ct_status ct_linear_direct(const ct_plan *plan, const ct_linear *linear, const ct_epilogue *then,
                           char *saved);
/* In place of their backward. `then` comes before the weight part, and so may make `x`. */
ct_status ct_linear_direct_backward(const ct_plan *plan, const ct_linear *linear,
                                    const ct_epilogue *then, const char *saved);

CT_END_DECLARATIONS
#endif
