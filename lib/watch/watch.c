/* A rank's side of the watch: a thread that pings the hub and listens for a verdict. */
#include "lib/common/wait.h"
#include "lib/watch/hub.h"
#include "lib/watch/reach.h"

#include <math.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RETRY_MILLISECONDS = 10 };

/* mpirun and torchrun kill all ranks when one has failed, so those with nothing to say leave last.
 */
enum { BYSTANDER_MILLISECONDS = 500 };

typedef enum role { REPORTER, QUITTER, BYSTANDER } role;

struct watch {
    int32_t rank, ranks;
    watch_hub *hub; /* on rank 0 */
    char hub_host[WIRE_HOST_BYTES];
    wire link;
    pthread_t thread;
    bool running;
    atomic_bool closing;
    _Atomic double quiet_seconds; /* for a wait; without end once start-up is over */
    atomic_int transfers;
    _Atomic double timeout, touched;
    _Atomic double least_timeout; /* so far: the limit for a process that is silent altogether */
    _Atomic ct_status status;
    role part; /* this and `failure` are written once, before `status` */
    char failure[WIRE_TEXT_BYTES];
    atomic_bool has_shared;
    unsigned char shared[WATCH_SHARE_BYTES]; /* written before `has_shared` */
    pthread_mutex_t lock;                    /* for failing, for sending, and for what follows */
    char activity[160];
    wire_message complaint; /* this rank's first */
};

static void fail(watch *self, role part, const char *text) {
    pthread_mutex_lock(&self->lock);
    if (self->status == CT_OK) {
        snprintf(self->failure, sizeof self->failure, "%s", text);
        self->part = part;
        self->status = part == REPORTER ? CT_FAILED : CT_ABORTED;
    }
    pthread_mutex_unlock(&self->lock);
}

static role reporter_is(const watch *self, int32_t rank) {
    return rank == self->rank ? REPORTER : BYSTANDER;
}

static void tell_hub(watch *self, wire_message message) {
    pthread_mutex_lock(&self->lock);
    if (message.kind == WIRE_PING)
        snprintf(message.text, sizeof message.text, "%s", self->activity);
    wire_send(&self->link, message, -1);
    pthread_mutex_unlock(&self->lock);
}

static void complain(watch *self, wire_kind kind, int32_t awaited, const char *text) {
    pthread_mutex_lock(&self->lock);
    if (!self->complaint.kind) {
        self->complaint = (wire_message){.kind = kind, .rank = awaited};
        snprintf(self->complaint.text, sizeof self->complaint.text, "%s", text);
        wire_send(&self->link, self->complaint, -1);
    }
    pthread_mutex_unlock(&self->lock);
}

/* With no hub to choose, every rank sees the same thing at the same time, and rank 1 reports. */
static void fail_for_dead_hub(watch *self) {
    poll(NULL, 0, (int)(HUB_DEATH_DELAY * 1000));
    CT_SCOPED char *text = hub_explain_death(0, self->hub_host);
    fail(self, reporter_is(self, 1), text);
}

static void fail_for_silent_hub(watch *self, double silence) {
    pthread_mutex_lock(&self->lock);
    CT_SCOPED char *wait = self->complaint.kind == WIRE_STALL
                               ? ct_format("%s", self->complaint.text)
                               : ct_format("rank %d waited %.0f s", self->rank, silence);
    pthread_mutex_unlock(&self->lock);
    CT_SCOPED char *text =
        ct_format("%s; rank 0 on %s never arrived (it does not respond)", wait, self->hub_host);
    fail(self, reporter_is(self, 1), text);
}

static void announce_silent_hub(const watch *self) {
    wait_announce("rank 0 on %s, which does not respond", self->hub_host);
}

