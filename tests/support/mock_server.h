/* An HTTP server on a loopback port, in threads of the test's own process. */
#ifndef TESTS_SUPPORT_MOCK_SERVER_H
#define TESTS_SUPPORT_MOCK_SERVER_H

#include <ctrain/base.h>

typedef struct mock_request {
    const char *line; /* "GET /path?query" */
    const char *head; /* the line and the headers */
    const char *body;
    int64_t body_bytes;
    int connection;
} mock_request;

/* Answers with one of the calls below, or drops the connection by not answering. Handlers of all
 * servers run one at a time. */
typedef void (*mock_handler)(const mock_request *request);

/* Returns "http://127.0.0.1:PORT". The server lasts as long as the test. */
const char *mock_start(mock_handler handler);
/* How often `text` occurs in the heads of the requests so far. */
int mock_count(const char *text);

bool mock_is(const mock_request *request, const char *start);
/* `headers` is empty, or lines that each end in CRLF. */
void mock_answer(const mock_request *request, int status, const char *headers, const char *body);
/* Serves a file or the range that was asked for, and drops the connection after `most` bytes. */
void mock_serve(const mock_request *request, const char *headers, const char *data, int64_t bytes,
                int64_t most);

#endif
