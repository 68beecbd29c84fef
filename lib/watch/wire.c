#include "lib/watch/wire.h"

#include "lib/common/text.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_space;

void wire_send(const wire *link, wire_message message, int descriptor) {
    message.magic = WIRE_MAGIC;
    struct iovec bytes = {&message, sizeof message};
    struct msghdr packet = {.msg_iov = &bytes, .msg_iovlen = 1};
    descriptor_space space = {.bytes = {0}};
    if (descriptor >= 0) {
        space.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), &descriptor, sizeof descriptor);
        packet.msg_control = &space;
        packet.msg_controllen = sizeof space;
    }
    sendmsg(link->socket, &packet, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Text from the network ends up on a terminal. */
static void make_printable(char *text, size_t size) {
    text[size - 1] = '\0';
    text_make_printable(text, ' ');
}

wire_result wire_receive(wire *link) {
    wire_message *message = &link->message;
    struct iovec bytes = {(char *)message + link->filled, sizeof *message - link->filled};
    descriptor_space space = {.bytes = {0}};
    struct msghdr packet = {.msg_iov = &bytes,
                            .msg_iovlen = 1,
                            .msg_control = &space,
                            .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t received = recvmsg(link->socket, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0 && (errno == EAGAIN || errno == EINTR))
        return WIRE_NOTHING;
    if (received <= 0)
        return WIRE_CLOSED;
    if (CMSG_FIRSTHDR(&packet) && space.header.cmsg_type == SCM_RIGHTS) {
        if (link->descriptor >= 0)
            close(link->descriptor);
        memcpy(&link->descriptor, CMSG_DATA(&space.header), sizeof link->descriptor);
    }
    link->filled += (size_t)received;
    if (link->filled >= sizeof message->magic && message->magic != WIRE_MAGIC)
        return WIRE_CLOSED;
    if (link->filled < sizeof *message)
        return WIRE_NOTHING;
    link->filled = 0;
    make_printable(message->host, sizeof message->host);
    make_printable(message->text, sizeof message->text);
    return WIRE_RECEIVED;
}

wire_result wire_await(wire *link, double seconds) {
    double waited = 0, then = ct_now();
    wire_result result;
    while ((result = wire_receive(link)) == WIRE_NOTHING && waited < seconds) {
        poll(&(struct pollfd){.fd = link->socket, .events = POLLIN}, 1, 250);
        waited += wire_lap(&then);
    }
    return result;
}

void wire_close(wire *link) {
    if (link->socket >= 0)
        close(link->socket);
    if (link->descriptor >= 0)
        close(link->descriptor);
    *link = (wire){.socket = -1, .descriptor = -1};
}

void wire_name_host(wire_message *message) { gethostname(message->host, sizeof message->host - 1); }

double wire_lap(double *then) {
    double now = ct_now(), lap = now - *then;
    *then = now;
    return lap < 1 ? lap : 1;
}

ct_status watch_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return error ? ct_fail_errno(CT_FAILED, "cannot start a thread to watch the ranks") : CT_OK;
}
