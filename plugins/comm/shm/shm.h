/* Ranks on one host, in one file of shared memory that has no name and so cannot be left behind.
 *
 * Each group has a region of it, of a fixed size: two slots for each rank, which collectives fill
 * in turn, and a ring for each ordered pair of ranks. Only the pages that are used take memory. */
#ifndef PLUGINS_COMM_SHM_H
#define PLUGINS_COMM_SHM_H

#include "lib/comm/host.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { SHM_LINE = 64 };

/* A counter that a rank can sleep on until it changes. */
typedef struct shm_bell {
    alignas(SHM_LINE) _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
} shm_bell;

/* What a rank believes a collective to be, so that a disagreement is an error and not garbage. */
typedef struct shm_label {
    int64_t kind, dtype, count, detail;
} shm_label;

typedef struct shm_member {
    shm_bell bell; /* rung when a peer has written to or read from one of this rank's rings */
    _Atomic uint64_t rounds;
    shm_label labels[2];
} shm_member;

/* Bytes that have passed through a ring, ever. */
typedef struct shm_ring {
    alignas(SHM_LINE) _Atomic uint64_t written;
    alignas(SHM_LINE) _Atomic uint64_t read;
} shm_ring;

typedef struct shm_header {
    alignas(SHM_LINE) _Atomic uint64_t arrivals; /* at all barriers so far */
    shm_bell barrier;
    shm_member members[];
} shm_header;

/* One rank's view of a group's region. */
typedef struct shm_group {
    shm_header *header;
    shm_ring *rings; /* [sender, receiver] */
    char *slots;     /* [rank, 2, slot_bytes] */
    char *ring_data; /* [sender, receiver, ring_bytes] */
    int64_t bytes, slot_bytes, ring_bytes;
    bool spins, rendezvous;
    uint64_t round;
    const void **sources; /* [rank], for a reduction */
} shm_group;

void shm_ring_bell(shm_bell *bell);
/* Returns when `bell->rings` is no longer `seen`, or after a short time; true for the former. */
bool shm_await_bell(shm_bell *bell, uint32_t seen, bool spins);

ct_status shm_collective(host_group *group, const ct_transfer *transfer, watch_wait *wait);
ct_status shm_exchange(host_group *group, const ct_transfer *transfers, int32_t count,
                       watch_wait *wait);

#endif
