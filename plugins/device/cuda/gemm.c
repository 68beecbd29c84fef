/* The gemm slots: what cuBLASLt takes goes to it whole, and the rest in pieces that it takes or, at
 * worst, to the plain kernel. */
#include "lt_gemm.h"

/* An extent this long that 8 does not divide, as a vocabulary may be, is worth a second call. */
enum { LONG_EXTENT = 1024 };

/* Fast FP8 sums keep about 14 bits, so their error grows with their length. */
enum { LONGEST_FAST_SUM = 4096 };

bool gpu_allows_fast_sums(const gpu *device, const ct_gemm_args *args) {
    return device->fast_fp8 && args->a.dtype == CT_E4M3 && args->b.dtype == CT_E4M3 &&
           args->out.dtype == CT_BF16 && inner_extent(args) <= LONGEST_FAST_SUM;
}

static ct_status run_plain(gpu *device, cudaStream_t stream, const ct_gemm_args *args) {
    return gpu_check(device, launch_plain_gemm(stream, args), "GEMM");
}

/* Finishes a call that has no bias for the library to refuse. */
static ct_status conclude(gpu *device, cudaStream_t stream, const ct_gemm_args *args,
                          lt_outcome outcome) {
    if (outcome == LT_REFUSED && flops_of(args) >= FLOPS_WORTH_TUNING && !device->warned_of_gemm) {
        device->warned_of_gemm = true;
        ct_warn("cuBLASLt has no %s GEMM of %lld x %lld x %lld, so it runs slowly (sizes that are "
                "multiples of 16 avoid this)",
                ct_dtype_name(args->a.dtype), (long long)args->out.rows,
                (long long)args->out.columns, (long long)inner_extent(args));
    }
    return outcome == LT_DONE ? CT_OK : run_plain(device, stream, args);
}

/* ---- Parts of a GEMM: some of the output's rows or columns, or some terms of the sums. ---- */

static ct_gemm_args some_rows(ct_gemm_args args, int64_t first, int64_t count) {
    args.a = (args.transpose_a ? ct_matrix_columns : ct_matrix_rows)(args.a, first, count);
    args.out = ct_matrix_rows(args.out, first, count);
    args.addend = ct_matrix_rows(args.addend, first, count);
    return args;
}

static ct_gemm_args some_columns(ct_gemm_args args, int64_t first, int64_t count) {
    args.b = (args.transpose_b ? ct_matrix_rows : ct_matrix_columns)(args.b, first, count);
    args.out = ct_matrix_columns(args.out, first, count);
    args.addend = ct_matrix_columns(args.addend, first, count);
    args.bias = ct_matrix_columns(args.bias, first, count);
    return args;
}

static ct_gemm_args some_terms(ct_gemm_args args, int64_t first, int64_t count) {
    args.a = (args.transpose_a ? ct_matrix_rows : ct_matrix_columns)(args.a, first, count);
    args.b = (args.transpose_b ? ct_matrix_columns : ct_matrix_rows)(args.b, first, count);
    return args;
}

static ct_status add(gpu *device, cudaStream_t stream, float scale, ct_matrix x, ct_matrix addend,
                     ct_matrix out) {
    ct_combine_args args = {sizeof args, x, addend, out, scale};
    return gpu_check(device, launch_combine(stream, &args), "GEMM");
}

/* A block of rows at a time passes through the scratch as F32, so that `out` is rounded once. */
static ct_status add_bias_apart(gpu *device, cudaStream_t stream, const ct_gemm_args *args) {
    int64_t columns = args->out.columns;
    int64_t step = GEMM_BLOCK_BYTES / (int64_t)sizeof(float) / columns / 16 * 16;
    if (!step)
        return run_plain(device, stream, args);
    for (int64_t top = 0; top < args->out.rows; top += step) {
        int64_t rows = ct_min(step, args->out.rows - top);
        ct_gemm_args block = some_rows(*args, top, rows);
        block.out =
            ct_matrix_of((char *)device->scratch + GEMM_WORKSPACE_BYTES, rows, columns, CT_F32);
        block.addend = block.bias = (ct_matrix){0};
        lt_outcome outcome;
        CT_TRY(lt_gemm(device, stream, &block, false, &outcome));
        CT_TRY(conclude(device, stream, &block, outcome));
        ct_matrix in_every_row = {args->bias.data, rows, columns, 0, args->bias.dtype};
        CT_TRY(add(device, stream, args->scale, in_every_row, block.out, block.out));
        CT_TRY(add(device, stream, 1, block.out, ct_matrix_rows(args->addend, top, rows),
                   ct_matrix_rows(args->out, top, rows)));
    }
    return CT_OK;
}

