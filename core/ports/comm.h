/* What the rest of the core knows of communication: the world, and exchanges between hosts. */
#ifndef CORE_PORTS_COMM_H
#define CORE_PORTS_COMM_H

#include <ctrain/plan.h>

typedef struct ct_comm ct_comm;

struct ct_group {
    ct_comm *comm; /* NULL until connected */
    void *native;
    int32_t rank, size;
    char *name;
    int64_t pattern; /* the same for groups that one split makes */
    int32_t leader;  /* the world rank of its first member */
};

struct ct_comm {
    const ct_plugin *plugin; /* NULL in a world of one rank */
    const ct_comm_ops *ops;
    void *self;
    ct_device *device;
    ct_group world;
    void *staging; /* device memory that host bytes pass through */
    bool agreed;   /* a failure came from ct_comm_agree, so every rank is leaving by itself */
};

enum { CT_STAGING_BYTES = 4 << 20 };

/* `plugin` is not used by a single rank. */
ct_status ct_comm_open(const ct_plugin *plugin, const ct_options *options,
                       const ct_comm_setup *setup, ct_comm **opened);
void ct_comm_close(ct_comm *comm); /* takes NULL */
void ct_comm_abort(ct_comm *comm);
void ct_comm_set_timeout(ct_comm *comm, double seconds);
void ct_comm_set_activity(ct_comm *comm, const char *activity);

/* The device memory that the plugin will take for the world and for these groups. */
int64_t ct_comm_device_bytes(const ct_comm *comm, ct_group *const *groups, int count);

/* Collective. Connects every rank's groups, which need not be the same on all. */
ct_status ct_comm_connect(ct_comm *comm, ct_group *const *groups, int count);

/* ---- Over the world, on host memory, and finished when they return. ---- */

ct_status ct_host_reduce(ct_comm *comm, int64_t *values, int count, ct_reduction reduction);
ct_status ct_host_broadcast(ct_comm *comm, int32_t root, void *data, int64_t bytes);
/* Replaces `*text`, which may be NULL, with a copy of the root's. */
ct_status ct_host_broadcast_text(ct_comm *comm, int32_t root, char **text);
/* Moves bytes from one rank to another. Only those two need call it. */
ct_status ct_host_move(ct_comm *comm, int32_t from, int32_t to, void *data, int64_t bytes);
/* Every rank's bytes, end to end, with a NUL after them, for the caller to free. `ends`, if not
 * NULL, has a place for each rank. With `root` -1 all ranks get them, and otherwise only that one.
 */
ct_status ct_host_gather(ct_comm *comm, int32_t root, const void *data, int64_t bytes, char **all,
                         int64_t *ends);

/* All ranks learn whether any failed, and get the lowest such rank's status and message. */
ct_status ct_comm_agree(ct_comm *comm, ct_status status);
/* True if the last failure was an agreed one, after which the ranks may go on together. */
bool ct_comm_recover(ct_comm *comm);

#endif
