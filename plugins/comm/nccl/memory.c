/* NCCL allocates when a group first needs a connection, which is after the run has taken its own
 * memory. So this is an estimate, from the source of NCCL 2.28 with its default settings. It has
 * not been compared with a GPU. */
#include "plugins/comm/nccl/job.h"

enum {
    MIB = 1 << 20,
    /* A channel has three small tables, and the driver rounds each up to 2 MiB. */
    CHANNEL_BYTES = 6 * MIB,
    /* For each channel and local rank, a switch's sums need 1 MiB in each direction. */
    MULTICAST_BYTES = 2 * MIB,
};

/* `peer_bytes` is for one channel, to and from one peer. The three protocols' buffers come to
 * 9.2 MiB, rounded to 10. Within a host the receiver has them and the sender 2 MiB of flags; with
 * GPUDirect RDMA both ends have them; over sockets, as on a shared GPU, they are in host memory.
 *
 * NCCL searches the machine for its channels, so these counts are typical and no bound. Over NVLink
 * it takes two for each link, 24 for an A100, and for sends rounds that up to a power of two. */
static const struct {
    int64_t collective_channels, send_channels, peer_bytes;
} links[] = {
    [LINK_SHARED_GPU] = {.collective_channels = 2, .send_channels = 2},
    [LINK_NETWORK] = {.collective_channels = 4, .send_channels = 2, .peer_bytes = 20L * MIB},
    [LINK_PCIE] = {.collective_channels = 4, .send_channels = 4, .peer_bytes = 12L * MIB},
    [LINK_NVLINK] = {.collective_channels = 24, .send_channels = 32, .peer_bytes = 12L * MIB},
};

static nccl_link best_link(const ct_comm_setup *setup, const struct cudaDeviceProp *card) {
    if (setup->share_device)
        return LINK_SHARED_GPU;
    if (setup->local_ranks == 1)
        return LINK_NETWORK;
    /* The data centre's chips: sm_80, sm_90, and sm_100 to sm_103. */
    bool nvlink = card->major == 9 || card->major == 10 || (card->major == 8 && card->minor == 0);
    return nvlink ? LINK_NVLINK : LINK_PCIE;
}

static ct_status read_free_bytes(int64_t *bytes) {
    size_t free_bytes = 0, all_bytes = 0;
    CT_TRY(nccl_check_cuda(cudaMemGetInfo(&free_bytes, &all_bytes), "reading the free memory"));
    *bytes = (int64_t)free_bytes;
    return CT_OK;
}

ct_status nccl_memory_before(nccl_memory *memory, const ct_options *settings,
                             const ct_comm_setup *setup, int device) {
    struct cudaDeviceProp card;
    CT_TRY(nccl_check_cuda(cudaGetDeviceProperties(&card, device), "reading the card"));
    bool overridden = ct_option_given(settings, "group_memory");
    *memory = (nccl_memory){
        .link = best_link(setup, &card),
        .local_ranks = setup->local_ranks,
        .group_override = overridden ? ct_option_int(settings, "group_memory") : -1,
    };
    if (memory->link == LINK_NVLINK && card.major >= 9)
        memory->multicast_channels = card.major == 9 ? 16 : 32;
    return read_free_bytes(&memory->free_before);
}

/* Starting also loads NCCL's kernels, whose size only a measurement gives. On a shared GPU that
 * would count the other ranks' allocations too. */
ct_status nccl_memory_after(nccl_memory *memory) {
    int64_t free_now;
    CT_TRY(read_free_bytes(&free_now));
    if (memory->link != LINK_SHARED_GPU)
        memory->start_bytes = ct_max(0, memory->free_before - free_now);
    return CT_OK;
}

/* Two neighbours in collectives, and sends to every local rank. Sends to other hosts all share one
 * small buffer. */
int64_t nccl_world_bytes(const nccl_memory *memory) {
    int64_t peers = 2 + (memory->local_ranks - 1);
    int64_t multicast = memory->multicast_channels ? memory->local_ranks : 0;
    return memory->start_bytes +
           WORLD_CHANNELS * (CHANNEL_BYTES + peers * links[memory->link].peer_bytes +
                             multicast * MULTICAST_BYTES);
}

/* A group mostly either runs collectives, over a ring and a tree, or sends to its two neighbours;
 * this is the larger. It cannot know which ranks are in the group, and takes them to be near. */
int64_t nccl_group_bytes(const nccl_memory *memory, int32_t ranks) {
    if (memory->group_override >= 0)
        return memory->group_override;
    int64_t channel = CHANNEL_BYTES + ct_min(ranks - 1, 2) * links[memory->link].peer_bytes;
    int64_t multicast = memory->multicast_channels * ct_min(ranks, memory->local_ranks);
    return ct_max(links[memory->link].collective_channels * channel + multicast * MULTICAST_BYTES,
                  links[memory->link].send_channels * channel);
}
