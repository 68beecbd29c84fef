/* The hub's socket: TCP, or on one host an abstract Unix socket, which leaves no file behind. */
#include "lib/watch/wire.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* A host that has vanished sends no end of file: it is lost after this long without an answer. */
enum { LOST_HOST_SECONDS = 7, CONNECT_SECONDS = 2 };

typedef union any_address {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
} any_address;

/* A job's name may be longer than a socket's, so the socket takes its FNV-1a hash. */
static socklen_t name_local_socket(const char *job, any_address *address) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *job; job++)
        hash = (hash ^ (unsigned char)*job) * 0x100000001b3;
    *address = (any_address){.local = {.sun_family = AF_UNIX}};
    int length = snprintf(address->local.sun_path + 1, sizeof address->local.sun_path - 1,
                          "ctrain-%u-%016llx", geteuid(), (unsigned long long)hash);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static void set_option(int socket, int level, int name, int value) {
    setsockopt(socket, level, name, &value, sizeof value);
}

/* Closes a socket that could not be set up, and keeps errno. */
static int discard(int socket) {
    int error = errno;
    if (socket >= 0)
        close(socket);
    errno = error;
    return -1;
}

/* Readies a connected socket. Anyone may use an abstract name, so the peer must be this user. */
static int adopt(int socket, int family) {
    if (family == AF_UNIX) {
        struct ucred peer = {0};
        socklen_t size = sizeof peer;
        if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid())
            return socket;
        errno = EACCES;
        return discard(socket);
    }
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, LOST_HOST_SECONDS * 1000);
    return socket;
}

static int listen_at(const any_address *address, socklen_t size) {
    int listener = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return -1;
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->any.sa_family == AF_INET6)
        set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(listener, &address->any, size) != 0 || listen(listener, SOMAXCONN) != 0)
        return discard(listener);
    return listener;
}

static int listen_on_port(int32_t port, bool loopback_only) {
    if (!loopback_only) {
        any_address both = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)}};
        int listener = listen_at(&both, sizeof both.ipv6);
        if (listener >= 0 || errno == EADDRINUSE)
            return listener;
    }
    any_address ipv4 = {.ipv4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)}};
    ipv4.ipv4.sin_addr.s_addr = htonl(loopback_only ? INADDR_LOOPBACK : INADDR_ANY);
    return listen_at(&ipv4, sizeof ipv4.ipv4);
}

ct_status watch_listen(const ct_comm_setup *setup, watch_address *address) {
    any_address bound = {0};
    socklen_t size = sizeof bound;
    if (!address->hosts) {
        size = name_local_socket(setup->job, &bound);
        address->listener = listen_at(&bound, size);
        if (address->listener < 0)
            return ct_fail_errno(CT_FAILED, "cannot open a socket for job %s", setup->job);
        return CT_OK;
    }
    address->listener = listen_on_port(address->port, setup->local_ranks == setup->ranks);
    if (address->listener < 0)
        return ct_fail_errno(CT_FAILED, "cannot listen on port %d (CTRAIN_PORT picks another)",
                             address->port);
    getsockname(address->listener, &bound.any, &size);
    address->port =
        ntohs(bound.any.sa_family == AF_INET6 ? bound.ipv6.sin6_port : bound.ipv4.sin_port);
    return CT_OK;
}

int wire_accept(int listener) {
    any_address peer = {0};
    socklen_t size = sizeof peer;
    int socket = accept4(listener, &peer.any, &size, SOCK_CLOEXEC);
    return socket < 0 ? -1 : adopt(socket, peer.any.sa_family);
}

static int connect_to(const struct sockaddr *address, socklen_t size) {
    int link = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link < 0)
        return -1;
    struct timeval limit = {.tv_sec = CONNECT_SECONDS};
    setsockopt(link, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(link, address, size) == 0)
        return adopt(link, address->sa_family);
    if (errno == EINPROGRESS)
        errno = ETIMEDOUT;
    return discard(link);
}

int wire_connect(const char *job, const char *host, int32_t port) {
    int link = -1;
    if (!host) {
        any_address address;
        socklen_t size = name_local_socket(job, &address);
        if ((link = connect_to(&address.any, size)) < 0)
            ct_error_set_errno("the socket of job %s", job);
        return link;
    }
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host, service, &wanted, &found);
    if (error) {
        ct_error_set("%s: %s", host, gai_strerror(error));
        return -1;
    }
    for (const struct addrinfo *one = found; one && link < 0; one = one->ai_next)
        link = connect_to(one->ai_addr, one->ai_addrlen);
    if (link < 0)
        ct_error_set_errno("%s port %d", host, port);
    freeaddrinfo(found);
    return link;
}
