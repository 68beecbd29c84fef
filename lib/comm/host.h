/* The part of a comm plugin for host memory that does not depend on how bytes travel: groups,
 * queueing on streams, and failure. A transport moves the bytes. */
#ifndef LIB_COMM_HOST_H
#define LIB_COMM_HOST_H

#include "lib/comm/transfer.h"
#include "lib/watch/watch.h"

typedef struct host_group {
    int32_t rank, size;
    int32_t *members; /* their ranks in the world */
    char *name;
    void *state; /* the transport's */
    struct host_group *next;
} host_group;

typedef struct host_transport {
    /* Sets `group->state`. Every rank calls it at every split, with every rank's color; `group` is
     * NULL on those that join none. */
    ct_status (*attach)(void *self, const int64_t *colors, host_group *group);
    void (*detach)(host_group *group);
    /* These two block, and run on any thread. */
    ct_status (*collective)(host_group *group, const ct_transfer *transfer, watch_wait *wait);
    ct_status (*exchange)(host_group *group, const ct_transfer *transfers, int32_t count,
                          watch_wait *wait);
    /* `failed` forbids waiting for a peer. */
    void (*close)(void *self, bool failed);
} host_transport;

/* Refuses a device whose memory the host cannot reach. */
ct_status host_check_device(const ct_comm_setup *setup, const char *plugin);

/* Ends a plugin's `open`. Takes over `transport_self` and `watcher`, even if it fails. */
ct_status host_open(const ct_comm_setup *setup, const host_transport *transport,
                    void *transport_self, watch *watcher, void **self, void **world);

/* The other slots of ct_comm_ops. */
void host_close(void *self);
ct_status host_split(void *self, int32_t color, const char *name, void **group);
ct_status host_transfer(void *self, void *handle, ct_stream *stream, const ct_transfer *transfers,
                        int32_t count);
void host_abort(void *self);
ct_status host_poll(void *self);
void host_set_timeout(void *self, double seconds);
void host_set_activity(void *self, const char *activity);

#define HOST_COMM_OPS(open_function)                                                            \
    {                                                                                           \
        .size = sizeof(ct_comm_ops), .open = (open_function), .close = host_close,              \
        .split = host_split, .transfer = host_transfer, .abort = host_abort, .poll = host_poll, \
        .set_timeout = host_set_timeout, .set_activity = host_set_activity                      \
    }

#endif
