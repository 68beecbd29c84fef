/* The tensors under llama.cpp's names, in its order of rows and its types. There is one piece for
 * each parameter, in the plan's order. The experts' matrices of one kind make one tensor, and
 * so do the parts of a fused matrix. */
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

static const tensor_type *matrix_type(const ct_save *save) {
    if (CT_HAS(save, encoding) && save->encoding)
        return &q8_0;
    return save->weight_dtype == CT_BF16 ? &bf16 : save->weight_dtype == CT_F16 ? &f16 : &f32;
}

/* llama.cpp needs its vectors, routers and convolutions in fp32, and a Q8_0 block never spans two
 * rows. */
static const tensor_type *type_of(const ct_save *save, const ct_parameter *parameter) {
    if (parameter->dimensions == 1 || parameter->rows == 1 ||
        parameter->row_role == CT_ROLE_EXPERTS || parameter->column_role == CT_ROLE_TAPS)
        return &f32;
    const tensor_type *type = matrix_type(save);
    return type == &q8_0 && parameter->columns % Q8_VALUES ? &f16 : type;
}

static int64_t bytes_of(const tensor_type *type, int64_t elements) {
    return type == &q8_0 ? elements / Q8_VALUES * Q8_BYTES : elements * ct_dtype_size(type->dtype);
}

/* The parameters that make a tensor, end to end. */
typedef struct members {
    int32_t count, step; /* from the index of one to that of the next */
    int64_t rows;        /* of all together */
} members;

