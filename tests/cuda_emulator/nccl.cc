/* The communicators of the stand-in for NCCL. EMULATED_NCCL is the version that it reports, and the
 * fault nccl-id leaves it without a network. */
#include "nccl_parts.h"

#include <random>

using emulator::require;
using emulator::variable;

/* ---- What the nccl plugin needs of CUDA, and the device does not ---- */

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

/* An event that was never recorded counts as reached. */
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    cudaEventCreate(event);
    return cudaEventRecord(*event, nullptr);
}

/* ---- The library ---- */

ncclResult_t ncclGetVersion(int *version) {
    *version = variable("EMULATED_NCCL", NCCL_VERSION(2, 28, 9));
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t) { return "an emulated error"; }
const char *ncclGetLastError(ncclComm_t) { return ""; }

/* Ranks meet only if every byte is the same, and the bytes are no text. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    if (emulator::planted("nccl-id"))
        return ncclSystemError;
    std::random_device random;
    for (char &byte : id->internal)
        byte = (char)random();
    id->internal[0] = id->internal[1] = 0;
    emulator::log("nccl id");
    return ncclSuccess;
}

/* ---- Communicators ---- */

void require_ready(const ncclComm *comm) {
    require(comm && !comm->freed, "a communicator is not used after its abort or destruction");
    require(comm->state != ncclInProgress, "a communicator is not used while in progress");
    require(!comm->finalized, "a communicator is not used once it is finalized");
}

static ncclComm *new_communicator(ncclConfig_t config) {
    const ncclConfig_t blank = NCCL_CONFIG_INITIALIZER;
    require(config.magic == blank.magic, "a config starts as NCCL_CONFIG_INITIALIZER");
    require(config.maxCTAs == blank.maxCTAs || config.maxCTAs > 0, "maxCTAs is positive");
    config.blocking = variable("NCCL_COMM_BLOCKING", config.blocking != 0);
    static auto *all = new std::vector<ncclComm *>;
    all->push_back(new ncclComm);
    all->back()->config = config;
    return all->back();
}

static void log_start(const char *how, const ncclComm *comm) {
    int limit = comm->config.maxCTAs;
    emulator::log("nccl %s, %s, %s channels", how, comm->config.blocking ? "blocking" : "polled",
                  limit > 0 ? std::to_string(limit).c_str() : "all");
}

static void join_worker(ncclComm *comm) {
    if (comm->worker.joinable())
        comm->worker.join();
}

/* Work that waits for peers: at once, or on a thread for a non-blocking communicator. */
static ncclResult_t run(ncclComm *comm, std::function<bool()> work) {
    if (comm->config.blocking)
        return work() ? ncclSuccess : ncclInternalError;
    join_worker(comm);
    comm->state = ncclInProgress;
    comm->worker = std::thread([=] { comm->state = work() ? ncclSuccess : ncclInternalError; });
    return ncclInProgress;
}

static std::string digest(const std::string &bytes) {
    return std::to_string(std::hash<std::string>()(bytes));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    require(!getenv("NCCL_COMM_ID"), "NCCL_COMM_ID, which fails across subnets, is not set");
    require(rank >= 0 && rank < ranks, "a rank is within its communicator");
    ncclComm *comm = new_communicator(*config);
    comm->world_rank = comm->mesh.rank = rank;
    comm->mesh.size = ranks;
    comm->mesh.name = digest({id.internal, sizeof id.internal});
    __atomic_store_n(made, comm, __ATOMIC_RELEASE);
    log_start("start", comm);
    return run(comm, [=] { return comm->mesh.connect(); });
}

struct Choice {
    int color, key;
};

/* Learns every rank's choice, and from those the child's place. */
static bool place_child(ncclComm *parent, Choice own, ncclComm *child) {
    Mesh &mesh = parent->mesh;
    std::vector<Choice> choices(mesh.size);
    std::vector<Message> messages;
    for (int peer = 0; peer < mesh.size; peer++) {
        messages.push_back({true, peer, &own, sizeof own, {-1}});
        messages.push_back({false, peer, &choices[peer], sizeof own, {-1}});
    }
    if (!mesh.exchange(messages))
        return false;
    for (int peer = 0; peer < mesh.size && child; peer++)
        if (choices[peer].color == own.color) {
            child->mesh.size++;
            child->mesh.rank += std::pair(choices[peer].key, peer) < std::pair(own.key, mesh.rank);
        }
    return true;
}

static bool is_idle(const ncclComm *comm) {
    return !comm->kernels.valid() ||
           comm->kernels.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *made,
                           ncclConfig_t *config) {
    require_ready(parent);
    require(is_idle(parent), "a communicator has no outstanding work when it is split");
    require(color >= 0 || color == NCCL_SPLIT_NOCOLOR, "a color is not negative");
    std::string name = parent->mesh.name + " " + std::to_string(parent->splits++);
    ncclComm *child = color < 0 ? nullptr : new_communicator(config ? *config : parent->config);
    if (child) {
        if (variable("NCCL_COMM_SPLIT_SHARE_RESOURCES", parent->config.splitShare == 1))
            child->config.maxCTAs = parent->config.maxCTAs;
        child->mesh.name = digest(name + " " + std::to_string(color));
        child->world_rank = parent->world_rank;
        child->number = parent->splits;
        parent->forming = child;
        log_start("split", child);
    }
    *made = nullptr;
    return run(parent, [=] {
        bool formed = place_child(parent, {color, key}, child) && (!child || child->mesh.connect());
        parent->forming = nullptr;
        if (formed)
            __atomic_store_n(made, child, __ATOMIC_RELEASE);
        return formed;
    });
}

/* A non-blocking group call stays in progress until the second poll, so that a caller who does not
 * wait for it is always caught. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    require(comm && !comm->freed, "a communicator is not polled after its abort or destruction");
    if (comm->launch && ++comm->polls == 2) {
        std::exchange(comm->launch, nullptr)();
        comm->state = ncclSuccess;
    }
    *state = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int *count) {
    require_ready(comm);
    *count = comm->mesh.size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) {
    require_ready(comm);
    *rank = comm->mesh.rank;
    return ncclSuccess;
}

static bool await_kernels(ncclComm *comm) {
    if (comm->kernels.valid())
        comm->kernels.wait();
    return !comm->mesh.aborted;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    require_ready(comm);
    comm->finalized = true;
    return run(comm, [=] { return await_kernels(comm); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    require(!comm->freed.exchange(true), "a communicator is freed once");
    require(comm->finalized && comm->state == ncclSuccess,
            "a communicator is finalized before it is destroyed, or else aborted");
    join_worker(comm);
    comm->mesh.close();
    return ncclSuccess;
}

/* Like NCCL's, it waits for the kernels, which may be queued behind another communicator's. The
 * sockets stay open, since a blocking call may still be on its way out. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    require(!comm->freed.exchange(true), "a communicator is freed once");
    comm->mesh.aborted = true;
    if (ncclComm *child = comm->forming)
        child->mesh.aborted = true;
    join_worker(comm);
    await_kernels(comm);
    return ncclSuccess;
}
