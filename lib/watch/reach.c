#include "lib/watch/reach.h"

#include "lib/common/buffer.h"
#include "lib/common/wait.h"
#include "lib/watch/hub.h"

#include <poll.h>
#include <stdio.h>

enum { RETRY_MILLISECONDS = 10, SLOW_RETRY_MILLISECONDS = 250 };

bool reach_greet(wire *link, const ct_comm_setup *setup) {
    wire_message hello = {.kind = WIRE_HELLO, .rank = setup->rank, .value = setup->ranks};
    wire_name_host(&hello);
    snprintf(hello.text, sizeof hello.text, "%s", setup->job);
    wire_send(link, hello, -1);
    wire_result result = wire_await(link, setup->timeout + HUB_EXTRA_SECONDS);
    if (result == WIRE_RECEIVED && link->message.kind == WIRE_WELCOME)
        return true;
    ct_error_set(result == WIRE_NOTHING ? "it does not respond"
                                        : "what answers belongs to another job");
    wire_close(link);
    return false;
}

/* `host` is NULL for the socket named by the job. */
static bool try_host(wire *link, const ct_comm_setup *setup, const char *host, int32_t port) {
    link->socket = wire_connect(setup->job, host, port);
    if (link->socket < 0)
        return false;
    if (reach_greet(link, setup))
        return true;
    if (host)
        ct_error_prefix("%s port %d", host, port);
    return false;
}

/* A failure's message has the reason for each host. */
static bool try_each_host(wire *link, const ct_comm_setup *setup, const watch_address *address) {
    if (!address->hosts)
        return try_host(link, setup, NULL, 0);
    CT_SCOPED char *hosts = ct_format("%s", address->hosts);
    text_buffer reasons = {0};
    bool reached = false;
    for (char *rest = hosts; rest && !reached;) {
        reached = try_host(link, setup, strsep(&rest, " "), address->port);
        text_add(&reasons, reasons.length ? "; " : "");
        text_add(&reasons, ct_error());
    }
    if (!reached)
        ct_error_set("%s", reasons.bytes);
    free(reasons.bytes);
    return reached;
}

static const char *advice(const ct_comm_setup *setup) {
    if (setup->local_ranks == setup->ranks)
        return "";
    return "; if rank 0 is running, set CTRAIN_HOST to an address of its host, and check the "
           "firewall";
}

static char *describe_wait(const ct_comm_setup *setup, const char *reason) {
    wire_message own = {0};
    wire_name_host(&own);
    return ct_format("rank 0, which rank %d on %s cannot reach (%s)%s", setup->rank, own.host,
                     reason, advice(setup));
}

static ct_status keep_trying(wire *link, const ct_comm_setup *setup, const watch_address *address,
                             wait_timer *timer) {
    double start = ct_now();
    while (!try_each_host(link, setup, address)) {
        double waited = ct_now() - start;
        /* One rank of each host speaks: a firewall may stand before that host alone. */
        if (waited > setup->timeout)
            return ct_fail(setup->rank == 1 || setup->local_rank == 0 ? CT_FAILED : CT_ABORTED,
                           "rank %d waited %g s at start-up; rank 0 never arrived (%s)%s",
                           setup->rank, setup->timeout, ct_error(), advice(setup));
        CT_SCOPED char *subject = describe_wait(setup, ct_error());
        wait_describe(timer, subject);
        poll(NULL, 0, waited < 2 ? RETRY_MILLISECONDS : SLOW_RETRY_MILLISECONDS);
    }
    return CT_OK;
}

ct_status reach_hub(wire *link, const ct_comm_setup *setup, const watch_address *address) {
    CT_SCOPED char *silence =
        address->hosts ? ct_format("no answer from %s port %d", address->hosts, address->port)
                       : ct_format("no answer");
    CT_SCOPED char *subject = describe_wait(setup, silence);
    wait_timer timer;
    wait_begin(&timer, subject);
    ct_status status = keep_trying(link, setup, address, &timer);
    wait_end(&timer);
    return status;
}
