/* The communication vtable: groups of ranks, and transfers ordered on a stream. */
#ifndef CTRAIN_COMM_H
#define CTRAIN_COMM_H

#include <ctrain/device.h>

CT_BEGIN_DECLARATIONS

/* With n ranks, and share(r) = ct_share(count, n, r), which may be short or empty: */
typedef enum ct_transfer_kind {
    CT_ALL_REDUCE = 1,     /* count in, count out; `to` may be `from` */
    CT_ALL_GATHER = 2,     /* share(rank) in, count out; `from` may be its own place in `to` */
    CT_REDUCE_SCATTER = 3, /* count in, share(rank) out; `to` may be its own place in `from` */
    CT_BROADCAST = 4,      /* count from rank `peer`'s `from` to every `to`, which may be `from` */
    CT_ALL_TO_ALL = 5,     /* n divides count; share(r) of `from` goes to rank r; not in place */
    CT_SEND = 6,           /* count from `from` to rank `peer`, never to oneself */
    CT_RECEIVE = 7,        /* count from rank `peer` into `to` */
} ct_transfer_kind;

typedef enum ct_reduction { CT_SUM = 0, CT_MAX = 1, CT_MIN = 2 } ct_reduction;

/* Buffers are device memory. Reductions take F32, BF16, F64 and I64, and give every rank the same
 * bits. `count` may be 0, or past 2^31. Frozen. */
typedef struct ct_transfer {
    ct_transfer_kind kind;
    ct_dtype dtype;
    const void *from;
    void *to;
    int64_t count;
    ct_reduction reduction;
    int32_t peer; /* a rank in the group */
} ct_transfer;

typedef struct ct_comm_setup {
    size_t size;
    int32_t rank, ranks;
    int32_t local_rank, local_ranks; /* on this host */
    const char *job;                 /* the same on all ranks, and unlike any other live job's */
    const char *host;                /* rank 0's, or NULL if the launcher names none */
    int32_t port;                    /* this port and the next are free for the plugin there */
    bool share_device;
    double timeout; /* seconds to wait for a peer, until `set_timeout` */
    ct_device *device;
} ct_comm_setup;

/* One thread calls all slots, in the same order on every rank of a group. Different groups may be
 * in use on different streams at once; one group's transfers never overlap in time.
 *
 * When a peer dies, stalls past the timeout or aborts, pending and later work fails within seconds.
 * One rank gets CT_FAILED, with a message that names the culprit and its host; the others get
 * CT_ABORTED, and all of them do after an `abort`, whose caller has the story to tell. */
typedef struct ct_comm_ops {
    size_t size;
    /* Collective. `world` is the group of all ranks. It carries only the core's own small or rare
     * exchanges, so its memory matters more than its speed. */
    ct_status (*open)(const ct_options *options, const ct_comm_setup *setup, void **self,
                      void **world);
    /* Frees every group. Never waits for a peer after a failure or an abort. */
    void (*close)(void *self);
    /* Collective over the world. Ranks with one `color` form a group, in the world's order. A
     * negative color joins none and gets NULL. `name` is for messages, such as "axis dp". */
    ct_status (*split)(void *self, int32_t color, const char *name, void **group);
    /* Queues transfers as one batch: all collectives, which run in order, or all sends and
     * receives, which advance together, so that a ring cannot deadlock. A send may block until it
     * is received. Sends to one peer arrive in order. The array is read before this returns. */
    ct_status (*transfer)(void *self, void *group, ct_stream *stream, const ct_transfer *transfers,
                          int32_t count);
    /* Makes the peers, and this rank's own pending work, fail instead of waiting. */
    void (*abort)(void *self);
    /* Optional. Reports a failure that pending work cannot report itself. Never blocks. The core
     * calls it while it waits for a stream. */
    ct_status (*poll)(void *self);
    /* Optional. The limit for transfers queued from now on. */
    void (*set_timeout)(void *self, double seconds);
    /* Optional, cheap. What this rank is doing, for a peer's message should it stall. */
    void (*set_activity)(void *self, const char *activity);
    /* Optional. The device memory that a group of this many ranks (2 or more) will take for itself
     * once it is used; `world` is the one from `open`. The core keeps that much free. */
    int64_t (*group_bytes)(void *self, int32_t ranks, bool world);
} ct_comm_ops;

/* ---- What callers use. A group of one rank needs no plugin, and copies. ---- */

typedef struct ct_group ct_group; /* from ct_plan_group */

int32_t ct_group_rank(const ct_group *group);
int32_t ct_group_size(const ct_group *group);

ct_status ct_group_transfer(ct_group *group, ct_stream *stream, const ct_transfer *transfers,
                            int32_t count);
/* Shorthands for one transfer; the reductions are sums. `count` is the whole, not a share. */
ct_status ct_all_reduce(ct_group *group, ct_stream *stream, void *data, int64_t count,
                        ct_dtype dtype);
ct_status ct_all_gather(ct_group *group, ct_stream *stream, const void *from, void *to,
                        int64_t count, ct_dtype dtype);
ct_status ct_reduce_scatter(ct_group *group, ct_stream *stream, const void *from, void *to,
                            int64_t count, ct_dtype dtype);
ct_status ct_all_to_all(ct_group *group, ct_stream *stream, const void *from, void *to,
                        int64_t count, ct_dtype dtype);

CT_END_DECLARATIONS
#endif
