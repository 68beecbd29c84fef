/* A stored checkpoint, in any format: opening it, and reading any piece of it. */
#ifndef CORE_STORED_CHECKPOINT_H
#define CORE_STORED_CHECKPOINT_H

#include "core/stored/files.h"
#include "core/stored/pieces.h"

typedef struct ct_stored_piece {
    ct_piece piece;
    char *file;
    int64_t handle, skip; /* it is the elements of that handle from `skip` on */
    int64_t first_row;
    bool repeat; /* of the piece before it */
} ct_stored_piece;

/* One state of one parameter. */
typedef struct ct_stored_tensor {
    const ct_stored_piece *pieces;
    int64_t count;
} ct_stored_tensor;

typedef struct ct_checkpoint {
    char *location; /* as it was opened: its folder, or one file in that */
    ct_source_files files;
    const ct_plugin *format;
    void *self;
    bool opened;
    ct_position position; /* with no manifest, `samples` is -1 */
    json_t *layout;
    json_t *base, *adapter; /* as in a manifest; but another program's adapter says less */
    ct_stored_piece *stored;
    ct_stored_tensor *tensors; /* by state, then name */
    int64_t stored_count, tensor_count;
    json_t *stored_names; /* see ct_checkpoint_alias */
} ct_checkpoint;

/* Checks that the pieces cover each tensor once. `model_config` helps formats that need it, and
 * `preferred` is tried before the installed formats; either may be NULL. */
ct_status ct_checkpoint_open(const char *url, const char *model_config, const ct_plugin *preferred,
                             ct_checkpoint **checkpoint);
/* The same for what must be an adapter, even if a model lies beside it. */
ct_status ct_checkpoint_open_adapter(const char *url, const ct_plugin *preferred,
                                     ct_checkpoint **checkpoint);
void ct_checkpoint_close(ct_checkpoint *checkpoint); /* takes NULL */

const ct_stored_tensor *ct_checkpoint_find(const ct_checkpoint *checkpoint, const char *name,
                                           ct_state state);
/* From now on, finding or reading `name` gives what is stored as `stored_name`. */
void ct_checkpoint_alias(ct_checkpoint *checkpoint, const char *name, const char *stored_name);
bool ct_checkpoint_has_optimizer(const ct_checkpoint *checkpoint);

/* Fills host memory with any piece, from the stored ones that it overlaps. */
ct_status ct_checkpoint_read(const ct_checkpoint *checkpoint, const ct_piece *piece, void *to);
/* The same from one stored piece, for what the two share. */
ct_status ct_stored_piece_read(const ct_checkpoint *checkpoint, const ct_stored_piece *stored,
                               const ct_piece *piece, void *to);
ct_piece_reader ct_checkpoint_reader(const ct_checkpoint *checkpoint);

/* The plugin that reads a manifest's format, at its version. */
ct_status ct_manifest_format(const ct_manifest *manifest, const char *folder,
                             const ct_plugin *preferred, const ct_plugin **format);

/* Cuts each tensor that is a stack of the plan's parameters into those, under their names. */
ct_status ct_checkpoint_unstack(ct_checkpoint *checkpoint, const ct_plan *plan);
/* For stacks.c: lists the tensors again, after `stored` has changed. */
ct_status ct_checkpoint_index(ct_checkpoint *checkpoint);

#endif
