#include "core/run/load.h"

#include "core/state/fill.h"
#include "core/state/match.h"

#include <ctrain/data.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

ct_status ct_check_resumable(const ct_layout *layout, const char *url,
                             const ct_manifest *manifest) {
    const ct_plugin *format;
    const char *identity = ct_model_identity(layout->model);
    CT_TRY(ct_manifest_format(manifest, url, layout->spec->format, &format));
    CT_SCOPED char *theirs = ct_first_other_line(manifest->identity, identity);
    CT_SCOPED char *ours = ct_first_other_line(identity, manifest->identity);
    if (theirs || ours)
        return ct_fail(CT_INVALID,
                       "%s is another model's: it has %s, and this run %s; choose another "
                       "run.output, or set checkpoint.resume = never",
                       url, theirs ? theirs : "less", ours ? ours : "does not");
    return CT_OK;
}

static void note_change(const ct_change *change) {
    if (!strcmp(change->key, "resume") || !strcmp(change->key, "output"))
        return;
    /* Of a section that only one side has, the size says enough. */
    if (change->whole_section && strcmp(change->key, "size") != 0)
        return;
    ct_note("changed since the checkpoint: %s.%s was %s, and is %s", change->section, change->key,
            change->was ? change->was : "not set", change->now ? change->now : "not set");
}

/* The cursor counts samples, and in a stream of tokens their length is seq_len. */
static void follow_sequence(const ct_spec *spec, const char *stored_text, ct_position *position) {
    int64_t was = ct_config_recorded_int(stored_text, "train", "seq_len");
    if (was < 1 || was == spec->sequence || ((const ct_data_ops *)spec->data_plugin->ops)->measure)
        return;
    position->samples = (int64_t)ceill((long double)position->samples * was / spec->sequence);
    if (ct_option_bool(spec->data, "shuffle"))
        ct_warn(
            "seq_len has changed, so the rest of this epoch is shuffled anew, and may repeat data");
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
    CT_TRY(ct_state_match(state, *checkpoint, &contents));
    if ((*checkpoint)->files.manifest.json)
        note_other_model(layout, url, &(*checkpoint)->files.manifest);
    return CT_OK;
}

ct_status ct_load_weights(const ct_state_table *state, ct_comm *comm, const char *url) {
    ct_checkpoint *checkpoint = NULL;
    ct_status status = ct_comm_agree(comm, open_weights(state, url, &checkpoint));
    if (status == CT_OK)
        status = ct_comm_agree(
            comm, ct_state_fill(state, CT_WEIGHTS_ONLY, ct_checkpoint_reader(checkpoint)));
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
    if (manifest->json && *manifest->run && !origin->branched)
        snprintf(origin->run, sizeof origin->run, "%s", manifest->run);
    if (manifest->json && layout->plan.training) {
        ct_config_changes(layout->spec->config, manifest->config, note_change);
        follow_sequence(layout->spec, manifest->config, &origin->position);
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
