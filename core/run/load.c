#include "core/run/load.h"

#include "core/run/resumable.h"
#include "core/state/fill.h"
#include "core/state/match.h"
#include "core/state/start.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ct_origin_free(ct_origin *origin) {
    free(origin->resumed);
    free(origin->config);
    json_decref(origin->progress);
    json_decref(origin->base);
    origin->resumed = origin->config = NULL;
    origin->progress = origin->base = NULL;
}

static ct_status broadcast_json(ct_comm *comm, json_t **json) {
    CT_SCOPED char *text = json_dumps(*json, JSON_COMPACT);
    CT_TRY(ct_host_broadcast_text(comm, 0, &text));
    json_decref(*json);
    *json = text ? json_loads(text, 0, NULL) : NULL;
    return CT_OK;
}

ct_status ct_origin_broadcast(ct_origin *origin, ct_comm *comm) {
    CT_TRY(ct_host_broadcast(comm, 0, &origin->position, sizeof origin->position));
    CT_TRY(ct_host_broadcast(comm, 0, origin->run, sizeof origin->run));
    CT_TRY(ct_host_broadcast(comm, 0, origin->saved_by, sizeof origin->saved_by));
    CT_TRY(ct_host_broadcast(comm, 0, &origin->serial, sizeof origin->serial));
    CT_TRY(ct_host_broadcast_text(comm, 0, &origin->config));
    CT_TRY(broadcast_json(comm, &origin->progress));
    return broadcast_json(comm, &origin->base);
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
    /* The vocabulary can only have grown, which has a note of its own. */
    const char *had = strstr(manifest->identity, "vocab_size = ");
    CT_SCOPED char *accepted = ct_format("%s\n%.*s\n", ct_model_identity(layout->model),
                                         had ? (int)strcspn(had, "\n") : 0, had ? had : "");
    CT_SCOPED char *theirs = ct_first_other_line(manifest->identity, accepted);
    if (theirs)
        ct_warn("%s was trained with %s, which this model's configuration changes", url, theirs);
}

/* ---- From the start ---- */

static ct_status open_and_name(const ct_state_table *state, ct_comm *comm, const char *url,
                               ct_start *start, ct_weights_name *name, json_t **base) {
    ct_start_hash hash;
    CT_TRY(ct_comm_agree(comm, ct_start_open(state->layout, url, start)));
    CT_TRY(
        ct_comm_agree(comm, ct_start_hash_share(start, comm->world.rank, comm->world.size, &hash)));
    CT_TRY(ct_host_reduce(comm, hash.weights.halves, CT_COUNT(hash.weights.halves), CT_SUM));
    CT_TRY(ct_host_reduce(comm, hash.adapter.halves, CT_COUNT(hash.adapter.halves), CT_SUM));
    return ct_comm_agree(comm, ct_start_name(start, hash, name, base));
}

static void note_growth(const ct_plan *plan, const ct_weights *weights) {
    const ct_unit *first = plan->units[0];
    for (int32_t i = 0; i < first->parameter_count; i++) {
        const ct_parameter *p = first->parameters[i];
        long long rows = p->added ? 0 : ct_weights_rows(weights, p);
        if (rows && rows < p->rows)
            ct_note(
                "the vocabulary grows from %lld to %lld tokens, whose rows start at the mean of "
                "the others",
                rows, (long long)p->rows);
    }
}

static ct_status fill_from_start(const ct_state_table *state, ct_start *start) {
    const ct_checkpoint *both[] = {start->weights->checkpoint, start->adapter};
    for (int i = 0; i < CT_COUNT(both); i++)
        if (both[i] && both[i]->files.manifest.json)
            note_other_model(state->layout, both[i]->files.url, &both[i]->files.manifest);
    note_growth(state->plan, start->weights);
    if (state->view)
        CT_TRY(ct_state_fill(state, CT_BASE_ONLY, ct_start_reader(start)));
    return ct_state_fill(state, CT_WEIGHTS_ONLY, ct_start_reader(start));
}

