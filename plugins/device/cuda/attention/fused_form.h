/* Which forms of cuDNN's attention may serve a job, on this card and in this version. All that is
 * known of the library's limits and bugs is here. Host arithmetic only. */
#ifndef CUDA_FUSED_FORM_H
#define CUDA_FUSED_FORM_H

#include "masks.h"

enum {
    TILE = 128,    /* the rows that cuDNN's kernels take at a time */
    SHORTEST = 64, /* below this a segment is not worth a plan */
    LARGEST_HEAD = 256,
};

typedef struct fused_request {
    const attention_job *job;
    attention_mask mask; /* of all the job's segments */
    bool backward, deterministic;
    bool even_if_short;
    int capability;   /* the card's: 90 for sm_90 */
    size_t version;   /* cuDNN's: 91900 for 9.19.0 */
    int64_t sequence; /* the longest segment that the run may have, or 0 */
} fused_request;

/* A graph and the staging around it, without their extents: what one self-check vouches for. It has
 * no padding, and is compared as bytes. */
typedef struct fused_form {
    fused_layout layout;
    attention_mask mask;
    int32_t head_size;
    int32_t backward, windowed, deterministic, grouped, accumulates;
    int32_t partial_tile; /* dense, with a length that TILE does not divide */
} fused_form;

/* Returns their count. The fastest comes first. */
int list_forms(const fused_request *request, fused_form forms[LAYOUTS]);

/* Whether the scratch must be zero when this form's graph starts. */
bool needs_clean_scratch(const fused_form *form, size_t version);

const char *layout_name(fused_layout layout);
char *form_name(const fused_form *form); /* the caller frees it */

#endif
