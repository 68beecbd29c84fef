/* What any pipeline schedule must do, over a few hundred shapes. The checks of an order are those
 * that the pp strategy makes at start-up. */
#include "conformance/suite.h"
#include "lib/pipeline/pipeline.h"

enum { MOST_STAGES = 6, MOST_CHUNKS = 4, MOST_MICRO_BATCHES = 20 };
/* Of the 100 shapes with its default chunks, a schedule must serve this many. One that needs even
 * stages, and an even number of micro-batches that is at least twice as large, serves 21. */
enum { SHAPES = (MOST_STAGES - 1) * MOST_MICRO_BATCHES, FEWEST_SERVED = SHAPES / 10 };

typedef struct trial {
    const ct_schedule_ops *ops;
    const ct_options *options;
    ct_pipeline pipeline;
} trial;

static void add_to_digest(void *context, ct_action_kind kind, int32_t chunk, int32_t micro_batch) {
    uint64_t *digest = context, fields[] = {kind, (uint64_t)chunk, (uint64_t)micro_batch};
    for (int i = 0; i < CT_COUNT(fields); i++)
        *digest = (*digest ^ fields[i]) * 0x100000001b3 + 1;
}

static ct_status digest_of(const trial *t, int32_t stage, uint64_t *digest) {
    *digest = 0;
    ct_error_set("%s", "");
    return t->ops->order(t->options, &t->pipeline, stage, add_to_digest, digest);
}

static ct_status try_pipeline(const trial *t, ct_status (*check)(const trial *t), bool *served) {
    uint64_t digest;
    ct_status status = digest_of(t, 0, &digest);
    REQUIRE(status == CT_OK || (status == CT_INVALID && *ct_error()),
            "to decline a pipeline, return CT_INVALID with a message");
    *served = status == CT_OK;
    return *served ? check(t) : CT_OK;
}

static ct_status try_pipelines(trial *t, ct_status (*check)(const trial *t)) {
    int32_t default_chunks = (int32_t)ct_max(1, t->ops->default_chunks), served_by_default = 0;
    for (int32_t stages = 2; stages <= MOST_STAGES; stages++)
        for (int32_t chunks = 1; chunks <= ct_max(MOST_CHUNKS, default_chunks); chunks++)
            for (int32_t count = 1; count <= MOST_MICRO_BATCHES; count++) {
                t->pipeline = (ct_pipeline){sizeof t->pipeline, stages, chunks, count};
                bool served;
                if (try_pipeline(t, check, &served) != CT_OK)
                    return ct_fail_in(CT_FAILED, "stages = %d, chunks = %d, micro-batches = %d",
                                      stages, chunks, count);
                if (served && chunks == default_chunks)
                    served_by_default++;
            }
    REQUIRE(served_by_default >= FEWEST_SERVED,
            "with its default chunks it serves %d of the %d pipelines of up to %d stages and %d "
            "micro-batches, and must serve at least %d",
            served_by_default, SHAPES, MOST_STAGES, MOST_MICRO_BATCHES, FEWEST_SERVED);
    return CT_OK;
}

static ct_status for_each_pipeline(const conformance_subject *subject,
                                   ct_status (*check)(const trial *t)) {
    ct_options *options;
    CT_TRY(ct_options_create(subject->plugin->options, subject->settings, &options));
    ct_status status = try_pipelines(&(trial){subject->plugin->ops, options}, check);
    ct_options_destroy(options);
    return status;
}

static ct_status check_placement(const trial *t) {
    ct_pipeline single = t->pipeline;
    single.micro_batches = 1;
    for (int32_t index = 0; t->ops->place && index < single.stages * single.chunks; index++)
        REQUIRE(t->ops->place(&t->pipeline, index) == t->ops->place(&single, index),
                "the stage of chunk %d depends on the micro-batches", index);
    pipeline_split split;
    ct_status status = pipeline_split_place(&split, t->ops, single.stages, single.chunks);
    pipeline_split_free(&split);
    return status;
}

/* Each rank asks for every stage's order, and all must get the same answers. */
static ct_status check_purity(const trial *t) {
    CT_SCOPED uint64_t *first = ct_allocate(t->pipeline.stages, sizeof *first);
    uint64_t again;
    for (int32_t stage = 0; stage < t->pipeline.stages; stage++)
        CT_TRY(digest_of(t, stage, &first[stage]));
    for (int32_t stage = t->pipeline.stages - 1; stage >= 0; stage--) {
        CT_TRY(digest_of(t, stage, &again));
        REQUIRE(again == first[stage], "stage %d's order changes from call to call", stage);
    }
    return CT_OK;
}

static ct_status check_order(const trial *t) {
    pipeline_split split;
    pipeline_order order = {0};
    ct_status status = pipeline_split_place(&split, t->ops, t->pipeline.stages, t->pipeline.chunks);
    if (status == CT_OK)
        status =
            pipeline_order_training(&order, &split, t->pipeline.micro_batches, t->ops, t->options);
    if (status == CT_OK)
        status = pipeline_order_simulate(&order, NULL);
    if (status == CT_OK)
        status = pipeline_order_verify(&order);
    pipeline_order_free(&order);
    pipeline_split_free(&split);
    return status;
}

static ct_status places_chunks(const conformance_subject *subject) {
    return for_each_pipeline(subject, check_placement);
}

static ct_status is_pure(const conformance_subject *subject) {
    return for_each_pipeline(subject, check_purity);
}

static ct_status finishes(const conformance_subject *subject) {
    return for_each_pipeline(subject, check_order);
}

const conformance_case conformance_schedule[] = {
    {"gives every stage its chunks", places_chunks},
    {"gives the same order on every call", is_pure},
    {"does all work once, without deadlock", finishes},
    {0},
};
