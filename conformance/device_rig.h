/* What the device suite's checks share: an open device, and matrices on it that are mirrored in
 * float64 on the host. A rig keeps its first failure and then does nothing, so a check reads
 * straight through. */
#ifndef CONFORMANCE_DEVICE_RIG_H
#define CONFORMANCE_DEVICE_RIG_H

#include "conformance/suite.h"

#include <ctrain/device.h>

typedef enum rig_layout {
    RIG_DENSE,    /* aligned, with no gaps */
    RIG_STRIDED,  /* aligned, with gaps between rows */
    RIG_UNALIGNED /* one element past an aligned address, with an odd gap */
} rig_layout;

/* Its gaps and both ends are filled with NaN, to catch a kernel that reads or writes them. */
typedef struct tensor {
    ct_matrix matrix;
    double *values; /* host, [rows, columns] with no gaps: what was last uploaded */
    void *memory;
    int64_t bytes, offset;
} tensor;

typedef struct rig {
    ct_device *device;
    ct_stream *stream;
    const ct_device_info *info;
    ct_dtype dtype; /* of the activations */
    rig_layout layout;
    const void *form; /* for a check that tests one form of a kernel: which */
    ct_status status;
    char label[160], message[600];
    uint64_t random, digest; /* the digest covers all that was read back */
    tensor **tensors;
    void **blocks;
    int tensor_count, block_count;
} rig;

typedef void (*rig_check)(rig *r);

/* Opens the device, runs `body`, and closes it. Skips where there is no such hardware. */
ct_status rig_run(const conformance_subject *subject, bool deterministic, rig_check body);
/* The same on a device that is open. The rig has `device`, and perhaps `dtype`, `layout` and
 * `form`. */
ct_status rig_run_on(rig r, rig_check body);
/* Frees all tensors and host blocks, and names what comes next. False once the rig has failed. */
bool rig_next(rig *r, const char *format, ...) CT_PRINTF(2, 3);

#define RIG_DO(r, call) ((r)->status == CT_OK ? rig_keep(r, call) : (void)0)
#define RIG_REQUIRE(r, condition, ...) \
    RIG_DO(r, (condition) ? CT_OK : ct_fail(CT_FAILED, __VA_ARGS__))
