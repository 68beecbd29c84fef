/* A build without cuDNN leaves all attention to the built-in kernel. */
#include "fused.h"

ct_status fused_open(gpu *device, const ct_options *options) {
    (void)device;
    if (ct_option_is(options, "attention", "cudnn"))
        return ct_option_fail(options, "attention", "needs a build with cuDNN (try auto)");
    return CT_OK;
}

void fused_close(fused_attention *fused) { (void)fused; }

size_t fused_version(void) { return 0; }

int64_t fused_scratch_bytes(const ct_workload *workload) {
    (void)workload;
    return 0;
}

ct_status fused_attend(gpu *device, cudaStream_t stream, const attention_job *job,
                       attention_mask mask, bool backward, bool *done) {
    (void)device, (void)stream, (void)job, (void)mask, (void)backward;
    *done = false;
    return CT_OK;
}
