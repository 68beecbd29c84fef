/* A schedule whose chunks go down the stages and back up, so that both ends of the model and both
 * sides of the turn are on one rank. On request it makes one of the mistakes that an author might.
 */
#include <ctrain/schedule.h>

static const ct_option options[] = {
    {"fault", CT_OPTION_CHOICE, "none", "The mistake to make.",
     .choices = "none|omit|repeat|invent|reverse|hurry|decline|choosy|drift"},
    {0},
};

static int32_t place(const ct_pipeline *pipeline, int32_t index) {
    int32_t stage = index % pipeline->stages;
    return index / pipeline->stages % 2 ? pipeline->stages - 1 - stage : stage;
}

static void emit_all(const ct_pipeline *pipeline, ct_action_kind kind, bool upward, int32_t first,
                     ct_action_sink emit, void *context) {
    for (int32_t i = 0; i < pipeline->chunks; i++)
        for (int32_t m = first; m < pipeline->micro_batches; m++)
            emit(context, kind, upward ? i : pipeline->chunks - 1 - i, m);
}

static ct_status order(const ct_options *settings, const ct_pipeline *pipeline, int32_t stage,
                       ct_action_sink emit, void *context) {
    static int calls;
#define FAULT(name) (stage == 1 && ct_option_is(settings, "fault", name))
    if (ct_option_is(settings, "fault", "decline"))
        return ct_fail(CT_INVALID, "it needs a prime number of stages");
    if (ct_option_is(settings, "fault", "choosy") && pipeline->micro_batches > 1)
        return ct_fail(CT_INVALID, "it takes one micro-batch");
    emit_all(pipeline, CT_FORWARD, !FAULT("reverse"), 0, emit, context);
    if (FAULT("hurry"))
        emit_all(pipeline, CT_BACKWARD_WEIGHT, true, 0, emit, context);
    emit_all(pipeline, CT_BACKWARD_INPUT, false, 0, emit, context);
    if (!FAULT("hurry"))
        emit_all(pipeline, CT_BACKWARD_WEIGHT, !FAULT("drift") || calls++ % 2, FAULT("omit"), emit,
                 context);
    if (FAULT("repeat") || FAULT("invent"))
        emit(context, CT_BACKWARD, FAULT("invent") ? pipeline->chunks : 0, 0);
    return CT_OK;
}

static const ct_schedule_ops ops = {sizeof ops, order, place, .default_chunks = 2};

CT_PLUGIN(.kind = CT_KIND_SCHEDULE, .name = "folded", .version = PACKAGE_VERSION,
          .summary = "Chunks in a V, for tests", .options = options, .ops = &ops)
