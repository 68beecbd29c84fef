/* Writing one rank's files of a checkpoint, through its format. */
#ifndef CORE_STATE_WRITE_H
#define CORE_STATE_WRITE_H

#include "core/state/table.h"
#include "core/stored/companions.h"
#include "core/stored/manifest.h"

/* One save, the same on all ranks. */
typedef struct ct_save_setup {
    const char *url;
    const ct_plugin *format;
    ct_dtype weight_dtype, moment_dtype;
    ct_contents contents;
    const char *optimizer; /* whose moments they are; NULL means the default's */
    ct_position position;
    const char *run; /* or NULL */
    int64_t serial;
    json_t *progress;                /* as in the manifest, or NULL */
    const char *config;              /* the INI text to record; NULL for the spec's */
    const char *identity;            /* to record; NULL for the model's */
    const ct_companions *companions; /* or NULL */
    json_t *base; /* where the frozen weights are, if the plan has any: see ct_weights_record */
    const char *encoding;  /* the format's, or NULL */
    const char *file_name; /* if the user names the format's main file; then `url` is its folder */
    const char *replaced_run;      /* whose export may be replaced, or NULL */
    ct_source_files *carried_from; /* as in ct_save */
    bool finite;                   /* fail rather than store a weight that is not */
} ct_save_setup;

/* A save of all of a run's state, in its own format and type; with no URL yet. */
ct_save_setup ct_save_setup_of_run(const ct_layout *layout, const char *run);

/* Of the tensors that all ranks write together. Any rank's table will do. */
int64_t ct_save_elements(const ct_save_setup *setup, const ct_state_table *state);
int64_t ct_save_bytes(const ct_save_setup *setup, const ct_state_table *state);

/* The config.json that goes with the save. The caller frees it. */
char *ct_save_model_config(const ct_save_setup *setup, const ct_layout *layout);

/* One rank's share of a save. */
typedef struct ct_rank_save {
    ct_save save; /* first, so that it leads back here */
    const ct_save_setup *setup;
    ct_state_table *planned; /* or NULL: another rank's table, which it planned for itself */
    ct_piece *pieces;
    void **memory;          /* for each piece: its elements, if the host already has them */
    ct_piece_reader reader; /* for the other pieces */
    json_t *receipt;        /* {"files": {...}, "elements": N}, for the commit */
    int64_t elements;
    ct_side_file *side_files;
    char *written_config; /* the first of them */
} ct_rank_save;

/* Asks the format what `rank` writes, planning that rank unless `state` is its table. Free the
 * share even after a failure. */
ct_status ct_rank_save_assign(const ct_save_setup *setup, const ct_state_table *state, int32_t rank,
                              ct_rank_save *share);
/* Asks the format, before anything is written, whether it can write this. Any rank's table will do.
 */
ct_status ct_save_check(const ct_save_setup *setup, const ct_state_table *state);
/* Whether the format has asked for a moment that is not kept, and so is to get zeros. */
bool ct_rank_save_is_zero(const ct_rank_save *share, const ct_piece *piece);
ct_status ct_rank_save_write(ct_rank_save *share);
int64_t ct_rank_save_bytes(const ct_rank_save *share); /* of its pieces */
void ct_rank_save_free(ct_rank_save *share);

#endif
