/* What a rank and the hub say to each other, and the sockets that carry it. */
#ifndef LIB_WATCH_WIRE_H
#define LIB_WATCH_WIRE_H

#include "lib/watch/watch.h"

/* "CTW" and a version. A peer with the other byte order fails to match it too. */
enum { WIRE_MAGIC = 0x43545703, WIRE_HOST_BYTES = 72, WIRE_TEXT_BYTES = 672 };

typedef enum wire_kind {
    /* To the hub. */
    WIRE_HELLO = 1, /* rank, host; value: the number of ranks; text: the job */
    WIRE_PING = 2,  /* value: transfers under way; seconds: since a sign of life; text: activity */
    WIRE_STALL = 3, /* rank: the one awaited, or -1; text: the wait */
    WIRE_ERROR = 4, /* text: what failed */
    WIRE_ABORT = 5,
    WIRE_GOODBYE = 6,
    /* From the hub. */
    WIRE_WELCOME = 7,  /* host: rank 0's; may carry a file descriptor */
    WIRE_START = 8,    /* every rank has joined */
    WIRE_PONG = 9,     /* a rank has one ping out at most, so no socket ever fills */
    WIRE_VERDICT = 10, /* rank: the one that reports, or -1; text: the message */
    /* From rank 0 to the hub, and on to every rank. */
    WIRE_SHARE = 11, /* shared: any bytes */
    /* During start-up, from a rank that has waited long, and the hub's answer. */
    WIRE_WAITING = 12, /* text: the transfer, if the ranks have met */
    WIRE_NOTICE = 13,  /* text: what it waits for */
} wire_kind;

typedef struct wire_message {
    uint32_t magic, kind;
    int32_t rank, value;
    double seconds;
    char host[WIRE_HOST_BYTES], text[WIRE_TEXT_BYTES];
    unsigned char shared[WATCH_SHARE_BYTES];
} wire_message;

typedef struct wire {
    int socket;
    int descriptor; /* the last one received, or -1 */
    size_t filled;
    wire_message message;
} wire;

typedef enum wire_result { WIRE_NOTHING, WIRE_RECEIVED, WIRE_CLOSED } wire_result;

/* Neither blocks. A lost peer shows when reading, so sending reports nothing. `descriptor` may be
 * -1. A received message is in `link->message` until the next call. */
void wire_send(const wire *link, wire_message message, int descriptor);
wire_result wire_receive(wire *link);
/* Waits up to `seconds` for a message. */
wire_result wire_await(wire *link, double seconds);
void wire_close(wire *link);

/* These give a socket, or -1; connecting also leaves a message. `host` is NULL for the socket named
 * by the job. */
int wire_connect(const char *job, const char *host, int32_t port);
int wire_accept(int listener);

void wire_name_host(wire_message *message);
/* Seconds between a rank's pings, which spares the hub of a large job. */
static inline double wire_ping_period(int32_t ranks) { return 0.25 + ranks / 4000.0; }

/* Seconds since `*then`, which it moves to now. A long gap counts for little: it means that this
 * process was suspended, and after Ctrl-Z and `fg` no peer is late. */
double wire_lap(double *then);

#endif
