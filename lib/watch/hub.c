#include "lib/watch/hub.h"

#include "lib/common/wait.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* How long the ranks have to show that they are alive, after one has complained. */
static const double INQUIRY_SECONDS = 2;
enum { SPARE_DESCRIPTORS = 256, TICK_MILLISECONDS = 100 };

typedef struct connection {
    wire link;
    int32_t rank; /* -1 until it has said hello */
    struct connection *next;
} connection;

struct watch_hub {
    pthread_t thread;
    int events, listener, descriptor;
    char job[WIRE_TEXT_BYTES];
    double join_limit;
    connection *connections;
    hub_rank *ranks;
    int32_t count, joined, gone;
    int32_t dead, complainer; /* the first of each, or -1 */
    wire_message complaint;
    double clock, died_at, complained_at, roll_called_at;
    char last_notice[WIRE_TEXT_BYTES];
    double next_notice_at;
    int accept_error; /* an errno that waiting will not cure, or 0 */
    _Atomic double silence_limit;
    bool failed;
};

static void broadcast(const watch_hub *hub, wire_message message) {
    /* Rank 0 is the last in the list, so its process outlives the others' messages. */
    for (const connection *one = hub->connections; one; one = one->next)
        if (one->rank >= 0)
            wire_send(&one->link, message, -1);
}

static void give_verdict(watch_hub *hub, int32_t reporter, const char *text) {
    wire_message verdict = {.kind = WIRE_VERDICT, .rank = reporter};
    snprintf(verdict.text, sizeof verdict.text, "%s", text);
    if (!hub->failed)
        broadcast(hub, verdict);
    hub->failed = true;
}

static connection *add_connection(watch_hub *hub, int socket) {
    connection *added = ct_allocate(1, sizeof *added);
    *added = (connection){{.socket = socket, .descriptor = -1}, -1, hub->connections};
    hub->connections = added;
    epoll_ctl(hub->events, EPOLL_CTL_ADD, socket, &(struct epoll_event){EPOLLIN, {.ptr = added}});
    return added;
}

static void drop_connection(watch_hub *hub, connection *dropped) {
    if (dropped->rank >= 0 && hub->ranks[dropped->rank].presence == HUB_PRESENT) {
        hub->ranks[dropped->rank].presence = HUB_DEAD;
        if (hub->dead < 0) {
            hub->dead = dropped->rank;
            hub->died_at = hub->clock;
        }
    }
    hub->gone += dropped->rank >= 0;
    connection **place = &hub->connections;
    while (*place != dropped)
        place = &(*place)->next;
    *place = dropped->next;
    epoll_ctl(hub->events, EPOLL_CTL_DEL, dropped->link.socket, NULL);
    wire_close(&dropped->link);
    free(dropped);
}

/* False for anyone but a rank of this job that has not joined yet. */
static bool admit(watch_hub *hub, connection *from) {
    const wire_message *hello = &from->link.message;
    if (hello->kind != WIRE_HELLO || strcmp(hello->text, hub->job) != 0 ||
        hello->value != hub->count || hello->rank < 0 || hello->rank >= hub->count ||
        hub->ranks[hello->rank].presence != HUB_ABSENT)
        return false;
    from->rank = hello->rank;
    hub->ranks[from->rank].presence = HUB_PRESENT;
    memcpy(hub->ranks[from->rank].host, hello->host, sizeof hello->host);
    wire_message welcome = {.kind = WIRE_WELCOME};
    wire_name_host(&welcome);
    wire_send(&from->link, welcome, from->rank == 0 ? -1 : hub->descriptor);
    if (++hub->joined == hub->count) {
        epoll_ctl(hub->events, EPOLL_CTL_DEL, hub->listener, NULL);
        close(hub->listener);
        hub->listener = -1;
        broadcast(hub, (wire_message){.kind = WIRE_START});
        for (int32_t rank = 0; rank < hub->count; rank++)
            hub->ranks[rank].pinged_at = hub->clock;
    }
    return true;
}

static void send_notice(const connection *to, const char *text) {
    wire_message notice = {.kind = WIRE_NOTICE};
    snprintf(notice.text, sizeof notice.text, "%s", text);
    wire_send(&to->link, notice, -1);
}

