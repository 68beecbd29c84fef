/* The shape of a Llama-family model, from config.json and the INI. */
#ifndef LLAMA_SHAPE_H
#define LLAMA_SHAPE_H

#include <ctrain/plugin.h>

enum { LLAMA_MOST_LAYERS = 4096 };

typedef struct llama_shape {
    int64_t vocabulary, hidden, ffn, layers, heads, kv_heads, head_size, positions;
    int64_t padding_token; /* or -1 */
    int64_t window;
    bool windowed[LLAMA_MOST_LAYERS];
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
