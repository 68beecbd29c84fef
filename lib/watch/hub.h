/* Rank 0's thread, which hears from every rank and decides why a job failed. */
#ifndef LIB_WATCH_HUB_H
#define LIB_WATCH_HUB_H

#include "lib/watch/wire.h"

/* Seconds. A launcher knows which signal killed a rank, so it gets a moment to speak first. */
#define HUB_DEATH_DELAY 0.5
/* Longer than a stall's limit, so that the rank that waits can say what it waited in. */
#define HUB_EXTRA_SECONDS 2.0

typedef struct watch_hub watch_hub;

/* Takes over `listener`, and gives rank 0's end of its own link. `descriptor`, unless -1, goes to
 * every other rank and must stay open until they have joined. */
ct_status hub_start(const ct_comm_setup *setup, int listener, int descriptor, int *socket,
                    watch_hub **started);
/* A rank's pings go on while it works or saves, so one that is silent for this long is frozen,
 * however patient those that wait for it are. Takes NULL. */
void hub_limit_silence(watch_hub *hub, double seconds);
/* Waits until the job has failed or every rank has left. Takes NULL. */
void hub_finish(watch_hub *hub);

typedef enum hub_presence { HUB_ABSENT, HUB_PRESENT, HUB_LEFT, HUB_DEAD } hub_presence;

/* What the hub knows of a rank. */
typedef struct hub_rank {
    hub_presence presence;
    char host[WIRE_HOST_BYTES];
    bool heard;        /* since the complaint */
    wire_message ping; /* its latest */
    double pinged_at;
} hub_rank;

/* The caller frees these texts. */
char *hub_explain_death(int32_t rank, const char *host);
char *hub_explain_silence(const hub_rank *rank, int32_t number, double seconds);
/* What a rank waits for at start-up: the ranks that have not joined, or once all have, those that
 * are not yet in `transfer`. `clock` is the hub's. */
char *hub_explain_absence(const hub_rank *ranks, int32_t count);
char *hub_explain_delay(const hub_rank *ranks, int32_t count, double clock, const char *transfer);
/* Names the rank that holds up `waiter`, which sent `stall`. */
char *hub_explain_stall(const hub_rank *ranks, int32_t count, int32_t waiter,
                        const wire_message *stall);

#endif
