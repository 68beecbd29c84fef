#include "core/run/tracing.h"

#include "core/ports/device.h"

#include <ctrain/storage.h>

#include <string.h>

static ct_status write_trace(ct_job *job) {
    CT_SCOPED char *mine = NULL;
    CT_SCOPED char *all = NULL;
    CT_TRY(ct_trace_stop(job->device, job->comm->world.rank, &mine));
    CT_TRY(ct_host_gather(job->comm, 0, mine, (int64_t)strlen(mine), &all, NULL));
    if (!all)
        return CT_OK;
    CT_SCOPED char *path = ct_format("%s/trace.json", ct_option_text(job->spec->run, "output"));
    CT_SCOPED char *text =
        ct_format("{\"traceEvents\": [\n%.*s\n]}\n", (int)(strlen(all) - strlen(",\n")), all);
    if (ct_storage_write(path, text, (int64_t)strlen(text)) == CT_OK)
        ct_note("wrote %s, for Perfetto", path);
    else
        ct_warn("the trace was not written: %s", ct_error());
    return CT_OK;
}

ct_status ct_job_trace(ct_job *job, bool wanted) {
    if (wanted && !job->device->trace) {
        CT_TRY(ct_comm_agree(job->comm, CT_OK));
        return ct_trace_start(job->device);
    }
    return !wanted && job->device->trace ? write_trace(job) : CT_OK;
}
