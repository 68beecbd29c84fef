#include "cli/commands/stored.h"

#include "core/plan/adapter.h"
#include "core/plan/vocabulary.h"
#include "core/run/load.h"
#include "core/state/fill.h"
#include "core/state/match.h"
#include "core/stored/audit.h"
#include "core/stored/locate.h"
#include "lib/common/model_config.h"

#include <stdlib.h>

const char *cli_base_of(const cli_arguments *arguments, const ct_checkpoint *checkpoint) {
    const char *given = cli_value(arguments, "model");
    if (!checkpoint->base)
        return NULL;
    return given ? given : json_string_value(json_object_get(checkpoint->base, "weights"));
}

/* For a checkpoint with a base, --model names that; so a manifest's own config.json stays. Another
 * program's adapter has its base's, if that is at hand. */
static void take_config_of_base(const cli_arguments *arguments, ct_checkpoint *checkpoint) {
    ct_source_files *files = &checkpoint->files;
    const char *base = cli_base_of(arguments, checkpoint);
    CT_SCOPED char *origin = NULL;
    CT_SCOPED char *folder = NULL;
    if (files->manifest.json) {
        free(files->model_config);
        files->model_config = ct_format("%s", files->manifest.model_config);
    } else if (base && !files->model_config) {
        ct_model_config_read(base, &files->model_config, &origin, &folder);
    }
}

/* For such a checkpoint, --model names the release that has the rest of the model's tensors. */
static bool is_multimodal(const ct_checkpoint *checkpoint) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    json_auto_t *config = manifest->json ? json_loads(manifest->model_config, 0, NULL) : NULL;
    return model_config_text(config) != config;
}

ct_status cli_open_checkpoint(const cli_arguments *arguments, const char *operand,
                              const ct_plugin *preferred, ct_checkpoint **checkpoint) {
    CT_SCOPED char *url = NULL;
    CT_SCOPED char *config = NULL;
    CT_SCOPED char *origin = NULL;
    CT_SCOPED char *folder = NULL;
    *checkpoint = NULL;
    CT_TRY(ct_checkpoint_locate(operand, &url));
    if (cli_value(arguments, "model")) {
        CT_SCOPED char *model = NULL;
        CT_TRY(ct_checkpoint_locate(cli_value(arguments, "model"), &model));
        CT_TRY(ct_model_config_read(model, &config, &origin, &folder));
    }
    CT_TRY(ct_checkpoint_open(url, config, preferred, checkpoint));
    if ((*checkpoint)->base || is_multimodal(*checkpoint))
        take_config_of_base(arguments, *checkpoint);
    return CT_OK;
}

ct_status cli_open_model(const cli_arguments *arguments, ct_checkpoint **checkpoint) {
    CT_SCOPED char *url = NULL;
    *checkpoint = NULL;
    CT_TRY(ct_checkpoint_locate_best(arguments->operands[0], &url));
    return cli_open_checkpoint(arguments, url, NULL, checkpoint);
}

static ct_status take_adapter(const ct_checkpoint *checkpoint, ct_spec *spec) {
    if (spec->adapter.plugin || spec->freeze)
        return ct_fail(CT_INVALID,
                       "--set: the adapter and what is frozen are the checkpoint's own");
    spec->freeze = json_string_value(json_object_get(checkpoint->base, "freeze"));
    if (!checkpoint->adapter)
        return CT_OK;
    CT_TRY(ct_spec_fit_stored_vocabulary(spec, checkpoint));
    return ct_adapter_spec_of_checkpoint(
        checkpoint, NULL, ct_config_section(spec->config, "adapter"), &spec->adapter);
}

ct_status cli_spec_for_checkpoint(const ct_checkpoint *checkpoint, ct_config *config,
                                  ct_purpose purpose, ct_spec **spec) {
    ct_config_set(config, "log.plugins=jsonl");
    CT_TRY(cli_open_spec(config, purpose, spec));
    if (!checkpoint->files.model_config && checkpoint->base)
        return ct_fail(CT_INVALID,
                       "%s is an adapter whose base model was not found; name it with "
                       "--model DIR",
                       checkpoint->files.url);
    if (!checkpoint->files.model_config)
        return ct_fail(CT_INVALID, "%s has no config.json; give the model's shape with --model DIR",
                       checkpoint->files.url);
    CT_SCOPED char *origin = ct_format("the config.json of %s", checkpoint->files.url);
    ct_spec_set_model(*spec, checkpoint->files.model_config, origin);
    if (checkpoint->files.manifest.optimizer)
        (*spec)->stored_moments = checkpoint;
    return take_adapter(checkpoint, *spec);
}

