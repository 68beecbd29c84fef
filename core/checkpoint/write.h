/* Writing a checkpoint: each rank's part through the format, and then the commit. */
#ifndef CORE_WRITE_H
#define CORE_WRITE_H

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/companions.h"
#include "core/plan/rank.h"

/* One save. */
typedef struct ct_target {
    const char *url;
    const ct_plugin *format;
    ct_dtype weight_dtype, moment_dtype;
    int32_t states;
    ct_position position;
    const char *run; /* or NULL */
    int64_t serial;
    const char *config;              /* the INI text to record; NULL for the spec's */
    const ct_companions *companions; /* or NULL */
    bool finite;                     /* fail rather than store a weight that is not */
} ct_target;

/* A save of all of a run's state, in its own format and type; with no URL yet. */
ct_target ct_target_of_run(const ct_rank *rank, const char *run);

/* One rank's share of a save. */
typedef struct ct_part {
    ct_save save; /* first, so that it leads back here */
    const ct_target *target;
    ct_rank *planned; /* or NULL: the plan that it made for itself */
    ct_piece *pieces;
    void **memory;    /* for each piece: its elements, if the host already has them */
    ct_supply supply; /* for the other pieces */
    json_t *receipt;  /* {"files": {...}, "elements": N}, for the commit */
    int64_t elements;
} ct_part;

/* Asks the format what rank `index` writes, planning that rank unless it is `rank`. Free the part
 * even after a failure. */
ct_status ct_part_assign(const ct_target *target, const ct_rank *rank, int32_t index,
                         ct_part *part);
ct_status ct_part_write(ct_part *part);
int64_t ct_part_bytes(const ct_part *part); /* of its pieces */
void ct_part_free(ct_part *part);

/* Adds one part's receipt to `all`, which starts as an empty object. */
ct_status ct_receipts_add(json_t *all, json_t *receipt);
/* Collective. Adds each rank's receipt, which may be NULL, to the first rank's `all`. */
ct_status ct_receipts_gather(ct_comm *comm, json_t *all, json_t *receipt);
/* Checks that the parts held the whole model, and writes config.json, the companions and the
 * manifest. Any rank's plan will do. */
ct_status ct_target_commit(const ct_target *target, const ct_rank *rank, json_t *receipts);

/* Claims the folder, writes every rank's part from one process in bounded memory, and commits. A
 * failure leaves nothing. */
ct_status ct_target_write_all(const ct_target *target, const ct_spec *spec, ct_supply supply);

int64_t ct_target_bytes(const ct_target *target, const ct_plan *plan);

#endif
