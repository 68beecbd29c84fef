/* Uploads. A file of one part is a single PUT at its commit. A longer one is a multipart upload
 * from a ring of buffers: while one fills, the others are on their way. */
#include "s3.h"

#include "lib/common/error.h"
#include "lib/common/task.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

typedef struct s3_writer s3_writer;

typedef struct part {
    s3_writer *writer;
    background_task task;
    int index; /* in the file, from 0 */
    char *data;
    int64_t bytes, room;
} part;

/* What completing the upload must repeat of a part. */
typedef struct receipt {
    char *tag;
    char *checksum; /* or NULL */
} receipt;

struct s3_writer {
    s3_object object;
    int64_t promised;  /* the final size, or -1 */
    char *upload;      /* the server's name for the multipart upload, once there is one */
    char *mark;        /* ours, which the finished object carries */
    receipt *receipts; /* [S3_MOST_PARTS] */
    int sent;          /* parts */
    part ring[S3_MOST_CONNECTIONS];
};

static part *filling(s3_writer *writer) {
    return &writer->ring[writer->sent % writer->object.client->connections];
}

static int64_t part_limit(const s3_writer *writer) {
    const s3_client *client = writer->object.client;
    if (writer->promised >= 0)
        return ct_max(client->part_bytes, ct_divide_up(writer->promised, S3_MOST_PARTS));
    return s3_open_ended_part(client->part_bytes, writer->sent, !client->endpoint);
}

/* The CRC32 as S3 writes it, most significant byte first in Base64; or NULL if none is wanted. */
static char *checksum_of(const s3_writer *writer, const part *piece) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if (!writer->object.client->checksums)
        return NULL;
    uint64_t bits = (uint64_t)crc32_z(0, (const Bytef *)piece->data, piece->bytes) << 4;
    char *text = ct_format("......==");
    for (int i = 0; i < 6; i++)
        text[i] = digits[bits >> (30 - 6 * i) & 63];
    return text;
}

/* `query` and `checksum` may be NULL. */
static ct_status put(const s3_writer *writer, const part *piece, const char *query,
                     const char *checksum, http_response *response) {
    CT_SCOPED char *header = checksum ? ct_format("x-amz-checksum-crc32: %s", checksum) : NULL;
    s3_request request = {"PUT", .query = query, .headers = {header},
                          .http = {.body = piece->data, .body_bytes = piece->bytes}};
    return s3_send(&writer->object, request, response);
}

static char *upload_query(const char *upload) {
    CT_SCOPED char *encoded = http_encode(upload, "");
    return ct_format("uploadId=%s", encoded);
}

static ct_status start_upload(s3_writer *writer) {
    uint64_t random;
    if (getentropy(&random, sizeof random) != 0)
        return ct_fail_errno(CT_FAILED, "cannot name the upload of %s", writer->object.url);
    writer->mark = ct_format("%016llx", (unsigned long long)random);
    writer->receipts = ct_allocate(S3_MOST_PARTS, sizeof *writer->receipts);
    CT_SCOPED char *header = ct_format("x-amz-meta-upload: %s", writer->mark);
    HTTP_SCOPED http_response response = {0};
    s3_request request = {"POST", .query = "uploads=", .headers = {header}};
    if (writer->object.client->checksums)
        request.headers[1] = "x-amz-checksum-algorithm: CRC32";
    CT_TRY(s3_send(&writer->object, request, &response));
    XML_SCOPED xml_element *answer = xml_parse(&response);
    const char *upload = xml_text(answer, "UploadId");
    if (!upload)
        return ct_fail(CT_FAILED, "%s: the server started no upload", writer->object.url);
    writer->upload = ct_format("%s", upload);
    return CT_OK;
}

static ct_status upload_part(void *context) {
    const part *piece = context;
    const s3_writer *writer = piece->writer;
    CT_SCOPED char *upload = upload_query(writer->upload);
    CT_SCOPED char *query = ct_format("partNumber=%d&%s", piece->index + 1, upload);
    HTTP_SCOPED http_response response = {0};
    receipt *kept = &writer->receipts[piece->index];
    kept->checksum = checksum_of(writer, piece);
    CT_TRY(put(writer, piece, query, kept->checksum, &response));
    kept->tag = http_header(&response, "ETag");
    if (!kept->tag)
        return ct_fail(CT_FAILED, "%s: the server gave part %d no tag", writer->object.url,
                       piece->index + 1);
    return CT_OK;
}

/* Sends the part that was filling, and waits until the ring's next buffer is free. */
static ct_status send_part(s3_writer *writer) {
    if (writer->sent == S3_MOST_PARTS)
        return ct_fail(CT_FAILED, "%s needs more than S3's %d parts; raise [storage.s3] part_size",
                       writer->object.url, S3_MOST_PARTS);
    if (writer->sent == S3_EQUAL_PARTS && writer->promised < 0 && writer->object.client->endpoint)
        ct_warn("%s goes on in larger parts, which Cloudflare R2 would refuse at its end; there, "
                "raise [storage.s3] part_size",
                writer->object.url);
    if (!writer->upload)
        CT_TRY(start_upload(writer));
    part *piece = filling(writer);
    piece->writer = writer;
    piece->index = writer->sent++;
    task_start(&piece->task, upload_part, piece, true);
    ct_status status = task_join(&filling(writer)->task);
    filling(writer)->bytes = 0;
    return status;
}

