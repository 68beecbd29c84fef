/* The self-check of cuDNN's forms. */
#ifndef CUDA_FUSED_CHECK_H
#define CUDA_FUSED_CHECK_H

#include "fused.h"
#include "fused_form.h"

/* As self_check. `next` is the form that would be tried in its stead, or NULL. */
ct_status check_form(gpu *device, const fused_form *form, const fused_form *next, bool *right);

/* ---- What the check needs from fused.c ---- */

/* Shares `fused`'s library, but has plans of its own, and fails any job that it cannot run in this
 * form. */
fused_attention *fused_restricted(const fused_attention *fused, const fused_form *form);
/* How many jobs cuDNN has run. */
int64_t fused_job_count(const fused_attention *fused);

#endif
