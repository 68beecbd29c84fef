/* The GEMM of last resort, for what cuBLASLt refuses: FP8 that is not in multiples of 16, or an
 * empty inner dimension. */
#include "common.cuh"

constexpr int TILE = 16;

static DEVICE float decode_fp8(uint8_t bits, bool e4m3) {
    int places = e4m3 ? 3 : 2, bias = e4m3 ? 7 : 15, size = bits & 0x7f;
    int exponent = size >> places, fraction = size & ((1 << places) - 1);
    float value =
        ldexpf(exponent ? fraction + (1 << places) : fraction, max(exponent, 1) - bias - places);
    if (e4m3 ? size == 0x7f : exponent == 31)
        value = fraction ? NAN : INFINITY;
    return bits & 0x80 ? -value : value;
}

/* Zero past the matrix's edges. */
static DEVICE float element(const ct_matrix &matrix, int64_t row, int64_t column) {
    if (!matrix.data || row >= matrix.rows || column >= matrix.columns)
        return 0;
    if (matrix.dtype == CT_F32)
        return *at<float>(matrix, row, column);
    if (matrix.dtype == CT_BF16)
        return widen(*at<bf16>(matrix, row, column));
    return decode_fp8(*at<uint8_t>(matrix, row, column), matrix.dtype == CT_E4M3);
}

static __global__ void plain_gemm(ct_gemm_args args) {
    __shared__ float a[TILE][TILE], b[TILE][TILE];
    int64_t across = (args.out.columns + TILE - 1) / TILE;
    int64_t row = blockIdx.x / across * TILE + threadIdx.y;
    int64_t column = blockIdx.x % across * TILE + threadIdx.x;
    int64_t inner = args.transpose_a ? args.a.rows : args.a.columns;
    float sum = 0;
    for (int64_t first = 0; first < inner; first += TILE) {
        int64_t in_a = first + threadIdx.x, in_b = first + threadIdx.y;
        __syncthreads();
        a[threadIdx.y][threadIdx.x] =
            args.transpose_a ? element(args.a, in_a, row) : element(args.a, row, in_a);
        b[threadIdx.y][threadIdx.x] =
            args.transpose_b ? element(args.b, column, in_b) : element(args.b, in_b, column);
        __syncthreads();
        for (int i = 0; i < TILE; i++)
            sum += a[threadIdx.y][i] * b[i][threadIdx.x];
    }
    if (row >= args.out.rows || column >= args.out.columns)
        return;
    if (args.a.dtype == CT_E4M3 || args.a.dtype == CT_E5M2)
        sum *= (args.a_scale ? *args.a_scale : 1) * (args.b_scale ? *args.b_scale : 1);
    sum = args.scale * (sum + element(args.bias, 0, column)) + element(args.addend, row, column);
    if (args.out.dtype == CT_F32)
        *at<float>(args.out, row, column) = sum;
    else
        *at<bf16>(args.out, row, column) = narrow<bf16>(sum);
}

cudaError_t launch_plain_gemm(cudaStream_t stream, const ct_gemm_args *args) {
    int64_t tiles = ct_divide_up(args->out.rows, TILE) * ct_divide_up(args->out.columns, TILE);
    return launch(plain_gemm, stream, tiles, dim3(TILE, TILE), *args);
}
