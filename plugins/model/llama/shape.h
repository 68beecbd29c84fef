/* The shape of a model, from config.json and the INI. */
#ifndef LLAMA_SHAPE_H
#define LLAMA_SHAPE_H

#include "plugins/model/llama/families.h"

#include <ctrain/device.h>

enum { LLAMA_MOST_LAYERS = 4096, LLAMA_MOST_PAIRS = 128 };

/* A family's modules for a layer's experts, after "model.layers.N.". */
typedef struct expert_names {
    const char *router, *experts;
    const char *gate, *up, *down; /* after the experts' name, and one's number */
    /* The names in transformers' memory, which a file may have too. */
    const char *loaded_router, *loaded_experts; /* NULL where they are the same */
    /* The stacked tensors, if its files have only those; else NULL. */
    const char *stacked_gate_up, *stacked_down;
} expert_names;

/* The RoPEs that a model may have. Only Gemma's layers with a window have one of their own. */
typedef enum rope_kind { MAIN_ROPE, LOCAL_ROPE, ROPES, NO_ROPE = ROPES } rope_kind;

typedef struct rope_setting {
    double frequencies[LLAMA_MOST_PAIRS];
    double magnitude; /* of its cosines and sines; 0 if the model lacks this RoPE */
    /* For longrope, in a run whose sequences pass `long_after`; otherwise that is 0. */
    double long_frequencies[LLAMA_MOST_PAIRS];
    int64_t long_after;
} rope_setting;

typedef struct layer_setting {
    bool recurs; /* it has the delta rule in place of attention */
    bool routes; /* it has experts in place of the MLP, or beside it */
    bool windowed;
    uint8_t rope; /* a rope_kind */
} layer_setting;

typedef struct llama_shape {
    const family *family;
    const wrapper *wrapper; /* or NULL */
    const char *body;       /* how the names begin of all but the head */
    int64_t vocabulary, hidden, ffn, layers, heads, kv_heads, head_size, positions;
    int64_t padding_token; /* or -1 */
    int64_t window;
    int64_t rotated; /* how much of a head RoPE turns */
    layer_setting layer[LLAMA_MOST_LAYERS];
    rope_setting ropes[ROPES];
    ct_delta_shape delta;
    int64_t experts, experts_per_token, expert_width; /* all 0 in a dense model */
    bool shared_expert; /* the MLP runs beside the experts, behind a gate */
    bool normalizes_shares;
    double balance_coefficient;
    const expert_names *expert_names;
    bool tied, qkv_bias, out_bias, mlp_bias;
    bool drops_head;              /* the INI ties a model whose config.json has a head of its own */
    const char *foreign_rope_key; /* one whose value transformers lacks in this family, or NULL */
    double epsilon, deviation;
    double embedding_scale, residual_scale, attention_scale, logit_divisor;
    char *config, *identity;
} llama_shape;

extern const ct_option llama_options[];

/* Whether the key is RoPE's base, or part of its scaling. */
bool llama_is_rope_key(const char *key);

/* `config` may be NULL. The caller frees the shape's two texts, even after a failure. */
ct_status llama_shape_read(const ct_options *options, const char *config, const char *origin,
                           llama_shape *shape);

/* The key of the identity's line on a Mistral's layers that have no window. */
#define LLAMA_WINDOW_EXCEPTIONS "layer_types"

#endif
