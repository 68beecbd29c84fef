/* ctrain iobench: a run's reads and writes, with a wait in place of the compute. A "player" is a
 * process, which plays one rank of the layout; a "trial" is one run of one configuration. */
#ifndef CLI_IOBENCH_H
#define CLI_IOBENCH_H

#include "cli/run.h"
#include "core/state/commit.h"
#include "core/stored/files.h"

/* The run's id in the manifests, and so how iobench knows its own checkpoints. A training
 * run's has 16 digits. */
#define IOBENCH_RUN "10be9c4"

typedef enum figure {
    SAMPLE_RATE,
    READ_RATE,
    DATA_WAIT,
    UTILIZATION,
    OVERALL_UTILIZATION,
    SAVE_BYTES,
    SAVE_FILES,
    STALL,
    DURABLE,
    WRITE_RATE,
    READ_BACK_BYTES,
    READ_BACK,
    READ_BACK_RATE,
    FIGURE_COUNT
} figure;

typedef struct trial {
    ct_spec *spec;
    const ct_options *options; /* [iobench] */
    int32_t *played;           /* each player's rank in the layout */
    int32_t players;

    ct_comm *comm; /* among the players */
    ct_rank *rank;
    ct_feed *feed;
    char *directory; /* of the checkpoints */
    char *newest;    /* the last checkpoint, or NULL */
    json_t *written; /* this player's files in it: name to {"bytes"} */
    int64_t steps, saves, token_bytes;
    /* This player's figures; and on the first, the job's where they do not follow from those. NaN
     * is a figure that does not apply. */
    double mine[FIGURE_COUNT], job[FIGURE_COUNT];
} trial;

static inline bool trial_leads(const trial *t) { return t->comm->world.rank == 0; }

/* ---- keys.c ---- */

extern const ct_option iobench_options[];

/* Opens the spec and reads [iobench]. Takes the configuration; close the trial even after a
 * failure. */
ct_status trial_open(ct_config *config, trial *t);
void trial_close(trial *t);
/* Whether the checkpoints' sizes are given by hand. */
bool trial_by_hand(const trial *t);
/* Whether its checkpoints hold the whole model, and so are committed. */
bool trial_is_whole(const trial *t);
/* A list of sizes. The caller frees it. */
ct_status trial_sizes(const trial *t, const char *name, int64_t **sizes, int *count);

/* ---- variants.c ---- */

/* The settings ("section.key=value") that --compare asks for, or one that is empty; up to a NULL.
 * Release them with text_list_free, even after a failure. */
ct_status variants_list(const cli_arguments *arguments, char ***settings);
ct_status variant_config(const cli_arguments *arguments, const char *setting, ct_config **config);
/* Leaves a section only the keys that one of two lists has. Either may be NULL. */
void config_keep_keys(ct_config *config, const char *section, const ct_option *some,
                      const ct_option *others);

/* ---- noise.c ---- */

uint64_t noise_key(const char *name, int64_t number);
/* Bytes [first, first + count) of a key's endless stream, which read as finite numbers of `dtype`.
 */
void noise_fill(uint64_t key, ct_dtype dtype, int64_t first, int64_t count, void *to);
/* A ct_piece_reader's `read`; the context is a ct_position. An element depends only on its tensor,
 * its place there and the step. */
ct_status noise_read(void *position, const ct_piece *piece, void *to);

/* ---- dataset.c and generate.c ---- */

/* Collective. If the configuration has no data, generates some and opens the trial again on it.
 * Then drops the data from the page cache, and sets `token_bytes`. */
ct_status dataset_prepare(trial *t);
/* Collective. Makes the files that are missing, and names their folder. */
ct_status dataset_generate(const trial *t, char **folder);

/* ---- folders.c: only the first player calls these ---- */

/* Where the checkpoints can go without touching a training run's. Removes iobench's own there. */
ct_status folders_choose(const trial *t, char **directory);
/* Starts a folder, or takes one back, as iobench's and as no checkpoint. */
ct_status folder_mark(const char *folder);
ct_status folder_commit(const trial *t, const ct_save_setup *setup, json_t *receipts);
ct_status folder_remove(const char *folder);
/* `advice` ends the message. */
ct_status folder_check_room(const char *folder, int64_t needed, const char *what,
                            const char *advice);

/* ---- shares.c ---- */

ct_save_setup trial_save_setup(const trial *t);
/* What a rank of the layout puts in one checkpoint, without the files' headers. */
ct_status share_bytes(const trial *t, int32_t rank, int64_t *bytes);
/* Writes this player's files, and adds them to `receipts`. */
ct_status shares_write(const trial *t, const ct_save_setup *setup, json_t *receipts);
/* The players whose ranks this one writes and reads for. */
ct_range shares_served(const trial *t);
int64_t files_bytes(json_t *files);

/* ---- saves.c: collective, but for `busy` and `close` ---- */

typedef struct saver saver;
ct_status saver_open(trial *t, saver **opened);
ct_status saver_save(saver *s, ct_position position, bool last);
bool saver_busy(const saver *s);
/* Waits for the writers, if a save is under way, and starts its commit. */
ct_status saver_advance(saver *s);
void saver_close(saver *s); /* takes NULL */

/* ---- read_back.c and steps.c: collective ---- */

ct_status trial_read_back(trial *t);
ct_status trial_run(trial *t);
void wait_until(double time);

/* ---- report.c ---- */

/* What the configuration says of a trial before it runs. */
ct_status report_describe(const trial *t, const char *setting, json_t **result);
/* Collective. Adds the figures to the first player's `result`. */
ct_status report_measure(const trial *t, json_t *result);
void report_print(json_t *results, bool as_json);

#endif
