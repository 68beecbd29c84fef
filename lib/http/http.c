#include "http.h"

#include "lib/common/text.h"
#include "lib/common/wait.h"
#include "retry.h"

#include <curl/curl.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MOST_KEPT_BYTES = 64 << 20, /* of a body or of headers */
    FIRST_CONTACT_RETRIES = 2,  /* a server that has never answered is likely a wrong address */
    SECONDS_BETWEEN_NOTICES = 60,
};

struct http_client {
    long timeout;
    double quiet_seconds;
    char *certificates;
    atomic_bool has_answered;
    _Atomic double next_notice_at; /* by ct_now */
    pthread_mutex_t lock;
    CURL **idle; /* each keeps its connections open */
    int idle_count;
};

/* One request, over all its attempts. */
typedef struct exchange {
    http_client *client;
    const http_request *request;
    http_response *response;
    CURL *handle;
    int64_t received; /* what `receive` has taken */
    int64_t position; /* in the resource, of this attempt's next byte; -1 before its first */
    int64_t sent;     /* of the request's body, in this attempt */
    int64_t header_bytes;
    int64_t moved;     /* bytes either way, in this attempt */
    double moved_at;   /* when that last grew */
    ct_status refusal; /* why a callback stopped the transfer */
} exchange;

ct_status http_client_create(double timeout, const char *certificates, http_client **created) {
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return ct_fail(CT_FAILED, "cannot start libcurl: %s", curl_easy_strerror(code));
    static const char *const variables[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE",
                                            "REQUESTS_CA_BUNDLE"};
    for (int i = 0; i < CT_COUNT(variables) && !certificates; i++)
        certificates = text_from_environment(variables[i]);
    http_client *client = ct_allocate(1, sizeof *client);
    client->timeout = ct_max(1, (int64_t)timeout);
    client->quiet_seconds = wait_quiet_seconds();
    client->certificates = text_copy(certificates);
    pthread_mutex_init(&client->lock, NULL);
    *created = client;
    return CT_OK;
}

void http_client_destroy(http_client *client) {
    if (!client)
        return;
    for (int i = 0; i < client->idle_count; i++)
        curl_easy_cleanup(client->idle[i]);
    pthread_mutex_destroy(&client->lock);
    free(client->idle);
    free(client->certificates);
    free(client);
    curl_global_cleanup();
}

/* Earlier versions leave x-amz-content-sha256 out of the signature. */
ct_status http_check_signing(void) {
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);
    if (curl->version_num < CURL_VERSION_BITS(7, 87, 0))
        return ct_fail(
            CT_INVALID,
            "signing S3 requests needs libcurl 7.87 or later, and this is %s; put a newer "
            "one, such as conda-forge's, on LD_LIBRARY_PATH",
            curl->version);
    return CT_OK;
}

static CURL *take_handle(http_client *client) {
    pthread_mutex_lock(&client->lock);
    CURL *handle = client->idle_count ? client->idle[--client->idle_count] : curl_easy_init();
    pthread_mutex_unlock(&client->lock);
    return handle;
}

static void return_handle(http_client *client, CURL *handle) {
    curl_easy_reset(handle);
    pthread_mutex_lock(&client->lock);
    CT_APPEND(client->idle, client->idle_count, handle);
    pthread_mutex_unlock(&client->lock);
}

void http_response_release(http_response *response) {
    free(response->headers);
    free(response->body);
    free(response->location);
    *response = (http_response){0};
}

/* Requests that wait for one server side by side share a notice. */
static void announce(exchange *call, const char *reason) {
    double due = call->client->next_notice_at, now = ct_now();
    if (now < due || !atomic_compare_exchange_strong(&call->client->next_notice_at, &due,
                                                     now + SECONDS_BETWEEN_NOTICES))
        return;
    CT_SCOPED char *origin = http_origin(call->request->url);
    wait_announce("%s (%s)", origin, reason);
}

/* ---- libcurl's callbacks. Returning other than the size given stops the transfer. ---- */

