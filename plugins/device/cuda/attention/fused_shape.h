/* Cuts a job into runs of cuDNN graphs, so that few graphs serve all batches. Host arithmetic only.
 */
#ifndef CUDA_FUSED_SHAPE_H
#define CUDA_FUSED_SHAPE_H

#include "fused_form.h"
#include "fused_graphs.h"

enum { MOST_RAGGED = 128 }; /* segments in one run */

/* Some consecutive segments of a schedule. The shape may have more places than that. If it has
 * fewer heads than the job, the graph runs once for each share of them. */
typedef struct fused_run {
    attention_shape shape;
    int32_t first, count;
} fused_run;

typedef struct fused_schedule {
    /* The job's. If padded, the longest come first, and query_position holds each one's lead. */
    ct_segment *segments;
    fused_run *runs;
    int run_count; /* 0 if the form cannot take the job */
} fused_schedule;

fused_schedule schedule_runs(const fused_request *request, const fused_form *form);
void free_schedule(fused_schedule *schedule);

/* ---- For planning memory ---- */

/* The length of the places for segments of up to `longest` rows. */
int64_t place_length(int64_t longest, int64_t sequence);
/* How many padded places of this length a run has, in a call with this many query rows. */
int64_t padded_count(int64_t length, int64_t rows);
/* What the deterministic backward keeps in cuDNN's workspace: every score's gradient. */
int64_t scores_bytes(const attention_shape *shape);
/* Cuts the shape's count and heads down until those fit. False if they cannot. */
bool cap_scores(attention_shape *shape);

#endif