/* Of the tensor that starts with this parameter; their count is 0 if it starts none. */
static members members_from(const ct_plan *plan, int32_t first) {
    const ct_parameter *parameter = plan->parameters[first];
    const ct_stack *stack = parameter->stack;
    if (parameter->expert > 1 || (!parameter->expert && stack && parameter->stack_row > 0))
        return (members){0};
    /* An expert's other matrices in the stack lie between. */
    if (parameter->expert)
        return (members){plan->experts, (int32_t)(stack->rows / parameter->rows),
                         plan->experts * parameter->rows};
    members all = {1, 1, parameter->rows};
    for (int32_t i = first + 1;
         stack && i < plan->parameter_count && plan->parameters[i]->stack == stack; i++) {
        all.count++;
        all.rows += plan->parameters[i]->rows;
    }
    return all;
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

static ct_status list_parameter(gguf_export *export, int32_t index) {
    const ct_parameter *parameter = export->save->plan->parameters[index];
    CT_SCOPED char *name = NULL;
    gguf_change change;
    CT_TRY(gguf_name_tensor(export->layout, parameter->name, &name, &change));
    const tensor_type *type = type_of(export->save, parameter);
    members all = members_from(export->save->plan, index);
    int64_t extents[] = {parameter->columns, parameter->expert ? parameter->rows : all.rows,
                         all.count};
    if (all.count)
        gguf_list_tensor(&export->header, name, parameter->dimensions == 1 ? &all.rows : extents,
                         parameter->expert ? 3 : parameter->dimensions, type->number,
                         bytes_of(type, all.rows * parameter->columns));
    return CT_OK;
}

ct_status gguf_describe_tensors(gguf_export *export) {
    const ct_save *save = export->save;
    gguf_put_u32(&export->header, "general.file_type", matrix_type(save)->as_file_type);
    gguf_put_u32(&export->header, "general.quantization_version", QUANTIZATION_VERSION);
    for (const gguf_factors *each = export->factors; each < export->factors + export->factor_count;
         each++)
        gguf_list_tensor(&export->header, each->name, &each->count, 1, f32.number,
                         bytes_of(&f32, each->count));
    int unquantized = 0;
    for (int32_t i = 0; i < save->plan->parameter_count; i++) {
        const ct_parameter *parameter = save->plan->parameters[i];
        CT_TRY(list_parameter(export, i));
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

/* Here the value heads that share a key head are neighbours. llama.cpp has the first value head of
 * each key head, then the second of each, and so on. Returns our number for its head. */
static int64_t our_value_head(ct_delta_shape delta, int64_t head) {
    return head % delta.key_heads * (delta.value_heads / delta.key_heads) + head / delta.key_heads;
}

static void order_value_columns(char *data, int64_t rows, int64_t row_bytes, ct_delta_shape delta) {
    int64_t head_bytes = row_bytes / delta.value_heads;
    CT_SCOPED char *old = ct_allocate(1, row_bytes);
    for (char *row = data; row < data + rows * row_bytes; row += row_bytes) {
        memcpy(old, row, row_bytes);
        for (int64_t head = 0; head < delta.value_heads; head++)
            memcpy(row + head * head_bytes, old + our_value_head(delta, head) * head_bytes,
                   head_bytes);
    }
}

/* Norms and decays are vectors, and so in fp32. */
static void change_rows(const gguf_export *export, gguf_change change, void *data, int64_t rows,
                        int64_t row_bytes) {
    float *vector = data;
    if (change == GGUF_ROTATED && export->layout.interleaves)
        interleave(data, rows, row_bytes, export->save->plan->head_size);
    if (change == GGUF_VALUE_COLUMNS)
        order_value_columns(data, rows, row_bytes, export->save->plan->delta);
    for (int64_t i = 0; change == GGUF_NORM && export->layout.shifts_norms && i < rows; i++)
        vector[i] += 1;
    for (int64_t i = 0; change == GGUF_DECAYS && i < rows; i++)
        vector[i] = -expf(vector[i]);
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

static ct_status write_rows(const gguf_export *export, int32_t index, gguf_change change,
                            ct_range all, ct_writer *writer) {
    const ct_parameter *parameter = export->save->plan->parameters[index];
    const tensor_type *type = type_of(export->save, parameter);
    int64_t head_size = export->save->plan->head_size, columns = parameter->columns;
    int64_t row_bytes = columns * ct_dtype_size(type->dtype);
    int64_t most_rows = ct_round_up(ct_divide_up(ELEMENTS_AT_ONCE, columns), head_size);
    CT_SCOPED void *data = ct_allocate(ct_min(most_rows, all.count), row_bytes);
    for (int64_t done = 0; done < all.count; done += most_rows) {
        int64_t rows = ct_min(most_rows, all.count - done);
        ct_range elements = {(all.first + done) * columns, rows * columns};
        CT_TRY(ct_save_read(export->save, index, elements, data));
        change_rows(export, change, data, rows, row_bytes);
        CT_TRY(type == &q8_0 ? append_quantized(parameter->name, data, elements.count, writer)
                             : ct_writer_append(writer, data, rows * row_bytes));
    }
    return CT_OK;
}

static ct_status write_parameter(const gguf_export *export, int32_t index, ct_writer *writer) {
    const ct_parameter *parameter = export->save->plan->parameters[index];
    CT_SCOPED char *name = NULL;
    gguf_change change;
    CT_TRY(gguf_name_tensor(export->layout, parameter->name, &name, &change));
    if (change != GGUF_VALUE_ROWS && change != GGUF_DECAYS)
        return write_rows(export, index, change, (ct_range){0, parameter->rows}, writer);
    ct_delta_shape delta = export->save->plan->delta;
    int64_t rows = parameter->rows / delta.value_heads;
    for (int64_t head = 0; head < delta.value_heads; head++)
        CT_TRY(write_rows(export, index, change,
                          (ct_range){our_value_head(delta, head) * rows, rows}, writer));
    return CT_OK;
}

static ct_status write_tensor(const gguf_export *export, int32_t first, ct_writer *writer) {
    const ct_parameter *parameter = export->save->plan->parameters[first];
    members all = members_from(export->save->plan, first);
    for (int32_t i = 0; i < all.count; i++)
        CT_TRY(write_parameter(export, first + i * all.step, writer));
    return pad(bytes_of(type_of(export->save, parameter), all.rows * parameter->columns), writer);
}

ct_status gguf_write_tensors(const gguf_export *export, int64_t written, ct_writer *writer) {
    CT_TRY(pad(written, writer));
    for (int i = 0; i < export->factor_count; i++) {
        int64_t bytes = bytes_of(&f32, export->factors[i].count);
        CT_TRY(ct_writer_append(writer, export->factors[i].values, bytes));
        CT_TRY(pad(bytes, writer));
    }
    for (int32_t i = 0; i < export->save->plan->parameter_count; i++)
        CT_TRY(write_tensor(export, i, writer));
    return CT_OK;
}
