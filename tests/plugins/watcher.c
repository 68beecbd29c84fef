/* A strategy that only looks on: each time that its rank uses the embedding or the head, it adds a
 * digest of those weights to the file weights-RANK. With WATCHER_MEDDLES set it is a wrong
 * strategy, whose gradients are a hundredth too large. */
#include <ctrain/strategy.h>

#include <stdio.h>
#include <stdlib.h>

static ct_status note(const ct_plan *plan, ct_matrix weights) {
    CT_TRY(ct_stream_finish(plan->stream));
    int64_t bytes = weights.rows * weights.columns * ct_dtype_size(weights.dtype);
    CT_SCOPED unsigned char *copy = ct_allocate(bytes, 1);
    CT_TRY(ct_copy(plan->stream, copy, weights.data, bytes));
    CT_TRY(ct_stream_finish(plan->stream));
    unsigned long long digest = 0;
    for (int64_t i = 0; i < bytes; i++)
        digest = (digest ^ copy[i]) * 0x100000001b3;
    CT_SCOPED char *path = ct_format("weights-%d", plan->rank);
    FILE *file = fopen(path, "a");
    if (!file)
        return ct_fail_errno(CT_FAILED, "%s", path);
    fprintf(file, "%llx\n", digest);
    fclose(file);
    return CT_OK;
}

static ct_status embed(void *plan, const ct_seam *inner, const ct_embed_args *args) {
    CT_TRY(note(plan, args->table));
    return ct_seam_embed(inner, args);
}

static ct_status head(void *plan, const ct_seam *inner, const ct_head *args) {
    CT_TRY(note(plan, args->weight));
    ct_head passed = *args;
    passed.gradient_scale *= getenv("WATCHER_MEDDLES") ? 1.01f : 1;
    return ct_seam_head(inner, &passed);
}

static ct_status open_watcher(const ct_options *options, ct_axis *axis, void **self) {
    (void)options, (void)axis;
    *self = NULL;
    return CT_OK;
}

static ct_status edit(void *self, ct_plan *plan, ct_phase phase) {
    (void)self;
    if (phase == CT_PHASE_WIDTH)
        ct_plan_wrap(plan, CT_ARGS(ct_seam_ops, .embed = embed, .head = head), plan);
    return CT_OK;
}

static const ct_strategy_ops ops = {.size = sizeof ops,
                                    .distance = 50,
                                    .always = 1,
                                    .open = open_watcher,
                                    .close = free,
                                    .edit = edit};

CT_PLUGIN(.kind = CT_KIND_STRATEGY, .name = "watcher", .version = PACKAGE_VERSION,
          .summary = "Digests of the embedding and the head, for tests", .ops = &ops)
