/* cuBLASLt is column-major: it sees each matrix as its transpose, and computes
 * out^T = B^T A^T. So the library's A is our b, and its B our a. */
#include "lt_gemm.h"

#include "self_check.h"
#include "tuning.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

enum { LT_A, LT_B, LT_C, LT_D, OPERANDS };

/* All that an algorithm depends on. It has no padding, and is compared as bytes. */
typedef struct gemm_shape {
    struct operand {
        int64_t rows, columns, stride; /* row-major */
        int32_t dtype;
        uint32_t alignment;
    } operands[OPERANDS];
    int32_t transpose_a, transpose_b, has_bias, has_addend, fast_sums, scaled, untuned, unused;
} gemm_shape;

typedef struct gemm_plan {
    gemm_shape shape;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulAlgo_t candidates[MOST_CANDIDATES];
    int candidate_count; /* 0 if the library refuses the shape */
    bool checked, right; /* by the self-check of its form */
    contest contest;
} gemm_plan;

struct gemm_planner {
    cublasLtHandle_t library;
    notebook *winners; /* NULL without tuning */
    gemm_plan **plans; /* the latest used first */
    int plan_count;
    const gemm_plan *last_run; /* for the self-check */
};

ct_status lt_open(gpu *device, const ct_options *options) {
    gemm_planner *planner = device->gemms = ct_allocate(1, sizeof *planner);
    cublasStatus_t status = cublasLtCreate(&planner->library);
    if (status != CUBLAS_STATUS_SUCCESS) {
        planner->library = NULL;
        return ct_fail(CT_FAILED, "cannot start cuBLASLt: %s", cublasLtGetStatusString(status));
    }
    CT_SCOPED char *name = ct_format("gemm-v2-%s-%zu", device->name, cublasLtGetVersion());
    if (ct_option_bool(options, "tune") && !device->deterministic)
        planner->winners = notebook_open(ct_option_text(options, "tuning_cache"), name);
    return CT_OK;
}

void lt_close(gemm_planner *planner) {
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
    notebook_close(planner->winners);
    free(planner->plans);
    free(planner);
}

/* ---- Planning ---- */

static struct operand operand_of(ct_matrix matrix) {
    int64_t stride = matrix.rows > 1 ? matrix.stride : ct_max(matrix.stride, matrix.columns);
    uintptr_t bits =
        (uintptr_t)matrix.data | (uintptr_t)(stride * ct_dtype_size(matrix.dtype)) | 256;
    return (struct operand){matrix.rows, matrix.columns, stride, matrix.dtype,
                            (uint32_t)(bits & -bits)};
}

