/* One signed request, and what its answer means to the user. */
#include "s3.h"

#include <stdlib.h>
#include <string.h>

static const char BUCKET_LETTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789-";

ct_status s3_object_parse(s3_client *client, const char *url, s3_object *object) {
    const char *bucket = ct_is_url(url) ? strstr(url, "://") + 3 : "";
    int length = (int)strcspn(bucket, "/");
    *object = (s3_object){client, ct_format("%s", url), ct_format("%.*s", length, bucket),
                          http_clean_path(bucket + length)};
    if (strchr(object->bucket, '@'))
        return ct_fail(CT_INVALID, "an s3:// URL must not hold credentials; use AWS_ACCESS_KEY_ID "
                                   "and AWS_SECRET_ACCESS_KEY");
    CT_SCOPED char *encoded = http_encode(object->bucket, "");
    if (length == 0 || bucket[0] == '.' || strcmp(encoded, object->bucket) != 0)
        return ct_fail(CT_INVALID,
                       "%s: write s3://BUCKET/KEY, and give a server as [storage.s3] endpoint",
                       url);
    if (!object->key)
        return ct_fail(CT_INVALID, "%s: a key must not hold \"..\"", url);
    if (strlen(object->key) > S3_LONGEST_KEY)
        return ct_fail(CT_INVALID, "%.80s...: the key has %zu bytes, and S3 allows %d", url,
                       strlen(object->key), S3_LONGEST_KEY);
    return CT_OK;
}

void s3_object_release(s3_object *object) {
    free(object->url);
    free(object->bucket);
    free(object->key);
    *object = (s3_object){0};
}

static char *server_of(const s3_client *client) {
    if (client->endpoint)
        return ct_format("%s", client->endpoint);
    return ct_format("https://s3.%s.amazonaws.com%s", client->region,
                     strncmp(client->region, "cn-", 3) == 0 ? ".cn" : "");
}

/* A bucket's name with a dot in it would not match the server's certificate. */
static char *address_of(const s3_object *object, const s3_request *request) {
    CT_SCOPED char *server = server_of(object->client);
    CT_SCOPED char *key = http_encode(request->key ? request->key : object->key, "/");
    CT_SCOPED char *query = request->query ? ct_format("?%s", request->query) : ct_format("%s", "");
    const char *bucket = object->bucket, *host = strstr(server, "://") + 3;
    if (object->client->virtual_hosts && !bucket[strspn(bucket, BUCKET_LETTERS)])
        return ct_format("%.*s%s.%s/%s%s", (int)(host - server), server, bucket, host, key, query);
    return ct_format("%s/%s%s%s%s", server, bucket, *key ? "/" : "", key, query);
}

/* S3 may start a long answer with 200, and then report a failure in its body. */
static bool holds_error(const http_response *response) {
    XML_SCOPED xml_element *answer = xml_parse(response);
    return xml_first(answer, "Error") != NULL;
}

static bool is_transient(const http_response *response) {
    XML_SCOPED xml_element *answer = xml_parse(response);
    const xml_element *error = xml_first(answer, "Error");
    if (error && http_succeeded(response))
        return true;
    const char *code = error ? xml_text(error, "Code") : NULL;
    return code && (strcmp(code, "InternalError") == 0 || strcmp(code, "SlowDown") == 0 ||
                    strcmp(code, "RequestTimeout") == 0 || strcmp(code, "IncompleteBody") == 0);
}

static ct_status explain_refusal(const char *url, const char *server, const char *code,
                                 const char *source) {
    if (strcmp(code, "RequestTimeTooSkewed") == 0)
        return ct_fail(CT_INVALID, "%s: this host's clock is too far from that of %s", url, server);
    if (!source)
        return ct_fail(CT_INVALID,
                       "%s: %s wants credentials (%s); set AWS_ACCESS_KEY_ID and "
                       "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE (" S3_ADVICE_ON_ROLES ")",
                       url, server, code);
    if (strcmp(code, "AccessDenied") == 0)
        return ct_fail(CT_INVALID, "%s: %s does not allow this to the credentials from %s (%s)",
                       url, server, source, code);
    return ct_fail(CT_INVALID, "%s: %s refuses the credentials from %s (%s)", url, server, source,
                   code);
}

static bool demands_checksums(const s3_client *client, const http_response *response) {
    XML_SCOPED xml_element *answer = xml_parse(response);
    const char *message = xml_text(answer, "Message");
    return !client->checksums && response->status == 400 && message &&
           (strstr(message, "Content-MD5") || strstr(message, "x-amz-checksum"));
}

