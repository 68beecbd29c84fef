/* What sets each family apart from Llama, as data. */
#ifndef LLAMA_FAMILIES_H
#define LLAMA_FAMILIES_H

#include <ctrain/kernels.h>

/* For the INI's model_type: the names in `families`. */
#define FAMILY_NAMES                                                                             \
    "llama|mistral|granite|qwen2|qwen3|smollm3|phi3|gemma3_text|qwen3_5_text|mixtral|qwen3_moe|" \
    "granitemoe|qwen3_5_moe_text"

/* The parts of a block. */
typedef struct block_parts {
    bool qkv_bias;        /* whatever attention_bias says */
    bool head_norms;      /* on q and k */
    bool gated_attention; /* each head of q_proj is followed by a gate; it needs head_norms */
    bool norms_after;     /* each branch has a norm on its output too */
    bool centered_norms;  /* they multiply by 1 + weight */
    bool fused;           /* q, k and v are stored as one matrix, and so are gate and up */
    ct_activation activation;
} block_parts;

/* How config.json says which layers have a window, RoPE or the delta rule. */
typedef enum layer_pattern {
    NO_WINDOW,
    EVERY_LAYER_IF_GIVEN,
    EVERY_LAYER_IF_ON, /* by use_sliding_window */
    MISTRAL_LAYERS,    /* all have a window, but for exceptions */
    QWEN_LAYERS,       /* the later ones have, behind use_sliding_window */
    SMOLLM_LAYERS,     /* some have no RoPE, and may have a window instead */
    GEMMA_LAYERS,      /* all but every so many have a window */
    DELTA_LAYERS,      /* most have the delta rule */
} layer_pattern;

typedef enum mixture { DENSE, LIKE_MIXTRAL, LIKE_QWEN, LIKE_GRANITE, LIKE_QWEN3_5 } mixture;

typedef struct key_default {
    const char *key;
    double value;
} key_default;

typedef struct family {
    const char *name, *architecture;
    key_default defaults[14]; /* transformers', where they are not Llama's */
    key_default fixed[3];     /* its keys of which only that value is implemented */
    block_parts parts;
    layer_pattern layers;
    mixture mixture;
    bool attention_bias_key, mlp_bias_key; /* it reads those */
    bool local_rope;                       /* its layers with a window have a RoPE of their own */
    enum { PLAIN_SCALES, GRANITE_SCALES, GEMMA_SCALES } scales;

    /* What transformers does with it. */
    bool heads_divide_hidden; /* demands that, whatever head_dim is */
    bool rotates_in_part;     /* heeds partial_rotary_factor */
    bool only_longrope;       /* takes "su" and "yarn" for longrope */
} family;

/* A multimodal release, which has its text model's keys under text_config. */
typedef struct wrapper {
    const char *name, *architecture, *family;
    const char *const *carried; /* how its other tensors' names begin */
    /* What its files have for WRAPPED_BODY and for the head, if they have older names. */
    const char *stored_body, *stored_head;
} wrapper;

#define WRAPPED_BODY "model.language_model."

/* Each ends with a NULL. */
extern const family families[];
extern const wrapper wrappers[];
extern const char *const body_names[],
    *const head_names[]; /* all that files use; the plain first */

#endif