/* Pages that a short file never touches cost nothing. */
static ct_status make_room(const s3_writer *writer, part *piece, int64_t bytes) {
    if (piece->room >= bytes)
        return CT_OK;
    free(piece->data);
    piece->data = malloc(bytes);
    piece->room = piece->data ? bytes : 0;
    if (!piece->data)
        return ct_fail(CT_FAILED, "%s: no memory for a part of %s; lower [storage.s3] connections",
                       writer->object.url, ct_figure_bytes((double)bytes).text);
    return CT_OK;
}

ct_status s3_append(void *opened, const void *from, int64_t bytes) {
    s3_writer *writer = opened;
    for (int64_t done = 0; done < bytes;) {
        if (filling(writer)->bytes == part_limit(writer))
            CT_TRY(send_part(writer));
        part *piece = filling(writer);
        CT_TRY(make_room(writer, piece, part_limit(writer)));
        int64_t count = ct_min(bytes - done, part_limit(writer) - piece->bytes);
        memcpy(piece->data + piece->bytes, (const char *)from + done, count);
        piece->bytes += count;
        done += count;
    }
    return CT_OK;
}

static ct_status wait_for_parts(s3_writer *writer, ct_status status) {
    for (int i = 0; i < S3_MOST_CONNECTIONS; i++)
        status = task_join_after(&writer->ring[i].task, status);
    return status;
}

static char *list_parts(const s3_writer *writer) {
    text_buffer list = {0};
    text_add(&list, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (int i = 0; i < writer->sent; i++) {
        CT_SCOPED char *tag = xml_escape(writer->receipts[i].tag);
        CT_SCOPED char *entry =
            ct_format("<Part><PartNumber>%d</PartNumber><ETag>%s</ETag>", i + 1, tag);
        text_add(&list, entry);
        if (writer->receipts[i].checksum) {
            text_add(&list, "<ChecksumCRC32>");
            text_add(&list, writer->receipts[i].checksum);
            text_add(&list, "</ChecksumCRC32>");
        }
        text_add(&list, "</Part>");
    }
    text_add(&list, "</CompleteMultipartUpload>");
    return list.bytes;
}

/* When the answer to a completion is lost, its retry finds no such upload. */
static bool has_landed(const s3_writer *writer) {
    KEEP_ERROR_MESSAGE;
    HTTP_SCOPED http_response response = {0};
    ct_status status =
        s3_send(&writer->object, (s3_request){"HEAD", .in_passing = true}, &response);
    CT_SCOPED char *mark = http_header(&response, "x-amz-meta-upload");
    return status == CT_OK && mark && strcmp(mark, writer->mark) == 0;
}

static bool confirms_completion(const http_response *response) {
    XML_SCOPED xml_element *answer = xml_parse(response);
    return xml_has_complete(answer, "CompleteMultipartUploadResult");
}

static ct_status complete_upload(s3_writer *writer) {
    CT_TRY(wait_for_parts(writer, send_part(writer)));
    CT_SCOPED char *query = upload_query(writer->upload);
    CT_SCOPED char *parts = list_parts(writer);
    HTTP_SCOPED http_response response = {0};
    s3_request request = {"POST", .query = query, .headers = {"Content-Type: application/xml"},
                          .http = {.body = parts, .body_bytes = (int64_t)strlen(parts)}};
    ct_status status = s3_send(&writer->object, request, &response);
    if (status == CT_OK && !confirms_completion(&response))
        status =
            ct_fail(CT_FAILED, "%s: the server did not confirm the upload", writer->object.url);
    if (status != CT_OK && !has_landed(writer))
        return status;
    free(writer->upload);
    writer->upload = NULL;
    return CT_OK;
}

static ct_status publish(s3_writer *writer) {
    if (writer->upload)
        return complete_upload(writer);
    HTTP_SCOPED http_response response = {0};
    const part *only = filling(writer);
    CT_SCOPED char *checksum = checksum_of(writer, only);
    return put(writer, only, NULL, checksum, &response);
}

ct_status s3_commit(void *opened) {
    ct_status status = publish(opened);
    s3_discard(opened);
    return status;
}

void s3_abort_upload(const s3_object *object, const char *key, const char *upload) {
    KEEP_ERROR_MESSAGE;
    CT_SCOPED char *query = upload_query(upload);
    HTTP_SCOPED http_response response = {0};
    (void)s3_send(object, (s3_request){"DELETE", key, query, .in_passing = true}, &response);
}

void s3_discard(void *opened) {
    s3_writer *writer = opened;
    (void)wait_for_parts(writer, CT_ABORTED);
    if (writer->upload)
        s3_abort_upload(&writer->object, NULL, writer->upload);
    for (int i = 0; i < S3_MOST_CONNECTIONS; i++)
        free(writer->ring[i].data);
    for (int i = 0; i < writer->sent; i++) {
        free(writer->receipts[i].tag);
        free(writer->receipts[i].checksum);
    }
    s3_object_release(&writer->object);
    free(writer->receipts);
    free(writer->mark);
    free(writer->upload);
    free(writer);
}

ct_status s3_create(void *self, const char *url, int64_t bytes, void **opened) {
    s3_writer *writer = ct_allocate(1, sizeof *writer);
    writer->promised = bytes;
    ct_status status = s3_object_parse(self, url, &writer->object);
    if (status == CT_OK && !*writer->object.key)
        status = ct_fail(CT_INVALID, "cannot write %s: it is a bucket", url);
    if (status == CT_OK && bytes > S3_MOST_PARTS * S3_LARGEST_PART)
        status = ct_fail(CT_INVALID, "cannot write %s: %s is more than one S3 object holds", url,
                         ct_figure_bytes((double)bytes).text);
    if (status == CT_OK)
        *opened = writer;
    else
        s3_discard(writer);
    return status;
}
