#include "core/run/load.h"

#include "core/state/fill.h"
#include "core/state/match.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ct_origin_free(ct_origin *origin) {
    free(origin->resumed);
    free(origin->config);
    json_decref(origin->progress);
    origin->resumed = origin->config = NULL;
    origin->progress = NULL;
}

ct_status ct_origin_broadcast(ct_origin *origin, ct_comm *comm) {
    CT_SCOPED char *progress = json_dumps(origin->progress, JSON_COMPACT);
    CT_TRY(ct_host_broadcast(comm, 0, &origin->position, sizeof origin->position));
    CT_TRY(ct_host_broadcast(comm, 0, origin->run, sizeof origin->run));
    CT_TRY(ct_host_broadcast(comm, 0, origin->saved_by, sizeof origin->saved_by));
    CT_TRY(ct_host_broadcast(comm, 0, &origin->serial, sizeof origin->serial));
    CT_TRY(ct_host_broadcast_text(comm, 0, &origin->config));
    CT_TRY(ct_host_broadcast_text(comm, 0, &progress));
    json_decref(origin->progress);
    origin->progress = progress ? json_loads(progress, 0, NULL) : NULL;
    return CT_OK;
}

/* An identity without the lines that the model lets change. The caller frees it. */
static char *fixed_identity(ct_model model, const char *identity) {
    char *fixed = ct_allocate((int64_t)strlen(identity) + 2, 1), *end = fixed;
    for (const char *line = identity; *line;) {
        int length = (int)strcspn(line, "\n");
        CT_SCOPED char *key = ct_format("%.*s", (int)strcspn(line, " =\n"), line);
        if (!model.ops->may_change || !model.ops->may_change(model.self, key))
            end += sprintf(end, "%.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
    return fixed;
}

ct_status ct_check_resumable(const ct_layout *layout, const char *url,
                             const ct_manifest *manifest) {
    const ct_plugin *format;
    CT_TRY(ct_manifest_format(manifest, url, layout->spec->format, &format));
    CT_SCOPED char *own = fixed_identity(layout->model, ct_model_identity(layout->model));
    CT_SCOPED char *stored = fixed_identity(layout->model, manifest->identity);
    CT_SCOPED char *theirs = ct_first_other_line(stored, own);
    CT_SCOPED char *ours = ct_first_other_line(own, stored);
    if (theirs || ours)
        return ct_fail(CT_INVALID,
                       "%s is another model's: it has %s, and this run %s; choose another "
                       "run.output, or set checkpoint.resume = never",
                       url, theirs ? theirs : "less", ours ? ours : "does not");
    return CT_OK;
}

static bool note_change(const ct_change *change) {
    if (!strcmp(change->key, "resume") || !strcmp(change->key, "output"))
        return false;
    /* Of a section that only one side has, the size says enough. */
    if (change->whole_section && strcmp(change->key, "size") != 0)
        return false;
    ct_note("changed since the checkpoint: %s.%s was %s, and is %s", change->section, change->key,
            change->was ? change->was : "not set", change->now ? change->now : "not set");
    return true;
}

/* True if the model's function has changed, in a way that ct_check_resumable lets pass. */
static bool note_model_change(const ct_layout *layout, const ct_manifest *manifest) {
    const char *identity = ct_model_identity(layout->model);
    CT_SCOPED char *theirs = ct_first_other_line(manifest->identity, identity);
    CT_SCOPED char *ours = ct_first_other_line(identity, manifest->identity);
    if (theirs || ours)
        ct_note("changed since the checkpoint: its weights %s %s, and now run %s %s",
                theirs ? "were trained with" : "were trained without", theirs ? theirs : ours,
                ours ? "with" : "without", ours && theirs ? ours : "it");
    return theirs || ours;
}

static void note_other_model(const ct_layout *layout, const char *url,
                             const ct_manifest *manifest) {
    const char *identity = ct_model_identity(layout->model);
    CT_SCOPED char *theirs = ct_first_other_line(manifest->identity, identity);
    if (theirs)
        ct_warn("%s was trained with %s, which this model's configuration changes", url, theirs);
}

static ct_status open_weights(const ct_state_table *state, const char *url,
                              ct_checkpoint **checkpoint) {
    const ct_layout *layout = state->layout;
    ct_contents contents;
    CT_TRY(
        ct_checkpoint_open(url, ct_model_config(layout->model), layout->spec->format, checkpoint));
    return ct_state_match(state, *checkpoint, &contents);
}

static ct_status name_opened(const ct_state_table *state, ct_comm *comm,
                             const ct_checkpoint *checkpoint, ct_weights_name *name) {
    ct_weights_hash hash;
    CT_TRY(ct_comm_agree(comm, ct_weights_hash_share(state, ct_checkpoint_reader(checkpoint),
                                                     comm->world.rank, comm->world.size, &hash)));
    CT_TRY(ct_host_reduce(comm, hash.halves, CT_COUNT(hash.halves), CT_SUM));
    *name = ct_weights_name_of_hash(hash);
    return CT_OK;
}

ct_status ct_load_weights(const ct_state_table *state, ct_comm *comm, const char *url,
                          ct_weights_name *name) {
    ct_checkpoint *checkpoint = NULL;
    ct_status status = ct_comm_agree(comm, open_weights(state, url, &checkpoint));
    if (status == CT_OK && checkpoint->files.manifest.json)
        note_other_model(state->layout, url, &checkpoint->files.manifest);
    if (status == CT_OK)
        status = ct_comm_agree(
            comm, ct_state_fill(state, CT_WEIGHTS_ONLY, ct_checkpoint_reader(checkpoint)));
    if (status == CT_OK && name)
        status = name_opened(state, comm, checkpoint, name);
    ct_checkpoint_close(checkpoint);
    return status;
}

ct_status ct_name_weights(const ct_state_table *state, ct_comm *comm, const char *url,
                          ct_weights_name *name) {
    ct_checkpoint *checkpoint = NULL;
    ct_status status = ct_comm_agree(comm, open_weights(state, url, &checkpoint));
    if (status == CT_OK)
        status = name_opened(state, comm, checkpoint, name);
    ct_checkpoint_close(checkpoint);
    return status;
}

static ct_status open_to_resume(const ct_state_table *state, const char *url,
                                ct_checkpoint **checkpoint, ct_contents *contents) {
    const ct_layout *layout = state->layout;
    CT_TRY(
        ct_checkpoint_open(url, ct_model_config(layout->model), layout->spec->format, checkpoint));
    if ((*checkpoint)->files.manifest.json)
        CT_TRY(ct_check_resumable(layout, url, &(*checkpoint)->files.manifest));
    return ct_state_match(state, *checkpoint, contents);
}

static void take_origin(const ct_layout *layout, const ct_checkpoint *checkpoint,
                        ct_origin *origin) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    origin->position = checkpoint->position;
    /* Another trainer's checkpoint has no cursor. */
    if (origin->position.samples <= 0)
        origin->position.samples = origin->position.step * layout->spec->global_batch;
    origin->config = ct_format("%s", manifest->json ? manifest->config : "");
    if (manifest->json) {
        origin->progress = json_incref(manifest->progress);
        origin->serial = manifest->serial;
        snprintf(origin->saved_by, sizeof origin->saved_by, "%s", manifest->run);
        if (*manifest->run && !origin->branched)
            snprintf(origin->run, sizeof origin->run, "%s", manifest->run);
        if (layout->plan.training)
            ct_config_changes(layout->spec->config, manifest->config, note_change);
        origin->other_model = note_model_change(layout, manifest);
    }
    if (ct_checkpoint_has_optimizer(checkpoint))
        return;
    if (origin->position.updates && layout->plan.training)
        ct_warn("%s has no optimizer state, so the moments start from zero", checkpoint->files.url);
    origin->position.updates = 0;
}

/* `*checkpoint` stays NULL on a rank that does not read. */
static ct_status open_and_fill(const ct_state_table *state, ct_comm *comm, const char *url,
                               ct_checkpoint **checkpoint) {
    bool first_reads_all = state->layout->spec->first_rank_writes;
    bool reads = !first_reads_all || state->plan->rank == 0;
    ct_contents contents = CT_WEIGHTS_ONLY;
    CT_TRY(ct_comm_agree(comm, reads ? open_to_resume(state, url, checkpoint, &contents) : CT_OK));
    CT_TRY(ct_host_broadcast(comm, 0, &contents, sizeof contents));
    ct_piece_reader reader = ct_checkpoint_reader(*checkpoint);
    return ct_comm_agree(comm, first_reads_all ? ct_state_scatter(state, comm, contents, reader)
                                               : ct_state_fill(state, contents, reader));
}

ct_status ct_load_to_resume(const ct_state_table *state, ct_comm *comm, const char *url,
                            ct_origin *origin) {
    ct_checkpoint *checkpoint = NULL;
    ct_status status = open_and_fill(state, comm, url, &checkpoint);
    if (status == CT_OK && checkpoint)
        take_origin(state->layout, checkpoint, origin);
    ct_checkpoint_close(checkpoint);
    return status;
}
