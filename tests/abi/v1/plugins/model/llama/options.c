/* The scalar keys of config.json. The table checks the file's values as well as the INI's. */
#include "plugins/model/llama/shape.h"

#define WIDTH(name, help) \
    { name, CT_OPTION_INT, NULL, help, 1, 1 << 20 }
#define FACTOR(name, help) \
    { name, CT_OPTION_REAL, NULL, help, 1e-12, 1e12 }
#define CARRIED(name, type) \
    { name, type, NULL, "Only carried into the config.json that is saved." }

const ct_option llama_options[] = {
    {"model_type", CT_OPTION_CHOICE, NULL,
     "The family, which decides the defaults; llama if there is none.",
     .choices = "llama|mistral|granite|qwen2|qwen3"},
    {"vocab_size", CT_OPTION_INT, NULL, "Tokens in the vocabulary. Required.", 1, 1 << 24},
    WIDTH("hidden_size", "The width of the residual stream. Required."),
    WIDTH("intermediate_size", "The width of the MLP. Required."),
    {"num_hidden_layers", CT_OPTION_INT, NULL, "Blocks. Required.", 1, LLAMA_MOST_LAYERS},
    {"num_attention_heads", CT_OPTION_INT, NULL, "Query heads. Required.", 1, 4096},
    {"num_key_value_heads", CT_OPTION_INT, NULL, "Key and value heads.", 1, 4096},
    {"head_dim", CT_OPTION_INT, NULL, "The size of a head; even.", 2, 256},
    {"max_position_embeddings", CT_OPTION_INT, NULL,
     "The longest sequence that the model is meant for.", 1, 1e12},
    {"tie_word_embeddings", CT_OPTION_BOOL, NULL, "The head shares the embedding's weights."},
    {"rms_norm_eps", CT_OPTION_REAL, NULL, "RMSNorm's epsilon.", 1e-30, 1},
    {"initializer_range", CT_OPTION_REAL, NULL, "The standard deviation of fresh matrices.", 0,
     1e6},
    {"pad_token_id", CT_OPTION_INT, NULL,
     "A token whose embedding starts at zero and learns nothing from its lookups.", -(1 << 24),
     1 << 24},
    FACTOR("rope_theta", "RoPE's base."),
    {"rope_type", CT_OPTION_CHOICE, NULL,
     "RoPE's scaling. It and the next four stand in config.json's rope_parameters.",
     .choices = "default|linear|llama3"},
    FACTOR("factor", "How far RoPE is stretched."),
    FACTOR("low_freq_factor", "For llama3 scaling."),
    FACTOR("high_freq_factor", "For llama3 scaling."),
    {"original_max_position_embeddings", CT_OPTION_INT, NULL, "For llama3 scaling.", 1, 1e12},
    {"attention_bias", CT_OPTION_BOOL, NULL, "Biases on q, k, v and o (llama, granite, qwen3)."},
    {"mlp_bias", CT_OPTION_BOOL, NULL, "Biases on gate, up and down (llama, granite)."},
    {"sliding_window", CT_OPTION_INT, NULL,
     "How many positions a query sees; 0 for all (mistral, qwen).", 0, 1 << 30},
    {"use_sliding_window", CT_OPTION_BOOL, NULL, "Turns the window on (qwen)."},
    {"max_window_layers", CT_OPTION_INT, NULL, "The first layer with a window (qwen).", 0, 1e6},
    FACTOR("embedding_multiplier", "Scales the embeddings (granite)."),
    FACTOR("residual_multiplier", "Scales each branch (granite)."),
    FACTOR("attention_multiplier", "Scales the attention scores (granite)."),
    FACTOR("logits_scaling", "Divides the logits (granite)."),
    {"hidden_act", CT_OPTION_CHOICE, NULL, "Only SiLU is implemented.", .choices = "silu|swish"},
    {"attention_dropout", CT_OPTION_REAL, NULL, "Only 0 is implemented.", 0, 1},
    {"partial_rotary_factor", CT_OPTION_REAL, NULL, "Only 1 is implemented.", 0, 1},
    {"rope_interleaved", CT_OPTION_BOOL, NULL, "Only false is implemented."},
    CARRIED("bos_token_id", CT_OPTION_INT),
    CARRIED("eos_token_id", CT_OPTION_INT),
    CARRIED("pretraining_tp", CT_OPTION_INT),
    CARRIED("use_cache", CT_OPTION_BOOL),
    CARRIED("dtype", CT_OPTION_TEXT),
    CARRIED("torch_dtype", CT_OPTION_TEXT),
    CARRIED("transformers_version", CT_OPTION_TEXT),
    {0}};