/* Once the ranks have met, they all wait for the same thing, and one notice of it is enough. */
static void explain_wait(watch_hub *hub, const connection *waiter) {
    const char *transfer = waiter->link.message.text;
    if (hub->joined < hub->count) {
        CT_SCOPED char *text = hub_explain_absence(hub->ranks, hub->count);
        send_notice(waiter, text);
    } else if (*transfer && hub->clock >= hub->next_notice_at) {
        CT_SCOPED char *text = hub_explain_delay(hub->ranks, hub->count, hub->clock, transfer);
        if (strcmp(text, hub->last_notice) != 0)
            send_notice(waiter, text);
        snprintf(hub->last_notice, sizeof hub->last_notice, "%s", text);
        hub->next_notice_at = hub->clock + wait_quiet_seconds();
    }
}

/* False when the connection has ended. */
static bool hear(watch_hub *hub, connection *from) {
    const wire_message *message = &from->link.message;
    hub_rank *rank = &hub->ranks[from->rank];
    if (message->kind == WIRE_PING) {
        rank->ping = *message;
        rank->pinged_at = hub->clock;
        rank->heard = hub->complainer >= 0;
        wire_send(&from->link, (wire_message){.kind = WIRE_PONG}, -1);
    } else if (message->kind == WIRE_ABORT) {
        CT_SCOPED char *text = ct_format("rank %d on %s failed", from->rank, rank->host);
        give_verdict(hub, -1, text);
    } else if (message->kind == WIRE_SHARE && from->rank == 0) {
        broadcast(hub, *message);
    } else if (message->kind == WIRE_WAITING) {
        explain_wait(hub, from);
    } else if (message->kind == WIRE_GOODBYE) {
        rank->presence = HUB_LEFT;
    } else if (hub->complainer < 0 &&
               (message->kind == WIRE_STALL || message->kind == WIRE_ERROR)) {
        hub->complainer = from->rank;
        hub->complaint = *message;
        hub->complained_at = hub->clock;
    }
    return rank->presence == HUB_PRESENT;
}

static void serve(watch_hub *hub, connection *from) {
    wire_result result = wire_receive(&from->link);
    if (result == WIRE_NOTHING)
        return;
    if (result == WIRE_CLOSED || !(from->rank < 0 ? admit(hub, from) : hear(hub, from)))
        drop_connection(hub, from);
}

static int32_t first_rank(const watch_hub *hub, hub_presence presence) {
    for (int32_t rank = 0; rank < hub->count; rank++)
        if (hub->ranks[rank].presence == presence)
            return rank;
    return -1;
}

static bool inquiry_is_over(const watch_hub *hub) {
    if (hub->clock - hub->complained_at > INQUIRY_SECONDS + wire_ping_period(hub->count))
        return true;
    for (int32_t rank = 0; rank < hub->count; rank++)
        if (hub->ranks[rank].presence == HUB_PRESENT && !hub->ranks[rank].heard)
            return false;
    return true;
}

/* The margin lets a rank that waits for the silent one speak first, and say what it waited in. */
static int32_t call_roll(watch_hub *hub) {
    double limit = hub->silence_limit + 2 * (INQUIRY_SECONDS + wire_ping_period(hub->count));
    if (hub->clock - hub->roll_called_at < 1 || hub->joined < hub->count || hub->complainer >= 0)
        return -1;
    hub->roll_called_at = hub->clock;
    for (int32_t rank = 0; rank < hub->count; rank++)
        if (hub->ranks[rank].presence == HUB_PRESENT &&
            hub->clock - hub->ranks[rank].pinged_at > limit)
            return rank;
    return -1;
}

