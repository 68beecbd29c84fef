/* Gives a job to the fastest form of cuDNN's attention that has an engine and passes its
 * self-check, and keeps the plans and the verdicts. */
#include "fused.h"

#include "fused_check.h"
#include "fused_run.h"
#include "fused_shape.h"
#include "graph.h"

#include <stdlib.h>
#include <string.h>

/* fused_form.c knows the bugs from this version on. */
enum { OLDEST_KNOWN = 91400 };

typedef struct verdict {
    fused_form form;
    bool right;
} verdict;

struct fused_attention {
    cudnnHandle_t handle;
    bool even_if_short, warned;
    const fused_form *only; /* in a self-check, which borrows the handle */
    int64_t job_count;
    fused_plan *plans;
    verdict *verdicts;
    int plan_count, verdict_count;
};

ct_status fused_open(gpu *device, const ct_options *options) {
    bool insists = ct_option_is(options, "attention", "cudnn");
    if (ct_option_is(options, "attention", "builtin"))
        return CT_OK;
    if (!insists && cudnnGetVersion() < OLDEST_KNOWN) {
        ct_warn("cuDNN %zu is older than 9.14, so attention uses the built-in kernel, which is "
                "probably ten times slower or worse (or set device.attention = cudnn)",
                cudnnGetVersion());
        return CT_OK;
    }
    cudnnHandle_t handle;
    cudnnStatus_t status = cudnnCreate(&handle);
    if (status != CUDNN_STATUS_SUCCESS)
        return ct_fail(CT_FAILED, "cannot start cuDNN: %s (device.attention = builtin needs none)",
                       cudnnGetErrorString(status));
    device->fused = ct_allocate(1, sizeof *device->fused);
    *device->fused = (fused_attention){.handle = handle, .even_if_short = insists};
    return CT_OK;
}

fused_attention *fused_restricted(const fused_attention *fused, const fused_form *form) {
    fused_attention *restricted = ct_allocate(1, sizeof *restricted);
    *restricted = (fused_attention){.handle = fused->handle, .only = form};
    return restricted;
}

void fused_close(fused_attention *fused) {
    if (!fused)
        return;
    for (int i = 0; i < fused->plan_count; i++) {
        graph_destroy(fused->plans[i].graph);
        free(fused->plans[i].refusal);
    }
    if (fused->only) /* the stream that it had is about to go */
        cudnnSetStream(fused->handle, NULL);
    else
        cudnnDestroy(fused->handle);
    free(fused->plans);
    free(fused->verdicts);
    free(fused);
}

size_t fused_version(void) { return cudnnGetVersion(); }

int64_t fused_job_count(const fused_attention *fused) { return fused->job_count; }

/* The pointer lasts until the next call. */
static const fused_plan *find_plan(fused_attention *fused, const attention_shape *shape) {
    for (int i = 0; i < fused->plan_count; i++)
        if (memcmp(&fused->plans[i].shape, shape, sizeof *shape) == 0)
            return &fused->plans[i];
    fused_plan plan = {.shape = *shape, .graph = attention_graph(shape)};
    if (graph_compile(plan.graph, fused->handle, &plan.workspace_bytes) != CT_OK) {
        plan.refusal =
            ct_format("cuDNN cannot plan %lld %s segments of %lld with %lld/%lld heads of %lld: %s",
                      (long long)shape->count, layout_name(shape->layout), (long long)shape->length,
                      (long long)shape->heads, (long long)shape->kv_heads,
                      (long long)shape->head_size, ct_error());
        graph_destroy(plan.graph);
        plan.graph = NULL;
    }
    CT_APPEND(fused->plans, fused->plan_count, plan);
    return &fused->plans[fused->plan_count - 1];
}