static void *listen_to_hub(void *argument) {
    watch *self = argument;
    const wire_message *message = &self->link.message;
    double period = wire_ping_period(self->ranks), silence = 0, then = ct_now();
    bool answered = true;
    while (self->status == CT_OK) {
        wire_result result = wire_await(&self->link, period);
        double before = silence, quiet = self->quiet_seconds + period;
        silence += wire_lap(&then);
        if (self->closing)
            break;
        if (result == WIRE_CLOSED) {
            fail_for_dead_hub(self);
        } else if (result == WIRE_RECEIVED && message->kind == WIRE_VERDICT) {
            fail(self, reporter_is(self, message->rank), message->text);
        } else if (result == WIRE_RECEIVED && message->kind == WIRE_SHARE) {
            memcpy(self->shared, message->shared, sizeof self->shared);
            self->has_shared = true;
        } else if (result == WIRE_RECEIVED && message->kind == WIRE_NOTICE) {
            wait_announce("%s", message->text);
        } else if (result == WIRE_RECEIVED) {
            answered = true;
        } else if (answered) {
            tell_hub(self, (wire_message){.kind = WIRE_PING,
                                          .value = self->transfers,
                                          .seconds = ct_now() - self->touched});
            answered = false;
            silence = 0;
        } else if (self->rank != 0 && silence > self->least_timeout + HUB_EXTRA_SECONDS) {
            fail_for_silent_hub(self, silence);
        } else if (before <= quiet && silence > quiet) {
            announce_silent_hub(self);
        }
    }
    return NULL;
}

/* Waits for the hub's next message. If none comes soon, it asks which ranks are missing. */
static wire_result await_others(watch *self, double limit) {
    if (self->quiet_seconds >= limit)
        return wire_await(&self->link, limit);
    wire_result result = wire_await(&self->link, self->quiet_seconds);
    if (result != WIRE_NOTHING)
        return result;
    tell_hub(self, (wire_message){.kind = WIRE_WAITING});
    result = wire_await(&self->link, HUB_EXTRA_SECONDS);
    if (result == WIRE_NOTHING) {
        announce_silent_hub(self);
        result = wire_await(&self->link, limit - self->quiet_seconds);
    }
    if (result != WIRE_RECEIVED || self->link.message.kind != WIRE_NOTICE)
        return result;
    wait_announce("%s", self->link.message.text);
    return wire_await(&self->link, limit - self->quiet_seconds);
}

static ct_status await_start(watch *self) {
    const wire_message *message = &self->link.message;
    double limit = self->timeout + HUB_EXTRA_SECONDS;
    wire_result result = await_others(self, limit);
    if (result == WIRE_CLOSED)
        fail_for_dead_hub(self);
    else if (result == WIRE_NOTHING)
        fail_for_silent_hub(self, limit);
    else if (message->kind != WIRE_START)
        fail(self, reporter_is(self, message->rank), message->text);
    return watch_status(self);
}

static ct_status join(watch *self, const ct_comm_setup *setup, const watch_address *address,
                      int *descriptor) {
    if (setup->rank == 0) {
        CT_TRY(hub_start(setup, address->listener, descriptor ? *descriptor : -1,
                         &self->link.socket, &self->hub));
        if (!reach_greet(&self->link, setup))
            return ct_fail(CT_FAILED, "rank 0 cannot join its own job, \"%s\"", setup->job);
    } else {
        CT_TRY(reach_hub(&self->link, setup, address));
        if (descriptor) {
            *descriptor = self->link.descriptor;
            self->link.descriptor = -1;
        }
    }
    memcpy(self->hub_host, self->link.message.host, sizeof self->hub_host);
    CT_TRY(await_start(self));
    CT_TRY(watch_start_thread(&self->thread, listen_to_hub, self));
    self->running = true;
    return CT_OK;
}

ct_status watch_open(const ct_comm_setup *setup, const watch_address *address, int *descriptor,
                     watch **opened) {
    watch *self = ct_allocate(1, sizeof *self);
    self->rank = setup->rank;
    self->ranks = setup->ranks;
    self->link = (wire){.socket = -1, .descriptor = -1};
    self->timeout = self->least_timeout = setup->timeout;
    self->quiet_seconds = wait_quiet_seconds();
    pthread_mutex_init(&self->lock, NULL);
    watch_touch(self);
    ct_status status = join(self, setup, address, descriptor);
    if (status == CT_OK) {
        *opened = self;
        return CT_OK;
    }
    watch_abort(self);
    watch_close(self);
    return status;
}

