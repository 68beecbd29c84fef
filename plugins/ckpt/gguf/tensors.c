/* The tensors under llama.cpp's names, in its order of rows and its types. There is one piece for
 * each parameter, in the plan's order. The experts' matrices of one kind make one tensor. */
#include "plugins/ckpt/gguf/gguf.h"

#include <math.h>

enum { Q8_VALUES = 32, Q8_BYTES = 2 + Q8_VALUES, QUANTIZATION_VERSION = 2 };
enum { ELEMENTS_AT_ONCE = 1 << 20 };

typedef struct tensor_type {
    ct_dtype dtype;       /* in which it is read */
    int32_t number;       /* ggml's */
    int32_t as_file_type; /* general.file_type of a model whose matrices have it */
} tensor_type;

static const tensor_type f32 = {CT_F32, 0, 0}, f16 = {CT_F16, 1, 1}, bf16 = {CT_BF16, 30, 32},
                         q8_0 = {CT_F32, 8, 7};

#define LAYER_PREFIX "model.layers."

static const struct module {
    const char *from, *to; /* in a layer, without its prefix */
    bool rotated;          /* its rows are heads that RoPE turns */
} modules[] = {
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q", .rotated = true},
    {"self_attn.k_proj", "attn_k", .rotated = true},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm", .rotated = true},
    {"self_attn.k_norm", "attn_k_norm", .rotated = true},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp"},
    {"block_sparse_moe.gate", "ffn_gate_inp"},
    {"block_sparse_moe.router.layer", "ffn_gate_inp"},
    /* An expert's, after its number. */
    {"gate_proj", "ffn_gate_exps"},
    {"up_proj", "ffn_up_exps"},
    {"down_proj", "ffn_down_exps"},
    {"w1", "ffn_gate_exps"},
    {"w3", "ffn_up_exps"},
    {"w2", "ffn_down_exps"},
};

typedef struct tensor_name {
    long layer; /* or -1 */
    const struct module *module;
    const char *ending; /* ".weight" or ".bias" */
} tensor_name;

static ct_status parse_name(const char *name, tensor_name *parsed) {
    const char *rest = name;
    *parsed = (tensor_name){.layer = -1};
    if (!strncmp(name, LAYER_PREFIX, strlen(LAYER_PREFIX))) {
        char *end;
        parsed->layer = strtol(name + strlen(LAYER_PREFIX), &end, 10);
        rest = end + (*end == '.');
    }
    const char *experts = strstr(rest, ".experts.");
    if (experts)
        rest = experts + strlen(".experts.") + strspn(experts + strlen(".experts."), "0123456789.");
    for (parsed->module = modules; parsed->module < modules + CT_COUNT(modules); parsed->module++) {
        size_t length = strlen(parsed->module->from);
        if (strncmp(rest, parsed->module->from, length) != 0)
            continue;
        parsed->ending = rest + length;
        if (!strcmp(parsed->ending, ".weight") || !strcmp(parsed->ending, ".bias"))
            return CT_OK;
    }
    return ct_fail(CT_INVALID, "the tensor \"%s\" has no GGUF name here", name);
}

static const tensor_type *matrix_type(const ct_save *save) {
    if (CT_HAS(save, encoding) && save->encoding)
        return &q8_0;
    return save->weight_dtype == CT_BF16 ? &bf16 : save->weight_dtype == CT_F16 ? &f16 : &f32;
}

/* llama.cpp needs its vectors and routers in fp32, and a Q8_0 block never spans two rows. */
static const tensor_type *type_of(const ct_save *save, const ct_parameter *parameter) {
    if (parameter->dimensions == 1 || parameter->row_role == CT_ROLE_EXPERTS)
        return &f32;
    const tensor_type *type = matrix_type(save);
    return type == &q8_0 && parameter->columns % Q8_VALUES ? &f16 : type;
}

