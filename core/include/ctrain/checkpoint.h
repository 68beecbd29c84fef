/* The checkpoint vtable: pieces of named tensors, to and from files.
 *
 * A format decides which rank writes what, and how pieces lie in files. The core does the rest for
 * every format: it moves data between ranks, converts types, cuts stored pieces to any layout,
 * checks that they cover each tensor, keeps the files' checksums, and commits by writing the
 * manifest last. */
#ifndef CTRAIN_CHECKPOINT_H
#define CTRAIN_CHECKPOINT_H

#include <ctrain/plan.h>
#include <ctrain/storage.h>

CT_BEGIN_DECLARATIONS

typedef enum ct_state { CT_WEIGHT = 0, CT_FIRST_MOMENT = 1, CT_SECOND_MOMENT = 2 } ct_state;

const char *ct_state_name(ct_state state); /* "weight", "exp_avg", "exp_avg_sq" */

/* Consecutive elements, row by row, of a box of a tensor. Frozen. */
typedef struct ct_piece {
    const char *name; /* the parameter's */
    ct_state state;
    ct_dtype dtype;        /* F32, BF16, F16 or F64 */
    int32_t dimensions;    /* 1 or 2 */
    int64_t rows, columns; /* of the whole tensor; a vector has one column */
    ct_box box;
    ct_range range; /* within the box */
} ct_piece;

/* ---- Reading ---- */

typedef struct ct_source_files ct_source_files; /* the checkpoint's folder */

/* For `probe` and `open`. The core keeps what it hands out. */
const char *ct_files_url(const ct_source_files *files);
/* The names in the folder, sorted; where there is a manifest, only those that it lists. When the
 * user named one file, just that. */
int32_t ct_files_count(const ct_source_files *files);
const char *ct_files_name(const ct_source_files *files, int32_t index);
bool ct_files_have(const ct_source_files *files, const char *name);
/* A reader that checks what it reads against the manifest, if there is one. It is the core's to
 * close, and asking again gives the same one. A file that is missing is CT_NOT_FOUND. */
ct_status ct_files_open(ct_source_files *files, const char *name, ct_reader **reader);
/* The model's config.json: the caller's, the manifest's or the folder's; or NULL. */
const char *ct_files_model_config(const ct_source_files *files);

/* What a checkpoint with no manifest knows of itself. Arrives zeroed; texts last until `close`. */
typedef struct ct_foreign_info {
    size_t size;
    int64_t step, tokens;
    const char *layout; /* "tp=2,pp=2" */

    /* Since release 2, for an adapter alone; check with CT_HAS. */
    const char *adapter;        /* its plugin's name */
    const char *adapter_config; /* for that plugin's `open` */
    const char *base;           /* the path or URL of the model that it is for, if it says */
} ct_foreign_info;

/* Reports one stored piece, which is copied. `file` names it in messages, and `handle` comes back
 * in `read`. Pieces may repeat exactly, but not overlap otherwise. */
typedef ct_status (*ct_stored_sink)(void *context, const ct_piece *piece, const char *file,
                                    int64_t handle);

/* ---- Writing ---- */

/* A small file that goes with the weights, with a NUL after its bytes. Frozen. */
typedef struct ct_side_file {
    const char *name, *data;
    int64_t bytes;
} ct_side_file;

