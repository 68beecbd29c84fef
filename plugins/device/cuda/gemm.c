/* GEMMs through cuBLASLt, which is column-major: it sees each matrix as its transpose, and computes
 * out^T = B^T A^T. So the library's A is our b, and its B our a. */
#include "tuning.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

/* Below this a GEMM is too brief for two events to rank its algorithms. */
#define FLOPS_WORTH_TUNING 2e9

/* Fast FP8 sums keep about 14 bits, so their error grows with their length. */
enum { LONGEST_FAST_SUM = 4096 };

enum { LT_A, LT_B, LT_C, LT_D, OPERANDS };

/* All that an algorithm depends on. It has no padding, and is compared as bytes. */
typedef struct gemm_shape {
    struct operand {
        int64_t rows, columns, stride; /* row-major */
        int32_t dtype;
        uint32_t alignment;
    } operands[OPERANDS];
    int32_t transpose_a, transpose_b, has_bias, has_addend, fast_sums, scaled;
} gemm_shape;

typedef struct gemm_plan {
    gemm_shape shape;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulAlgo_t candidates[MOST_CANDIDATES];
    int candidate_count; /* 0 if the library refuses the shape */
    contest contest;
} gemm_plan;

struct gemm_planner {
    cublasLtHandle_t library;
    tuning_cache *cache; /* NULL without tuning */
    bool fast_fp8, warned;
    gemm_plan **plans; /* the latest used first */
    int plan_count;
};

ct_status gemm_open(gpu *device, const ct_options *options) {
    gemm_planner *planner = device->gemms = ct_allocate(1, sizeof *planner);
    cublasStatus_t status = cublasLtCreate(&planner->library);
    if (status != CUBLAS_STATUS_SUCCESS) {
        planner->library = NULL;
        return ct_fail(CT_FAILED, "cannot start cuBLASLt: %s", cublasLtGetStatusString(status));
    }
    planner->fast_fp8 = ct_option_bool(options, "fast_fp8");
    if (ct_option_bool(options, "tune") && !device->deterministic)
        planner->cache = tuning_cache_open(ct_option_text(options, "tuning_cache"), device->name,
                                           cublasLtGetVersion());
    return CT_OK;
}

void gemm_close(gemm_planner *planner) {
    if (!planner)
        return;
    for (int i = 0; i < planner->plan_count; i++) {
        gemm_plan *plan = planner->plans[i];
        contest_close(&plan->contest);
        for (int operand = 0; operand < OPERANDS; operand++)
            if (plan->layouts[operand])
                cublasLtMatrixLayoutDestroy(plan->layouts[operand]);
        if (plan->operation)
            cublasLtMatmulDescDestroy(plan->operation);
        free(plan);
    }
    if (planner->library)
        cublasLtDestroy(planner->library);
    tuning_cache_close(planner->cache);
    free(planner->plans);
    free(planner);
}

static bool is_fp8(ct_dtype dtype) { return dtype == CT_E4M3 || dtype == CT_E5M2; }
static int64_t inner_extent(const ct_gemm_args *args) {
    return args->transpose_a ? args->a.rows : args->a.columns;
}
static double flops_of(const ct_gemm_args *args) {
    return 2.0 * (double)(args->out.rows * args->out.columns) * (double)inner_extent(args);
}

/* ---- Planning ---- */

static struct operand operand_of(ct_matrix matrix) {
    int64_t stride = matrix.rows > 1 ? matrix.stride : ct_max(matrix.stride, matrix.columns);
    uintptr_t bits =
        (uintptr_t)matrix.data | (uintptr_t)(stride * ct_dtype_size(matrix.dtype)) | 256;
    return (struct operand){matrix.rows, matrix.columns, stride, matrix.dtype,
                            (uint32_t)(bits & -bits)};
}

static gemm_shape shape_of(const gemm_planner *planner, const ct_gemm_args *args) {
    return (gemm_shape){
        .operands = {operand_of(args->b), operand_of(args->a),
                     operand_of(args->addend.data ? args->addend : args->out),
                     operand_of(args->out)},
        .transpose_a = args->transpose_b,
        .transpose_b = args->transpose_a,
        .has_bias = args->bias.data != NULL,
        .has_addend = args->addend.data != NULL,
        .fast_sums = planner->fast_fp8 && args->a.dtype == CT_E4M3 && args->b.dtype == CT_E4M3 &&
                     args->out.dtype == CT_BF16 && inner_extent(args) <= LONGEST_FAST_SUM,
        .scaled = is_fp8(args->a.dtype),
    };
}

static char *key_of(const gemm_shape *shape) {
    char *key = ct_format("%d%d%d%d%d", shape->transpose_a, shape->transpose_b, shape->has_bias,
                          shape->has_addend, shape->fast_sums);
    for (const struct operand *one = shape->operands; one < shape->operands + OPERANDS; one++) {
        CT_SCOPED char *before = key;
        key = ct_format("%s,%s:%lldx%lld/%lld@%u", before, ct_dtype_name(one->dtype),
                        (long long)one->rows, (long long)one->columns, (long long)one->stride,
                        one->alignment);
    }
    return key;
}

