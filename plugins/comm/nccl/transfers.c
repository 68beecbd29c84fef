/* Transfers as NCCL calls. What is not reduced travels as bytes. */
#include "plugins/comm/nccl/job.h"

typedef struct call {
    const nccl_group *group;
    cudaStream_t stream;
    const ct_transfer *transfer;
    size_t width;
} call;

static ncclDataType_t data_type(ct_dtype dtype) {
    return dtype == CT_F32    ? ncclFloat32
           : dtype == CT_BF16 ? ncclBfloat16
           : dtype == CT_F64  ? ncclFloat64
                              : ncclInt64;
}

static ncclRedOp_t operation(ct_reduction reduction) {
    return reduction == CT_SUM ? ncclSum : reduction == CT_MAX ? ncclMax : ncclMin;
}

static bool succeeded(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
}

/* What concerns one rank's share, where NCCL has no call for the whole. */
static ncclResult_t issue_share(const call *self, int rank) {
    const ct_transfer *whole = self->transfer;
    ncclComm_t communicator = self->group->communicator;
    ct_range share = ct_share(whole->count, self->group->size, rank);
    size_t count = (size_t)share.count, bytes = count * self->width;
    if (count == 0)
        return ncclSuccess;
    if (whole->kind == CT_REDUCE_SCATTER)
        return ncclReduce(ct_element(whole->from, whole->dtype, share.first), whole->to, count,
                          data_type(whole->dtype), operation(whole->reduction), rank, communicator,
                          self->stream);
    void *place = ct_element(whole->to, whole->dtype, share.first);
    if (whole->kind == CT_ALL_GATHER)
        return ncclBroadcast(rank == self->group->rank ? whole->from : place, place, bytes,
                             ncclUint8, rank, communicator, self->stream);
    ncclResult_t result = ncclSend(ct_element(whole->from, whole->dtype, share.first), bytes,
                                   ncclUint8, rank, communicator, self->stream);
    return !succeeded(result) ? result
                              : ncclRecv(place, bytes, ncclUint8, rank, communicator, self->stream);
}

static ncclResult_t issue(const call *self) {
    const ct_transfer *one = self->transfer;
    ncclComm_t communicator = self->group->communicator;
    size_t count = (size_t)one->count, size = (size_t)self->group->size,
           bytes = count * self->width;
    if (count == 0)
        return ncclSuccess;
    if (one->kind == CT_SEND)
        return ncclSend(one->from, bytes, ncclUint8, one->peer, communicator, self->stream);
    if (one->kind == CT_RECEIVE)
        return ncclRecv(one->to, bytes, ncclUint8, one->peer, communicator, self->stream);
    if (one->kind == CT_BROADCAST)
        return ncclBroadcast(one->peer == self->group->rank ? one->from : one->to, one->to, bytes,
                             ncclUint8, one->peer, communicator, self->stream);
    if (one->kind == CT_ALL_REDUCE)
        return ncclAllReduce(one->from, one->to, count, data_type(one->dtype),
                             operation(one->reduction), communicator, self->stream);
    if (one->kind == CT_ALL_GATHER && count % size == 0)
        return ncclAllGather(one->from, one->to, bytes / size, ncclUint8, communicator,
                             self->stream);
    if (one->kind == CT_REDUCE_SCATTER && count % size == 0)
        return ncclReduceScatter(one->from, one->to, count / size, data_type(one->dtype),
                                 operation(one->reduction), communicator, self->stream);
    ncclResult_t result = ncclSuccess;
    for (int rank = 0; rank < self->group->size && succeeded(result); rank++)
        result = issue_share(self, rank);
    return result;
}

/* The addresses that a collective reads or writes on this rank. */
static ct_range extent(const nccl_group *group, const ct_transfer *one, bool written) {
    const void *start = written ? one->to : one->from;
    int64_t count = one->kind == (written ? CT_REDUCE_SCATTER : CT_ALL_GATHER)
                        ? ct_share(one->count, group->size, group->rank).count
                        : one->count;
    return (ct_range){(intptr_t)start, start ? count * ct_dtype_size(one->dtype) : 0};
}

static bool touches_output(const nccl_group *group, const ct_transfer *one, const ct_transfer *of) {
    ct_range output = extent(group, of, true);
    return ct_range_overlap(extent(group, one, false), output).count > 0 ||
           ct_range_overlap(extent(group, one, true), output).count > 0;
}

/* NCCL runs the members of a group call in any order. This counts the leading transfers that allow
 * it: sends and receives, or collectives of one kind of which none touches another's output. */
static int32_t count_independent(const nccl_group *group, const ct_transfer *transfers,
                                 int32_t count) {
    for (int32_t next = 1; next < count && !transfer_is_pairwise(transfers); next++)
        for (int32_t earlier = 0; earlier < next; earlier++)
            if (transfers[next].kind != transfers[earlier].kind ||
                touches_output(group, &transfers[next], &transfers[earlier]) ||
                touches_output(group, &transfers[earlier], &transfers[next]))
                return next;
    return count;
}

static ct_status issue_together(nccl_job *job, nccl_group *group, cudaStream_t stream,
                                const ct_transfer *transfers, int32_t count) {
    const char *what = transfer_name(transfers->kind);
    CT_TRY(nccl_lock(job));
    ncclResult_t result = ncclGroupStart();
    for (const ct_transfer *one = transfers; one < transfers + count && succeeded(result); one++)
        result = issue(&(call){group, stream, one, (size_t)ct_dtype_size(one->dtype)});
    ncclResult_t ended = ncclGroupEnd();
    nccl_unlock(job);
    CT_TRY(nccl_check(result, what));
    CT_TRY(nccl_check(ended, what));
    /* Until then its kernel is not on the stream, and later work could overtake it. */
    return ended == ncclInProgress ? nccl_settle(job, group, what, watch_timeout(job->watch))
                                   : CT_OK;
}

ct_status nccl_transfer(nccl_job *job, nccl_group *group, cudaStream_t stream,
                        const ct_transfer *transfers, int32_t count) {
    const char *what = transfer_name(transfers->kind);
    nccl_flight *flight;
    CT_TRY(nccl_flight_take(job, &flight));
    flight->wait = (watch_wait){job->watch, what, group->name, watch_timeout(job->watch)};
    ct_status status = nccl_check_cuda(cudaEventRecord(flight->begun, stream), what);
    for (int32_t done = 0, together; done < count && status == CT_OK; done += together) {
        together = count_independent(group, transfers + done, count - done);
        status = issue_together(job, group, stream, transfers + done, together);
    }
    if (status == CT_OK)
        status = nccl_check_cuda(cudaEventRecord(flight->ended, stream), what);
    nccl_flight_launch(job, group, flight);
    return status;
}
