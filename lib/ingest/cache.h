/* Keeps what was made from a list of files, until they or the settings change. */
#ifndef LIB_INGEST_CACHE_H
#define LIB_INGEST_CACHE_H

#include "lib/dataset/paths.h"

#include <ctrain/data.h>

#define CACHE_OPTION                                                                       \
    {                                                                                      \
        "cache", CT_OPTION_PATH, NULL,                                                     \
            "A local folder for tokenized data (default: ctrain, under XDG_CACHE_HOME or " \
            "~/.cache)."                                                                   \
    }

typedef struct cache_request {
    const file_list *files;
    const char *settings; /* all else that the result depends on, with its format's version */
    /* Writes files whose names start with `prefix`, and PREFIX.idx last. */
    ct_status (*build)(void *context, const char *prefix);
    void *context;
    /* Or NULL. A change in it replaces the old result, as one in a file does. */
    const char *version;
    /* Or NULL. What the user asked for, such as a pattern and some settings. A result replaces the
     * last one of this name, even if that came from other files or another release. */
    const char *name;
} cache_request;

/* Of all the processes that share the folder, one builds while the others wait. No process removes
 * the result until this one ends, or makes the same request again. The caller frees `*prefix`. */
ct_status cache_fetch(const ct_options *options, const ct_data_setup *setup,
                      const cache_request *request, char **prefix);

#endif