/* NULL if every run has a plan. That must be known before the first, since runs may accumulate. */
static const char *refusal_of(fused_attention *fused, const fused_schedule *schedule) {
    if (!schedule->run_count)
        return "cuDNN's deterministic backward would need more than 4 GiB";
    for (int i = 0; i < schedule->run_count; i++) {
        const fused_plan *plan = find_plan(fused, &schedule->runs[i].shape);
        if (plan->refusal)
            return plan->refusal;
    }
    return NULL;
}

static ct_status check_once(gpu *device, const fused_form *form, const fused_form *next,
                            bool *right) {
    fused_attention *fused = device->fused;
    for (int i = 0; i < fused->verdict_count; i++) {
        if (memcmp(&fused->verdicts[i].form, form, sizeof *form) == 0) {
            *right = fused->verdicts[i].right;
            return CT_OK;
        }
    }
    CT_TRY(check_form(device, form, next, right));
    CT_APPEND(fused->verdicts, fused->verdict_count, (verdict){.form = *form, .right = *right});
    return CT_OK;
}

static ct_status run_schedule(gpu *device, cudaStream_t stream, const fused_form *form,
                              const fused_schedule *schedule, attention_job job) {
    fused_attention *fused = device->fused;
    cudnnStatus_t status = cudnnSetStream(fused->handle, stream);
    if (status != CUDNN_STATUS_SUCCESS)
        return ct_fail(CT_FAILED, "GPU %d: cuDNN: %s", device->index, cudnnGetErrorString(status));
    for (const fused_run *run = schedule->runs; run < schedule->runs + schedule->run_count; run++) {
        job.args.segments = schedule->segments + run->first;
        job.args.segment_count = run->count;
        CT_TRY(run_plan(device, stream, fused->handle, form, find_plan(fused, &run->shape), &job));
    }
    fused->job_count++;
    return CT_OK;
}

/* Leaves in `refusal` NULL if the job is done, or else why it is not. */
static ct_status try_form(gpu *device, cudaStream_t stream, const fused_request *request,
                          const fused_form *form, const fused_form *next, const char **refusal) {
    __attribute__((cleanup(free_schedule))) fused_schedule schedule = schedule_runs(request, form);
    *refusal = refusal_of(device->fused, &schedule);
    if (*refusal)
        return CT_OK;
    bool right;
    CT_TRY(check_once(device, form, next, &right));
    if (right)
        return run_schedule(device, stream, form, &schedule, *request->job);
    *refusal = "cuDNN fails its self-check";
    return CT_OK;
}

static ct_status give_up(fused_attention *fused, const attention_job *job, const char *reason) {
    if (fused->only)
        return ct_fail(CT_FAILED, "the check did not reach this form: %s", reason);
    if (fused->warned || job->longest_query < 256) /* where the difference starts to show */
        return CT_OK;
    ct_warn("some attention uses the built-in kernel, which is probably ten times slower than "
            "cuDNN or worse: %s",
            reason);
    fused->warned = true;
    return CT_OK;
}

ct_status fused_attend(gpu *device, cudaStream_t stream, const attention_job *job,
                       attention_mask mask, bool backward, bool *done) {
    fused_attention *fused = device->fused;
    *done = false;
    if (!fused || job->args.q.dtype != CT_BF16)
        return CT_OK;
    fused_request request = {.job = job,
                             .mask = mask,
                             .backward = backward,
                             .deterministic = device->deterministic,
                             .even_if_short = fused->even_if_short,
                             .capability = device->capability,
                             .version = cudnnGetVersion(),
                             .sequence = device->sequence};
    fused_form forms[LAYOUTS];
    int count = list_forms(&request, forms);
    const char *refusal = "docs/gpu-attention.md lists the cases that cuDNN takes";
    for (int i = 0; i < count && refusal; i++) {
        if (fused->only && memcmp(fused->only, &forms[i], sizeof forms[i]) != 0)
            continue;
        const fused_form *next = i + 1 < count ? &forms[i + 1] : NULL;
        CT_TRY(try_form(device, stream, &request, &forms[i], next, &refusal));
    }
    *done = !refusal;
    return refusal ? give_up(fused, job, refusal) : CT_OK;
}
