/* A stand-in for NCCL, between processes on one host. It keeps to the manual where NCCL itself may
 * be lenient, and ends the process when a caller does not. It says nothing about NCCL's speed,
 * memory or networks. */
#ifndef CUDA_EMULATOR_NCCL_PARTS_H
#define CUDA_EMULATOR_NCCL_PARTS_H

#include "cuda_runtime.h"

#include <nccl.h>

#include <atomic>
#include <future>
#include <string>
#include <thread>
#include <utility>
#include <vector>

/* What both ends of a message must agree on. */
struct Label {
    int64_t kind, count, type, reduction, root;
};

struct Message {
    bool outgoing;
    int peer;
    void *data;
    size_t bytes;
    Label label;
};

/* A socket between every two ranks. A lost peer is no error: as on NVLink, the others wait for it
 * until they are aborted. Only then do these return false. */
struct Mesh {
    int rank = 0, size = 0;
    std::string name;
    std::vector<int> sockets;
    std::atomic<bool> aborted{false};

    bool connect();
    /* The messages advance together; those of one peer and direction go in order. */
    bool exchange(const std::vector<Message> &messages);
    void close();
};

struct ncclComm {
    Mesh mesh;
    ncclConfig_t config;
    int world_rank = 0, number = 0; /* the world is 0, and its splits count from 1 */
    int splits = 0;
    std::atomic<ncclComm *> forming{nullptr}; /* the child of a split in progress */
    bool finalized = false;
    std::atomic<bool> freed{false}; /* the memory stays, to catch a later use */
    std::atomic<ncclResult_t> state{ncclSuccess};
    std::thread worker;               /* of a non-blocking start, split or finalize */
    std::function<void()> launch;     /* of a non-blocking group call, until the second poll */
    int polls = 0;                    /* since that call */
    std::shared_future<void> kernels; /* ready when all that were launched have ended */
};

/* Ends the process unless the communicator may be used now. */
void require_ready(const ncclComm *comm);

#endif
