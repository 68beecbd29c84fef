/* Amazon S3 and the servers that speak its protocol. */
#ifndef PLUGINS_STORAGE_S3_H
#define PLUGINS_STORAGE_S3_H

#include "lib/common/buffer.h"
#include "lib/http/http.h"
#include "parts.h"

#include <ctrain/storage.h>
#include <pthread.h>
#include <time.h>

enum { S3_LONGEST_KEY = 1024, S3_MOST_CONNECTIONS = 64 };

#define S3_ADVICE_ON_ROLES "for a role or single sign-on, give a profile a credential_process"

/* All NULL for requests without a signature. */
typedef struct s3_credentials {
    char *access_key, *secret_key, *session_token;
    char *source;   /* for messages: the variable or the profile */
    time_t expires; /* or 0 if unknown */
} s3_credentials;

typedef struct s3_client {
    char *profile;  /* or NULL */
    char *endpoint; /* or NULL for Amazon's */
    char *region;
    bool virtual_hosts; /* the bucket goes in the host's name, where its name allows */
    bool checksums;     /* uploads carry a CRC32 */
    int64_t part_bytes;
    double timeout;
    int connections, retries;
    _Atomic bool admitted; /* the server has accepted some signed request */
    http_client *http;
    pthread_mutex_t lock; /* guards the rest */
    s3_credentials credentials;
    bool has_loaded;  /* at the first request */
    double loaded_at; /* the last attempt, by ct_now */
} s3_client;

/* An object or a folder. The key has no slash at either end. */
typedef struct s3_object {
    s3_client *client;
    char *url, *bucket, *key;
} s3_object;

/* ---- settings.c ---- */

extern const ct_option s3_options[];
ct_status s3_configure(s3_client *client, const ct_options *options);

/* ---- profile.c. `chosen` is the INI's profile, or NULL. The caller frees a value, which is NULL
 * if there is none. ---- */

const char *s3_profile_name(const char *chosen);
char *s3_profile_value(const char *chosen, const char *key); /* from either file */
char *s3_credentials_file_value(const char *chosen, const char *key);
ct_status s3_profile_endpoint(const char *chosen, char **endpoint);

/* ---- credentials.c and process.c ---- */

/* A copy of the client's, for one request. Release it whatever the outcome. */
ct_status s3_credentials_get(s3_client *client, s3_credentials *copy);
/* True if the client now has others than those that the server refused. */
bool s3_credentials_replace(s3_client *client, const s3_credentials *refused);
void s3_credentials_release(s3_credentials *credentials);
/* Fills in all of `found` but its source. */
ct_status s3_run_credential_process(const char *command, double timeout, s3_credentials *found);

/* ---- request.c ---- */

ct_status s3_object_parse(s3_client *client, const char *url, s3_object *object);
void s3_object_release(s3_object *object);
#define S3_SCOPED __attribute__((cleanup(s3_object_release)))

typedef struct s3_request {
    const char *method;
    const char *key; /* NULL for the object's own, "" for its bucket */
    /* In the form that is signed, as older libcurl leaves that to us: encoded, sorted by name, and
     * each name followed by "=". */
    const char *query;
    const char *headers[2]; /* more, up to a NULL */
    bool in_passing;        /* it only tidies up, and is not worth many retries */
    http_request http;      /* for its body, or its receiver and range */
} s3_request;

/* An error status is a failure: CT_NOT_FOUND for a missing key, CT_INVALID for what the user must
 * put right, such as credentials or the bucket's name, and CT_FAILED for the rest. */
ct_status s3_send(const s3_object *object, s3_request request, http_response *response);

/* ---- xml.c ---- */

/* A document is an array, in which each element is followed by its descendants. */
typedef struct xml_element {
    char *name; /* without a namespace's prefix */
    text_buffer text;
    int64_t parent; /* its index */
    int64_t descendants;
    bool complete; /* its end tag came */
} xml_element;

/* The body as far as it is well-formed, which may be not at all. Never NULL. */
xml_element *xml_parse(const http_response *response);
void xml_release(xml_element **document);
#define XML_SCOPED __attribute__((cleanup(xml_release)))

/* These search the descendants of `within`, and give NULL if none is called `name`. */
const xml_element *xml_first(const xml_element *within, const char *name);
const xml_element *xml_next(const xml_element *within, const xml_element *after, const char *name);
const char *xml_text(const xml_element *within, const char *name); /* NULL if it is cut short */
bool xml_has_complete(const xml_element *within, const char *name);

char *xml_escape(const char *text); /* the caller frees it */

/* ---- parallel.c ---- */

/* Calls `run` for each index below `count` on up to `threads` threads, until one fails. */
ct_status s3_parallel(int threads, int64_t count, ct_status (*run)(void *context, int64_t index),
                      void *context);

/* ---- The vtable's slots: reader.c, writer.c and folder.c ---- */

ct_status s3_open_reader(void *self, const char *url, void **opened, int64_t *bytes);
ct_status s3_read(void *opened, int64_t offset, void *to, int64_t bytes);
void s3_close_reader(void *opened);

ct_status s3_create(void *self, const char *url, int64_t bytes, void **opened);
ct_status s3_append(void *opened, const void *from, int64_t bytes);
ct_status s3_commit(void *opened);
void s3_discard(void *opened);
/* Best effort; leaves the thread's message as it was. */
void s3_abort_upload(const s3_object *object, const char *key, const char *upload);

ct_status s3_list(void *self, const char *url, ct_entry_visitor visit, void *context);
ct_status s3_remove(void *self, const char *url);

#endif
