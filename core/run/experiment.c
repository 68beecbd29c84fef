#include "core/run/experiment.h"

#include "core/stored/locate.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One spelling for a local path that exists. */
static char *canonical(const char *path) {
    char *real = ct_is_url(path) ? NULL : realpath(path, NULL);
    return real ? real : text_without_slashes(path);
}

bool ct_weights_are_own(const ct_spec *spec) {
    if (!spec->weights)
        return false;
    CT_SCOPED char *given = ct_spec_checkpoint_directory(spec);
    CT_SCOPED char *directory = canonical(given);
    CT_SCOPED char *output = canonical(ct_option_text(spec->run, "output"));
    CT_SCOPED char *weights = canonical(spec->weights);
    CT_SCOPED char *steps = ct_format("%s/step-", directory);
    CT_SCOPED char *exported = ct_format("%s/export", output);
    CT_SCOPED char *also_exported = ct_format("%s/export-", output);
    return text_starts_with(weights, steps) || !strcmp(weights, exported) ||
           text_starts_with(weights, also_exported);
}

/* Weights that cannot be read need not stop a resume, which does not use them. Their name then
 * stays empty. */
static ct_status name_if_readable(const ct_state_table *state, ct_comm *comm, const char *path,
                                  ct_weights_name *name) {
    CT_SCOPED char *url = NULL;
    ct_status status = ct_comm_agree(comm, ct_checkpoint_locate(path, &url));
    if (status == CT_OK)
        status = ct_name_weights(state, comm, url, name);
    if (status == CT_OK || !ct_comm_recover(comm))
        return status;
    ct_warn("cannot tell whether the checkpoint's run started from the same weights: %s",
            ct_error());
    return CT_OK;
}

/* Release 1 recorded only the path of the weights, and the seed. */
static ct_status name_unrecorded(const ct_state_table *state, ct_comm *comm, const char *config,
                                 ct_weights_name *name) {
    CT_SCOPED char *path = ct_config_recorded(config, "model", "weights");
    CT_SCOPED char *seed = ct_config_recorded(config, "run", "seed");
    const char *own_path = ct_option_text(state->layout->spec->model, "weights");
    if (!path && seed)
        *name = ct_weights_name_of_seed(strtoll(seed, NULL, 10));
    if (!path || (own_path && !strcmp(path, own_path)))
        return CT_OK;
    return name_if_readable(state, comm, path, name);
}

static ct_status refuse(const ct_spec *spec, const ct_origin *origin, ct_weights_name theirs) {
    bool from_seed = ct_weights_name_is_of_seed(theirs.text);
    CT_SCOPED char *ours = spec->weights ? ct_format("%s", spec->weights)
                                         : ct_format("seed %s", ct_option_text(spec->run, "seed"));
    const char *adapter = !spec->adapter.plugin   ? ""
                          : spec->adapter.weights ? " with adapter.weights"
                                                  : " with a fresh adapter";
    return ct_fail(
        CT_INVALID,
        "%s belongs to another experiment: that started from %s, and this run from %s%s; "
        "choose another run.output, or set checkpoint.resume to never, to start again, "
        "or to that checkpoint, to go on from it",
        origin->resumed,
        from_seed       ? theirs.text
        : spec->weights ? "other weights"
                        : "model.weights",
        ours, adapter);
}

ct_status ct_experiment_check(const ct_state_table *state, ct_comm *comm, ct_origin *origin) {
    const ct_spec *spec = state->layout->spec;
    ct_weights_name theirs = {0}, ours = {0};
    const char *recorded = json_string_value(json_object_get(origin->progress, "initial_weights"));
    int64_t own = comm->world.rank == 0 && ct_weights_are_own(spec);
    CT_TRY(ct_host_reduce(comm, &own, 1, CT_MAX));
    if (recorded)
        snprintf(theirs.text, sizeof theirs.text, "%s", recorded);
    else if (!origin->branched && !own)
        CT_TRY(name_unrecorded(state, comm, origin->config, &theirs));

    if (own && !origin->branched)
        ct_warn("model.weights lies in this run's output, and the run goes on from %s instead; to "
                "start from those weights, choose another run.output",
                origin->resumed);
    else if (!spec->weights)
        ours = ct_weights_name_of_seed(ct_option_int(spec->run, "seed"));
    else if (origin->base && !spec->adapter.weights) /* loading the base has named it */
        snprintf(ours.text, sizeof ours.text, "%s",
                 json_string_value(json_object_get(origin->base, "checksum")));
    else if (!own && (state->plan->training || !origin->branched))
        CT_TRY(name_if_readable(state, comm, spec->weights, &ours));

    origin->initial_weights = *ours.text ? ours : theirs;
    /* What `ctrain seed` wrote is itself the starting weights, whatever seed orders the data. And
     * an evaluation that names no weights can only mean the checkpoint. */
    bool seeded = !*origin->saved_by && origin->position.step == 0;
    if (!spec->weights && (seeded || !state->plan->training))
        theirs = ours;
    bool other = *ours.text && *theirs.text && strcmp(ours.text, theirs.text) != 0;
    return ct_comm_agree(comm, other && !origin->branched ? refuse(spec, origin, theirs) : CT_OK);
}
