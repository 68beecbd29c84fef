#include "tests/support/mock_server.h"

#include "tests/support/support.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct server {
    mock_handler handler;
    int listener;
} server;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static server servers[4];
static int server_count;
static char **heads;
static int head_count;

static void transmit(int connection, const char *data, int64_t bytes) {
    for (ssize_t sent; bytes > 0 && (sent = send(connection, data, bytes, MSG_NOSIGNAL)) > 0;) {
        data += sent;
        bytes -= sent;
    }
}

static void respond(const mock_request *request, int status, const char *headers, const char *body,
                    int64_t bytes, int64_t most) {
    CT_SCOPED char *head =
        ct_format("HTTP/1.1 %d Mock\r\nConnection: close\r\nContent-Length: %lld\r\n%s\r\n", status,
                  (long long)bytes, headers);
    transmit(request->connection, head, (int64_t)strlen(head));
    if (!mock_is(request, "HEAD "))
        transmit(request->connection, body, ct_min(bytes, most));
}

void mock_answer(const mock_request *request, int status, const char *headers, const char *body) {
    respond(request, status, headers, body, (int64_t)strlen(body), INT64_MAX);
}

void mock_serve(const mock_request *request, const char *headers, const char *data, int64_t bytes,
                int64_t most) {
    char *range = strstr(request->head, "Range: bytes=");
    if (!range) {
        respond(request, 200, headers, data, bytes, most);
        return;
    }
    long long first = strtoll(strchr(range, '=') + 1, &range, 10);
    long long last = ct_min(strtoll(range + 1, NULL, 10), bytes - 1);
    CT_SCOPED char *all = ct_format("%sContent-Range: bytes %lld-%lld/%lld\r\n", headers, first,
                                    last, (long long)bytes);
    if (first > last)
        mock_answer(request, 416, headers, "");
    else
        respond(request, 206, all, data + first, last - first + 1, most);
}

bool mock_is(const mock_request *request, const char *start) {
    return strncmp(request->line, start, strlen(start)) == 0;
}

int mock_count(const char *text) {
    int count = 0;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < head_count; i++)
        count += strstr(heads[i], text) != NULL;
    pthread_mutex_unlock(&lock);
    return count;
}

static void handle(const server *self, int connection, FILE *input) {
    char head[16384] = "";
    for (size_t length = 0; !strstr(head, "\r\n\r\n"); length = strlen(head))
        if (!fgets(head + length, (int)(sizeof head - length), input))
            return;
    const char *proceed = "HTTP/1.1 100 Continue\r\n\r\n";
    if (strstr(head, "Expect: 100-continue"))
        transmit(connection, proceed, (int64_t)strlen(proceed));
    const char *length = strstr(head, "Content-Length:");
    int64_t bytes = length ? strtoll(strchr(length, ':') + 1, NULL, 10) : 0;
    CT_SCOPED char *body = ct_allocate(bytes + 1, 1);
    CT_SCOPED char *line = ct_format("%.*s", (int)(strstr(head, " HTTP/1") - head), head);
    if ((int64_t)fread(body, 1, bytes, input) != bytes)
        return;
    pthread_mutex_lock(&lock);
    CT_APPEND(heads, head_count, ct_format("%s", head));
    self->handler(&(mock_request){line, head, body, bytes, connection});
    pthread_mutex_unlock(&lock);
}

static void *serve(void *context) {
    const server *self = context;
    for (int connection; (connection = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        FILE *input = fdopen(connection, "r");
        handle(self, connection, input);
        fclose(input);
    }
    return NULL;
}

const char *mock_start(mock_handler handler) {
    server *self = &servers[server_count++];
    *self = (server){handler, socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    ck_assert_int_eq(bind(self->listener, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(listen(self->listener, 64), 0);
    ck_assert_int_eq(getsockname(self->listener, (struct sockaddr *)&address, &size), 0);
    setenv("no_proxy", "127.0.0.1", 1);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, serve, self), 0);
    pthread_detach(thread);
    return test_format("http://127.0.0.1:%d", ntohs(address.sin_port));
}
