#include "plugins/model/llama/families.h"

#define KV_HEADS "num_key_value_heads"
#define POSITIONS "max_position_embeddings"
#define TIED "tie_word_embeddings"

#define QWEN3_5_DEFAULTS \
    {"head_dim", 256}, {POSITIONS, 32768}, { "partial_rotary_factor", 0.25 }
#define QWEN3_5_BLOCK                                                                          \
    .parts = {.head_norms = true, .gated_attention = true, .centered_norms = true},            \
    .fixed = {{"attn_output_gate", true}}, .layers = DELTA_LAYERS, .attention_bias_key = true, \
    .rotates_in_part = true

const family families[] = {
    {"llama", "LlamaForCausalLM", .attention_bias_key = true, .mlp_bias_key = true,
     .heads_divide_hidden = true},
    {"mistral", "MistralForCausalLM", .defaults = {{KV_HEADS, 8}, {POSITIONS, 131072}},
     .layers = MISTRAL_LAYERS},
    {"granite", "GraniteForCausalLM", .attention_bias_key = true, .mlp_bias_key = true,
     .scales = GRANITE_SCALES},
    {"qwen2", "Qwen2ForCausalLM", .defaults = {{KV_HEADS, 32}, {POSITIONS, 32768}},
     .parts = {.qkv_bias = true}, .layers = QWEN_LAYERS},
    {"qwen3", "Qwen3ForCausalLM",
     .defaults = {{KV_HEADS, 32}, {"head_dim", 128}, {POSITIONS, 32768}},
     .parts = {.head_norms = true}, .layers = QWEN_LAYERS, .attention_bias_key = true},
    {"smollm3", "SmolLM3ForCausalLM",
     .defaults = {{KV_HEADS, 4},
                  {POSITIONS, 32768},
                  {"rope_theta", 2e6},
                  {TIED, 1},
                  {"pad_token_id", 128004}},
     .layers = SMOLLM_LAYERS, .attention_bias_key = true, .mlp_bias_key = true},
    {"phi3", "Phi3ForCausalLM",
     .defaults = {{POSITIONS, 4096},
                  {"original_max_position_embeddings", 4096},
                  {"rms_norm_eps", 1e-5},
                  {"pad_token_id", 32000}},
     .fixed = {{"resid_pdrop", 0}, {"embd_pdrop", 0}}, .parts = {.fused = true},
     .layers = EVERY_LAYER_IF_GIVEN, .rotates_in_part = true, .only_longrope = true},
    /* The larger releases leave out all that has its default. */
    {"gemma3_text", "Gemma3ForCausalLM",
     .defaults = {{"vocab_size", 262208},
                  {"hidden_size", 2304},
                  {"intermediate_size", 9216},
                  {"num_hidden_layers", 26},
                  {"num_attention_heads", 8},
                  {KV_HEADS, 4},
                  {"head_dim", 256},
                  {POSITIONS, 131072},
                  {"rope_theta", 1e6},
                  {TIED, 1},
                  {"pad_token_id", 0}},
     .parts = {.head_norms = true,
               .norms_after = true,
               .centered_norms = true,
               .activation = CT_GELU_TANH},
     .fixed = {{"use_bidirectional_attention", false}}, .layers = GEMMA_LAYERS, .local_rope = true,
     .attention_bias_key = true, .scales = GEMMA_SCALES, .heads_divide_hidden = true},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", .defaults = {{KV_HEADS, 4}, QWEN3_5_DEFAULTS},
     QWEN3_5_BLOCK},

    {"mixtral", "MixtralForCausalLM",
     .defaults = {{KV_HEADS, 8}, {POSITIONS, 131072}, {"rms_norm_eps", 1e-5}, {"rope_theta", 1e6}},
     .layers = EVERY_LAYER_IF_GIVEN, .mixture = LIKE_MIXTRAL},
    {"qwen3_moe", "Qwen3MoeForCausalLM", .defaults = {{KV_HEADS, 4}, {POSITIONS, 32768}},
     .parts = {.head_norms = true}, .layers = EVERY_LAYER_IF_ON, .mixture = LIKE_QWEN,
     .attention_bias_key = true},
    {"granitemoe", "GraniteMoeForCausalLM", .mixture = LIKE_GRANITE, .attention_bias_key = true,
     .scales = GRANITE_SCALES},
    {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", .defaults = {{KV_HEADS, 2}, QWEN3_5_DEFAULTS},
     QWEN3_5_BLOCK, .mixture = LIKE_QWEN3_5},
    {0}};

/* mtp is a layer that drafts tokens, for speculative decoding. */
static const char *const qwen_extras[] = {"model.visual.", "mtp.", NULL};
static const char *const llava_extras[] = {"vision_tower.", "multi_modal_projector.",
                                           "model.vision_tower.", "model.multi_modal_projector.",
                                           NULL};

const wrapper wrappers[] = {
    {"qwen3_5", "Qwen3_5ForConditionalGeneration", "qwen3_5_text", qwen_extras},
    {"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe_text", qwen_extras},
    {"gemma3", "Gemma3ForConditionalGeneration", "gemma3_text", llava_extras,
     "language_model.model.", "language_model.lm_head"},
    {"mistral3", "Mistral3ForConditionalGeneration", "mistral", llava_extras,
     "language_model.model.", "language_model.lm_head"},
    {0}};

/* A model that was saved without its head's class has the empty one. */
const char *const body_names[] = {"model.", "", WRAPPED_BODY, "language_model.model.", NULL};
const char *const head_names[] = {"lm_head", "language_model.lm_head", NULL};
