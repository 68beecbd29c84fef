/* What NCCL takes only from the environment. A user's own choices stay, but for two. */
#include "plugins/comm/nccl/job.h"

#include <stdlib.h>
#include <string.h>

static void ignore(const char *variable, const char *reason) {
    const char *value = getenv(variable);
    if (value && *value && strcmp(value, "0") != 0)
        ct_warn("%s is ignored: %s", variable, reason);
    unsetenv(variable);
}

void nccl_set_environment(const ct_comm_setup *setup) {
    /* With it, NCCL disregards NCCL_SOCKET_IFNAME and fails on a host outside that subnet. */
    ignore("NCCL_COMM_ID", "the ranks meet at CTRAIN_HOST, and NCCL_SOCKET_IFNAME picks a network");
    /* With it, no group would get more channels than the world has. */
    ignore("NCCL_COMM_SPLIT_SHARE_RESOURCES", "each group of ranks needs its own channels");
    /* Kernels of two communicators could otherwise start in different orders on two GPUs. */
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
    bool one_host = setup->local_ranks == setup->ranks;
    if (one_host)
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    if (!setup->share_device)
        return;
    /* NCCL refuses two ranks on one GPU, unless it takes them for two hosts. */
    CT_SCOPED char *identity = ct_format("ctrain-rank-%d", setup->rank);
    setenv("NCCL_HOSTID", identity, 1);
    if (one_host)
        setenv("NCCL_IB_DISABLE", "1", 0);
}

void nccl_warn_if_unordered(int version) {
    if (version < NCCL_VERSION(2, 26, 0))
        ct_warn("NCCL %d.%d.%d may deadlock when two groups of ranks transfer at once, as they do "
                "in this run (use NCCL 2.26 or newer, or a layout with one axis)",
                version / 10000, version / 100 % 100, version % 100);
}