/* RIG_KERNEL(r, rope, ct_rope_args, .x = ...) */
#define RIG_KERNEL(r, kernel, type, ...) \
    RIG_DO(r, ct_##kernel((r)->stream, CT_ARGS(type, __VA_ARGS__)))
void rig_keep(rig *r, ct_status status);

double rig_uniform(rig *r);                 /* in [-1, 1) */
int64_t rig_below(rig *r, int64_t limit);   /* in [0, limit) */
double *rig_doubles(rig *r, int64_t count); /* zeros on the host, until rig_next */
/* To the nearest value of the type; FP8 saturates. */
double rig_round(double value, ct_dtype dtype);

/* Random in [-spread, spread); with a spread of NAN, for a kernel to fill. */
tensor *rig_tensor(rig *r, int64_t rows, int64_t columns, ct_dtype dtype, double spread);
tensor *rig_vector(rig *r, int64_t count, ct_dtype dtype, double spread);
/* Rounds `values` to the type, and sends them. */
void rig_upload(rig *r, tensor *t);
/* What the device holds, shaped like `values`. */
double *rig_read(rig *r, const tensor *t);

/* Each element must be within the type's own rounding of `expected`, plus `tolerance` times the
 * largest expected magnitude. A few elements may all have cancelled, so for them that is at least
 * 1, the order of the suite's inputs. */
void rig_expect(rig *r, const char *name, const tensor *t, const double *expected,
                double tolerance);
/* The same with an absolute tolerance. */
void rig_expect_within(rig *r, const char *name, const tensor *t, const double *expected,
                       double slack);
/* An optimizer's state must be its `values`; in BF16 it may have gone to either neighbour. */
void rig_expect_state(rig *r, const char *name, const tensor *t);
/* `largest` must be the largest magnitude in `written`. */
void rig_expect_largest(rig *r, const tensor *largest, const tensor *written);
double rig_largest(const double *values, int64_t count);

static inline int64_t count_of(const tensor *t) { return t->matrix.rows * t->matrix.columns; }
static inline ct_matrix matrix_or_none(const tensor *t) { return t ? t->matrix : (ct_matrix){0}; }

/* A few fp32 operations; a long fp32 sum, or a fast exponential. */
#define TIGHT 1e-6
#define SUMMED 1e-5

/* Run for each type and layout. */
void check_gemm(rig *r), check_fp8_gemm(rig *r), check_quantize(rig *r), check_combine(rig *r),
    check_column_sum(rig *r), check_embed(rig *r), check_norm(rig *r), check_norm_backward(rig *r),
    check_rope(rig *r), check_swiglu(rig *r), check_attention(rig *r),
    check_attention_in_parts(rig *r), check_loss(rig *r), check_sum_squares(rig *r),
    check_adamw(rig *r), check_unpack_nf4(rig *r), check_gather(rig *r), check_skinny_gemm(rig *r),
    check_row_loss(rig *r), check_blend(rig *r), check_route(rig *r), check_experts(rig *r),
    check_centered_norm(rig *r), check_partial_rope(rig *r), check_gate(rig *r),
    check_delta(rig *r);

/* The optional slots, against the plain ones that they stand for. */
void check_sum_squares_many(rig *r), check_adamw_many(rig *r), check_largest(rig *r),
    check_epilogues(rig *r);

/* One GEMM, which is FP8 if its operands are not of the rig's type. */
typedef enum addend_kind { NO_ADDEND, OWN_ADDEND, ADD_TO_OUT } addend_kind;
typedef struct gemm_case {
    int64_t m, n, k;
    bool transpose_a, transpose_b, bias, wide; /* wide: out is F32 */
    addend_kind addend;
    bool forward;  /* through ct_forward_gemm */
    bool unscaled; /* `scale` is 1; otherwise that is left to chance */
    /* The product may be rounded to BF16 before the rest is added. That is harmless in training, so
     * a device's check of itself allows it; the suite does not. */
    bool may_round_twice;
    /* These have only their elements' alignment, as a slice of columns may, whatever the layout. */
    bool sliced_a, sliced_b, sliced_out;
} gemm_case;
void try_gemm(rig *r, gemm_case c, ct_dtype a_dtype, ct_dtype b_dtype);

/* One GEMM with an epilogue. `columns` is SwiGLU's width, or else the GEMM's. */
typedef struct epilogue_case {
    ct_epilogue_kind kind;
    int64_t rows, columns, terms, head_size;
    bool fp8, bias;
    bool extras; /* RoPE leaves the last head alone; SwiGLU gives `largest`, or `activated` */
} epilogue_case;
void try_epilogue(rig *r, epilogue_case c);

/* The gated delta rule, forward and backward. */
typedef struct delta_case {
    int64_t rows;
    ct_delta_shape shape;
    ct_range runs[4]; /* up to the first that is empty */
    double log_rate;  /* a_log is within 1 of this */
    bool frozen;
    bool in_parts; /* the first run, of 3 rows or more, is also tried with a `state` */
} delta_case;
void try_delta(rig *r, const delta_case *c);

/* Run once. */
void check_attention_differences(rig *r), check_accumulation(rig *r),
    check_stochastic_rounding(rig *r), check_huge_logits(rig *r), check_memory(rig *r),
    check_stream_order(rig *r), check_side_streams(rig *r), check_events(rig *r),
    check_kernel_order(rig *r), check_side_failure(rig *r), check_compute_failure(rig *r),
    check_row_loss_bits(rig *r), check_blend_rounding(rig *r);

#endif