static int64_t bytes_of(const tensor_type *type, int64_t elements) {
    return type == &q8_0 ? elements / Q8_VALUES * Q8_BYTES : elements * ct_dtype_size(type->dtype);
}

/* How many parameters make the tensor that starts with this one; 0 if it starts none. */
static int32_t parameters_from(const ct_plan *plan, const ct_parameter *parameter) {
    if (!parameter->expert)
        return 1;
    return parameter->expert == 1 ? plan->experts : 0;
}

ct_status gguf_assign(const ct_save *save, ct_piece_sink emit, void *context) {
    for (int32_t i = 0; i < save->plan->parameter_count; i++) {
        const ct_parameter *parameter = save->plan->parameters[i];
        ct_box box = {{0, parameter->rows}, {0, parameter->columns}};
        ct_piece piece =
            ct_save_piece(save, parameter, CT_WEIGHT, box, (ct_range){0, ct_box_count(box)});
        piece.dtype = type_of(save, parameter)->dtype;
        emit(context, &piece);
    }
    return CT_OK;
}

/* ---- The list in the header ---- */

static ct_status list_parameter(gguf_export *export, const ct_parameter *parameter) {
    tensor_name parsed;
    CT_TRY(parse_name(parameter->name, &parsed));
    CT_SCOPED char *name = parsed.layer < 0 ? ct_format("%s%s", parsed.module->to, parsed.ending)
                                            : ct_format("blk.%ld.%s%s", parsed.layer,
                                                        parsed.module->to, parsed.ending);
    const tensor_type *type = type_of(export->save, parameter);
    int32_t count = parameters_from(export->save->plan, parameter);
    int64_t extents[] = {parameter->columns, parameter->rows, count};
    if (count)
        gguf_list_tensor(&export->header, name,
                         parameter->dimensions == 1 ? &parameter->rows : extents,
                         parameter->expert ? 3 : parameter->dimensions, type->number,
                         bytes_of(type, count * parameter->rows * parameter->columns));
    return CT_OK;
}

ct_status gguf_describe_tensors(gguf_export *export) {
    const ct_save *save = export->save;
    gguf_put_u32(&export->header, "general.file_type", matrix_type(save)->as_file_type);
    gguf_put_u32(&export->header, "general.quantization_version", QUANTIZATION_VERSION);
    int64_t pairs = save->plan->head_size / 2;
    if (export->rope_factors)
        gguf_list_tensor(&export->header, "rope_freqs.weight", &pairs, 1, f32.number,
                         bytes_of(&f32, pairs));
    int unquantized = 0;
    for (int32_t i = 0; i < save->plan->parameter_count; i++) {
        const ct_parameter *parameter = save->plan->parameters[i];
        CT_TRY(list_parameter(export, parameter));
        unquantized += matrix_type(save) == &q8_0 && type_of(save, parameter) == &f16;
    }
    if (unquantized)
        gguf_warn(export, "q8_0 needs rows of a multiple of %d values, so %d matrices stay in fp16",
                  Q8_VALUES, unquantized);
    return CT_OK;
}

/* ---- The data ---- */

/* In each head, row j of the first half becomes row 2j, and row j of the second half row 2j + 1. */
static void interleave(char *data, int64_t rows, int64_t row_bytes, int64_t head_size) {
    CT_SCOPED char *old = ct_allocate(head_size, row_bytes);
    for (char *head = data; head < data + rows * row_bytes; head += head_size * row_bytes) {
        memcpy(old, head, head_size * row_bytes);
        for (int64_t row = 0; row < head_size; row++)
            memcpy(head + row * row_bytes, old + (row / 2 + row % 2 * head_size / 2) * row_bytes,
                   row_bytes);
    }
}

/* A block is an fp16 scale, and each value over that scale as an int8. Returns false if it cannot
 * hold these values. */