static cudaDataType library_type(ct_dtype dtype) {
    return dtype == CT_F32    ? CUDA_R_32F
           : dtype == CT_BF16 ? CUDA_R_16BF
           : dtype == CT_E4M3 ? CUDA_R_8F_E4M3
                              : CUDA_R_8F_E5M2;
}

/* These yield whether the library agreed. */
#define DESCRIBE(plan, name, type, value)                                            \
    (!cublasLtMatmulDescSetAttribute((plan)->operation, CUBLASLT_MATMUL_DESC_##name, \
                                     &(type){value}, sizeof(type)))
#define PREFER(preference, name, type, value)                                       \
    (!cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_##name, \
                                           &(type){value}, sizeof(type)))

static bool describe_pointers(const gemm_plan *plan, const ct_gemm_args *args) {
    if (plan->shape.has_bias && !DESCRIBE(plan, BIAS_POINTER, const void *, args->bias.data))
        return false;
    return !plan->shape.scaled || (DESCRIBE(plan, A_SCALE_POINTER, const void *, args->b_scale) &&
                                   DESCRIBE(plan, B_SCALE_POINTER, const void *, args->a_scale));
}

/* CUBLAS_COMPUTE_32F never rounds F32 inputs to TF32. */
static bool describe(gemm_plan *plan) {
    const gemm_shape *shape = &plan->shape;
    for (int i = 0; i < OPERANDS; i++) {
        const struct operand *one = &shape->operands[i];
        if (cublasLtMatrixLayoutCreate(&plan->layouts[i], library_type(one->dtype), one->columns,
                                       one->rows, one->stride))
            return false;
    }
    return !cublasLtMatmulDescCreate(&plan->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
           DESCRIBE(plan, TRANSA, int32_t, shape->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           DESCRIBE(plan, TRANSB, int32_t, shape->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           (!shape->has_bias || DESCRIBE(plan, EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS)) &&
           (!shape->fast_sums || DESCRIBE(plan, FAST_ACCUM, int8_t, 1));
}

/* An inner dimension may be split only where its parts are summed in fp32, in a fixed order. */
static int find_candidates(const gemm_planner *planner, gemm_plan *plan, int wanted) {
    const struct operand *operands = plan->shape.operands;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t results[MOST_CANDIDATES];
    int found = 0, count = 0;
    if (cublasLtMatmulPreferenceCreate(&preference))
        return 0;
    if (!PREFER(preference, MAX_WORKSPACE_BYTES, uint64_t, GEMM_WORKSPACE_BYTES) ||
        !PREFER(preference, REDUCTION_SCHEME_MASK, uint32_t,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) ||
        !PREFER(preference, MIN_ALIGNMENT_A_BYTES, uint32_t, operands[LT_A].alignment) ||
        !PREFER(preference, MIN_ALIGNMENT_B_BYTES, uint32_t, operands[LT_B].alignment) ||
        !PREFER(preference, MIN_ALIGNMENT_C_BYTES, uint32_t, operands[LT_C].alignment) ||
        !PREFER(preference, MIN_ALIGNMENT_D_BYTES, uint32_t, operands[LT_D].alignment) ||
        cublasLtMatmulAlgoGetHeuristic(planner->library, plan->operation, plan->layouts[LT_A],
                                       plan->layouts[LT_B], plan->layouts[LT_C],
                                       plan->layouts[LT_D], preference, wanted, results, &found))
        found = 0;
    cublasLtMatmulPreferenceDestroy(preference);
    for (int i = 0; i < found; i++)
        if (results[i].state == CUBLAS_STATUS_SUCCESS)
            plan->candidates[count++] = results[i].algo;
    return count;
}

static gemm_plan *make_plan(gemm_planner *planner, const gemm_shape *shape,
                            const ct_gemm_args *args) {
    gemm_plan *plan = ct_allocate(1, sizeof *plan);
    plan->shape = *shape;
    bool tuned = planner->cache && flops_of(args) >= FLOPS_WORTH_TUNING;
    if (describe(plan) && describe_pointers(plan, args))
        plan->candidate_count = find_candidates(planner, plan, tuned ? MOST_CANDIDATES : 1);
    CT_SCOPED char *key = key_of(shape);
    contest_open(&plan->contest, planner->cache, key, plan->candidate_count);
    return plan;
}

static gemm_plan *find_plan(gemm_planner *planner, const ct_gemm_args *args) {
    gemm_shape shape = shape_of(planner, args);
    int i = 0;
    while (i < planner->plan_count && memcmp(&planner->plans[i]->shape, &shape, sizeof shape) != 0)
        i++;
    if (i == planner->plan_count)
        CT_APPEND(planner->plans, planner->plan_count, make_plan(planner, &shape, args));
    gemm_plan *plan = planner->plans[i];
    memmove(planner->plans + 1, planner->plans, i * sizeof plan);
    return planner->plans[0] = plan;
}

/* ---- Running ---- */

static cublasStatus_t run_candidate(const gpu *device, cudaStream_t stream, const gemm_plan *plan,
                                    int candidate, const ct_gemm_args *args) {
    float beta = args->addend.data ? 1 : 0;
    const void *addend = args->addend.data ? args->addend.data : args->out.data;
    /* To work in place, the library wants one layout for both. */
    cublasLtMatrixLayout_t addend_layout = plan->layouts[addend == args->out.data ? LT_D : LT_C];
    return cublasLtMatmul(device->gemms->library, plan->operation, &args->scale, args->b.data,
                          plan->layouts[LT_A], args->a.data, plan->layouts[LT_B], &beta, addend,
                          addend_layout, args->out.data, plan->layouts[LT_D],
                          &plan->candidates[candidate], device->scratch, GEMM_WORKSPACE_BYTES,
                          stream);
}

static bool is_refusal(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
}

/* A refusal comes before any work is queued, so another way can still be tried. */
static cublasStatus_t run_library(const gpu *device, cudaStream_t stream,
                                  const ct_gemm_args *args) {
    gemm_plan *plan = find_plan(device->gemms, args);
    if (!plan->candidate_count || !describe_pointers(plan, args))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    int chosen = contest_begin(&plan->contest, device->gemms->cache, stream);
    cublasStatus_t status = run_candidate(device, stream, plan, chosen, args);
    contest_end(&plan->contest, stream, status == CUBLAS_STATUS_SUCCESS);
    for (int other = 0; other < plan->candidate_count && is_refusal(status); other++)
        status = run_candidate(device, stream, plan, other, args);
    return status;
}

static ct_status run_plain(gpu *device, cudaStream_t stream, const ct_gemm_args *args) {
    if (flops_of(args) >= FLOPS_WORTH_TUNING && !device->gemms->warned) {
        device->gemms->warned = true;
        ct_warn("cuBLASLt has no %s GEMM of %lld x %lld x %lld, so it runs slowly (sizes that are "
                "multiples of 16 avoid this)",
                ct_dtype_name(args->a.dtype), (long long)args->out.rows,
                (long long)args->out.columns, (long long)inner_extent(args));
    }
    return gpu_check(device, launch_plain_gemm(stream, args), "GEMM");
}

/* `status` is the library's answer to these arguments. */
static ct_status conclude(gpu *device, cudaStream_t stream, const ct_gemm_args *args,
                          cublasStatus_t status) {
    if (is_refusal(status))
        return run_plain(device, stream, args);
    if (status != CUBLAS_STATUS_SUCCESS)
        return ct_fail(CT_FAILED, "GPU %d: GEMM: %s", device->index,
                       cublasLtGetStatusString(status));
    return gpu_check(device, cudaSuccess, "GEMM");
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
        ct_gemm_args block = *args;
        block.a = (args->transpose_a ? ct_matrix_columns : ct_matrix_rows)(args->a, top, rows);
        block.out =
            ct_matrix_of((char *)device->scratch + GEMM_WORKSPACE_BYTES, rows, columns, CT_F32);
        block.addend = block.bias = (ct_matrix){0};
        CT_TRY(conclude(device, stream, &block, run_library(device, stream, &block)));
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

static ct_status multiply(gpu *device, cudaStream_t stream, ct_gemm_args args) {
    if (!inner_extent(&args))
        return run_plain(device, stream, &args);
    if (is_fp8(args.a.dtype)) {
        char *scales = (char *)device->scratch + GEMM_WORKSPACE_BYTES + GEMM_BLOCK_BYTES;
        CT_TRY(align_scale(device, stream, &args.a_scale, scales));
        CT_TRY(align_scale(device, stream, &args.b_scale, scales + 256));
    }
    /* The library's own bias is not scaled, and for F32 output its type varies with the inputs'. */
    bool fits = !args.bias.data || (args.scale == 1 && args.out.dtype == CT_BF16 &&
                                    is_wide(args.bias) && is_wide(args.out));
    cublasStatus_t status = fits ? run_library(device, stream, &args) : CUBLAS_STATUS_NOT_SUPPORTED;
    if (args.bias.data && is_refusal(status))
        return add_bias_apart(device, stream, &args);
    return conclude(device, stream, &args, status);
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

ct_status gpu_gemm(void *self, void *stream, const ct_gemm_args *args) {
    gpu *device = self;
    if (!args->out.rows || !args->out.columns)
        return gpu_check(device, cudaSuccess, "GEMM");
    CT_TRY(gpu_reserve(device, GEMM_SCRATCH_BYTES));
    profile_begin(device->profile, stream);
    ct_status status = multiply(device, stream, *args);
    profile_end(device->profile, stream, work_of(args));
    return status;
}
