/* The shape of a Llama-family model, from config.json and the INI. */
#ifndef LLAMA_SHAPE_H
#define LLAMA_SHAPE_H

#include <ctrain/plugin.h>

enum { LLAMA_MOST_LAYERS = 4096 };

/* A family's modules for a layer's experts, after "model.layers.N.". */
typedef struct expert_names {
    const char *router, *experts;
    const char *gate, *up, *down; /* after the experts' name, and one's number */
    /* The names in transformers' memory, which a file may have too. */
    const char *loaded_router, *loaded_experts;
    /* The stacked tensors, if its files have only those; else NULL. */
    const char *stacked_gate_up, *stacked_down;
} expert_names;

typedef struct llama_shape {
    int64_t vocabulary, hidden, ffn, layers, heads, kv_heads, head_size, positions;
    int64_t padding_token; /* or -1 */
    int64_t window;
    bool windowed[LLAMA_MOST_LAYERS];
    int64_t experts, experts_per_token, expert_width; /* all 0 in a dense model */
    bool routes[LLAMA_MOST_LAYERS];                   /* it has experts in place of the MLP */
    bool normalizes_shares;
    double balance_coefficient;
    const expert_names *expert_names;
    bool tied, qkv_bias, out_bias, mlp_bias, head_norms;
    bool drops_head; /* the INI ties a model whose config.json has a head of its own */
    bool refused_by_transformers;
    double epsilon, deviation;
    double embedding_scale, residual_scale, attention_scale, logit_divisor;
    double frequencies[128]; /* RoPE's, one for each pair of a head */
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