static char *explain_accept_error(const watch_hub *hub) {
    struct rlimit limit;
    if (hub->accept_error == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        return ct_format("rank 0 needs a socket for each of the %d ranks, but `ulimit -n` allows "
                         "only %llu open files; raise it to %d or more",
                         hub->count, (unsigned long long)limit.rlim_cur,
                         hub->count + SPARE_DESCRIPTORS);
    errno = hub->accept_error;
    ct_error_set_errno("rank 0 cannot accept the other ranks' connections");
    return ct_format("%s", ct_error());
}

/* Gives the verdict that is due, if any. A death explains any complaint. */
static void judge(watch_hub *hub) {
    CT_SCOPED char *text = NULL;
    int32_t reporter = hub->complainer, silent = call_roll(hub);
    if (hub->dead >= 0) {
        if (hub->clock - hub->died_at < HUB_DEATH_DELAY)
            return;
        text = hub_explain_death(hub->dead, hub->ranks[hub->dead].host);
        reporter = first_rank(hub, HUB_PRESENT);
    } else if (hub->accept_error && hub->ranks[0].presence == HUB_PRESENT) {
        text = explain_accept_error(hub);
        reporter = 0;
    } else if (hub->joined < hub->count && hub->clock > hub->join_limit) {
        text = ct_format("rank 0 waited %g s at start-up; rank %d never arrived (%d of %d did)",
                         hub->join_limit, first_rank(hub, HUB_ABSENT), hub->joined, hub->count);
        reporter = 0;
    } else if (silent >= 0) {
        text = hub_explain_silence(&hub->ranks[silent], silent,
                                   hub->clock - hub->ranks[silent].pinged_at);
        reporter = first_rank(hub, HUB_PRESENT);
    } else if (hub->complainer < 0 || !inquiry_is_over(hub)) {
        return;
    } else if (hub->complaint.kind == WIRE_STALL) {
        text = hub_explain_stall(hub->ranks, hub->count, hub->complainer, &hub->complaint);
    } else {
        text = ct_format("rank %d on %s: %s", hub->complainer, hub->ranks[hub->complainer].host,
                         hub->complaint.text);
    }
    give_verdict(hub, reporter, text);
}

static void accept_connection(watch_hub *hub) {
    int socket = wire_accept(hub->listener);
    if (socket >= 0)
        add_connection(hub, socket);
    else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)
        hub->accept_error = errno;
}

static void *run_hub(void *argument) {
    watch_hub *hub = argument;
    double then = ct_now();
    while (!hub->failed && hub->gone < hub->count) {
        struct epoll_event ready[64];
        int count = epoll_wait(hub->events, ready, CT_COUNT(ready), TICK_MILLISECONDS);
        hub->clock += wire_lap(&then);
        for (int i = 0; i < count; i++) {
            if (ready[i].data.ptr)
                serve(hub, ready[i].data.ptr);
            else
                accept_connection(hub);
        }
        judge(hub);
    }
    return NULL;
}

static void destroy(watch_hub *hub) {
    while (hub->connections)
        drop_connection(hub, hub->connections);
    if (hub->listener >= 0)
        close(hub->listener);
    if (hub->events >= 0)
        close(hub->events);
    free(hub->ranks);
    free(hub);
}

/* The usual soft limit of 1,024 files is too low for a socket to each rank of a large job. */
static void allow_descriptors(int32_t ranks) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur > (rlim_t)ranks + SPARE_DESCRIPTORS)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

ct_status hub_start(const ct_comm_setup *setup, int listener, int descriptor, int *socket,
                    watch_hub **started) {
    allow_descriptors(setup->ranks);
    watch_hub *hub = ct_allocate(1, sizeof *hub);
    *hub = (watch_hub){.events = epoll_create1(EPOLL_CLOEXEC),
                       .listener = listener,
                       .descriptor = descriptor,
                       .join_limit = setup->timeout,
                       .silence_limit = setup->timeout,
                       .ranks = ct_allocate(setup->ranks, sizeof *hub->ranks),
                       .count = setup->ranks,
                       .dead = -1,
                       .complainer = -1};
    snprintf(hub->job, sizeof hub->job, "%s", setup->job);
    int pair[2];
    ct_status status = CT_OK;
    if (hub->events < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        status = ct_fail_errno(CT_FAILED, "cannot open a socket to watch the ranks");
    } else {
        *socket = pair[0];
        add_connection(hub, pair[1]);
        epoll_ctl(hub->events, EPOLL_CTL_ADD, listener, &(struct epoll_event){.events = EPOLLIN});
        status = watch_start_thread(&hub->thread, run_hub, hub);
    }
    if (status == CT_OK)
        *started = hub;
    else
        destroy(hub);
    return status;
}

void hub_limit_silence(watch_hub *hub, double seconds) {
    if (hub)
        hub->silence_limit = seconds;
}

void hub_finish(watch_hub *hub) {
    if (!hub)
        return;
    pthread_join(hub->thread, NULL);
    destroy(hub);
}