static size_t keep(exchange *call, char **text, int64_t *length, const char *data, size_t bytes) {
    size_t total = *length + bytes;
    char *longer = total <= MOST_KEPT_BYTES ? realloc(*text, total + 1) : NULL;
    if (!longer) {
        call->refusal = ct_fail(CT_FAILED, "the server's answer is too long");
        return 0;
    }
    memcpy(longer + *length, data, bytes);
    longer[total] = '\0';
    *text = longer;
    *length = (int64_t)total;
    return bytes;
}

static size_t on_header(char *data, size_t one, size_t bytes, void *context) {
    exchange *call = context;
    if (bytes > 5 && memcmp(data, "HTTP/", 5) == 0) /* after a proxy's answer, or "100 Continue" */
        call->header_bytes = 0;
    return keep(call, &call->response->headers, &call->header_bytes, data, one * bytes);
}

/* Where in the resource this answer's body starts. */
static int64_t first_position(const http_response *response) {
    CT_SCOPED char *range = response->status == 206 ? http_header(response, "Content-Range") : NULL;
    return range ? strtoll(range + strcspn(range, "0123456789"), NULL, 10) : 0;
}

static size_t on_body(char *data, size_t one, size_t bytes, void *context) {
    exchange *call = context;
    const http_request *request = call->request;
    http_response *response = call->response;
    curl_easy_getinfo(call->handle, CURLINFO_RESPONSE_CODE, &response->status);
    if (!request->receive || !http_succeeded(response))
        return keep(call, &response->body, &response->body_bytes, data, one * bytes);

    if (call->position < 0)
        call->position = first_position(response);
    ct_range wanted = {request->range.first + call->received,
                       request->range.count - call->received};
    if (call->position > wanted.first) {
        if (wanted.count > 0)
            call->refusal = ct_fail(CT_FAILED, "the server sent another range than was asked for");
        return 0;
    }
    ct_range useful = ct_range_overlap(wanted, (ct_range){call->position, (int64_t)bytes});
    if (useful.count > 0)
        call->refusal = request->receive(request->context, call->received,
                                         data + (useful.first - call->position), useful.count);
    call->received += useful.count;
    call->position += (int64_t)bytes;
    return call->refusal == CT_OK ? bytes : 0;
}

static size_t on_upload(char *to, size_t one, size_t room, void *context) {
    exchange *call = context;
    int64_t bytes = ct_min((int64_t)(one * room), call->request->body_bytes - call->sent);
    if (bytes > 0)
        memcpy(to, (const char *)call->request->body + call->sent, bytes);
    call->sent += bytes;
    return bytes;
}

/* libcurl sends a body again when a kept connection turns out to be dead. */
static int on_rewind(void *context, curl_off_t offset, int origin) {
    ((exchange *)context)->sent = offset;
    return origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_CANTSEEK;
}

/* Called about once a second even while nothing moves. */
static int on_tick(void *context, curl_off_t to_download, curl_off_t downloaded,
                   curl_off_t to_upload, curl_off_t uploaded) {
    (void)to_download;
    (void)to_upload;
    exchange *call = context;
    if (downloaded + uploaded != call->moved) {
        call->moved = downloaded + uploaded;
        call->moved_at = ct_now();
    } else if (ct_now() - call->moved_at > call->client->quiet_seconds) {
        announce(call, "it does not answer");
    }
    return 0;
}

/* ---- Sending ---- */

static void set_transport(CURL *handle, const http_client *client) {
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "ctrain/" PACKAGE_VERSION);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, client->timeout);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, client->timeout);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, 512L << 10);
    if (client->certificates)
        curl_easy_setopt(handle, CURLOPT_CAINFO, client->certificates);
}

static void set_request(exchange *call, const struct curl_slist *headers) {
    CURL *handle = call->handle;
    const http_request *request = call->request;
    curl_easy_setopt(handle, CURLOPT_URL, request->url);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(handle, CURLOPT_HEADERDATA, call);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, call);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(handle, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    if (strcmp(request->method, "PUT") == 0 || strcmp(request->method, "POST") == 0) {
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->body_bytes);
        curl_easy_setopt(handle, CURLOPT_READFUNCTION, on_upload);
        curl_easy_setopt(handle, CURLOPT_READDATA, call);
        curl_easy_setopt(handle, CURLOPT_SEEKFUNCTION, on_rewind);
        curl_easy_setopt(handle, CURLOPT_SEEKDATA, call);
    }
    if (request->scope) {
        curl_easy_setopt(handle, CURLOPT_AWS_SIGV4, request->scope);
        curl_easy_setopt(handle, CURLOPT_USERNAME, request->access_key);
        curl_easy_setopt(handle, CURLOPT_PASSWORD, request->secret_key);
    }
}

