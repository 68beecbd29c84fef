/* The default for the fan-out and fan-in seams: three GEMMs, in the run's precision or in FP8. */
#ifndef CORE_STEP_LINEAR_H
#define CORE_STEP_LINEAR_H

#include "core/step/fp8.h"

#include <ctrain/seams.h>

/* `then` and `saved` are as in seams.h, and may be NULL. */
ct_status ct_linear_forward(const ct_fp8 *fp8, const ct_linear *linear, const ct_epilogue *then,
                            char *saved);
ct_status ct_linear_backward(const ct_fp8 *fp8, const ct_linear *linear, const ct_epilogue *then,
                             const char *saved);
/* The same for a plan with frozen parameters, which get no gradient. */
ct_status ct_linear_backward_of_trained(const ct_fp8 *fp8, const ct_linear *linear);

#endif
