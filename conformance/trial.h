/* A trial: `ctrain verify` on a small model with fresh weights, and on generated data. */
#ifndef CONFORMANCE_TRIAL_H
#define CONFORMANCE_TRIAL_H

#include "conformance/suite.h"

typedef enum trial_data {
    TRIAL_STREAM,    /* whole sequences */
    TRIAL_DOCUMENTS, /* the same, with document_mask */
    TRIAL_PACKED,    /* samples of any length, with labels */
    TRIAL_PAIRS,     /* prompts of any length, with a chosen and a rejected reply */
} trial_data;

/* One sample with labels: `length` tokens, of which the last `scored` have a loss. */
typedef struct trial_sample {
    int32_t length, scored;
} trial_sample;

typedef struct trial {
    const char *program, *folder;
    trial_data data;
    int32_t vocabulary, sequence, samples; /* the last is the global batch */
    const trial_sample *listed;            /* for TRIAL_PACKED, in place of random lengths */
    uint64_t seed;
    char **settings; /* "section.key=value", over a model of 4 layers, 8 heads and 4 key heads */
    int setting_count;
} trial;

/* A trial of a plugin whose INI section has its kind's name, with further settings. */
trial trial_of(const conformance_subject *subject, trial_data data, const char *settings);

void trial_set(trial *run, const char *format, ...) CT_PRINTF(2, 3);
/* Adds several settings, with spaces between. */
void trial_set_all(trial *run, const char *settings);

/* Writes run.ini and its data into the folder. The settings are not part of them. */
ct_status trial_write(const trial *run);
/* Writes the trial and runs it, and frees its settings. Any end but agreement is CT_FAILED. */
ct_status trial_verify(trial *run);
/* Writes the trial, runs `command` on it, and reads the loss that it prints last. The command must
 * succeed. Frees the settings. */
ct_status trial_loss(trial run, const char *command, double *loss);
/* Checks that three steps lower the loss, and by as much when each has another layout and format.
 */
ct_status trial_learns_and_resumes(const conformance_subject *subject, trial_data data);
/* Writes the trial and plans each of its ranks in this process. CT_INVALID if all of them refuse
 * it, and CT_FAILED if only some do, or if one fails in another way. */
ct_status trial_plan(const trial *run);
void trial_free_settings(trial *run);

/* A number from `low` to `high`, both included. */
int32_t trial_draw(uint64_t *state, int32_t low, int32_t high);

#endif
