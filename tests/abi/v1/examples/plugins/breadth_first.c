/* A pipeline schedule of one's own: breadth-first looping (Lamy-Poirier, 2022). All micro-batches
 * of a round pass one chunk before any starts the next. It holds more activations than
 * `interleaved`, but a chunk's gradients are complete early, which leaves more time to sum them.
 *
 *     [parallel.pp]
 *     size = 4
 *     schedule = ./breadth_first.so
 *     round = 8
 *
 * A schedule only says in which order each stage computes. The strategy that loads it adds the
 * transfers, and refuses an order that omits work or would deadlock. */
#include <ctrain/schedule.h>

static const ct_option options[] = {
    {"round", CT_OPTION_INT, "0", "The most micro-batches in flight at once, or 0 for all.", 0,
     1e6},
    {0},
};

static ct_status order(const ct_options *settings, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context) {
    (void)stage; /* every stage follows the same order */
    int32_t all = pipeline->micro_batches, round = (int32_t)ct_option_int(settings, "round");
    for (int32_t first = 0, end; first < all; first = end) {
        end = round ? (int32_t)ct_min(first + round, all) : all;
        for (int32_t chunk = 0; chunk < pipeline->chunks; chunk++)
            for (int32_t m = first; m < end; m++)
                emit(context, CT_FORWARD, chunk, m);
        for (int32_t chunk = pipeline->chunks - 1; chunk >= 0; chunk--)
            for (int32_t m = first; m < end; m++)
                emit(context, CT_BACKWARD, chunk, m);
    }
    return CT_OK;
}

static const ct_schedule_ops ops = {.size = sizeof ops, .order = order, .default_chunks = 2};

CT_PLUGIN(.kind = CT_KIND_SCHEDULE, .name = "breadth_first", .version = "1.0",
          .summary = "Every micro-batch through one chunk, then through the next",
          .options = options, .ops = &ops)