/* Only the error's code is repeated: the rest of the body may quote the key and the token. */
static ct_status explain(const s3_object *object, const http_response *response,
                         const char *source) {
    const char *url = object->url;
    long status = response->status;
    CT_SCOPED char *server = server_of(object->client);
    XML_SCOPED xml_element *answer = xml_parse(response);
    const char *named = xml_text(answer, "Code");
    CT_SCOPED char *code =
        named && http_is_word(named) ? ct_format("%.60s", named) : ct_format("HTTP %ld", status);
    CT_SCOPED char *header = http_header(response, "x-amz-bucket-region");
    const char *region = header ? header : xml_text(answer, "Region");
    if (status / 100 <= 4 && region && http_is_word(region) &&
        strcmp(region, object->client->region) != 0)
        return ct_fail(CT_INVALID, "%s: the bucket is not in %s; set [storage.s3] region = %.40s",
                       url, object->client->region, region);
    if (strcmp(code, "NoSuchBucket") == 0 || strcmp(code, "InvalidBucketName") == 0)
        return ct_fail(CT_INVALID, "%s: %s has no bucket \"%s\"; create it, or check the name", url,
                       server, object->bucket);
    if (strcmp(code, "NoSuchKey") == 0)
        return ct_fail(CT_NOT_FOUND, "%s does not exist", url);
    if (status == 401 || status == 403 || strstr(code, "Token") || strstr(code, "Authorization"))
        return explain_refusal(url, server, code, source);
    if (demands_checksums(object->client, response))
        return ct_fail(CT_INVALID,
                       "%s: the bucket wants a checksum with each upload, as one with Object Lock "
                       "does; set [storage.s3] checksums = true",
                       url);
    if (status == 412)
        return ct_fail(CT_FAILED, "%s was replaced while it was being read", url);
    if (status / 100 == 3 || (status == 404 && !named))
        return ct_fail(CT_INVALID, "%s: %s answers %s; check the endpoint and the region", url,
                       server, code);
    return ct_fail(CT_FAILED, "%s: %s answers %s", url, server, code);
}

static ct_status send_as(const s3_object *object, const s3_request *request,
                         const s3_credentials *credentials, http_response *response) {
    const s3_client *client = object->client;
    CT_SCOPED char *address = address_of(object, request);
    CT_SCOPED char *scope = ct_format("aws:amz:%s:s3", client->region);
    CT_SCOPED char *token = credentials->session_token
                                ? ct_format("x-amz-security-token: %s", credentials->session_token)
                                : NULL;
    const char *headers[5] = {"x-amz-content-sha256: UNSIGNED-PAYLOAD", token};
    memcpy(&headers[token ? 2 : 1], request->headers, sizeof request->headers);
    http_request http = request->http;
    http.method = request->method;
    http.url = address;
    http.headers = headers;
    http.scope = credentials->access_key ? scope : NULL;
    http.access_key = credentials->access_key;
    http.secret_key = credentials->secret_key;
    http.retries = request->in_passing ? (int)ct_min(client->retries, 2) : client->retries;
    http.is_transient = is_transient;
    if (http_send(client->http, &http, response) != CT_OK) {
        CT_SCOPED char *server = server_of(client);
        return ct_fail_in(CT_FAILED, "%s: talking to %s", object->url, server);
    }
    if (http_succeeded(response) && !holds_error(response))
        return CT_OK;
    return explain(object, response, credentials->source);
}

/* A refusal of something that only tidies up is most likely by policy. */
static ct_status send_and_renew(const s3_object *object, const s3_request *request,
                                s3_credentials *credentials, http_response *response) {
    s3_client *client = object->client;
    ct_status status = send_as(object, request, credentials, response);
    if (status != CT_INVALID || request->in_passing || !s3_credentials_replace(client, credentials))
        return status;
    s3_credentials_release(credentials);
    CT_TRY(s3_credentials_get(client, credentials));
    return send_as(object, request, credentials, response);
}

ct_status s3_send(const s3_object *object, s3_request request, http_response *response) {
    s3_client *client = object->client;
    __attribute__((cleanup(s3_credentials_release))) s3_credentials credentials = {0};
    ct_status status = s3_credentials_get(client, &credentials);
    if (status != CT_OK)
        return ct_fail_in(status, "%s", object->url);
    status = send_and_renew(object, &request, &credentials, response);
    bool answered = response->status >= 200 && response->status < 500;
    if (answered && status != CT_INVALID && credentials.access_key)
        client->admitted = true;
    /* Credentials that lapse are no wrong input, and must not pass for a damaged file. */
    bool lapsed = status == CT_INVALID && client->admitted && response->status >= 400 &&
                  response->status <= 403 && !demands_checksums(client, response);
    return lapsed ? CT_FAILED : status;
}