static gemm_shape shape_of(const ct_gemm_args *args, bool fast_sums) {
    return (gemm_shape){
        .operands = {operand_of(args->b), operand_of(args->a),
                     operand_of(args->addend.data ? args->addend : args->out),
                     operand_of(args->out)},
        .transpose_a = args->transpose_b,
        .transpose_b = args->transpose_a,
        .has_bias = args->bias.data != NULL,
        .has_addend = args->addend.data != NULL,
        .fast_sums = fast_sums,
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
    bool tuned = planner->winners && !shape->untuned && flops_of(args) >= FLOPS_WORTH_TUNING;
    if (describe(plan) && describe_pointers(plan, args))
        plan->candidate_count = find_candidates(planner, plan, tuned ? MOST_CANDIDATES : 1);
    CT_SCOPED char *key = key_of(shape);
    contest_open(&plan->contest, planner->winners, key, plan->candidate_count);
    return plan;
}

static gemm_plan *find_plan(const gpu *device, const ct_gemm_args *args, bool fast_sums) {
    gemm_planner *planner = device->gemms;
    gemm_shape shape = shape_of(args, fast_sums);
    shape.untuned = device->untuned;
    int i = 0;
    while (i < planner->plan_count && memcmp(&planner->plans[i]->shape, &shape, sizeof shape) != 0)
        i++;
    if (i == planner->plan_count)
        CT_APPEND(planner->plans, planner->plan_count, make_plan(planner, &shape, args));
    gemm_plan *plan = planner->plans[i];
    memmove(planner->plans + 1, planner->plans, i * sizeof plan);
    return planner->plans[0] = plan;
}

/* ---- The self-check. A form is a shape without its extents. ---- */

typedef struct gemm_form {
    gemm_case small;
    ct_dtype a, b;
} gemm_form;

static void check_form(rig *r) {
    const gemm_form *form = r->form;
    gemm_planner *planner = self_check_twin()->gemms;
    planner->last_run = NULL;
    try_gemm(r, form->small, form->a, form->b);
    const gemm_plan *ran = planner->last_run;
    RIG_REQUIRE(r,
                ran && ran->shape.has_bias == form->small.bias &&
                    ran->shape.fast_sums == form->small.forward,
                "cuBLASLt refuses this form at the check's size");
}

static ct_status check_once(gpu *device, gemm_plan *plan, const ct_gemm_args *args) {
    static const char *const addends[] = {"", " with an addend", " added in place"};
    if (plan->checked)
        return CT_OK;
    bool fast = plan->shape.fast_sums;
    addend_kind addend = args->addend.data == args->out.data ? ADD_TO_OUT : OWN_ADDEND;
    gemm_form form = {.a = args->a.dtype, .b = args->b.dtype};
    form.small = (gemm_case){.m = 128,
                             .n = 144,
                             .k = 160,
                             .transpose_a = args->transpose_a,
                             .transpose_b = args->transpose_b,
                             .bias = args->bias.data,
                             .wide = args->out.dtype == CT_F32,
                             .addend = args->addend.data ? addend : NO_ADDEND,
                             .forward = fast,
                             .unscaled = args->bias.data,
                             .may_round_twice = args->out.dtype == CT_BF16 &&
                                                (args->bias.data || args->addend.data)};
    CT_SCOPED char *name = ct_format(
        "cuBLASLt's GEMM of %s%s by %s%s into %s%s%s%s", args->transpose_a ? "transposed " : "",
        ct_dtype_name(form.a), args->transpose_b ? "transposed " : "", ct_dtype_name(form.b),
        ct_dtype_name(args->out.dtype), addends[form.small.addend],
        form.small.bias ? ", with a bias" : "", fast ? ", with fast sums" : "");
    trial what = {.name = name,
                  .replacement = fast              ? "the form with exact sums"
                                 : form.small.bias ? "a separate addition of the bias"
                                                   : "the plain GEMM",
                  .check = check_form,
                  .dtype = is_fp8(form.a) ? CT_BF16 : form.a,
                  .form = &form};
    CT_TRY(self_check(device, what, &plan->right));
    plan->checked = true;
    return CT_OK;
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
static cublasStatus_t run_plan(const gpu *device, cudaStream_t stream, gemm_plan *plan,
                               const ct_gemm_args *args) {
    if (!describe_pointers(plan, args))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    int chosen = contest_begin(&plan->contest, device->gemms->winners, stream);
    cublasStatus_t status = run_candidate(device, stream, plan, chosen, args);
    contest_end(&plan->contest, stream, status == CUBLAS_STATUS_SUCCESS);
    for (int other = 0; other < plan->candidate_count && is_refusal(status); other++)
        status = run_candidate(device, stream, plan, other, args);
    return status;
}

static ct_status try_form(gpu *device, cudaStream_t stream, const ct_gemm_args *args,
                          bool fast_sums, lt_outcome *outcome) {
    gemm_plan *plan = find_plan(device, args, fast_sums);
    *outcome = LT_REFUSED;
    if (!plan->candidate_count)
        return CT_OK;
    /* The twin shares the plans, and must run the form that it is there to test. */
    if (device->checker) {
        CT_TRY(check_once(device, plan, args));
        if (!plan->right) {
            *outcome = LT_WRONG;
            return CT_OK;
        }
    }
    cublasStatus_t status = run_plan(device, stream, plan, args);
    if (is_refusal(status))
        return CT_OK;
    if (status != CUBLAS_STATUS_SUCCESS)
        return ct_fail(CT_FAILED, "GPU %d: GEMM: %s", device->index,
                       cublasLtGetStatusString(status));
    device->gemms->last_run = plan;
    *outcome = LT_DONE;
    return CT_OK;
}

ct_status lt_gemm(gpu *device, cudaStream_t stream, const ct_gemm_args *args, bool forward,
                  lt_outcome *outcome) {
    if (forward && gpu_allows_fast_sums(device, args)) {
        CT_TRY(try_form(device, stream, args, true, outcome));
        if (*outcome == LT_DONE)
            return CT_OK;
    }
    return try_form(device, stream, args, false, outcome);
}
