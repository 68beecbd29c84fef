/* The plugin: starting MPI, and telling the ranks where the watch is. */
#include "lib/common/wait.h"
#include "plugins/comm/mpi/link.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct invitation {
    int32_t port; /* 0 if rank 0 has failed */
    char hosts[1024];
} invitation;

static ct_status attach(void *self, const int64_t *colors, host_group *group) {
    (void)colors;
    link_world *world = self;
    if (group) {
        link_group *link = group->state = ct_allocate(1, sizeof *link);
        *link = (link_group){world, world->next_tag};
    }
    world->next_tag += 2;
    return CT_OK;
}

static void detach(host_group *group) {
    link_group *link = group->state;
    free(link->scratch);
    free(link->requests);
    free(link->pieces);
    free(link);
}

static void close_world(void *self, bool failed) {
    link_world *world = self;
    if (!failed)
        MPI_Finalize();
    pthread_mutex_destroy(&world->lock);
    free(world);
}

static const host_transport transport = {attach, detach, link_collective, link_exchange,
                                         close_world};

/* mpirun names no host, and the name that Slurm gives need not resolve, nor be rank 0's. */
static void list_addresses(char *hosts, size_t size) {
    struct ifaddrs *all = NULL;
    getifaddrs(&all);
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t length =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        char text[NI_MAXHOST];
        size_t used = strlen(hosts);
        if ((family == AF_INET || family == AF_INET6) && one->ifa_flags & IFF_RUNNING &&
            !(one->ifa_flags & IFF_LOOPBACK) &&
            getnameinfo(one->ifa_addr, length, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0 &&
            !strchr(text, '%') && used + strlen(text) + 1 < size)
            stpcpy(stpcpy(hosts + used, used ? " " : ""), text);
    }
    freeifaddrs(all);
}

static void name_hosts(const ct_comm_setup *setup, char *hosts, size_t size) {
    if (setup->local_ranks == setup->ranks) {
        snprintf(hosts, size, "127.0.0.1");
        return;
    }
    snprintf(hosts, size, "%s", setup->host ? setup->host : "");
    list_addresses(hosts, size);
}

static ct_status share_invitation(invitation *sent) {
    wait_timer timer;
    wait_begin(&timer, "MPI's first broadcast; if this lasts, check that the hosts can reach each "
                       "other on any port");
    int result = MPI_Bcast(sent, sizeof *sent, MPI_BYTE, 0, MPI_COMM_WORLD);
    wait_end(&timer);
    return link_check(result, "MPI_Bcast");
}

static ct_status meet(const ct_comm_setup *setup, watch **watcher) {
    invitation sent = {0};
    watch_address address = {.hosts = sent.hosts};
    ct_status status = CT_OK;
    if (setup->rank == 0) {
        name_hosts(setup, sent.hosts, sizeof sent.hosts);
        status = watch_listen(setup, &address);
        sent.port = address.port;
    }
    CT_TRY(share_invitation(&sent));
    CT_TRY(status);
    if (sent.port == 0)
        return ct_fail(CT_ABORTED, "rank 0 failed");
    address.port = sent.port;
    return watch_open(setup, &address, NULL, watcher);
}

static ct_status initialize(int *threads) {
    wait_timer timer;
    wait_begin(&timer, "the other ranks to start MPI");
    int result = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, threads);
    wait_end(&timer);
    return link_check(result, "MPI_Init");
}

static ct_status start_mpi(const ct_comm_setup *setup) {
    /* Without its launcher, MPI would make each rank a world of its own, or end the process. */
    if (!getenv("OMPI_COMM_WORLD_SIZE") && !getenv("PMIX_RANK") && !getenv("PMI_RANK"))
        return ct_fail(CT_INVALID,
                       "[run] comm = mpi needs ranks that MPI started (try `mpirun -n %d ctrain "
                       "...` or `srun --mpi=pmix`)",
                       setup->ranks);
    int started, threads, rank, ranks;
    MPI_Initialized(&started);
    if (started)
        return ct_fail(CT_FAILED, "MPI can start only once in a process");
    CT_TRY(initialize(&threads));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (threads < MPI_THREAD_SERIALIZED)
        return ct_fail(CT_INVALID, "this MPI was built without support for threads");
    if (rank != setup->rank || ranks != setup->ranks)
        return ct_fail(CT_INVALID,
                       "MPI takes this process for rank %d of %d, and the launcher for %d of %d "
                       "(start the job with the mpirun of the MPI that ctrain was built with)",
                       rank, ranks, setup->rank, setup->ranks);
    return CT_OK;
}

static ct_status open_mpi(const ct_options *options, const ct_comm_setup *setup, void **self,
                          void **world) {
    (void)options;
    CT_TRY(host_check_device(setup, "mpi"));
    CT_TRY(start_mpi(setup));
    watch *watcher;
    CT_TRY(meet(setup, &watcher));
    link_world *all = ct_allocate(1, sizeof *all);
    pthread_mutex_init(&all->lock, NULL);
    return host_open(setup, &transport, all, watcher, self, world);
}

static const ct_comm_ops ops = HOST_COMM_OPS(open_mpi);

CT_PLUGIN(.kind = CT_KIND_COMM, .name = "mpi", .version = PACKAGE_VERSION,
          .summary = "Open MPI, for CPU ranks across hosts", .ops = &ops)
