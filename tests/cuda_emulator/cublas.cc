/* cuBLASLt as its manual describes it: column-major, and strict about FP8. */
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

struct Product {
    Attributes how;
    Layout a, b, c, d;
    const void *a_data, *b_data, *c_data;
    void *d_data;
    float alpha, beta;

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
            for (int64_t k = 0; k < inner; k++) {
                double right = turn_b ? b.read(b_data, column, k) : b.read(b_data, k, column);
                for (int64_t row = 0; right != 0 && row < d.rows;
                     row++) /* sparse tests are quick */
                    sums[row] += right * (turn_a ? a.read(a_data, k, row) : a.read(a_data, row, k));
            }
            for (int64_t row = 0; row < d.rows; row++) {
                float value = factor * sums[row] + (beta ? beta * c.read(c_data, row, column) : 0) +
                              (bias ? d.read(bias, row, 0) : 0);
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

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *how, cublasComputeType_t,
                                        cudaDataType_t) {
    return create(how, Attributes());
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

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t wish, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    Layout *layouts[] = {(Layout *)a, (Layout *)b, (Layout *)c, (Layout *)d};
    for (int i = 0; i < 4 && layouts[0]->is_fp8(); i++)
        if (layouts[i]->rows * layouts[i]->size() % 16 ||
            (*(Attributes *)wish)[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] < 16)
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
    if (algorithm->data[0] == 1)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    emulator::enqueue(stream, Product{*(Attributes *)how, *(Layout *)a_layout, *(Layout *)b_layout,
                                      *(Layout *)c_layout, *(Layout *)d_layout, a, b, c, d,
                                      *(const float *)alpha, *(const float *)beta});
    return SUCCESS;
}
