/* A stored checkpoint, in any format: finding it, opening it, and reading any piece of it. */
#ifndef CORE_CHECKPOINT_H
#define CORE_CHECKPOINT_H

#include "core/checkpoint/manifest.h"
#include "core/checkpoint/pieces.h"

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
/* A folder or one file, with the manifest's files checked to be there at their sizes. */
ct_status ct_files_find(const char *url, const char *model_config, ct_source_files *files);
void ct_files_free(ct_source_files *files);

/* Other trainers name each save's folder by its step alone: the highest of those, or NULL. */
const char *ct_files_highest_step(const ct_source_files *files);
/* `url` itself, or the newest checkpoint if it is a run's output or directory of checkpoints. */
ct_status ct_checkpoint_locate(const char *url, char **found);
/* The config.json that `url` is, holds or lies beside; its URL; and its folder. The caller frees
 * them. `folder` is set even after CT_NOT_FOUND, if there is one. */
ct_status ct_model_config_read(const char *url, char **text, char **origin, char **folder);

typedef struct ct_stored {
    ct_piece piece;
    char *file;
    int64_t handle;
    int64_t first_row;
    bool repeat; /* of the piece before it */
} ct_stored;

/* One state of one parameter. */
typedef struct ct_tensor {
    const ct_stored *pieces;
    int64_t count;
} ct_tensor;

typedef struct ct_checkpoint {
    ct_source_files files;
    const ct_plugin *format;
    void *self;
    bool opened;
    ct_position position; /* with no manifest, `samples` is -1 */
    json_t *layout;
    ct_stored *stored;
    ct_tensor *tensors; /* by state, then name */
    int64_t stored_count, tensor_count;
} ct_checkpoint;

/* Checks that the pieces cover each tensor once. `model_config` helps formats that need it, and
 * `preferred` is tried before the installed formats; either may be NULL. */
ct_status ct_checkpoint_open(const char *url, const char *model_config, const ct_plugin *preferred,
                             ct_checkpoint **checkpoint);
void ct_checkpoint_close(ct_checkpoint *checkpoint); /* takes NULL */

const ct_tensor *ct_checkpoint_find(const ct_checkpoint *checkpoint, const char *name,
                                    ct_state state);
/* Checks that every parameter is there in its shape, and warns of tensors that are left over.
 * `states` becomes 3 if the moments are there too, else 1. */
ct_status ct_checkpoint_match(const ct_checkpoint *checkpoint, const ct_plan *plan, int *states);
/* A ct_supply's `fetch`; the context is the checkpoint. */
ct_status ct_checkpoint_fetch(void *context, const ct_piece *piece, void *to);

/* The same from one stored piece, for what the two share. */
ct_status ct_stored_fetch(const ct_checkpoint *checkpoint, const ct_stored *stored,
                          const ct_piece *piece, void *to);
/* The plugin that reads a manifest's format, at its version. */
ct_status ct_manifest_format(const ct_manifest *manifest, const char *folder,
                             const ct_plugin *preferred, const ct_plugin **format);

/* Reads every file against its checksums or, with no manifest, every piece. */
ct_status ct_checkpoint_verify(ct_checkpoint *checkpoint);

typedef struct ct_disagreement {
    int64_t repeats, differing; /* pieces */
    double largest;
    const ct_stored *worst;
} ct_disagreement;
/* Compares each repeated piece with its first copy, which is the one that is read. */
ct_status ct_checkpoint_compare_repeats(ct_checkpoint *checkpoint, ct_disagreement *found);

#endif