/* Points an FP8 scale at an aligned copy, if it is not aligned. */
static ct_status align_scale(gpu *device, cudaStream_t stream, const float **scale, void *place) {
    if (is_aligned(*scale))
        return CT_OK;
    ct_matrix given = ct_matrix_of(*scale, 1, 1, CT_F32);
    *scale = place;
    return add(device, stream, 1, given, (ct_matrix){0}, ct_matrix_of(place, 1, 1, CT_F32));
}

static ct_status multiply(gpu *device, cudaStream_t stream, ct_gemm_args args, bool forward) {
    if (!inner_extent(&args) || !device->gemms)
        return run_plain(device, stream, &args);
    if (is_fp8(args.a.dtype)) {
        char *scales = (char *)device->scratch + GEMM_WORKSPACE_BYTES + GEMM_BLOCK_BYTES;
        CT_TRY(align_scale(device, stream, &args.a_scale, scales));
        CT_TRY(align_scale(device, stream, &args.b_scale, scales + 256));
    }
    /* The library's own bias is not scaled, and for F32 output its type varies with the inputs'. */
    bool fits = !args.bias.data || (args.scale == 1 && args.out.dtype == CT_BF16 &&
                                    is_wide(args.bias) && is_wide(args.out));
    lt_outcome outcome = LT_REFUSED;
    if (fits)
        CT_TRY(lt_gemm(device, stream, &args, forward, &outcome));
    if (args.bias.data && outcome != LT_DONE)
        return add_bias_apart(device, stream, &args);
    return conclude(device, stream, &args, outcome);
}

static int64_t odd_end(int64_t extent) { return extent >= LONG_EXTENT ? extent % WIDE : 0; }

/* cuBLASLt's fastest BF16 kernels want every extent in multiples of 8, so a long one's last few go
 * by themselves. The last terms of a sum go first, so that only their small part is rounded twice.
 */
static ct_status multiply_in_parts(gpu *device, cudaStream_t stream, ct_gemm_args args,
                                   bool forward) {
    int64_t rows = args.out.rows, columns = args.out.columns, terms = inner_extent(&args);
    if (args.a.dtype != CT_BF16)
        return multiply(device, stream, args, forward);
    if (odd_end(rows)) {
        int64_t most = rows - odd_end(rows);
        CT_TRY(multiply(device, stream, some_rows(args, most, rows - most), forward));
        args = some_rows(args, 0, most);
    }
    if (odd_end(columns)) {
        int64_t most = columns - odd_end(columns);
        CT_TRY(multiply(device, stream, some_columns(args, most, columns - most), forward));
        args = some_columns(args, 0, most);
    }
    if (odd_end(terms) && !args.addend.data && !args.bias.data) {
        int64_t most = terms - odd_end(terms);
        CT_TRY(multiply(device, stream, some_terms(args, most, terms - most), forward));
        args = some_terms(args, 0, most);
        args.addend = args.out;
    }
    return multiply(device, stream, args, forward);
}

static work work_of(const ct_gemm_args *args) {
    double bytes =
        bytes_of(args->a) + bytes_of(args->b) + bytes_of(args->addend) + bytes_of(args->out);
    if (is_fp8(args->a.dtype))
        return (work){"GEMM, fp8", bytes, flops_of(args) / 2};
    const char *name = args->transpose_a   ? "GEMM, weight gradient"
                       : args->transpose_b ? "GEMM, forward"
                                           : "GEMM, input gradient";
    return (work){name, bytes, flops_of(args)};
}

static ct_status run(gpu *device, cudaStream_t stream, const ct_gemm_args *args, bool forward) {
    if (!args->out.rows || !args->out.columns)
        return CT_OK;
    CT_TRY(gpu_reserve(device, GEMM_SCRATCH_BYTES));
    profile_begin(device->profile, stream);
    ct_status status = multiply_in_parts(device, stream, *args, forward);
    profile_end(device->profile, stream, work_of(args));
    return status;
}

ct_status gpu_gemm(void *self, void *stream, const ct_gemm_args *args) {
    return run(self, stream, args, false);
}

ct_status gpu_forward_gemm(void *self, void *stream, const ct_gemm_args *args) {
    return run(self, stream, args, true);
}
