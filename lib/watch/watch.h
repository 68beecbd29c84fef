/* A side channel on which a job's ranks watch each other, for comm plugins.
 *
 * Every rank keeps a socket to a hub, which is a thread of rank 0. The hub learns of a death from
 * the socket and of a stall from the rank that waited, finds the culprit, and picks one rank to
 * report it. When the hub itself is lost, rank 1 reports. */
#ifndef LIB_WATCH_WATCH_H
#define LIB_WATCH_WATCH_H

#include <ctrain/comm.h>

#include <pthread.h>

typedef struct watch watch;

/* Where the ranks meet. */
typedef struct watch_address {
    const char *hosts; /* rank 0's names, between spaces; NULL for a socket named by the job */
    int32_t port;
    int listener; /* on rank 0, from watch_listen */
} watch_address;

/* For rank 0. Sets `listener`, and `port` if it was 0. */
ct_status watch_listen(const ct_comm_setup *setup, watch_address *address);

/* Collective, and takes over the listener. With a socket named by the job, `descriptor` may point
 * to a file descriptor of rank 0's, of which the other ranks get a copy; else it is NULL. */
ct_status watch_open(const ct_comm_setup *setup, const watch_address *address, int *descriptor,
                     watch **opened);
/* Takes NULL. Unless the job has failed, rank 0 stays until the others have closed too. */
void watch_close(watch *self);

enum { WATCH_SHARE_BYTES = 128 };

/* Collective, once at most. Gives every rank the WATCH_SHARE_BYTES at rank 0's `bytes`. */
ct_status watch_share(watch *self, void *bytes);

/* Any thread may call the rest. */

/* CT_OK, or the job's failure as <ctrain/comm.h> describes it. The first failure stays. */
ct_status watch_status(watch *self);
void watch_abort(watch *self);
/* The first call also ends start-up, during which a long wait is announced. */
void watch_set_timeout(watch *self, double seconds);
double watch_timeout(watch *self);
void watch_set_activity(watch *self, const char *activity);
/* Notes that the thread that drives this rank is still running. */
void watch_touch(watch *self);

/* Fails the job with this thread's last message, unless a peer's death or abort explains it.
 * Blocks until that is settled, and gives watch_status. */
ct_status watch_blame(watch *self);

/* One transfer that may have to wait for peers. */
typedef struct watch_wait {
    watch *watch;
    const char *what, *where; /* "all-reduce", "axis dp" */
    double limit;
    double waited, checked; /* since the last progress */
} watch_wait;

/* Between these two, the rank counts as waiting for others, and not as stalled. */
void watch_enter(watch_wait *wait);
void watch_leave(watch_wait *wait);
/* Starts the limit again. */
void watch_progress(watch_wait *wait);
/* Call it several times a second while blocked, until it fails. `awaited` is a rank in the world,
 * or -1 if unknown. */
ct_status watch_idle(watch_wait *wait, int32_t awaited);

/* Starts a thread that takes no signals. */
ct_status watch_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
