#include "core/state/carried.h"

#include "core/config/config.h"
#include "core/plan/formats.h"
#include "core/stored/locate.h"
#include "lib/common/json.h"
#include "lib/common/model_config.h"
#include "lib/common/python_json.h"
#include "lib/common/text.h"

#include <stdlib.h>

/* Ends a cycle, as when a checkpoint has been moved to where its run's starting weights were. */
enum { MOST_STARTS = 16 };

bool ct_carried_are_in(const ct_plan *plan, const ct_checkpoint *checkpoint) {
    for (int64_t i = 0; i < checkpoint->tensor_count; i++)
        if (ct_plan_carries(plan, checkpoint->tensors[i].pieces->piece.name))
            return true;
    return false;
}

static bool agree_where_both_say(json_t *ours, const json_t *theirs) {
    const char *key;
    json_t *value;
    json_object_foreach (ours, key, value) {
        const json_t *other = json_object_get(theirs, key);
        if (json_is_integer(value) && other && !json_equal(value, other))
            return false;
    }
    return true;
}

/* By the sizes in their configurations. Another release of the same shape cannot be told. */
static ct_status check_fits(const ct_layout *layout, const ct_checkpoint *release) {
    CT_SCOPED char *text =
        python_json_standardize(release->files.model_config ? release->files.model_config : "{}");
    json_auto_t *theirs = json_loads(text, 0, NULL);
    json_auto_t *ours = json_loads(ct_model_config(layout->model), 0, NULL);
    json_auto_t *width = json_pack("{sI}", "hidden_size", (json_int_t)layout->plan.hidden);
    const json_t *type = json_object_get(theirs, "model_type");
    if ((!type || json_equal(type, json_object_get(ours, "model_type"))) &&
        agree_where_both_say(width, model_config_text(theirs)) &&
        agree_where_both_say(json_object_get(ours, "vision_config"),
                             json_object_get(theirs, "vision_config")))
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "%s is another model, by its model_type, hidden_size or vision_config",
                   release->files.url);
}

/* The weights that its run started from, for the caller to free; or NULL. */
static char *start_of(const ct_checkpoint *checkpoint) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    const char *base = member_text(checkpoint->base, "weights");
    if (base)
        return ct_format("%s", base);
    return manifest->json ? ct_config_recorded(manifest->config, "model", "weights") : NULL;
}

static ct_status follow(const ct_plan *plan, const char *url, ct_checkpoint **found) {
    CT_SCOPED char *next = text_copy(url);
    for (int depth = 0; next && *next && !*found && depth < MOST_STARTS; depth++) {
        CT_SCOPED char *located = NULL;
        ct_checkpoint *checkpoint;
        CT_TRY(ct_checkpoint_locate_best(next, &located));
        CT_TRY(ct_checkpoint_open(located, NULL, NULL, &checkpoint));
        free(next);
        next = start_of(checkpoint);
        if (ct_format_ops(checkpoint->format)->carries && ct_carried_are_in(plan, checkpoint))
            *found = checkpoint;
        else
            ct_checkpoint_close(checkpoint);
    }
    return CT_OK;
}

ct_status ct_carried_find(const ct_layout *layout, const char *url, const char *named,
                          ct_checkpoint **found) {
    const ct_plan *plan = &layout->plan;
    *found = NULL;
    ct_status status = follow(plan, named, found);
    if (!*found && url)
        status = follow(plan, url, found);
    if (*found)
        status = check_fits(layout, *found);
    if (status == CT_OK && !*found)
        ct_warn(
            "the weights that training started from have no %s* to copy, so the export has only "
            "the text model; transformers will make up the rest",
            plan->carried[0]);
    if (status == CT_OK)
        return CT_OK;
    ct_checkpoint_close(*found);
    *found = NULL;
    return ct_fail(
        status == CT_NOT_FOUND ? CT_INVALID : status,
        "the export copies the model's other tensors (%s*) from the weights that training "
        "started from, and those cannot be used: %s; give `ctrain export` the "
        "release's whole folder with --model",
        plan->carried[0], ct_error());
}
