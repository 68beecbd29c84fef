/* Folders, which in S3 are only the common starts of keys. */
#include "s3.h"

#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct listing {
    const char *prefix; /* "" or ends with a slash */
    ct_entry_visitor visit;
    void *context;
    bool exists;
    bool encoded; /* the keys of this page are percent-encoded */
} listing;

static char *prefix_of(const s3_object *folder) {
    return ct_format("%s%s", folder->key, *folder->key ? "/" : "");
}

static bool has_value(const xml_element *page, const char *name, const char *value) {
    const char *text = xml_text(page, name);
    return text && strcmp(text, value) == 0;
}

/* Some tools mark a folder with an empty object of its name, which is no child of it. */
static ct_status visit_key(listing *list, const char *listed, int64_t bytes) {
    if (!listed)
        return CT_OK;
    CT_SCOPED char *key = list->encoded ? http_decode(listed) : ct_format("%s", listed);
    if (!text_starts_with(key, list->prefix))
        return CT_OK;
    list->exists = true;
    const char *child = key + strlen(list->prefix);
    CT_SCOPED char *name = ct_format("%.*s", (int)strcspn(child, "/"), child);
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return CT_OK;
    return list->visit(list->context, name, bytes);
}

static ct_status visit_page(listing *list, const xml_element *page) {
    list->encoded = has_value(page, "EncodingType", "url");
    for (const xml_element *file = xml_first(page, "Contents"); file;
         file = xml_next(page, file, "Contents")) {
        const char *size = xml_text(file, "Size");
        CT_TRY(visit_key(list, xml_text(file, "Key"), size ? strtoll(size, NULL, 10) : -1));
    }
    for (const xml_element *folder = xml_first(page, "CommonPrefixes"); folder;
         folder = xml_next(page, folder, "CommonPrefixes"))
        CT_TRY(visit_key(list, xml_text(folder, "Prefix"), -1));
    return CT_OK;
}

/* It asks for percent-encoded keys, as a key may hold characters that XML cannot. */
static char *page_query(const listing *list, const char *token) {
    CT_SCOPED char *prefix = http_encode(list->prefix, "");
    CT_SCOPED char *query =
        ct_format("delimiter=%%2F&encoding-type=url&list-type=2&prefix=%s", prefix);
    if (!token)
        return ct_format("%s", query);
    CT_SCOPED char *encoded = http_encode(token, "");
    return ct_format("continuation-token=%s&%s", encoded, query);
}

/* `*token` says which page, and becomes the next one's, or NULL after the last. */
static ct_status list_page(const s3_object *folder, listing *list, char **token) {
    CT_SCOPED char *asked = *token;
    *token = NULL;
    CT_SCOPED char *query = page_query(list, asked);
    HTTP_SCOPED http_response response = {0};
    CT_TRY(s3_send(folder, (s3_request){"GET", "", query}, &response));
    XML_SCOPED xml_element *page = xml_parse(&response);
    if (!xml_has_complete(page, "ListBucketResult"))
        return ct_fail(CT_FAILED, "%s: the server's answer is no S3 listing; check the endpoint",
                       folder->url);
    CT_TRY(visit_page(list, page));
    if (!has_value(page, "IsTruncated", "true"))
        return CT_OK;
    const char *next = xml_text(page, "NextContinuationToken");
    if (!next || (asked && strcmp(asked, next) == 0))
        return ct_fail(CT_FAILED, "%s: the server does not say where its listing goes on",
                       folder->url);
    *token = ct_format("%s", next);
    return CT_OK;
}

ct_status s3_list(void *self, const char *url, ct_entry_visitor visit, void *context) {
    S3_SCOPED s3_object folder = {0};
    CT_TRY(s3_object_parse(self, url, &folder));
    CT_SCOPED char *prefix = prefix_of(&folder);
    CT_SCOPED char *token = NULL;
    listing list = {prefix, visit, context, .exists = !*prefix};
    do
        CT_TRY(list_page(&folder, &list, &token));
    while (token);
    return list.exists ? CT_OK : ct_fail(CT_NOT_FOUND, "there is no folder %s", url);
}

/* ---- Removing ---- */

typedef struct removal {
    const s3_object *folder;
    char **files, **folders; /* keys and URLs */
    int64_t file_count, folder_count;
} removal;

static ct_status note_child(void *context, const char *name, int64_t bytes) {
    removal *doomed = context;
    if (bytes < 0)
        CT_APPEND(doomed->folders, doomed->folder_count,
                  ct_format("%s/%s", doomed->folder->url, name));
    else
        CT_APPEND(doomed->files, doomed->file_count, ct_format("%s/%s", doomed->folder->key, name));
    return CT_OK;
}

static ct_status delete_key(const s3_object *object, const char *key) {
    HTTP_SCOPED http_response response = {0};
    ct_status status = s3_send(object, (s3_request){"DELETE", key}, &response);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status delete_file(void *context, int64_t index) {
    const removal *doomed = context;
    return delete_key(doomed->folder, doomed->files[index]);
}

/* The parts that a killed writer left are in no listing, but are paid for. Best effort, as many
 * policies do not allow the question. */
static void abort_uploads(const s3_object *folder, const char *prefix) {
    CT_SCOPED char *encoded = http_encode(prefix, "");
    CT_SCOPED char *query = ct_format("prefix=%s&uploads=", encoded);
    HTTP_SCOPED http_response response = {0};
    if (s3_send(folder, (s3_request){"GET", "", query, .in_passing = true}, &response) != CT_OK)
        return;
    XML_SCOPED xml_element *uploads = xml_parse(&response);
    for (const xml_element *entry = xml_first(uploads, "Upload"); entry;
         entry = xml_next(uploads, entry, "Upload")) {
        const char *key = xml_text(entry, "Key"), *upload = xml_text(entry, "UploadId");
        if (key && upload && text_starts_with(key, prefix))
            s3_abort_upload(folder, key, upload);
    }
}

static ct_status remove_folder(const s3_object *folder) {
    s3_client *client = folder->client;
    removal doomed = {folder};
    ct_status status = s3_list(client, folder->url, note_child, &doomed);
    if (status == CT_OK)
        status = s3_parallel(client->connections, doomed.file_count, delete_file, &doomed);
    for (int64_t i = 0; i < doomed.file_count; i++)
        free(doomed.files[i]);
    for (int64_t i = 0; i < doomed.folder_count; i++) {
        if (status == CT_OK)
            status = s3_remove(client, doomed.folders[i]);
        free(doomed.folders[i]);
    }
    free(doomed.files);
    free(doomed.folders);
    if (status != CT_OK && status != CT_NOT_FOUND)
        return status;
    CT_SCOPED char *prefix = prefix_of(folder);
    abort_uploads(folder, prefix);
    return status == CT_OK ? delete_key(folder, prefix) : CT_OK;
}

ct_status s3_remove(void *self, const char *url) {
    S3_SCOPED s3_object object = {0};
    CT_TRY(s3_object_parse(self, url, &object));
    if (!*object.key)
        return ct_fail(CT_INVALID, "refusing to empty the whole bucket %s", url);
    CT_TRY(remove_folder(&object));
    return delete_key(&object, object.key);
}
