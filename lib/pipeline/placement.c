/* Asks a schedule which stage has each run, and checks that all get as many. */
#include "lib/pipeline/pipeline.h"

#include <stdlib.h>

ct_status pipeline_split_place(pipeline_split *split, const ct_schedule_ops *schedule,
                               int32_t stages, int32_t chunks) {
    int32_t count = stages * chunks;
    *split = (pipeline_split){.stages = stages,
                              .chunks = chunks,
                              .count = count,
                              .runs = ct_allocate(count, sizeof *split->runs),
                              .indexes = ct_allocate(count, sizeof *split->indexes)};
    CT_SCOPED int32_t *held = ct_allocate(stages, sizeof *held);
    ct_pipeline pipeline = {sizeof pipeline, stages, chunks, .micro_batches = 1};
    for (int32_t index = 0; index < count; index++) {
        int32_t stage = schedule->place ? schedule->place(&pipeline, index) : index % stages;
        if (stage < 0 || stage >= stages || held[stage] == chunks)
            return ct_fail(CT_INVALID,
                           "puts the model's chunk %d on stage %d, but each of stages 0 to %d "
                           "must get exactly %d",
                           index, stage, stages - 1, chunks);
        int32_t chunk = held[stage]++;
        split->runs[index] = (pipeline_run){stage, chunk};
        split->indexes[stage * chunks + chunk] = index;
    }
    return CT_OK;
}

void pipeline_split_free(pipeline_split *split) {
    free(split->runs);
    free(split->indexes);
}
