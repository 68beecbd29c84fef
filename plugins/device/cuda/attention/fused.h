/* Attention through cuDNN: fused.c, or fused_absent.c in a build without it. */
#ifndef CUDA_FUSED_H
#define CUDA_FUSED_H

#include "masks.h"
#include "plugins/device/cuda/gpu.h"

ct_status fused_open(gpu *device, const ct_options *options);
void fused_close(fused_attention *fused); /* takes NULL */
size_t fused_version(void);               /* cuDNN's, or 0 */
int64_t fused_scratch_bytes(const ct_workload *workload);

/* For a job whose segments all have this mask. Sets `done`, or else leaves
 * the whole job to the caller. */
ct_status fused_attend(gpu *device, cudaStream_t stream, const attention_job *job,
                       attention_mask mask, bool backward, bool *done);

#endif
