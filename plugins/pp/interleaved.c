/* Interleaved 1F1B (Narayanan et al., 2021). Each stage has several short chunks, so the pipeline
 * fills and drains that many times faster, for that many times the transfers.
 *
 * Micro-batches go in groups: a group passes one chunk, then the next. A group smaller than the
 * stages would leave them waiting for its next lap, so a remainder is spread over the others. */
#include "plugins/pp/pp.h"

/* Every group has `width` turns on each chunk; in a smaller group the last turn is empty. */
typedef struct grouping {
    const ct_pipeline *pipeline;
    int64_t groups, width;
} grouping;

static void take_turn(const grouping *g, int64_t turn, ct_action_kind kind, ct_action_sink emit,
                      void *context) {
    int64_t chunks = g->pipeline->chunks, all = g->pipeline->micro_batches;
    int64_t group = turn / (g->width * chunks), lap = turn / g->width % chunks;
    int64_t m = ct_divide_up(group * all, g->groups) + turn % g->width;
    if (m < ct_divide_up((group + 1) * all, g->groups))
        emit(context, kind, (int32_t)(kind == CT_FORWARD ? lap : chunks - 1 - lap), (int32_t)m);
}

static ct_status order(const ct_options *options, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context) {
    (void)options;
    grouping g = {pipeline, ct_max(1, pipeline->micro_batches / pipeline->stages)};
    g.width = ct_divide_up(pipeline->micro_batches, g.groups);
    int64_t turns = g.groups * g.width * pipeline->chunks;
    /* Two for each later stage, where one would do, leave a turn's time for every transfer. */
    int64_t lead = (pipeline->chunks - 1) * g.width + 2 * (pipeline->stages - 1 - stage);
    for (int64_t turn = 0; turn < turns + lead; turn++) {
        if (turn < turns)
            take_turn(&g, turn, CT_FORWARD, emit, context);
        if (turn >= lead)
            take_turn(&g, turn - lead, CT_BACKWARD, emit, context);
    }
    return CT_OK;
}

const ct_schedule_ops pp_interleaved = {sizeof pp_interleaved, order, .default_chunks = 2};
