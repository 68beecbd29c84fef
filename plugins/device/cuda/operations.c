/* The slots that are one launcher each, with the scratch that it needs and the bytes it must move.
 */
#include "gpu.h"
#include "self_check.h"

/* Reserves, then launches between the profile's events. `launched` may use device->scratch. */
#define RUN(name, scratch_bytes, launched, moved_bytes) \
    gpu *device = self;                                 \
    CT_TRY(gpu_reserve(device, scratch_bytes));         \
    return PROFILED(device, stream, launched, name, moved_bytes)

ct_status gpu_combine(void *self, void *stream, const ct_combine_args *args) {
    RUN("combine", 0, launch_combine(stream, args),
        bytes_of(args->x) + bytes_of(args->addend) + bytes_of(args->out));
}

ct_status gpu_column_sum(void *self, void *stream, const ct_column_sum_args *args) {
    RUN("column sum", column_sum_scratch_bytes(args),
        launch_column_sum(stream, args, device->scratch), bytes_of(args->x));
}

ct_status gpu_embed(void *self, void *stream, const ct_embed_args *args) {
    RUN("embedding", 0, launch_embed(stream, args), 2 * bytes_of(args->x));
}

ct_status gpu_embed_backward(void *self, void *stream, const ct_embed_args *args) {
    ct_matrix touched = ct_matrix_rows(args->table, 0, ct_min(args->table.rows, args->x.rows));
    RUN("embedding backward", embed_backward_scratch_bytes(args->x.rows),
        launch_embed_backward(stream, args, device->scratch),
        bytes_of(args->x) + 2 * bytes_of(touched));
}

static ct_status run_norm(void *self, void *stream, const ct_norm_args *args, bool centered) {
    RUN("norm", 0, launch_norm(stream, args, centered),
        2 * (bytes_of(args->x) + bytes_of(args->branch)));
}

ct_status gpu_norm(void *self, void *stream, const ct_norm_args *args) {
    return run_norm(self, stream, args, false);
}

ct_status gpu_centered_norm(void *self, void *stream, const ct_norm_args *args) {
    return run_norm(self, stream, args, true);
}

static ct_status run_norm_backward(void *self, void *stream, const ct_norm_backward_args *args,
                                   bool centered, float *largest) {
    RUN("norm backward", norm_backward_scratch_bytes(device->limits, args),
        launch_norm_backward(stream, device->limits, args, centered, largest, device->scratch),
        3 * bytes_of(args->x) + bytes_of(args->d_residual));
}

ct_status gpu_norm_backward_largest(void *self, void *stream, const ct_norm_backward_args *args,
                                    float *largest) {
    return run_norm_backward(self, stream, args, false, largest);
}

ct_status gpu_norm_backward(void *self, void *stream, const ct_norm_backward_args *args) {
    return run_norm_backward(self, stream, args, false, NULL);
}

ct_status gpu_centered_norm_backward(void *self, void *stream, const ct_norm_backward_args *args) {
    return run_norm_backward(self, stream, args, true, NULL);
}

ct_status gpu_rope_largest(void *self, void *stream, const ct_rope_args *args, float *largest) {
    RUN("rope", 0, launch_rope(stream, args, args->table.columns, largest), 2 * bytes_of(args->x));
}

ct_status gpu_rope(void *self, void *stream, const ct_rope_args *args) {
    return gpu_rope_largest(self, stream, args, NULL);
}

ct_status gpu_partial_rope(void *self, void *stream, const ct_partial_rope_args *args) {
    const ct_rope_args *rope = args->rope;
    double share = (double)rope->table.columns / (double)ct_max(1, args->head_size);
    RUN("rope", 0, launch_rope(stream, rope, args->head_size, NULL), 2 * share * bytes_of(rope->x));
}

ct_status gpu_gate(void *self, void *stream, const ct_gate_args *args) {
    RUN("gate", 0, launch_gate(stream, args), bytes_of(args->gate) + 2 * bytes_of(args->x));
}

ct_status gpu_gate_backward(void *self, void *stream, const ct_gate_args *args) {
    RUN("gate backward", 0, launch_gate_backward(stream, args),
        2 * bytes_of(args->gate) + 3 * bytes_of(args->x));
}

