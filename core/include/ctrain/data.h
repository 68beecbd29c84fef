/* The data vtable: samples by index. The core mixes, shuffles, packs and prefetches them. */
#ifndef CTRAIN_DATA_H
#define CTRAIN_DATA_H

#include <ctrain/plugin.h>

CT_BEGIN_DECLARATIONS

#define CT_NO_TARGET (-100)

typedef struct ct_data_setup {
    size_t size;
    int64_t sequence;   /* no sample is longer; but see ct_data_ops.documents */
    int64_t vocabulary; /* a token at or past this is CT_INVALID, with its file and place */
    /* The folder or URL that the model came from, which may hold a tokenizer; or NULL. */
    const char *model;
    const char *output; /* a local folder, which may not exist yet, for what has no better cache */
    bool validation;    /* open the validation samples; CT_NOT_FOUND if none are configured */

    /* Since release 2; check with CT_HAS. */
    int64_t
        saves_no_model; /* not 0 in a preview or an evaluation: leave the output's files alone */
} ct_data_setup;

/* A part of the data with its own weight in a mix, and its own cursor in a checkpoint. Frozen. */
typedef struct ct_data_source {
    const char *name; /* the same from any working directory: an absolute path or pattern */
    double weight;    /* above 0; the weights need not add up to 1 */
    int64_t samples;  /* at least 1 */
    int64_t tokens;   /* the positions of all those samples */
    /* A hash of the contents, by which a resume notices that they have changed, and finds them
     * again after a move. So it leaves out paths and times. 0 has the core hash a few samples. */
    uint64_t fingerprint;
} ct_data_source;

/* Filled by `open`; what it points to lasts until `close`. */
typedef struct ct_data_info {
    size_t size;
    int64_t samples;         /* at least 1 */
    const char *description; /* for the run's summary: "1.2M tokens in 2 files" */
    /* The folder or URL of the tokenizer files that belong with the trained model; or NULL. */
    const char *tokenizer;

    /* Since release 2; check with CT_HAS. */
    /* Optional. The samples lie source after source, each once: the core does the mixing. */
    const ct_data_source *sources;
    int64_t source_count;
    int64_t dropped; /* records of the input that gave no sample */
    /* Optional. How release 1 read these same files otherwise, and how to have that back if there
     * is a way. A run that resumes one of its checkpoints, which record no samples, warns with it.
     */
    const char *unlike_release_1;
} ct_data_info;

/* Arrays of the sample's length. */
typedef struct ct_sample {
    size_t size;
    int32_t *inputs;
    int32_t *targets; /* what each position is scored against, or CT_NO_TARGET */
    /* Arrives all false. True where a new document starts: attention and positions restart. */
    bool *restarts;
} ct_sample;

/* Every rank opens the data, at the same time, and must see the same samples: work that should
 * happen once on a host takes a file lock. After `open`, one thread at a time calls the slots. */
typedef struct ct_data_ops {
    size_t size;
    /* Finds what faults it can now, before training starts. */
    ct_status (*open)(const ct_options *options, const ct_data_setup *setup, ct_data_info *info,
                      void **self);
    void (*close)(void *self);
    ct_status (*read)(void *self, int64_t index, const ct_sample *sample);
    /* Optional; without it every sample has `sequence` positions, all scored. Every rank calls it
     * for every sample of a step, so it must be quick. `length` is at least 1. */
    void (*measure)(void *self, int64_t index, int64_t *length, int64_t *scored);

    /* Optional, since release 2. Called before `open`, with the model's own vocabulary in `setup`.
     * `*needed` arrives as that size. Raising it grows the model, so do so only where the options
     * add tokens, or where `open` would refuse a token that the tokenizer has. */
    ct_status (*vocabulary)(const ct_options *options, const ct_data_setup *setup, int64_t *needed);
    /* Since release 2. Above 1: every sample is exactly this many documents that belong together,
     * such as a prompt with its chosen reply and then with its rejected one. `sequence` then bounds
     * each document, and `measure` is required. Only an objective for that many takes the data. */
    int64_t documents;
} ct_data_ops;

CT_END_DECLARATIONS
#endif
