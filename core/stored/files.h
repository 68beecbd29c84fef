/* A checkpoint's folder, as its format sees it. */
#ifndef CORE_STORED_FILES_H
#define CORE_STORED_FILES_H

#include "core/stored/checksums.h"
#include "core/stored/manifest.h"

#include <ctrain/checkpoint.h>

typedef struct ct_file {
    char *name;
    int64_t bytes; /* -1 for a folder */
    ct_reader *reader;
} ct_file;

struct ct_source_files {
    char *url; /* the folder */
    ct_file *files;
    int32_t count;
    ct_manifest manifest; /* its `json` is NULL if there is none */
    char *model_config;
    ct_reader_pool *readers;
};

/* A folder's children, sorted, into `files` and `count`; CT_NOT_FOUND if it is not a folder. */
ct_status ct_files_list(const char *url, ct_source_files *listing);
/* The same, but a file is a folder of just itself. */
ct_status ct_files_list_any(const char *url, ct_source_files *files, bool *is_file);
/* A folder or one file, with the manifest's files checked to be there at their sizes. */
ct_status ct_files_find(const char *url, const char *model_config, ct_source_files *files);
void ct_files_free(ct_source_files *files);

/* Other trainers name each save's folder by its step alone: the highest of those, or NULL. */
const char *ct_files_highest_step(const ct_source_files *files);

#endif
