/* The device tests each kernel and each library form when it is first needed, with the device
 * suite's float64 checks on small random data, and remembers the verdict for this card, these
 * libraries and this build.
 *
 * A check runs on a *twin*: a copy of the gpu with its own stream and scratch, which shares the
 * libraries' handles and plans. So it may come in the middle of a call, and waits for nothing that
 * the run has queued. The twin tests nothing itself. */
#ifndef CUDA_SELF_CHECK_H
#define CUDA_SELF_CHECK_H

#include "conformance/device_rig.h"
#include "gpu.h"

typedef struct trial {
    const char *name;        /* one line, unlike any other form's: for the user and the cache */
    const char *replacement; /* what runs if it is wrong, as "the built-in kernel"; or NULL */
    rig_check check;
    ct_dtype dtype;   /* the rig's */
    const void *form; /* the rig's */
} trial;

/* Sets `right`, and warns once if it is false. Without a replacement, wrong is a failure. */
ct_status self_check(gpu *device, trial what, bool *right);

/* The twin that a check is running on. A check may change its fields. */
gpu *self_check_twin(void);

/* Our own kernels, as far as this workload needs them. They have no replacement. */
ct_status self_check_kernels(gpu *device, const ct_workload *workload);
/* For each call of such a kernel; only the first in each type tests it. */
ct_status self_check_late(gpu *device, late_kernel kernel, ct_dtype dtype);

/* `ops` is the plugin's vtable, and `cudnn_version` 0 if that is not used. */
void self_check_open(gpu *device, const ct_device_ops *ops, const char *folder,
                     size_t cudnn_version);
void self_check_close(self_checker *checker); /* takes NULL */

#endif
