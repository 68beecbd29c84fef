/* Where a block's tensors lie in the memory of one micro-batch, and what its parts do with them. */
#ifndef LLAMA_TENSORS_H
#define LLAMA_TENSORS_H

#include "plugins/model/llama/llama.h"

/* Where FP8 lets the projection save its own form of the input, `x` is scratch. */
typedef struct projection_input {
    ct_matrix x;
    char *saved; /* for ct_linear_direct, or NULL */
} projection_input;

/* A block's tensors for one micro-batch. R is its residual rows, and T its token rows. Those of a
 * part that the block lacks are absent. */
typedef struct tensors {
    const llama *model;
    const block *block;
    const ct_pass *pass;
    ct_stream *stream;
    const ct_seam *seams;

    /* Saved by the forward pass. */
    ct_matrix rms[NORMS];                /* [R, 1], or [T, heads] */
    ct_matrix projected;                 /* [T, all that the mixer's first projection gives] */
    ct_matrix mixed;                     /* [T, q or v]: what attention or the delta rule gives */
    projection_input mixer_output;       /* its `x` is `mixed`, unless a gate lies between */
    ct_matrix middle;                    /* [R, hidden] */
    ct_matrix mixer_branch, feed_branch; /* [R, hidden]: what the norms after them take */
    /* Attention's. q and k are parts of `projected`, unless heads are normalised. */
    ct_matrix q, k, v;
    ct_matrix gated_heads; /* [T * heads, 2 * head_size]: a query and then its gate */
    ct_matrix log_sum_exp; /* [T, heads] */
    char *for_wrappers;
    /* The MLP's. The backward pass leaves their gradients in gate_up and shared_gate. */
    ct_matrix gate_up;              /* [T, 2 ffn] */
    ct_matrix shared_gate, ungated; /* [T, 1] and [T, ffn] */
    /* The experts'. */
    ct_matrix first_wave;      /* its gate and up */
    ct_matrix logits;          /* F32 [R, experts] */
    ct_matrix choices, shares; /* I32 and F32 [R, experts_per_token] */
    /* Saved too; or with selective recomputation, made again by the backward pass. */
    projection_input mixer_input, feed_input; /* [R, hidden] */
    projection_input activated;               /* [T, ffn] */

    /* Kept from the input part of the backward pass to the weight part. */
    ct_matrix d_middle, d_projected;
    ct_matrix d_mixer_branch, d_feed_branch; /* d_middle and d_output, unless a norm lies between */
    ct_matrix held_back;                     /* F32: the gradients of block->small, end to end */
    /* Scratch for the backward pass. */
    ct_matrix d_shares, d_q, d_gated_heads, normed_values;
    int64_t saved_bytes, backward_bytes;
} tensors;

static const ct_matrix none;

static inline bool recomputes(const llama *model) {
    return model->plan->recompute == CT_RECOMPUTE_SELECTIVE;
}

static inline ct_matrix shaped_like(ct_matrix shape, void *memory) {
    return ct_matrix_of(memory, shape.rows, shape.columns, shape.dtype);
}

tensors tensors_of(const llama *model, const ct_pass *pass);
/* The place in t->held_back of one of block->small. */
ct_matrix held_back(const tensors *t, const ct_parameter *small);

/* ---- operations.c ---- */

/* y = the projection + addend. With `y` absent, it does only what the backward pass needs. */
typedef struct projecting {
    ct_matrix y, addend;
    bool measured;           /* model->largest is that of the input */
    const ct_epilogue *then; /* or NULL */
} projecting;

ct_status project(const tensors *t, const projection *p, projection_input input, projecting how);
/* The input's gradient goes to scratch: the inner one behind a fan-in, else the hidden one.
 * `largest` is max|d_y|, or NULL. */
ct_status project_backward(const tensors *t, const projection *p, projection_input input,
                           ct_matrix d_y, const float *largest, ct_parts parts,
                           const ct_epilogue *then);
/* With a `sum`, which arrives holding a branch, x is added to it and the sum is normalised. */
ct_status norm(const tensors *t, norm_place place, ct_matrix x, ct_matrix sum, ct_matrix out);
/* `args` has x, d_out, d_x and any d_residual. `largest` is for d_x, or NULL. */
ct_status norm_backward(const tensors *t, norm_place place, ct_parts parts, float *largest,
                        ct_norm_backward_args args);
/* Where a kernel adds the gradient of one of block->small; absent if that is frozen. */
ct_matrix small_gradient(const tensors *t, const ct_parameter *small, ct_parts parts);
ct_status add_up(const tensors *t, ct_matrix x, ct_matrix addend, ct_matrix out);

/* ---- The mixers: from mixer_input to mixer_output, and from its gradient, which is in the inner
 * scratch, back to d_projected and the largest magnitude in that ---- */

ct_status attention_forward(const tensors *t);
ct_status attention_backward(const tensors *t, ct_parts parts);
ct_status delta_forward(const tensors *t);
ct_status delta_backward(const tensors *t, ct_parts parts);

/* ---- The feed-forwards: from feed_input to y = their term + addend, and from d_feed_branch back.
 * With `y` absent, they do only what the backward pass needs. ---- */

ct_status mlp_forward(const tensors *t, ct_matrix y, ct_matrix addend);
ct_status mlp_recompute(const tensors *t); /* `activated`, unless the backward pass makes it */
/* The input's gradient goes to the hidden scratch; or beside experts, is added to their `sum`. */
ct_status mlp_backward(const tensors *t, ct_parts parts, ct_matrix sum);
ct_status experts_forward(const tensors *t, ct_matrix y, ct_matrix addend);
ct_status experts_backward(const tensors *t, ct_matrix d_x);

#endif
