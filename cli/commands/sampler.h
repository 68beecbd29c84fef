/* A model that predicts one token at a time. It is a wrapper on the seams, as a strategy would be:
 * the token map picks the new positions, attention and the delta rule keep what they have seen, and
 * the head gives logits. */
#ifndef CLI_COMMANDS_SAMPLER_H
#define CLI_COMMANDS_SAMPLER_H

#include "core/run/job.h"

typedef struct sampler {
    ct_job *job;
    void *cache;  /* [unit, position, keys and values] */
    void *logits; /* F32 [vocabulary], on the device */
    /* For the delta rule; otherwise NULL. */
    void *states, *past_inputs; /* for each unit */
    void *inputs, *outputs;     /* scratch, with the past rows before the new ones */
    int32_t cached, length;
} sampler;

/* Between ct_job_plan and ct_job_start. */
void sampler_attach(sampler *s, ct_job *job);
/* The logits for what follows `tokens`, which must extend those of the last call. */
ct_status sampler_predict(sampler *s, int32_t *tokens, int32_t length, float *logits);
/* Forgets all but the first `length` tokens, so that the next call need only extend those. */
void sampler_rewind(sampler *s, int32_t length);

/* Draws from the likeliest tokens that together have `top_p`; temperature 0 takes the likeliest.
 * `uniform` is in [0, 1). */
int32_t sampler_draw(const float *logits, int32_t count, double temperature, double top_p,
                     double uniform);

#endif
