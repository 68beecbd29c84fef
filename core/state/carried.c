#include "core/state/carried.h"

#include "core/config/config.h"
#include "core/stored/locate.h"

#include <stdlib.h>

/* A checkpoint that has come to lie where its own start was would lead on for ever. */
enum { MOST_STARTS = 16 };

static bool has_carried(const ct_plan *plan, const ct_checkpoint *checkpoint) {
    for (int64_t i = 0; i < checkpoint->tensor_count; i++)
        if (ct_plan_carries(plan, checkpoint->tensors[i].pieces->piece.name))
            return true;
    return false;
}

/* The weights that its run started from, for the caller to free; or NULL. */
static char *start_of(const ct_checkpoint *checkpoint) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    const char *base = json_string_value(json_object_get(checkpoint->base, "weights"));
    if (base)
        return ct_format("%s", base);
    return manifest->json ? ct_config_recorded(manifest->config, "model", "weights") : NULL;
}

static ct_status follow(const ct_plan *plan, const char *url, ct_checkpoint **found) {
    CT_SCOPED char *next = url ? ct_format("%s", url) : NULL;
    for (int depth = 0; next && *next && !*found && depth < MOST_STARTS; depth++) {
        CT_SCOPED char *located = NULL;
        ct_checkpoint *checkpoint;
        CT_TRY(ct_checkpoint_locate_best(next, &located));
        CT_TRY(ct_checkpoint_open(located, NULL, NULL, &checkpoint));
        free(next);
        next = start_of(checkpoint);
        if (has_carried(plan, checkpoint))
            *found = checkpoint;
        else
            ct_checkpoint_close(checkpoint);
    }
    return CT_OK;
}

ct_status ct_carried_find(const ct_plan *plan, const char *url, const char *named,
                          ct_checkpoint **found) {
    *found = NULL;
    ct_status status = follow(plan, named, found);
    if (!*found && url)
        status = follow(plan, url, found);
    if (status == CT_OK)
        return CT_OK;
    return ct_fail(
        status == CT_NOT_FOUND ? CT_INVALID : status,
        "the export copies the model's other tensors (%s*) from the weights that training "
        "started from, and those cannot be used: %s; give `ctrain export` the release "
        "with --model",
        plan->carried[0], ct_error());
}
