/* ctrain.json: what a checkpoint is, and its files' sizes and checksums. Writing it is the commit.
 */
#ifndef CORE_STORED_MANIFEST_H
#define CORE_STORED_MANIFEST_H

#include <ctrain/storage.h>

#include <jansson.h>

#define CT_MANIFEST_NAME "ctrain.json"
/* Present from the start of a save to its commit, and while a checkpoint is being pruned. */
#define CT_UNFINISHED_NAME "unfinished"
/* A checkpoint with a `base` or an `optimizer` has version 2, and any other version 1. */
enum { CT_MANIFEST_VERSION = 2, CT_PROGRESS_VERSION = 1 };

/* How far a run has come. */
typedef struct ct_position {
    int64_t step, tokens;
    int64_t samples; /* the data's cursor */
    int64_t updates; /* the steps that were not skipped */
} ct_position;

typedef struct ct_manifest {
    const char *format;
    int64_t format_version;
    const char *run; /* empty if no run wrote it */
    int64_t serial;  /* rises with each save in a directory, even when the step goes back */
    int64_t time;    /* of the save, in seconds since 1970 */
    ct_position position;
    int64_t parameters;
    const char *identity, *model_config, *config;
    json_t *layout; /* axis name to size */
    json_t *files;  /* name to {"bytes", "block", "xxh3"}, and "companion" if no format reads it */
    /* What a resume needs beyond the position, with a version of its own; NULL before release 2.
     * Any of "initial_weights", "data", "decay_start", "precision", "best" and "reference" may be
     * absent. */
    json_t *progress;
    /* NULL unless frozen weights are left out. They come from "weights", a URL, or else "seed", and
     * have this "checksum". "freeze" has the run's patterns, and "trained" a hash of the names that
     * are here. */
    json_t *base;
    json_t *adapter; /* or NULL: its "plugin", "config", "identity", and the "options" given */
    const char *optimizer; /* the plugin whose moments it holds; NULL for the default, or none */
    json_t *json;          /* owns the rest, in a manifest that was parsed */
    bool newer;            /* parsing failed because a later version wrote it */
} ct_manifest;

ct_status ct_manifest_parse(const char *text, int64_t bytes, const char *url,
                            ct_manifest *manifest);
/* CT_NOT_FOUND if the folder has none. */
ct_status ct_manifest_read(const char *folder, ct_manifest *manifest);
ct_status ct_manifest_write(const char *folder, const ct_manifest *manifest);
void ct_manifest_free(ct_manifest *manifest);

/* A JSON string. A path need not be UTF-8, and then its other bytes become question marks. */
json_t *ct_json_text(const char *text);

/* "a=2,b=4" as an object, or NULL if it is not of that form. */
json_t *ct_axis_sizes_parse(const char *layout);

#endif
