/* Zero bubble (ZB-H1 in Qi et al., 2023): 1F1B, or with several chunks its interleaved form, with
 * the backward pass split. The previous stage waits only for the input's gradient, so stage s lets
 * its weights' gradients fall s behind, and computes those while the pipeline drains.
 *
 *     stage 0  01.aa2bb3ccdd
 *     stage 1  .0a1bA2cB3dCD
 */
#include "plugins/pp/pp.h"

#include <stdlib.h>

typedef struct deferral {
    ct_action_sink emit;
    void *context;
    int32_t lag;
    ct_action *owed;
    int32_t count, paid;
} deferral;

static void pay_until(deferral *d, int32_t left) {
    for (; d->count - d->paid > left; d->paid++)
        d->emit(d->context, CT_BACKWARD_WEIGHT, d->owed[d->paid].chunk,
                d->owed[d->paid].micro_batch);
}

static void defer_weights(void *context, ct_action_kind kind, int32_t chunk, int32_t micro_batch) {
    deferral *d = context;
    bool splits = kind == CT_BACKWARD && d->lag > 0;
    d->emit(d->context, splits ? CT_BACKWARD_INPUT : kind, chunk, micro_batch);
    if (splits)
        CT_APPEND(d->owed, d->count, (ct_action){CT_BACKWARD_WEIGHT, chunk, micro_batch});
    pay_until(d, d->lag);
}

static ct_status order(const ct_options *options, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context) {
    const ct_schedule_ops *whole = pipeline->chunks > 1 ? &pp_interleaved : &pp_1f1b;
    deferral d = {emit, context, .lag = stage};
    ct_status status = whole->order(options, pipeline, stage, defer_weights, &d);
    pay_until(&d, 0);
    free(d.owed);
    return status;
}

const ct_schedule_ops pp_zero_bubble = {sizeof pp_zero_bubble, order};