ct_status ct_load_start(const ct_state_table *state, ct_comm *comm, ct_origin *origin) {
    ct_start start;
    json_auto_t *base = NULL;
    ct_status status = open_and_name(state, comm, state->layout->spec->weights, &start,
                                     &origin->initial_weights, &base);
    if (status == CT_OK)
        status = ct_comm_agree(comm, fill_from_start(state, &start));
    if (state->view)
        origin->base = json_incref(base);
    ct_start_close(&start);
    return status;
}

ct_status ct_name_weights(const ct_state_table *state, ct_comm *comm, const char *url,
                          ct_weights_name *name) {
    ct_start start;
    json_auto_t *base = NULL;
    ct_status status = open_and_name(state, comm, url, &start, name, &base);
    ct_start_close(&start);
    return status;
}

/* ---- From a checkpoint ---- */

static ct_status check_and_fill_base(const ct_state_table *state, ct_comm *comm, const char *url,
                                     ct_weights *weights, json_t **base) {
    ct_weights_hash hash;
    CT_TRY(ct_comm_agree(
        comm, ct_weights_hash_share(weights, comm->world.rank, comm->world.size, &hash)));
    CT_TRY(ct_host_reduce(comm, hash.halves, CT_COUNT(hash.halves), CT_SUM));
    ct_weights_name name = ct_weights_name_of(weights, hash);
    CT_TRY(ct_comm_agree(comm, ct_weights_check_record(weights, name, *base, url)));
    json_decref(*base);
    *base = ct_weights_record(weights, name);
    return ct_comm_agree(comm, ct_state_fill(state, CT_BASE_ONLY, ct_weights_reader(weights)));
}

ct_status ct_load_base(const ct_state_table *state, ct_comm *comm, const char *url,
                       const char *moved, json_t **base) {
    ct_weights *weights;
    ct_status status =
        ct_comm_agree(comm, ct_weights_open_base(state->layout, *base, moved, url, &weights));
    if (status == CT_OK)
        status = check_and_fill_base(state, comm, url, weights, base);
    ct_weights_close(weights);
    return status;
}

static ct_status open_to_resume(const ct_state_table *state, const char *url,
                                ct_checkpoint **checkpoint, ct_contents *contents) {
    const ct_layout *layout = state->layout;
    CT_TRY(
        ct_checkpoint_open(url, ct_model_config(layout->model), layout->spec->format, checkpoint));
    if ((*checkpoint)->files.manifest.json)
        CT_TRY(ct_check_resumable(layout, url, &(*checkpoint)->files.manifest));
    else if (state->view || (*checkpoint)->base)
        return ct_fail(
            CT_INVALID,
            "%s is not a checkpoint of a run like this one; to start from it, name it in "
            "%s.weights",
            url, (*checkpoint)->adapter ? "adapter" : "model");
    CT_TRY(ct_check_same_optimizer(layout, *checkpoint));
    return ct_state_match(state, *checkpoint, contents);
}

static void take_origin(const ct_state_table *state, const ct_checkpoint *checkpoint,
                        ct_origin *origin) {
    const ct_layout *layout = state->layout;
    const ct_manifest *manifest = &checkpoint->files.manifest;
    origin->position = checkpoint->position;
    /* Another trainer's checkpoint has no cursor. */
    if (origin->position.samples <= 0)
        origin->position.samples = origin->position.step * layout->spec->global_batch;
    origin->config = ct_format("%s", manifest->json ? manifest->config : "");
    if (manifest->json) {
        origin->progress = json_incref(manifest->progress);
        origin->base = json_incref(manifest->base);
        origin->serial = manifest->serial;
        snprintf(origin->saved_by, sizeof origin->saved_by, "%s", manifest->run);
        if (*manifest->run && !origin->branched)
            snprintf(origin->run, sizeof origin->run, "%s", manifest->run);
        if (layout->plan.training)
            ct_config_changes(layout->spec->config, manifest->config, note_change);
        origin->other_model = note_model_change(layout, manifest);
    }
    if (ct_checkpoint_has_optimizer(checkpoint) || !ct_state_has_moments(state))
        return;
    if (origin->position.updates)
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
    if (status == CT_OK && checkpoint && origin)
        take_origin(state, checkpoint, origin);
    ct_checkpoint_close(checkpoint);
    return status;
}
