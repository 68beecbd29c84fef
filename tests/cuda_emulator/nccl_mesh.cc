/* The sockets under the stand-in for NCCL. */
#include "nccl_parts.h"

#include <deque>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

using emulator::require;

constexpr int TICK_MILLISECONDS = 20, RETRY_MILLISECONDS = 2;

static int new_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

/* In the abstract namespace, so that nothing is left behind. */
static sockaddr_un address_of(const std::string &name, int rank) {
    sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "emulated-nccl-%s-%d", name.c_str(),
             rank);
    return address;
}

/* Each rank calls the lower ones, and answers the higher. */
bool Mesh::connect() {
    sockets.assign(size, -1);
    int listener = new_socket();
    sockaddr_un own = address_of(name, rank);
    require(!bind(listener, (sockaddr *)&own, sizeof own) && !listen(listener, size),
            "each rank of a communicator has its own number");
    for (int peer = 0; peer < rank; peer++) {
        sockaddr_un address = address_of(name, peer);
        sockets[peer] = new_socket();
        while (!aborted && ::connect(sockets[peer], (sockaddr *)&address, sizeof address))
            poll(nullptr, 0, RETRY_MILLISECONDS);
        int hello[] = {rank, size};
        send(sockets[peer], hello, sizeof hello, MSG_NOSIGNAL);
    }
    for (int awaited = size - 1 - rank; awaited && !aborted;) {
        pollfd calling = {listener, POLLIN};
        if (poll(&calling, 1, TICK_MILLISECONDS) <= 0)
            continue;
        int caller = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), hello[2];
        if (recv(caller, hello, sizeof hello, MSG_WAITALL) != sizeof hello) {
            ::close(caller);
            continue;
        }
        require(hello[1] == size, "all ranks give the same number of ranks");
        sockets[hello[0]] = caller;
        awaited--;
    }
    ::close(listener);
    return !aborted;
}

void Mesh::close() {
    for (int socket : sockets)
        if (socket >= 0)
            ::close(socket);
    sockets.clear();
}

namespace {

/* The messages of one peer and direction. Each travels as its label, and then its data. */
struct Lane {
    std::deque<Message> messages;
    size_t done = 0; /* of the first */
    Label heard;
    bool lost = false;

    /* Moves what the socket allows now. */
    void advance(int socket) {
        while (!messages.empty() && !lost) {
            Message &first = messages.front();
            bool in_label = done < sizeof(Label);
            char *label = (char *)(first.outgoing ? &first.label : &heard);
            char *place = in_label ? label + done : (char *)first.data + (done - sizeof(Label));
            size_t left = sizeof(Label) + (in_label ? 0 : first.bytes) - done;
            ssize_t moved = first.outgoing ? send(socket, place, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                           : recv(socket, place, left, MSG_DONTWAIT);
            if (moved <= 0) {
                lost = moved == 0 || (errno != EAGAIN && errno != EINTR);
                return;
            }
            done += moved;
            if (done == sizeof(Label))
                require(!memcmp(label, &first.label, sizeof(Label)),
                        "ranks make the same NCCL calls, in the same order");
            if (done == sizeof(Label) + first.bytes) {
                messages.pop_front();
                done = 0;
            }
        }
    }
};

} // namespace

static void copy_to_self(const Lane &received, const Lane &sent) {
    require(received.messages.size() == sent.messages.size(), "a send to oneself is received");
    for (size_t i = 0; i < sent.messages.size(); i++) {
        const Message &from = sent.messages[i], &to = received.messages[i];
        require(from.bytes == to.bytes, "a send and its receive have one size");
        memmove(to.data, from.data, from.bytes);
    }
}

bool Mesh::exchange(const std::vector<Message> &messages) {
    std::vector<Lane> lanes(2 * size);
    for (const Message &message : messages)
        lanes[2 * message.peer + message.outgoing].messages.push_back(message);
    copy_to_self(lanes[2 * rank], lanes[2 * rank + 1]);
    while (!aborted) {
        std::vector<pollfd> waits;
        for (int i = 0; i < 2 * size; i++) {
            if (i / 2 == rank)
                continue;
            lanes[i].advance(sockets[i / 2]);
            short event = i % 2 ? POLLOUT : POLLIN;
            if (!lanes[i].messages.empty())
                waits.push_back({lanes[i].lost ? -1 : sockets[i / 2], event});
        }
        if (waits.empty())
            return true;
        poll(waits.data(), waits.size(), TICK_MILLISECONDS);
    }
    return false;
}
