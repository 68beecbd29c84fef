/* llama.cpp's name for each parameter, and how its values change on the way. */
#include "plugins/ckpt/gguf/gguf.h"

#include "lib/common/text.h"

static const struct module {
    const char *from, *to; /* without the body's prefix, or the layer's */
    gguf_change change;
    const char *as_post_norm; /* in place of `to`, where the layout has those */
} modules[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm", GGUF_NORM},
    {"lm_head", "output"},

    {"input_layernorm", "attn_norm", GGUF_NORM},
    {"post_attention_layernorm", "ffn_norm", GGUF_NORM, "post_attention_norm"},
    {"pre_feedforward_layernorm", "ffn_norm", GGUF_NORM},
    {"post_feedforward_layernorm", "post_ffw_norm", GGUF_NORM},

    {"self_attn.q_proj", "attn_q", GGUF_ROTATED},
    {"self_attn.k_proj", "attn_k", GGUF_ROTATED},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj.q", "attn_qkv", GGUF_ROTATED},
    {"self_attn.qkv_proj.k", "attn_qkv", GGUF_ROTATED},
    {"self_attn.qkv_proj.v", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    /* No architecture that has these interleaves. */
    {"self_attn.q_norm", "attn_q_norm", GGUF_NORM},
    {"self_attn.k_norm", "attn_k_norm", GGUF_NORM},

    {"linear_attn.in_proj_qkv.q", "attn_qkv"},
    {"linear_attn.in_proj_qkv.k", "attn_qkv"},
    {"linear_attn.in_proj_qkv.v", "attn_qkv", GGUF_VALUE_ROWS},
    {"linear_attn.in_proj_z", "attn_gate", GGUF_VALUE_ROWS},
    {"linear_attn.in_proj_b", "ssm_beta", GGUF_VALUE_ROWS},
    {"linear_attn.in_proj_a", "ssm_alpha", GGUF_VALUE_ROWS},
    {"linear_attn.conv1d.q", "ssm_conv1d"},
    {"linear_attn.conv1d.k", "ssm_conv1d"},
    {"linear_attn.conv1d.v", "ssm_conv1d", GGUF_VALUE_ROWS},
    {"linear_attn.A_log", "ssm_a", GGUF_DECAYS},
    {"linear_attn.dt_bias", "ssm_dt.bias", GGUF_VALUE_ROWS},
    {"linear_attn.norm", "ssm_norm"}, /* it is never centered */
    {"linear_attn.out_proj", "ssm_out", GGUF_VALUE_COLUMNS},

    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj.gate", "ffn_up"},
    {"mlp.gate_up_proj.up", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},

    {"mlp.gate", "ffn_gate_inp"},
    {"block_sparse_moe.gate", "ffn_gate_inp"},
    {"block_sparse_moe.router.layer", "ffn_gate_inp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    /* An expert's, after its number. */
    {"gate_proj", "ffn_gate_exps"},
    {"up_proj", "ffn_up_exps"},
    {"down_proj", "ffn_down_exps"},
    {"w1", "ffn_gate_exps"},
    {"w3", "ffn_up_exps"},
    {"w2", "ffn_down_exps"},
};

/* Moves past `start`, if the text has it. */
static bool skip(const char **text, const char *start) {
    bool has = text_starts_with(*text, start);
    *text += has ? strlen(start) : 0;
    return has;
}

/* Returns the module's part of a parameter's name. `*layer` is -1 outside the layers. */
static const char *module_part(const char *name, long *layer) {
    skip(&name, "model.");
    skip(&name, "language_model.");
    *layer = skip(&name, "layers.") ? strtol(name, NULL, 10) : -1;
    const char *experts = strstr(name, ".experts.");
    if (experts)
        name = experts + strlen(".experts.");
    return name + strspn(name, "0123456789.");
}

ct_status gguf_name_tensor(gguf_layout layout, const char *parameter, char **name,
                           gguf_change *change) {
    long layer;
    const char *part = module_part(parameter, &layer);
    for (const struct module *row = modules; row < modules + CT_COUNT(modules); row++) {
        const char *ending = part;
        if (!skip(&ending, row->from) ||
            (*ending && strcmp(ending, ".weight") != 0 && strcmp(ending, ".bias") != 0))
            continue;
        const char *to = layout.has_post_norms && row->as_post_norm ? row->as_post_norm : row->to;
        *name = layer < 0 ? ct_format("%s%s", to, ending)
                          : ct_format("blk.%ld.%s%s", layer, to, ending);
        *change = row->change;
        return CT_OK;
    }
    return ct_fail(CT_INVALID, "the tensor \"%s\" has no GGUF name here", parameter);
}