/* One rank's part of a save. One process may write many ranks' parts, one after another. */
typedef struct ct_save {
    size_t size;
    const ct_options *options;
    /* That rank's, less the frozen parameters that the save leaves out. Only its shapes may be
     * used. */
    const ct_plan *plan;
    ct_dtype weight_dtype, moment_dtype;
    int32_t states;           /* 1 for weights alone, or 3; see ct_save_has */
    const char *model_config; /* the core writes it as config.json, beside the tokenizer's files */
    const ct_piece *pieces;   /* for `write`: what `assign` chose, in its order */
    int64_t piece_count;

    /* Since release 2; check with CT_HAS. */
    /* On the first rank: config.json as it will be written, and the tokenizer's files. */
    const ct_side_file *side_files;
    int64_t side_file_count;
    const char *encoding;  /* one of the format's `encodings`, in place of weight_dtype; or NULL */
    const char *file_name; /* what the user calls the format's `main_file`; else that name */
    const char *adapter_config; /* the adapter's `config`, or NULL */
    const char *base; /* the path or URL of the weights that the save leaves out, or NULL */
    /* For a format that `carries`: a model folder that has the tensors of plan->carried; or NULL.
     */
    ct_source_files *carried_from;
} ct_save;

/* Since release 2. False for a moment that the optimizer does not keep for this parameter. A format
 * may leave that out; one that writes it gets zeros. */
bool ct_save_has(const ct_save *save, const ct_parameter *parameter, ct_state state);
/* A piece of a parameter, with the save's type for that state. */
ct_piece ct_save_piece(const ct_save *save, const ct_parameter *parameter, ct_state state,
                       ct_box box, ct_range range);
/* Starts a file of exactly `bytes` in the checkpoint's folder; end it with ct_writer_finish. The
 * name has no slash, and no other rank uses it. */
ct_status ct_save_create(const ct_save *save, const char *name, int64_t bytes, ct_writer **writer);
/* Appends the elements of save->pieces[index], through bounded memory. */
ct_status ct_save_append(const ct_save *save, int64_t index, ct_writer *writer);
/* For a format that changes the values as it writes: elements of save->pieces[index], counted from
 * its start, into host memory. Each element must be read or appended at least once. */
ct_status ct_save_read(const ct_save *save, int64_t index, ct_range elements, void *to);

typedef void (*ct_piece_sink)(void *context, const ct_piece *piece);

typedef struct ct_checkpoint_ops {
    size_t size;
    /* The version of this format's files, from 1. The manifest records it, and the core refuses a
     * checkpoint with a higher one. */
    int64_t version;

    /* Optional. Whether files with no manifest look like this format's. (A manifest names its
     * format.) */
    bool (*probe)(const ct_source_files *files);
    /* Lists every stored piece. Files are untrusted: CT_INVALID names the one that is wrong. A
     * format with no `open` is only for export, and is always written by one rank. */
    ct_status (*open)(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                      void *context, void **self);
    /* Elements of a piece, counted from its start, in its stored type, into host memory. */
    ct_status (*read)(void *self, int64_t handle, ct_range elements, void *to);
    void (*close)(void *self);

    /* Optional, pure. The pieces that this rank writes, which any rank may hold; over all ranks
     * they cover every state of every parameter. By default its canonical ranges, so no data moves.
     */
    ct_status (*assign)(const ct_save *save, ct_piece_sink emit, void *context);
    /* Absent from a read-only format. Writes the rank's files, perhaps on a background thread. It
     * is called for every rank, even one with no pieces. */
    ct_status (*write)(const ct_save *save);

    /* The rest are optional, since release 2. */
    /* Refuses what `write` would, with CT_INVALID. It is called before training and before any
     * file is made, for the first rank, with no pieces. */
    ct_status (*check)(const ct_save *save);
    /* Types of the format's own, such as "q8_0", up to a NULL. With one, weight_dtype is F32. */
    const char *const *encodings;
    /* What an export has if the user names no type: "fp32", "bf16", "fp16" or an encoding. By
     * default it has the run's precision. */
    const char *usual_type;
    /* The one file that holds the whole model. `ctrain export` then takes OUT as that file, and
     * writes only what the format does. */
    const char *main_file;
    /* Nonzero if it holds an adapter alone, where any other export is the merged model. */
    int64_t holds_adapter;
    /* Nonzero if its exports take along the tensors of plan->carried. One process writes those.
     */
    int64_t carries;
} ct_checkpoint_ops;

CT_END_DECLARATIONS
#endif
