/* Ranged reads. A large read is cut over several connections. Small ones go through a window that
 * grows while they come in order, as a request costs more than a few hundred kilobytes do. */
#include "s3.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_WINDOW = 64 << 10, LARGEST_WINDOW = 1 << 20 };

typedef struct s3_reader {
    s3_object object;
    int64_t size;
    char *condition; /* a header that keeps all reads to the version that was opened, or NULL */
    pthread_mutex_t lock; /* guards the window, and is not held over a request */
    ct_range window;
    char *window_bytes;
} s3_reader;

typedef struct destination {
    char *to;
    int64_t filled;
} destination;

static ct_status fill(void *context, int64_t offset, const void *data, int64_t bytes) {
    destination *place = context;
    memcpy(place->to + offset, data, bytes);
    place->filled = offset + bytes;
    return CT_OK;
}

static ct_status get(const s3_reader *reader, ct_range range, destination *place,
                     http_response *response) {
    s3_request request = {"GET", .headers = {reader->condition},
                          .http = {.receive = fill, .context = place, .range = range}};
    return s3_send(&reader->object, request, response);
}

static ct_status fetch(const s3_reader *reader, ct_range range, void *to) {
    HTTP_SCOPED http_response response = {0};
    destination place = {to, 0};
    CT_TRY(get(reader, range, &place, &response));
    if (place.filled != range.count)
        return ct_fail(CT_FAILED, "%s is truncated: the server sent no byte %lld",
                       reader->object.url, (long long)(range.first + place.filled));
    return CT_OK;
}

/* GET rather than HEAD, whose answer has no body to tell a missing bucket from a missing key. It
 * also brings most headers and small files whole. */
static ct_status read_start(s3_reader *reader) {
    if (!*reader->object.key)
        return ct_fail(CT_NOT_FOUND, "%s is a bucket, not a file", reader->object.url);
    HTTP_SCOPED http_response response = {0};
    destination place = {reader->window_bytes = ct_allocate(FIRST_WINDOW, 1), 0};
    ct_status status = get(reader, (ct_range){0, FIRST_WINDOW}, &place, &response);
    reader->size = reader->window.count = place.filled;
    if (response.status == 416) /* no range of an empty object can be satisfied */
        return CT_OK;
    CT_TRY(status);
    CT_SCOPED char *type = http_header(&response, "Content-Type");
    if (type && strstr(type, "-directory"))
        return ct_fail(CT_NOT_FOUND, "%s is a folder, not a file", reader->object.url);
    reader->size =
        http_header_count(&response, response.status == 206 ? "Content-Range" : "Content-Length");
    if (reader->size < place.filled)
        return ct_fail(CT_FAILED, "%s: the server does not give its size", reader->object.url);
    CT_SCOPED char *tag = http_header(&response, "ETag");
    reader->condition = tag && *tag == '"' ? ct_format("If-Match: %s", tag) : NULL;
    return CT_OK;
}

ct_status s3_open_reader(void *self, const char *url, void **opened, int64_t *bytes) {
    s3_reader *reader = ct_allocate(1, sizeof *reader);
    pthread_mutex_init(&reader->lock, NULL);
    ct_status status = s3_object_parse(self, url, &reader->object);
    if (status == CT_OK)
        status = read_start(reader);
    if (status != CT_OK) {
        s3_close_reader(reader);
        return status;
    }
    *bytes = reader->size;
    *opened = reader;
    return CT_OK;
}

void s3_close_reader(void *opened) {
    s3_reader *reader = opened;
    s3_object_release(&reader->object);
    pthread_mutex_destroy(&reader->lock);
    free(reader->condition);
    free(reader->window_bytes);
    free(reader);
}

static ct_status read_small(s3_reader *reader, ct_range range, void *to) {
    pthread_mutex_lock(&reader->lock);
    ct_range window = reader->window;
    bool hit = ct_range_overlap(window, range).count == range.count;
    if (hit)
        memcpy(to, reader->window_bytes + (range.first - window.first), range.count);
    pthread_mutex_unlock(&reader->lock);
    if (hit)
        return CT_OK;

    bool follows =
        range.first >= window.first && range.first <= window.first + window.count + FIRST_WINDOW;
    int64_t ahead = ct_min(ct_max(4 * window.count, FIRST_WINDOW), LARGEST_WINDOW);
    window.first = range.first;
    window.count = ct_max(range.count, follows ? ct_min(ahead, reader->size - range.first) : 0);
    char *bytes = ct_allocate(window.count, 1);
    ct_status status = fetch(reader, window, bytes);
    if (status != CT_OK) {
        free(bytes);
        return status;
    }
    memcpy(to, bytes, range.count);

    pthread_mutex_lock(&reader->lock);
    free(reader->window_bytes);
    reader->window_bytes = bytes;
    reader->window = window;
    pthread_mutex_unlock(&reader->lock);
    return CT_OK;
}

typedef struct large_read {
    const s3_reader *reader;
    ct_range range;
    int64_t piece_bytes;
    char *to;
} large_read;

static ct_status read_piece(void *context, int64_t index) {
    const large_read *whole = context;
    int64_t start = index * whole->piece_bytes;
    ct_range piece = {whole->range.first + start,
                      ct_min(whole->piece_bytes, whole->range.count - start)};
    return fetch(whole->reader, piece, whole->to + start);
}

ct_status s3_read(void *opened, int64_t offset, void *to, int64_t bytes) {
    s3_reader *reader = opened;
    const s3_client *client = reader->object.client;
    if (offset < 0 || bytes > reader->size - offset)
        return ct_fail(CT_INVALID, "%s is truncated: it has %lld bytes", reader->object.url,
                       (long long)reader->size);
    if (bytes < LARGEST_WINDOW)
        return bytes ? read_small(reader, (ct_range){offset, bytes}, to) : CT_OK;
    int64_t even = ct_max(ct_divide_up(bytes, client->connections), LARGEST_WINDOW);
    large_read whole = {reader, {offset, bytes}, ct_min(even, client->part_bytes), to};
    return s3_parallel(client->connections, ct_divide_up(bytes, whole.piece_bytes), read_piece,
                       &whole);
}
