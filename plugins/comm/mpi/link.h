/* Ranks on any number of hosts, through MPI's non-blocking sends and receives alone.
 *
 * A wait can then time out, and can leave its core to others. Sums are made here, in the order of
 * the ranks, so they have the same bits as shared memory's. A group is a pair of tags. */
#ifndef PLUGINS_COMM_MPI_LINK_H
#define PLUGINS_COMM_MPI_LINK_H

#include "lib/comm/host.h"

#include <mpi.h>
#include <pthread.h>

/* MPI counts in ints, and a transfer that is cut up can show that it still advances. */
enum { LINK_PIECE_BYTES = 4 << 20 };

typedef struct link_world {
    pthread_mutex_t lock; /* around every call to MPI, none of which blocks */
    int next_tag;
} link_world;

typedef struct link_piece {
    int32_t peer; /* in the world */
    int bytes;
    bool sends;
} link_piece;

typedef struct link_group {
    link_world *world;
    int tag;       /* for collectives; sends and receives have the next */
    char *scratch; /* what the others send for a reduction, once one has run */
    /* What has been posted since the last link_complete. */
    MPI_Request *requests;
    link_piece *pieces;
    int request_count, piece_count;
} link_group;

/* Starts to send or receive bytes, with `peer` a rank in the group. */
ct_status link_post(host_group *group, int tag, bool sends, int32_t peer, const void *data,
                    int64_t bytes);
/* Waits for all that has been posted. */
ct_status link_complete(host_group *group, watch_wait *wait);
/* CT_OK for MPI_SUCCESS. */
ct_status link_check(int result, const char *what);

ct_status link_collective(host_group *group, const ct_transfer *transfer, watch_wait *wait);
ct_status link_exchange(host_group *group, const ct_transfer *transfers, int32_t count,
                        watch_wait *wait);

#endif