static CURLcode attempt(exchange *call) {
    http_response *response = call->response;
    http_response_release(response);
    response->body = ct_allocate(1, 1);
    call->position = -1;
    call->sent = call->header_bytes = call->moved = 0;
    call->moved_at = ct_now();
    ct_range range = call->request->range;
    if (call->request->receive) {
        long long first = range.first + call->received, last = range.first + range.count - 1;
        CT_SCOPED char *text = ct_format("%lld-%lld", first, last);
        curl_easy_setopt(call->handle, CURLOPT_RANGE, text);
    }
    CURLcode code = curl_easy_perform(call->handle);
    const char *location = NULL;
    curl_easy_getinfo(call->handle, CURLINFO_RESPONSE_CODE, &response->status);
    curl_easy_getinfo(call->handle, CURLINFO_REDIRECT_URL, &location);
    response->location = text_copy(location);
    return call->request->receive && call->received == range.count ? CURLE_OK : code;
}

static void back_off(exchange *call, CURLcode code, int64_t pause, double failing_since) {
    if (ct_now() - failing_since + (double)pause / 1000 > call->client->quiet_seconds) {
        long status = call->response->status;
        CT_SCOPED char *cause =
            code != CURLE_OK
                ? ct_format("%s", curl_easy_strerror(code))
                : ct_format("HTTP %ld%s", status, status == 429 ? ", its rate limit" : "");
        CT_SCOPED char *reason =
            ct_format("%s; trying again in %lld s", cause, (long long)(pause + 500) / 1000);
        announce(call, reason);
    }
    struct timespec left = {pause / 1000, pause % 1000 * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static ct_status persist(http_client *client, exchange *call) {
    double failing_since = ct_now();
    for (int failures = 0;; failures++) {
        int64_t before = call->received;
        CURLcode code = attempt(call);
        CT_TRY(call->refusal);
        if (call->received > before) {
            failures = 0;
            failing_since = ct_now();
        }
        if (call->response->status != 0)
            client->has_answered = true;
        bool unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT ||
                           code == CURLE_OPERATION_TIMEDOUT;
        bool hopeless = unreachable && !client->has_answered && failures >= FIRST_CONTACT_RETRIES;
        if (failures < call->request->retries && !hopeless &&
            retry_is_worthwhile(call->request, call->response, code)) {
            back_off(call, code, retry_pause(call->response, failures), failing_since);
            continue;
        }
        if (code == CURLE_OK)
            return CT_OK;
        call->response->status = 0;
        if (failures == 0)
            return ct_fail(CT_FAILED, "%s", curl_easy_strerror(code));
        return ct_fail(CT_FAILED, "%s (tried %d times)", curl_easy_strerror(code), failures + 1);
    }
}

ct_status http_send(http_client *client, const http_request *request, http_response *response) {
    http_response_release(response);
    /* A redirect could name any of libcurl's protocols. */
    if (strncmp(request->url, "https://", 8) != 0 && strncmp(request->url, "http://", 7) != 0)
        return ct_fail(CT_FAILED, "the server points to an address that is not HTTP");
    exchange call = {
        .client = client, .request = request, .response = response, .handle = take_handle(client)};
    if (!call.handle)
        return ct_fail(CT_FAILED, "libcurl is out of memory");
    struct curl_slist *headers = NULL;
    for (const char *const *header = request->headers; header && *header; header++)
        headers = curl_slist_append(headers, *header);
    set_transport(call.handle, client);
    set_request(&call, headers);
    ct_status status = persist(client, &call);
    return_handle(client, call.handle);
    curl_slist_free_all(headers);
    return status;
}
