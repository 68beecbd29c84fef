#include "fused_check.h"

#include "fused_sample.h"
#include "plugins/device/cuda/self_check.h"

/* The second pass has the same plan. It looks for keys that do not exist and yet get a weight,
 * which random scores would hide. */
static void try_sample(rig *r) {
    const fused_form *form = r->form;
    gpu *twin = self_check_twin();
    twin->fused = fused_restricted(twin->fused, form);
    twin->sequence = 0;
    attention_case sample = sample_of(form);
    attention_calls call = {
        .forward = !form->backward, .backward = form->backward, .parts = form->accumulates ? 1 : 0};
    if (rig_next(r, "random scores"))
        try_attention(r, &sample, call);
    sample.low_scores = true;
    if (rig_next(r, "scores near -100"))
        try_attention(r, &sample, call);
    RIG_REQUIRE(r, fused_job_count(twin->fused) == 2, "the check did not reach cuDNN");
    rig_keep(r, ct_stream_finish(r->stream));
    fused_close(twin->fused);
}

ct_status check_form(gpu *device, const fused_form *form, const fused_form *next, bool *right) {
    CT_SCOPED char *name = form_name(form);
    CT_SCOPED char *replacement = next ? ct_format("its %s form", layout_name(next->layout))
                                       : ct_format("the built-in kernel");
    trial what = {.name = name,
                  .replacement = replacement,
                  .check = try_sample,
                  .dtype = CT_BF16,
                  .form = form};
    return self_check(device, what, right);
}
