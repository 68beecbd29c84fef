/* The transfers of the stand-in for NCCL. A group call becomes one kernel on its stream. */
#include "nccl_parts.h"

using emulator::require;

namespace {

enum Kind { SEND, RECEIVE, BROADCAST, ALL_GATHER, REDUCE, ALL_REDUCE, REDUCE_SCATTER };

struct Call {
    Kind kind;
    const void *from;
    void *to;
    size_t count; /* a rank's share, in an all-gather or a reduce-scatter */
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int peer; /* or the root */
};

/* The group call that this thread has open. */
thread_local struct {
    int depth;
    ncclComm *comm;
    cudaStream_t stream;
    std::vector<Call> calls;
} group;

} // namespace

static size_t bytes_of(const Call &call) {
    ncclDataType_t type = call.type;
    require(type == ncclUint8 || type == ncclBfloat16 || type == ncclFloat32 ||
                type == ncclFloat64 || type == ncclInt64,
            "the stand-in knows the data type");
    return call.count * (type == ncclUint8      ? 1
                         : type == ncclBfloat16 ? 2
                         : type == ncclFloat32  ? 4
                                                : 8);
}

/* `terms` is [ranks, count]. Each partial result is rounded to T, as in a ring. */
template <class T, class Wide = T>
static void fold(const Call &call, const void *terms, int ranks) {
    for (size_t i = 0; i < call.count; i++) {
        T total = ((const T *)terms)[i];
        for (int rank = 1; rank < ranks; rank++) {
            Wide a = total, b = ((const T *)terms)[rank * call.count + i];
            total = call.reduction == ncclSum   ? a + b
                    : call.reduction == ncclMax ? max(a, b)
                                                : min(a, b);
        }
        ((T *)call.to)[i] = total;
    }
}

static void reduce(const Call &call, const void *terms, int ranks) {
    if (call.type == ncclBfloat16)
        fold<__nv_bfloat16, float>(call, terms, ranks);
    else if (call.type == ncclFloat32)
        fold<float>(call, terms, ranks);
    else if (call.type == ncclFloat64)
        fold<double>(call, terms, ranks);
    else if (call.type == ncclInt64)
        fold<int64_t>(call, terms, ranks);
    else
        fold<uint8_t>(call, terms, ranks);
}

/* Every rank sends its part straight to each rank that needs it. */
static void run_collective(Mesh &mesh, const Call &call) {
    size_t bytes = bytes_of(call);
    Label label = {call.kind, (int64_t)call.count, call.type, call.reduction, call.peer};
    bool gives = call.kind != BROADCAST || call.peer == mesh.rank;
    bool takes = call.kind != REDUCE || call.peer == mesh.rank;
    std::vector<char> parts(bytes * (call.kind == BROADCAST ? 1 : mesh.size));
    std::vector<Message> messages;
    for (int peer = 0; peer < mesh.size; peer++) {
        char *part = (char *)call.from + (call.kind == REDUCE_SCATTER ? peer * bytes : 0);
        char *place = parts.data() + (call.kind == BROADCAST ? 0 : peer * bytes);
        if (gives && (call.kind != REDUCE || peer == call.peer))
            messages.push_back({true, peer, part, bytes, label});
        if (takes && (call.kind != BROADCAST || peer == call.peer))
            messages.push_back({false, peer, place, bytes, label});
    }
    if (!mesh.exchange(messages) || !takes)
        return;
    if (call.kind >= REDUCE)
        reduce(call, parts.data(), mesh.size);
    else
        memcpy(call.to, parts.data(), parts.size());
}

/* NCCL promises no order among a group's collectives, so they run backwards here. */
static void run_kernel(Mesh &mesh, const std::vector<Call> &calls) {
    for (auto call = calls.rbegin(); call != calls.rend(); call++)
        if (call->kind > RECEIVE)
            run_collective(mesh, *call);
    std::vector<Message> messages;
    for (const Call &call : calls)
        if (call.kind <= RECEIVE)
            messages.push_back({call.kind == SEND,
                                call.peer,
                                call.kind == SEND ? (void *)call.from : call.to,
                                bytes_of(call),
                                {SEND, (int64_t)call.count, call.type}});
    mesh.exchange(messages);
}

/* A kernel waits until the last on its communicator has ended, and with NCCL_LAUNCH_ORDER_IMPLICIT
 * until the last on any has started. */
static void launch(ncclComm *comm, cudaStream_t stream, const std::vector<Call> &calls) {
    static std::shared_future<void> last_started;
    const char *ordered = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    auto started = std::make_shared<std::promise<void>>();
    auto ended = std::make_shared<std::promise<void>>();
    std::vector<std::shared_future<void>> awaited = {
        std::exchange(comm->kernels, ended->get_future())};
    if (ordered && atoi(ordered))
        awaited.push_back(std::exchange(last_started, started->get_future()));
    bool gathers = calls[0].kind == ALL_GATHER;
    emulator::log("rank %d, group %d: %s", comm->world_rank, comm->number,
                  gathers ? "gather" : "other");
    emulator::enqueue(stream, [=] {
        for (const auto &earlier : awaited)
            if (earlier.valid())
                earlier.wait();
        started->set_value();
        run_kernel(comm->mesh, calls);
        ended->set_value();
    });
}

ncclResult_t ncclGroupStart() {
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    require(group.depth > 0, "ncclGroupEnd follows ncclGroupStart");
    if (--group.depth || group.calls.empty())
        return ncclSuccess;
    auto work = std::bind(launch, group.comm, group.stream, std::exchange(group.calls, {}));
    if (group.comm->config.blocking) {
        work();
        return ncclSuccess;
    }
    group.comm->launch = work;
    group.comm->polls = 0;
    return group.comm->state = ncclInProgress;
}

/* The buffers are apart, or in place as the manual defines it for the collective. */
static bool buffers_are_allowed(const Call &call, const Mesh &mesh) {
    uintptr_t from = (uintptr_t)call.from, to = (uintptr_t)call.to, bytes = bytes_of(call);
    if (call.kind <= RECEIVE || (call.kind == REDUCE && call.peer != mesh.rank))
        return true;
    bool gathers = call.kind == ALL_GATHER, scatters = call.kind == REDUCE_SCATTER;
    return from + bytes * (scatters ? mesh.size : 1) <= to ||
           to + bytes * (gathers ? mesh.size : 1) <= from ||
           from + (scatters ? mesh.rank * bytes : 0) == to + (gathers ? mesh.rank * bytes : 0);
}

static ncclResult_t add(const Call &call, ncclComm *comm, cudaStream_t stream) {
    require_ready(comm);
    require(call.peer >= 0 && call.peer < comm->mesh.size, "a peer is within its communicator");
    require(buffers_are_allowed(call, comm->mesh), "a collective is in place, or not at all");
    require(group.calls.empty() || (group.comm == comm && group.stream == stream),
            "the stand-in takes one communicator and stream in a group call");
    ncclGroupStart();
    group.comm = comm;
    group.stream = stream;
    group.calls.push_back(call);
    return ncclGroupEnd();
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return add({SEND, from, nullptr, count, type, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return add({RECEIVE, nullptr, to, count, type, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    return add({BROADCAST, from, to, count, type, ncclSum, root}, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return add({ALL_GATHER, from, to, count, type}, comm, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
    return add({REDUCE, from, to, count, type, reduction, root}, comm, stream);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
    return add({ALL_REDUCE, from, to, count, type, reduction}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
    return add({REDUCE_SCATTER, from, to, count, type, reduction}, comm, stream);
}
