#include "lib/comm/transfer.h"

const char *transfer_name(ct_transfer_kind kind) {
    static const char *const names[] = {
        [CT_ALL_REDUCE] = "all-reduce",
        [CT_ALL_GATHER] = "all-gather",
        [CT_REDUCE_SCATTER] = "reduce-scatter",
        [CT_BROADCAST] = "broadcast",
        [CT_ALL_TO_ALL] = "all-to-all",
        [CT_SEND] = "send",
        [CT_RECEIVE] = "receive",
    };
    return kind >= CT_ALL_REDUCE && kind <= CT_RECEIVE ? names[kind] : "an unknown transfer";
}

static ct_status check_one(const ct_transfer *transfer, int32_t rank, int32_t size) {
    ct_dtype dtype = transfer->dtype;
    bool reduces = transfer->kind == CT_ALL_REDUCE || transfer->kind == CT_REDUCE_SCATTER;
    bool has_peer = transfer_is_pairwise(transfer) || transfer->kind == CT_BROADCAST;
    if (transfer->kind < CT_ALL_REDUCE || transfer->kind > CT_RECEIVE)
        return ct_fail(CT_FAILED, "its kind is %d", transfer->kind);
    if (transfer->count < 0)
        return ct_fail(CT_FAILED, "its count is %lld", (long long)transfer->count);
    if (reduces && dtype != CT_F32 && dtype != CT_BF16 && dtype != CT_F64 && dtype != CT_I64)
        return ct_fail(CT_FAILED, "%s cannot be reduced", ct_dtype_name(dtype));
    if (reduces && transfer->reduction > CT_MIN)
        return ct_fail(CT_FAILED, "there is no reduction %d", transfer->reduction);
    if (has_peer && (transfer->peer < 0 || transfer->peer >= size))
        return ct_fail(CT_FAILED, "there is no peer %d among %d ranks", transfer->peer, size);
    if (transfer_is_pairwise(transfer) && transfer->peer == rank)
        return ct_fail(CT_FAILED, "a rank cannot be its own peer");
    if (transfer->kind == CT_ALL_TO_ALL && transfer->count % size != 0)
        return ct_fail(CT_FAILED, "%d ranks do not divide %lld elements", size,
                       (long long)transfer->count);
    return CT_OK;
}

ct_status transfer_check(const ct_transfer *transfers, int32_t count, int32_t rank, int32_t size,
                         const char *name) {
    for (int32_t i = 0; i < count; i++) {
        ct_status status = check_one(&transfers[i], rank, size);
        if (transfer_is_pairwise(&transfers[i]) != transfer_is_pairwise(&transfers[0]))
            status = ct_fail(CT_FAILED, "a batch cannot mix collectives with sends and receives");
        if (status != CT_OK)
            return ct_fail_in(status, "%s on %s", transfer_name(transfers[i].kind), name);
    }
    return CT_OK;
}