static bool quantize_block(const float *values, char *block) {
    enum { LARGEST_F16 = 65504 };
    float largest = 0;
    for (int i = 0; i < Q8_VALUES; i++) {
        float size = fabsf(values[i]);
        if (!(size <= (float)INT8_MAX * LARGEST_F16))
            return false;
        largest = size > largest ? size : largest;
    }
    float scale = largest / INT8_MAX, inverse = isnormal(scale) ? 1 / scale : 0;
    uint16_t half;
    ct_convert(&half, CT_F16, &scale, CT_F32, 1);
    memcpy(block, &half, sizeof half);
    for (int i = 0; i < Q8_VALUES; i++)
        block[sizeof half + i] = (char)(int8_t)roundf(values[i] * inverse);
    return true;
}

static ct_status append_quantized(const char *name, const float *values, int64_t count,
                                  ct_writer *writer) {
    int64_t blocks = count / Q8_VALUES;
    CT_SCOPED char *bytes = ct_allocate(blocks, Q8_BYTES);
    for (int64_t i = 0; i < blocks; i++)
        if (!quantize_block(values + i * Q8_VALUES, bytes + i * Q8_BYTES))
            return ct_fail(CT_FAILED, "\"%s\" is not finite in q8_0", name);
    return ct_writer_append(writer, bytes, blocks * Q8_BYTES);
}

static ct_status pad(int64_t written, ct_writer *writer) {
    static const char zeros[GGUF_ALIGNMENT];
    return ct_writer_append(writer, zeros, ct_round_up(written, GGUF_ALIGNMENT) - written);
}

static ct_status write_parameter(const gguf_export *export, int32_t index, ct_writer *writer) {
    const ct_parameter *parameter = export->save->plan->parameters[index];
    const tensor_type *type = type_of(export->save, parameter);
    tensor_name parsed;
    CT_TRY(parse_name(parameter->name, &parsed));
    int64_t head_size = export->save->plan->head_size, columns = parameter->columns;
    int64_t row_bytes = columns * ct_dtype_size(type->dtype);
    int64_t most_rows = ct_round_up(ct_divide_up(ELEMENTS_AT_ONCE, columns), head_size);
    CT_SCOPED void *data = ct_allocate(ct_min(most_rows, parameter->rows), row_bytes);
    for (int64_t first = 0; first < parameter->rows; first += most_rows) {
        int64_t rows = ct_min(most_rows, parameter->rows - first);
        CT_TRY(
            ct_save_read(export->save, index, (ct_range){first * columns, rows * columns}, data));
        if (parsed.module->rotated && export->interleaves)
            interleave(data, rows, row_bytes, head_size);
        CT_TRY(type == &q8_0 ? append_quantized(parameter->name, data, rows * columns, writer)
                             : ct_writer_append(writer, data, rows * row_bytes));
    }
    return CT_OK;
}

static ct_status write_tensor(const gguf_export *export, int32_t first, ct_writer *writer) {
    const ct_parameter *parameter = export->save->plan->parameters[first];
    int32_t count = parameters_from(export->save->plan, parameter);
    /* An expert's other matrices in the stack lie between. */
    int32_t step = parameter->expert ? (int32_t)(parameter->stack->rows / parameter->rows) : 0;
    for (int32_t i = 0; i < count; i++)
        CT_TRY(write_parameter(export, first + i * step, writer));
    int64_t elements = count * parameter->rows * parameter->columns;
    return pad(bytes_of(type_of(export->save, parameter), elements), writer);
}

ct_status gguf_write_tensors(const gguf_export *export, int64_t written, ct_writer *writer) {
    CT_TRY(pad(written, writer));
    if (export->rope_factors) {
        int64_t bytes = bytes_of(&f32, export->save->plan->head_size / 2);
        CT_TRY(ct_writer_append(writer, export->rope_factors, bytes));
        CT_TRY(pad(bytes, writer));
    }
    for (int32_t i = 0; i < export->save->plan->parameter_count; i++)
        CT_TRY(write_tensor(export, i, writer));
    return CT_OK;
}
