/* The device suite: every kernel against float64, and what streams and events promise. */
#include "conformance/device_rig.h"

static void in_every_form(rig *r, rig_check check) {
    for (int bf16 = 0; bf16 < 2; bf16++)
        for (r->layout = RIG_DENSE; r->layout <= RIG_UNALIGNED && r->status == CT_OK; r->layout++) {
            r->dtype = bf16 ? CT_BF16 : CT_F32;
            check(r);
        }
}

static void expect_same_bits(rig *r, const char *name, rig_check check) {
    uint64_t digests[2];
    r->dtype = CT_BF16;
    for (int run = 0; run < 2; run++) {
        r->random = r->digest = 0;
        check(r);
        digests[run] = r->digest;
    }
    rig_next(r, "%s", name);
    RIG_REQUIRE(r, digests[0] == digests[1], "two runs gave different bits");
}

/* The kernels that sum, and so could depend on an order. */
static void check_determinism(rig *r) {
    static const struct {
        const char *name;
        rig_check check;
    } kernels[] = {{"gemm", check_gemm},
                   {"column_sum", check_column_sum},
                   {"embed", check_embed},
                   {"norm_backward", check_norm_backward},
                   {"attention", check_attention},
                   {"loss", check_loss},
                   {"sum_squares", check_sum_squares},
                   {"sum_squares_many", check_sum_squares_many}};
    for (int i = 0; i < CT_COUNT(kernels); i++)
        expect_same_bits(r, kernels[i].name, kernels[i].check);
}

/* These must, even on a device that was not asked to be deterministic. */
static void check_experts_bits(rig *r) {
    expect_same_bits(r, "route", check_route);
    expect_same_bits(r, "experts", check_experts);
}

static void check_delta_bits(rig *r) { expect_same_bits(r, "delta", check_delta); }

static ct_status run_determinism(const conformance_subject *subject) {
    return rig_run(subject, true, check_determinism);
}

#define ONCE(name)                                                    \
    static ct_status run_##name(const conformance_subject *subject) { \
        return rig_run(subject, false, check_##name);                 \
    }
#define EVERY_FORM(name)                                                       \
    static void check_every_##name(rig *r) { in_every_form(r, check_##name); } \
    ONCE(every_##name)

ONCE(memory)
ONCE(stream_order)
ONCE(side_streams)
ONCE(events)
ONCE(kernel_order)
ONCE(side_failure)
ONCE(compute_failure)
EVERY_FORM(gemm)
EVERY_FORM(skinny_gemm)
EVERY_FORM(quantize)
EVERY_FORM(fp8_gemm)
EVERY_FORM(combine)
EVERY_FORM(column_sum)
EVERY_FORM(embed)
EVERY_FORM(gather)
EVERY_FORM(norm)
EVERY_FORM(norm_backward)
EVERY_FORM(rope)
EVERY_FORM(swiglu)
EVERY_FORM(attention)
EVERY_FORM(attention_in_parts)
ONCE(attention_differences)
EVERY_FORM(loss)
ONCE(huge_logits)
EVERY_FORM(sum_squares)
EVERY_FORM(adamw)
EVERY_FORM(sum_squares_many)
EVERY_FORM(adamw_many)
EVERY_FORM(largest)
EVERY_FORM(epilogues)
EVERY_FORM(unpack_nf4)
EVERY_FORM(row_loss)
ONCE(row_loss_bits)
EVERY_FORM(blend)
ONCE(blend_rounding)
EVERY_FORM(route)
EVERY_FORM(experts)
ONCE(experts_bits)
EVERY_FORM(centered_norm)
EVERY_FORM(partial_rope)
EVERY_FORM(gate)
EVERY_FORM(delta)
ONCE(delta_bits)
ONCE(stochastic_rounding)
ONCE(accumulation)

#define IF_OFFERED(slot, name)                                                     \
    static ct_status run_##name##_if_offered(const conformance_subject *subject) { \
        const ct_device_ops *ops = subject->plugin->ops;                           \
        if (!CT_HAS(ops, slot) || !ops->slot)                                      \
            return ct_fail(CONFORMANCE_NOT_APPLICABLE,                             \
                           "the device lacks the optional slot " #slot);           \
        return run_##name(subject);                                                \
    }

IF_OFFERED(unpack_nf4, every_unpack_nf4)
IF_OFFERED(row_loss, every_row_loss)
IF_OFFERED(row_loss, row_loss_bits)
IF_OFFERED(blend, every_blend)
IF_OFFERED(blend, blend_rounding)
IF_OFFERED(route, every_route)
IF_OFFERED(experts, every_experts)
IF_OFFERED(experts, experts_bits)
IF_OFFERED(centered_norm, every_centered_norm)
IF_OFFERED(partial_rope, every_partial_rope)
IF_OFFERED(gate, every_gate)
IF_OFFERED(delta, every_delta)
IF_OFFERED(delta, delta_bits)

const conformance_case conformance_device[] = {
    {"memory", run_memory},
    {"order on a stream", run_stream_order},
    {"side streams advance by themselves", run_side_streams},
    {"events", run_events},
    {"events order kernels on different streams", run_kernel_order},
    {"a failure on a side stream", run_side_failure},
    {"a failure on the compute stream", run_compute_failure},
    {"gemm", run_every_gemm},
    {"gemm of low rank", run_every_skinny_gemm},
    {"quantize", run_every_quantize},
    {"FP8 gemm", run_every_fp8_gemm},
    {"combine", run_every_combine},
    {"column_sum", run_every_column_sum},
    {"embed and its gradient", run_every_embed},
    {"embed on rows of activations", run_every_gather},
    {"norm", run_every_norm},
    {"norm's gradient", run_every_norm_backward},
    {"rope", run_every_rope},
    {"swiglu and its gradient", run_every_swiglu},
    {"attention and its gradient", run_every_attention},
    {"attention over keys in parts", run_every_attention_in_parts},
    {"attention's gradient by finite differences", run_attention_differences},
    {"loss", run_every_loss},
    {"more than 2^31 logits", run_huge_logits},
    {"sum_squares", run_every_sum_squares},
    {"adamw", run_every_adamw},
    {"sum_squares of many tensors", run_every_sum_squares_many},
    {"adamw on many tensors", run_every_adamw_many},
    {"the largest magnitude, alone and from its producers", run_every_largest},
    {"GEMMs with an epilogue", run_every_epilogues},
    {"unpack_nf4", run_every_unpack_nf4_if_offered},
    {"row_loss", run_every_row_loss_if_offered},
    {"row_loss gives the same bits on every run", run_row_loss_bits_if_offered},
    {"blend", run_every_blend_if_offered},
    {"blend's stochastic rounding", run_blend_rounding_if_offered},
    {"route and its gradient", run_every_route_if_offered},
    {"experts and their gradients", run_every_experts_if_offered},
    {"route and experts give the same bits on every run", run_experts_bits_if_offered},
    {"centered_norm and its gradient", run_every_centered_norm_if_offered},
    {"partial_rope", run_every_partial_rope_if_offered},
    {"gate and its gradients", run_every_gate_if_offered},
    {"delta and its gradients", run_every_delta_if_offered},
    {"delta gives the same bits on every run", run_delta_bits_if_offered},
    {"stochastic rounding", run_stochastic_rounding},
    {"1,024 small gradients", run_accumulation},
    {"the same bits on every run", run_determinism},
    {0},
};
