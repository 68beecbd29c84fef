/* The Hugging Face Hub as read-only storage, through the cache that Hugging Face's own tools use:
 *
 *     CACHE/models--OWNER--NAME/refs/REVISION            a commit's hash
 *                              /blobs/ETAG               a file's bytes
 *                              /snapshots/COMMIT/PATH    a link to a blob
 */
#ifndef PLUGINS_STORAGE_HF_H
#define PLUGINS_STORAGE_HF_H

#include "lib/http/http.h"

#include <ctrain/storage.h>
#include <pthread.h>

typedef struct hub_file {
    char *path;
    int64_t bytes;
} hub_file;

typedef enum hub_knowledge {
    HUB_UNRESOLVED,
    HUB_LISTED,  /* `files` is all that the commit has */
    HUB_PROBED,  /* the server lists nothing: `files` is the usual names that exist */
    HUB_OFFLINE, /* only the cache can be used */
} hub_knowledge;

/* One revision of one repository. It is resolved once, so that a process reads a single commit. */
typedef struct hub_repository {
    char *name, *revision;
    bool is_dataset;
    char *cache_name; /* "models--OWNER--NAME" */
    char *folder;     /* in the cache */
    hub_knowledge knowledge;
    char *commit;
    hub_file *files;
    int file_count;
} hub_repository;

typedef struct hub_client {
    char *endpoint, *cache;
    char *authorization; /* the whole header, or NULL */
    bool offline;
    int retries;
    http_client *http;
    pthread_mutex_t lock; /* guards the repositories until they are resolved */
    hub_repository **repositories;
    int repository_count;
} hub_client;

/* What the Hub says of a file without sending it. */
typedef struct hub_metadata {
    char commit[41], etag[129];
    int64_t bytes;
} hub_metadata;

/* ---- request.c ---- */

/* Follows redirects, and gives the token to the endpoint alone. An error status is a failure:
 * CT_NOT_FOUND for 404, CT_INVALID for a refusal, CT_FAILED for the rest. */
ct_status hub_send(const hub_client *hub, http_request request, http_response *response);
/* Where a file of the repository's commit, or before that is known its revision, is served. */
char *hub_file_url(const hub_client *hub, const hub_repository *repository, const char *path);
ct_status hub_describe(const hub_client *hub, const hub_repository *repository, const char *path,
                       hub_metadata *metadata);
bool hub_is_commit(const char *text);

/* ---- listing.c ---- */

/* Finds the commit and its files on the Hub, or failing that in the cache. */
ct_status hub_resolve(const hub_client *hub, hub_repository *repository);
void hub_forget(hub_repository *repository);

/* ---- cache.c ---- */

/* The commit that the cache has files of for the revision, or NULL. */
char *hub_cached_commit(const hub_repository *repository);
char *hub_snapshot_path(const hub_repository *repository, const char *path);
/* Downloads a file unless the cache has it. The caller frees `local`. */
ct_status hub_fetch(const hub_client *hub, const hub_repository *repository, const char *path,
                    char **local);

#endif
