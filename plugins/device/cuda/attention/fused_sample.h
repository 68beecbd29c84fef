/* The small problem on which a form is checked. */
#ifndef CUDA_FUSED_SAMPLE_H
#define CUDA_FUSED_SAMPLE_H

#include "conformance/device_attention.h"
#include "fused_form.h"

/* Where the request's `sequence` is 0, the form takes it, and with a single plan. */
attention_case sample_of(const fused_form *form);

#endif
