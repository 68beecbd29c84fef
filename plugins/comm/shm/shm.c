/* The plugin: the shared file, and each group's region in it. */
#include "plugins/comm/shm/shm.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct shm_file {
    int descriptor;
    int32_t rank, ranks;
    int64_t bytes; /* given to groups so far; every rank counts the same */
    int64_t buffer_bytes;
    bool rendezvous;
} shm_file;

static const ct_option options[] = {
    {"buffer", CT_OPTION_BYTES, "1MiB",
     "The most that a rank hands over at a time; longer transfers take turns in it.", 4096,
     1 << 30},
    {"rendezvous", CT_OPTION_BOOL, "false",
     "Make every send wait for its receive, to expose a schedule that relies on buffering."},
    {0},
};

/* Sets the sizes of a region for `size` ranks, and with a `base`, the addresses of its parts. */
static shm_group lay_out(const shm_file *file, int64_t size, char *base) {
    int64_t page = sysconf(_SC_PAGESIZE);
    shm_group group = {
        .slot_bytes = ct_round_up(ct_max(file->buffer_bytes, size * SHM_LINE), SHM_LINE),
        .ring_bytes = ct_round_up(file->buffer_bytes / ct_max(1, size - 1), page),
    };
    int64_t rings = (int64_t)sizeof(shm_header) + size * (int64_t)sizeof(shm_member);
    int64_t slots = ct_round_up(rings + size * size * (int64_t)sizeof(shm_ring), page);
    int64_t ring_data = slots + 2 * size * group.slot_bytes;
    group.bytes = ct_round_up(ring_data + size * size * group.ring_bytes, page);
    if (base) {
        group.header = (shm_header *)base;
        group.rings = (shm_ring *)(base + rings);
        group.slots = base + slots;
        group.ring_data = base + ring_data;
    }
    return group;
}

/* Gives every group of a split a region, and returns where this rank's starts. */
static int64_t reserve_regions(shm_file *file, const int64_t *colors) {
    int64_t own = 0;
    for (int32_t rank = 0; rank < file->ranks; rank++) {
        int32_t size = 0, earlier = 0;
        for (int32_t other = 0; other < file->ranks; other++) {
            size += colors[other] == colors[rank];
            earlier += colors[other] == colors[rank] && other < rank;
        }
        if (colors[rank] < 0 || earlier > 0)
            continue;
        if (colors[rank] == colors[file->rank])
            own = file->bytes;
        file->bytes += lay_out(file, size, NULL).bytes;
    }
    return own;
}

/* Every rank sets the same length. None can shorten the file by being late, because the next split
 * begins with a collective. */
static ct_status grow(const shm_file *file) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)file->bytes)
        return ct_fail(CT_FAILED,
                       "shared memory needs a sparse file of %s, but `ulimit -f` allows %s (raise "
                       "it, or lower [comm] buffer)",
                       ct_figure_bytes((double)file->bytes).text,
                       ct_figure_bytes((double)limit.rlim_cur).text);
    if (ftruncate(file->descriptor, file->bytes) != 0)
        return ct_fail_errno(CT_FAILED, "cannot grow shared memory to %s",
                             ct_figure_bytes((double)file->bytes).text);
    return CT_OK;
}

static ct_status attach(void *self, const int64_t *colors, host_group *group) {
    shm_file *file = self;
    int64_t offset = reserve_regions(file, colors);
    if (!group)
        return CT_OK;
    CT_TRY(grow(file));
    size_t bytes = (size_t)lay_out(file, group->size, NULL).bytes;
    char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->descriptor, offset);
    if (base == MAP_FAILED)
        return ct_fail_errno(CT_FAILED, "cannot map %s of shared memory for %s",
                             ct_figure_bytes((double)bytes).text, group->name);
    madvise(base, bytes, MADV_DONTDUMP); /* a core dump would fill in the unused pages */
    shm_group *shared = ct_allocate(1, sizeof *shared);
    *shared = lay_out(file, group->size, base);
    shared->spins = file->ranks <= sysconf(_SC_NPROCESSORS_ONLN);
    shared->rendezvous = file->rendezvous;
    shared->sources = ct_allocate(group->size, sizeof *shared->sources);
    group->state = shared;
    return CT_OK;
}

static void detach(host_group *group) {
    shm_group *shared = group->state;
    munmap(shared->header, (size_t)shared->bytes);
    free(shared->sources);
    free(shared);
}

static void close_file(void *self, bool failed) {
    (void)failed;
    shm_file *file = self;
    if (file->descriptor >= 0)
        close(file->descriptor);
    free(file);
}

static const host_transport transport = {attach, detach, shm_collective, shm_exchange, close_file};

/* Rank 0 makes the file, and the others get it as they join the watch. */
static ct_status meet(const ct_comm_setup *setup, shm_file *file, watch **watcher) {
    watch_address address = {0};
    if (setup->rank == 0) {
        file->descriptor = memfd_create("ctrain", MFD_CLOEXEC);
        if (file->descriptor < 0)
            return ct_fail_errno(CT_FAILED, "cannot create shared memory");
        CT_TRY(watch_listen(setup, &address));
    }
    return watch_open(setup, &address, &file->descriptor, watcher);
}

static ct_status open_shm(const ct_options *settings, const ct_comm_setup *setup, void **self,
                          void **world) {
    CT_TRY(host_check_device(setup, "shm"));
    if (setup->local_ranks != setup->ranks)
        return ct_fail(
            CT_INVALID,
            "[run] comm = shm works on one host, but only %d of the %d ranks are on this "
            "one (try comm = mpi)",
            setup->local_ranks, setup->ranks);
    shm_file *file = ct_allocate(1, sizeof *file);
    *file = (shm_file){.descriptor = -1,
                       .rank = setup->rank,
                       .ranks = setup->ranks,
                       .buffer_bytes = ct_option_int(settings, "buffer"),
                       .rendezvous = ct_option_bool(settings, "rendezvous")};
    watch *watcher;
    ct_status status = meet(setup, file, &watcher);
    if (status == CT_OK)
        return host_open(setup, &transport, file, watcher, self, world);
    close_file(file, true);
    return status;
}

static const ct_comm_ops ops = HOST_COMM_OPS(open_shm);

CT_PLUGIN(.kind = CT_KIND_COMM, .name = "shm", .version = PACKAGE_VERSION,
          .summary = "Shared memory, for CPU ranks on one host", .options = options, .ops = &ops)