ct_status gpu_swiglu(void *self, void *stream, const ct_swiglu_args *args) {
    RUN("swiglu", 0, launch_swiglu(stream, args), 3 * bytes_of(args->out));
}

ct_status gpu_swiglu_backward(void *self, void *stream, const ct_swiglu_args *args) {
    RUN("swiglu backward", 0, launch_swiglu_backward(stream, args), 5 * bytes_of(args->out));
}

static double loss_moved_bytes(const ct_loss_args *args) {
    int passes = args->steps & CT_LOSS_GRADIENT ? 2 : args->steps & CT_LOSS_MEASURE ? 1 : 0;
    return passes * bytes_of(args->logits);
}

ct_status gpu_loss(void *self, void *stream, const ct_loss_args *args) {
    RUN("loss", loss_scratch_bytes(args->logits.rows), launch_loss(stream, args, device->scratch),
        loss_moved_bytes(args));
}

ct_status gpu_row_loss(void *self, void *stream, const ct_row_loss_args *args) {
    CT_TRY(self_check_late(self, LATE_ROW_LOSS, args->loss->logits.dtype));
    RUN("row loss", row_loss_scratch_bytes(args->loss->logits.rows),
        launch_row_loss(stream, args, device->scratch), loss_moved_bytes(args->loss));
}

ct_status gpu_sum_squares_many(void *self, void *stream, const ct_sum_squares_args *each,
                               int32_t count) {
    int64_t bytes = 0;
    for (int32_t i = 0; i < count; i++)
        bytes += each[i].count * ct_dtype_size(each[i].dtype);
    RUN("sum of squares", sum_squares_scratch_bytes(count),
        launch_sum_squares(stream, each, count, device->scratch), (double)bytes);
}

ct_status gpu_sum_squares(void *self, void *stream, const ct_sum_squares_args *args) {
    return gpu_sum_squares_many(self, stream, args, 1);
}

ct_status gpu_adamw_many(void *self, void *stream, const ct_adamw_args *each, int32_t count) {
    int64_t bytes = 0;
    for (int32_t i = 0; i < count; i++)
        bytes += each[i].count * (7 * ct_dtype_size(each[i].dtype) +
                                  (each[i].rounded ? ct_dtype_size(CT_BF16) : 0));
    profile_saw_update(((gpu *)self)->profile);
    RUN("adamw", 0, launch_adamw(stream, each, count), (double)bytes);
}

ct_status gpu_adamw(void *self, void *stream, const ct_adamw_args *args) {
    return gpu_adamw_many(self, stream, args, 1);
}

ct_status gpu_blend(void *self, void *stream, const ct_blend_args *args) {
    CT_TRY(self_check_late(self, LATE_BLEND, args->dtype));
    int64_t tensors = 2 + (args->y ? 1 : 0) + (args->variance ? 1 : 0);
    int64_t bytes = args->count * (tensors * ct_dtype_size(args->dtype) +
                                   (args->rounded ? ct_dtype_size(CT_BF16) : 0));
    profile_saw_update(((gpu *)self)->profile);
    RUN("blend", 0, launch_blend(stream, args), (double)bytes);
}

ct_status gpu_quantize(void *self, void *stream, const ct_quantize_args *args) {
    RUN("quantize", sizeof(float), launch_quantize(stream, args, device->scratch),
        (args->largest ? 1 : 2) * bytes_of(args->x) + bytes_of(args->out) +
            bytes_of(args->transposed));
}

ct_status gpu_raise_largest(void *self, void *stream, const ct_matrix *x, float *largest) {
    RUN("largest", 0, launch_raise_largest(stream, *x, largest), bytes_of(*x));
}

ct_status gpu_unpack_nf4(void *self, void *stream, const ct_unpack_args *args) {
    CT_TRY(self_check_late(self, LATE_NF4, args->out.dtype));
    int64_t runs = args->out.rows * ct_divide_up(args->skip + args->out.columns, CT_NF4_RUN);
    RUN("unpack nf4", 0, launch_unpack_nf4(stream, args),
        bytes_of(args->out) + (double)runs * sizeof(ct_nf4_run));
}
