/* Where a block's tensors lie in the memory of one micro-batch. */
#ifndef LLAMA_TENSORS_H
#define LLAMA_TENSORS_H

#include "plugins/model/llama/llama.h"

/* Where FP8 lets the projection save its own form of the input, `x` is scratch. */
typedef struct projection_input {
    ct_matrix x;
    char *saved; /* for ct_linear_direct, or NULL */
} projection_input;

/* A block's tensors for one micro-batch. R is its residual rows, and T its token rows. */
typedef struct tensors {
    const llama *model;
    const block *block;
    const ct_pass *pass;
    ct_stream *stream;
    const ct_seam *seams;

    /* Saved by the forward pass. */
    ct_matrix attention_rms, mlp_rms; /* [R, 1] */
    ct_matrix qkv;                    /* [T, q + 2 kv] */
    ct_matrix rotated;                /* [T, q + kv]; part of qkv, unless heads are normalised */
    ct_matrix q_rms, k_rms;           /* [T, heads] */
    projection_input attended;        /* [T, q]; attention's backward needs `x` in any case */
    ct_matrix log_sum_exp;            /* [T, heads] */
    ct_matrix middle;                 /* [R, hidden] */
    ct_matrix gate_up;                /* [T, 2 ffn]; the backward pass leaves its gradient here */
    /* With experts, gate_up has their first wave's rows, and there is no `activated`. */
    ct_matrix logits;          /* F32 [R, experts] */
    ct_matrix choices, shares; /* I32 and F32 [R, experts_per_token] */
    char *for_wrappers;
    /* Saved too; or with selective recomputation, made again by the backward pass. */
    projection_input attention_input, mlp_input; /* [R, hidden] */
    projection_input activated;                  /* [T, ffn] */

    /* Kept from the input part of the backward pass to the weight part. */
    ct_matrix d_middle, d_qkv, d_shares;
    ct_matrix d_norms; /* F32 [4, hidden or head_size]: the norms' gradients, held back */
    int64_t saved_bytes, backward_bytes;
} tensors;

static inline bool recomputes(const llama *model) {
    return model->plan->recompute == CT_RECOMPUTE_SELECTIVE;
}

tensors tensors_of(const llama *model, const ct_pass *pass);

/* ---- experts.c: from mlp_input to the block's output, and back to `d_x` ---- */

ct_status experts_forward(const tensors *t);
ct_status experts_backward(const tensors *t, ct_matrix d_x);

#endif