void watch_close(watch *self) {
    if (!self)
        return;
    self->closing = true;
    tell_hub(self, (wire_message){.kind = WIRE_GOODBYE});
    shutdown(self->link.socket, SHUT_RD);
    if (self->running)
        pthread_join(self->thread, NULL);
    hub_finish(self->hub);
    wire_close(&self->link);
    if (self->status != CT_OK && self->part == BYSTANDER)
        poll(NULL, 0, BYSTANDER_MILLISECONDS);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

ct_status watch_share(watch *self, void *bytes) {
    if (self->rank == 0) {
        wire_message message = {.kind = WIRE_SHARE};
        memcpy(message.shared, bytes, sizeof message.shared);
        tell_hub(self, message);
    }
    watch_wait wait = {
        .watch = self, .what = "start-up", .where = "all ranks", .limit = self->timeout};
    ct_status status = CT_OK;
    watch_enter(&wait);
    while (!self->has_shared && (status = watch_idle(&wait, 0)) == CT_OK)
        poll(NULL, 0, RETRY_MILLISECONDS);
    watch_leave(&wait);
    if (status == CT_OK)
        memcpy(bytes, self->shared, sizeof self->shared);
    return status;
}

ct_status watch_status(watch *self) {
    ct_status status = self->status;
    return status == CT_OK ? CT_OK : ct_fail(status, "%s", self->failure);
}

void watch_abort(watch *self) {
    fail(self, QUITTER, "this rank gave up");
    tell_hub(self, (wire_message){.kind = WIRE_ABORT});
}

void watch_set_timeout(watch *self, double seconds) {
    self->timeout = seconds;
    self->quiet_seconds = INFINITY;
    if (seconds < self->least_timeout) {
        self->least_timeout = seconds;
        hub_limit_silence(self->hub, seconds);
    }
}

double watch_timeout(watch *self) { return self->timeout; }

void watch_touch(watch *self) { self->touched = ct_now(); }

void watch_set_activity(watch *self, const char *activity) {
    pthread_mutex_lock(&self->lock);
    snprintf(self->activity, sizeof self->activity, "%s", activity ? activity : "");
    pthread_mutex_unlock(&self->lock);
    watch_touch(self);
}

ct_status watch_blame(watch *self) {
    complain(self, WIRE_ERROR, -1, ct_error());
    while (self->status == CT_OK)
        poll(NULL, 0, RETRY_MILLISECONDS);
    return watch_status(self);
}

void watch_enter(watch_wait *wait) {
    wait->watch->transfers++;
    watch_progress(wait);
}

void watch_leave(watch_wait *wait) { wait->watch->transfers--; }

void watch_progress(watch_wait *wait) { wait->waited = wait->checked = 0; }

ct_status watch_idle(watch_wait *wait, int32_t awaited) {
    if (wait->checked == 0)
        wait->checked = ct_now();
    double before = wait->waited, quiet = wait->watch->quiet_seconds;
    wait->waited += wire_lap(&wait->checked);
    /* Again after each quiet time, as the cause may have changed. */
    if ((int64_t)(wait->waited / quiet) > (int64_t)(before / quiet)) {
        wire_message question = {.kind = WIRE_WAITING};
        snprintf(question.text, sizeof question.text, "%s on %s", wait->what, wait->where);
        tell_hub(wait->watch, question);
    }
    if (wait->waited > wait->limit) {
        CT_SCOPED char *text = ct_format("rank %d waited %g s in %s on %s", wait->watch->rank,
                                         wait->limit, wait->what, wait->where);
        complain(wait->watch, WIRE_STALL, awaited, text);
    }
    return watch_status(wait->watch);
}
