/* One forward, one backward. A stage runs ahead by one forward pass for each stage after it, so
 * none holds more micro-batches than there are stages.
 *
 *     stage 0  01..aa2bb3cc.dd
 *     stage 1  .0aa1bb2cc3dd..
 */
#include "plugins/pp/pp.h"

static ct_status order(const ct_options *options, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context) {
    (void)options;
    if (pipeline->chunks > 1)
        return ct_fail(CT_INVALID, "1f1b has one chunk on each stage");
    int32_t lead = pipeline->stages - 1 - stage;
    for (int32_t m = 0; m < pipeline->micro_batches + lead; m++) {
        if (m < pipeline->micro_batches)
            emit(context, CT_FORWARD, 0, m);
        if (m >= lead)
            emit(context, CT_BACKWARD, 0, m - lead);
    }
    return CT_OK;
}

const ct_schedule_ops pp_1f1b = {sizeof pp_1f1b, order};