ct_status cli_load_checkpoint(const cli_arguments *arguments, ct_job *job,
                              ct_checkpoint *checkpoint) {
    const ct_state_table *state = job->rank->state;
    ct_contents contents;
    if (checkpoint->adapter)
        CT_TRY(ct_weights_match(state->layout, checkpoint));
    CT_TRY(ct_state_match(state, checkpoint, &contents));
    json_auto_t *base = json_incref(checkpoint->base);
    if (base)
        CT_TRY(ct_load_base(state, job->comm, checkpoint->files.url, cli_value(arguments, "model"),
                            &base));
    return ct_state_fill(state, CT_WEIGHTS_ONLY, ct_checkpoint_reader(checkpoint));
}

ct_status cli_read_companions(const cli_arguments *arguments, const ct_checkpoint *checkpoint,
                              ct_companions *companions) {
    const char *model = cli_value(arguments, "model");
    if (!model && !checkpoint->files.manifest.json)
        model = cli_base_of(arguments, checkpoint);
    CT_TRY(ct_companions_read(NULL, checkpoint->files.url, companions));
    if (model && !companions->count && ct_companions_read(NULL, model, companions) == CT_FAILED)
        return CT_FAILED;
    return CT_OK;
}

ct_status cli_check_unused(const cli_arguments *arguments, const char *url) {
    ct_source_files files;
    ct_reader *reader = NULL;
    ct_status status = ct_files_list(url, &files);
    bool used = files.count || (status == CT_NOT_FOUND && ct_reader_open(url, &reader) == CT_OK);
    ct_reader_close(reader);
    ct_files_free(&files);
    if (used)
        return ct_fail(CT_INVALID, "%s already exists, and %s never overwrites", url,
                       arguments->command->name);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

ct_save_setup cli_save_setup_of(const ct_checkpoint *checkpoint) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    cli_contents contents = cli_checkpoint_contents(checkpoint);
    ct_save_setup setup = {.weight_dtype = contents.weight_dtype,
                           .moment_dtype = contents.moment_dtype,
                           .contents = CT_WEIGHTS_ONLY,
                           .optimizer = manifest->optimizer,
                           .position = checkpoint->position,
                           .run = manifest->run,
                           .serial = manifest->serial,
                           .progress = manifest->progress,
                           .config = manifest->json ? manifest->config : "",
                           .base = checkpoint->base};
    setup.position.samples = ct_max(0, setup.position.samples);
    return setup;
}

/* fp32 holds any mix of the 16-bit types. */
static ct_dtype widest(ct_dtype so_far, bool first, ct_dtype next) {
    return next != CT_F64 && (first || so_far == next) ? next : CT_F32;
}

cli_contents cli_checkpoint_contents(const ct_checkpoint *checkpoint) {
    cli_contents all = {0};
    for (int64_t i = 0; i < checkpoint->stored_count; i++) {
        const ct_piece *piece = &checkpoint->stored[i].piece;
        all.bytes += ct_piece_bytes(piece);
        if (piece->state == CT_WEIGHT) {
            all.weight_dtype = widest(all.weight_dtype, i == 0, piece->dtype);
            all.parameters += checkpoint->stored[i].repeat ? 0 : piece->range.count;
        } else {
            all.moment_dtype = widest(all.moment_dtype, !all.has_optimizer, piece->dtype);
            all.has_optimizer = true;
        }
    }
    return all;
}

char *cli_layout_text(json_t *layout) {
    char *text = NULL;
    const char *name;
    json_t *size;
    json_object_foreach (layout, name, size) {
        CT_SCOPED char *before = text;
        text = ct_format("%s%s%s=%lld", before ? before : "", before ? "," : "", name,
                         (long long)json_integer_value(size));
    }
    return text ? text : ct_format("one rank");
}

ct_status cli_report_repeats(ct_checkpoint *checkpoint) {
    ct_disagreement found;
    CT_TRY(ct_checkpoint_compare_repeats(checkpoint, &found));
    if (found.worst)
        ct_warn("%lld of %lld duplicated pieces disagree with their first copy, which is the one "
                "used; the largest difference is %.3g, in \"%.200s\" (%s) of %s",
                (long long)found.differing, (long long)found.repeats, found.largest,
                found.worst->piece.name, ct_state_name(found.worst->piece.state),
                found.worst->file);
    return CT_OK;
}
