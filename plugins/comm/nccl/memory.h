/* How much of the GPU's memory NCCL will take. */
#ifndef PLUGINS_COMM_NCCL_MEMORY_H
#define PLUGINS_COMM_NCCL_MEMORY_H

#include <ctrain/comm.h>

/* The world's limit. NCCL keeps buffers for every channel to every rank that it has ever sent to or
 * received from, and a save or a load can pair a rank with all the others. */
enum { WORLD_CHANNELS = 1 };

/* What connects a GPU to its nearest peers, at best. */
typedef enum nccl_link { LINK_SHARED_GPU, LINK_NETWORK, LINK_PCIE, LINK_NVLINK } nccl_link;

typedef struct nccl_memory {
    nccl_link link;
    int32_t local_ranks;
    int multicast_channels;           /* 0 on a card that cannot sum inside an NVLink switch */
    int64_t group_override;           /* or -1 */
    int64_t free_before, start_bytes; /* free before NCCL started, and what starting took */
} nccl_memory;

/* Before and after making the world's communicator. */
ct_status nccl_memory_before(nccl_memory *memory, const ct_options *settings,
                             const ct_comm_setup *setup, int device);
ct_status nccl_memory_after(nccl_memory *memory);

int64_t nccl_world_bytes(const nccl_memory *memory);
int64_t nccl_group_bytes(const nccl_memory *memory, int32_t ranks);

#endif
