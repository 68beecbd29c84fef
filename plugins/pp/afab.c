/* All forward, all backward (GPipe). Every stage holds every micro-batch at once.
 *
 *     stage 0  0123...aabbccdd
 *     stage 1  .0123aabbccdd..
 */
#include "plugins/pp/pp.h"

static ct_status order(const ct_options *options, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context) {
    (void)options, (void)stage;
    if (pipeline->chunks > 1)
        return ct_fail(CT_INVALID, "afab has one chunk on each stage");
    for (int32_t m = 0; m < pipeline->micro_batches; m++)
        emit(context, CT_FORWARD, 0, m);
    for (int32_t m = 0; m < pipeline->micro_batches; m++)
        emit(context, CT_BACKWARD, 0, m);
    return CT_OK;
}

const ct_schedule_ops pp_afab = {sizeof pp_afab, order};
