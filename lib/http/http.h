/* HTTP over libcurl, for any number of threads: kept connections, retries with back-off, and
 * downloads that go on from where a connection dropped. Redirects are left to the caller, who knows
 * which hosts may see its credentials. */
#ifndef LIB_HTTP_H
#define LIB_HTTP_H

#include <ctrain/base.h>

typedef struct http_client http_client;

typedef struct http_response {
    long status;   /* 0 if the server never answered */
    char *headers; /* as they came */
    char *body;    /* with a NUL after it; empty if `receive` took it */
    int64_t body_bytes;
    char *location; /* a redirect's absolute URL, or NULL */
} http_response;

typedef struct http_request {
    const char *method, *url;
    const char *const *headers; /* "Name: value", up to a NULL; or NULL */
    const void *body;           /* for PUT and POST */
    int64_t body_bytes;
    /* Optional. Takes bytes `range` of a successful answer, in order and once each, even from a
     * server that ignores ranges. It gets fewer only if the resource ends first. `offset` counts
     * from the range's start. */
    ct_status (*receive)(void *context, int64_t offset, const void *data, int64_t bytes);
    void *context;
    ct_range range;
    /* Optional. Signs with AWS Signature Version 4; `scope` is "aws:amz:REGION:SERVICE". */
    const char *scope, *access_key, *secret_key;
    int retries;  /* in a row without progress */
    bool hurried; /* a 429 is final, as the caller can do without the answer */
    /* Optional. Picks further answers to retry, beyond 408, 429, 500, 502, 503 and 504. */
    bool (*is_transient)(const http_response *response);
} http_request;

/* `timeout` is the seconds that a connection may stay silent. `certificates` is a CA bundle, or
 * NULL for the environment's or the system's. */
ct_status http_client_create(double timeout, const char *certificates, http_client **created);
void http_client_destroy(http_client *client);
/* CT_INVALID if the libcurl in use cannot sign requests as S3 wants. */
ct_status http_check_signing(void);

/* CT_OK means that the server answered, with whatever status. A long wait is announced. A message
 * never holds a header, nor more of the URL than its origin. `response` is zeroed or holds an
 * earlier answer; release it either way. */
ct_status http_send(http_client *client, const http_request *request, http_response *response);
void http_response_release(http_response *response);
#define HTTP_SCOPED __attribute__((cleanup(http_response_release)))

static inline bool http_succeeded(const http_response *response) {
    return response->status / 100 == 2;
}

/* ---- Text. The caller frees what these return. ---- */

/* NULL if the response lacks it. */
char *http_header(const http_response *response, const char *name);
/* A header that is a count, or the count after its last slash; otherwise -1. */
int64_t http_header_count(const http_response *response, const char *name);
/* "SCHEME://HOST[:PORT]": the part of a URL that a message may hold. */
char *http_origin(const char *url);
/* Percent-encodes all but RFC 3986's unreserved characters and those in `keep`. */
char *http_encode(const char *text, const char *keep);
/* Decodes a percent-encoded value, in which "+" is a space. */
char *http_decode(const char *text);
/* Checks a server's address that `source` gave, and drops the slashes at its end. */
ct_status http_endpoint(const char *text, const char *source, char **endpoint);
/* A slash-separated path without empty and "." parts, or NULL if it has a ".." part. */
char *http_clean_path(const char *path);

/* Whether `text` is one word of printable ASCII, and so can go in a header. */
bool http_is_word(const char *text);

#endif
