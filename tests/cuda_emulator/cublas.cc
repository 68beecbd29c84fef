/* cuBLASLt as its manual describes it: column-major, and refusing what its tables do not list. The
 * faults "gemm:fast", "gemm:bias" and "gemm:in-place" make those forms drop their first term, and
 * "gemm:crash" makes the last of them crash the card. */
#include "cuda_runtime.h"

#include <cublasLt.h>
#include <cuda_fp8.h>
#include <map>
#include <vector>

namespace {

constexpr cublasStatus_t SUCCESS = CUBLAS_STATUS_SUCCESS;

struct Layout {
    cudaDataType type;
    int64_t rows, columns, leading;

    bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
    int size() const { return is_fp8() ? 1 : type == CUDA_R_16BF ? 2 : 4; }

    float read(const void *data, int64_t row, int64_t column) const {
        int64_t at = row + column * leading;
        return type == CUDA_R_32F       ? ((const float *)data)[at]
               : type == CUDA_R_16BF    ? (float)((const __nv_bfloat16 *)data)[at]
               : type == CUDA_R_8F_E4M3 ? (float)((const __nv_fp8_e4m3 *)data)[at]
                                        : (float)((const __nv_fp8_e5m2 *)data)[at];
    }
};

using Attributes = std::map<int, uint64_t>;

template <class Handle, class Object> cublasStatus_t create(Handle *handle, Object object) {
    *handle = reinterpret_cast<Handle>(new Object(object));
    return SUCCESS;
}

template <class Object> cublasStatus_t destroy(void *handle) {
    delete static_cast<Object *>(handle);
    return SUCCESS;
}

cublasStatus_t set(void *handle, int name, const void *value, size_t bytes) {
    memcpy(&(*static_cast<Attributes *>(handle))[name], value, bytes);
    return SUCCESS;
}

/* The rows of the manual's tables for cublasLtMatmul that have CUBLAS_COMPUTE_32F, a scale in
 * CUDA_R_32F, and no FP16 or FP8 output. C and D share a type. */
constexpr cudaDataType F32 = CUDA_R_32F, BF16 = CUDA_R_16BF, E4M3 = CUDA_R_8F_E4M3,
                       E5M2 = CUDA_R_8F_E5M2;
constexpr struct Types {
    cudaDataType a, b, out, bias;
} listed_types[] = {
    {F32, F32, F32, F32},     {BF16, BF16, BF16, BF16}, {BF16, BF16, F32, F32},
    {E4M3, E4M3, BF16, BF16}, {E4M3, E4M3, F32, BF16},  {E4M3, E5M2, BF16, BF16},
    {E4M3, E5M2, F32, BF16},  {E5M2, E4M3, BF16, BF16}, {E5M2, E4M3, F32, BF16},
};

const Types *find_types(const Layout *operands) {
    for (const Types &row : listed_types)
        if (row.a == operands[0].type && row.b == operands[1].type && row.out == operands[2].type &&
            row.out == operands[3].type)
            return &row;
    return nullptr;
}

enum {
    COMPUTE_TYPE = CUBLASLT_MATMUL_DESC_COMPUTE_TYPE,
    SCALE_TYPE = CUBLASLT_MATMUL_DESC_SCALE_TYPE
};

/* `operands` and their `alignments` are A, B, C and D. */
bool is_supported(Attributes how, const Layout *operands, const uint64_t *alignments) {
    if (!find_types(operands) || how[COMPUTE_TYPE] != CUBLAS_COMPUTE_32F || how[SCALE_TYPE] != F32)
        return false;
    if (!operands[0].is_fp8())
        return !how[CUBLASLT_MATMUL_DESC_FAST_ACCUM] &&
               !how[CUBLASLT_MATMUL_DESC_A_SCALE_POINTER] &&
               !how[CUBLASLT_MATMUL_DESC_B_SCALE_POINTER];
    for (int i = 0; i < 4; i++)
        if (operands[i].rows * operands[i].size() % 16 ||
            operands[i].leading * operands[i].size() % 16 || alignments[i] < 16)
            return false;
    return emulator::capability() >= 89 && how[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T &&
           how[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_N;
}

uint64_t alignment_of(const void *pointer) { return (uintptr_t)pointer & -(uintptr_t)pointer; }

struct Product {
    Attributes how;
    Layout a, b, c, d;
    const void *a_data, *b_data, *c_data;
    void *d_data;
    float alpha, beta;
    Layout biases;
    bool faulty;

    float scale(int name) { return how[name] ? *(const float *)how[name] : 1; }

    void operator()() {
        bool turn_a = how[CUBLASLT_MATMUL_DESC_TRANSA], turn_b = how[CUBLASLT_MATMUL_DESC_TRANSB];
        const void *bias = (const void *)how[CUBLASLT_MATMUL_DESC_BIAS_POINTER];
        int64_t inner = turn_a ? a.rows : a.columns;
        emulator::require((turn_a ? a.columns : a.rows) == d.rows && c.rows == d.rows &&
                              (turn_b ? b.rows : b.columns) == d.columns &&
                              (turn_b ? b.columns : b.rows) == inner,
                          "a GEMM's extents agree");
        double factor = alpha * scale(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) *
                        scale(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
        for (int64_t column = 0; column < d.columns; column++) {
            std::vector<double> sums(d.rows);
            for (int64_t k = faulty; k < inner; k++) {
                double right = turn_b ? b.read(b_data, column, k) : b.read(b_data, k, column);
                for (int64_t row = 0; right != 0 && row < d.rows;
                     row++) /* sparse tests are quick */
                    sums[row] += right * (turn_a ? a.read(a_data, k, row) : a.read(a_data, row, k));
            }
            for (int64_t row = 0; row < d.rows; row++) {
                float value = factor * sums[row] + (beta ? beta * c.read(c_data, row, column) : 0) +
                              (bias ? biases.read(bias, row, 0) : 0);
                if (d.type == CUDA_R_32F)
                    ((float *)d_data)[row + column * d.leading] = value;
                else
                    ((__nv_bfloat16 *)d_data)[row + column * d.leading] = value;
            }
        }
    }
};

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }
size_t cublasLtGetVersion() { return 1; }
const char *cublasLtGetStatusString(cublasStatus_t) { return "an emulated error"; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
    emulator::require(rows && columns && leading >= (int64_t)rows, "a layout has room");
    return create(layout, Layout{type, (int64_t)rows, (int64_t)columns, leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
    return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *how, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
    return create(how, Attributes{{COMPUTE_TYPE, compute}, {SCALE_TYPE, scale}});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t how) {
    return destroy<Attributes>(how);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t how,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
    return set(how, name, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *wish) {
    return create(wish, Attributes());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wish) {
    return destroy<Attributes>(wish);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wish,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t bytes) {
    return set(wish, name, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wish, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    Layout operands[] = {*(Layout *)a, *(Layout *)b, *(Layout *)c, *(Layout *)d};
    uint64_t alignments[4];
    for (int i = 0; i < 4; i++)
        alignments[i] = (*(Attributes *)wish)[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
    if (!is_supported(*(Attributes *)how, operands, alignments))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    *found = min(wanted, 3);
    for (int i = 0; i < *found; i++)
        results[i] = {{{(uint64_t)i}}};
    return SUCCESS;
}

/* The second algorithm is offered and then refused, as real ones sometimes are. */
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t how, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t,
                              cudaStream_t stream) {
    emulator::require(emulator::aligned(workspace, 256), "the workspace is aligned");
    emulator::require(c != d || c_layout == d_layout, "a GEMM in place has one layout");
    Attributes asked = *(Attributes *)how;
    Layout all[] = {*(Layout *)a_layout, *(Layout *)b_layout, *(Layout *)c_layout,
                    *(Layout *)d_layout};
    uint64_t alignments[] = {alignment_of(a), alignment_of(b), alignment_of(c), alignment_of(d)};
    if (algorithm->data[0] == 1 || !is_supported(asked, all, alignments))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    float scale = *(const float *)alpha, kept = *(const float *)beta;
    bool fast = asked[CUBLASLT_MATMUL_DESC_FAST_ACCUM];
    bool faulty = (fast && emulator::planted("gemm:fast")) ||
                  (asked[CUBLASLT_MATMUL_DESC_BIAS_POINTER] && emulator::planted("gemm:bias")) ||
                  (kept && c == d && emulator::planted("gemm:in-place"));
    if (kept && c == d && emulator::planted("gemm:crash"))
        emulator::crash();
    int64_t inner = asked[CUBLASLT_MATMUL_DESC_TRANSA] ? all[0].rows : all[0].columns;
    emulator::log("gemm %s %ld %ld %ld%s", all[0].is_fp8() ? "fp8" : "wide", all[3].rows,
                  all[3].columns, inner, fast ? " fast" : "");
    Layout biases = {find_types(all)->bias, all[3].rows, 1, all[3].rows};
    emulator::enqueue(stream, Product{asked, all[0], all[1], all[2], all[3], a, b, c, d, scale,
                                      kept, biases, faulty});
    return SUCCESS;
}
