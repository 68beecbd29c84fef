#include "cli/commands/stored.h"

#include "core/stored/audit.h"
#include "core/stored/locate.h"

#include <stdlib.h>
#include <string.h>

ct_status cli_open_checkpoint(const cli_arguments *arguments, const char *operand,
                              const ct_plugin *preferred, ct_checkpoint **checkpoint) {
    CT_SCOPED char *url = NULL;
    CT_SCOPED char *config = NULL;
    CT_SCOPED char *origin = NULL;
    CT_SCOPED char *folder = NULL;
    *checkpoint = NULL;
    CT_TRY(ct_checkpoint_locate(operand, &url));
    if (cli_value(arguments, "model"))
        CT_TRY(ct_model_config_read(cli_value(arguments, "model"), &config, &origin, &folder));
    return ct_checkpoint_open(url, config, preferred, checkpoint);
}

ct_status cli_spec_for_checkpoint(const ct_checkpoint *checkpoint, ct_config *config,
                                  ct_purpose purpose, ct_spec **spec) {
    ct_config_set(config, "log.plugins=jsonl");
    CT_TRY(cli_open_spec(config, purpose, spec));
    if (!checkpoint->files.model_config)
        return ct_fail(CT_INVALID, "%s has no config.json; give the model's shape with --model DIR",
                       checkpoint->files.url);
    CT_SCOPED char *origin = ct_format("the config.json of %s", checkpoint->files.url);
    ct_spec_set_model(*spec, checkpoint->files.model_config, origin);
    return CT_OK;
}

/* fp32 holds any mix of the 16-bit types. */
static ct_dtype widest(ct_dtype so_far, bool first, ct_dtype next) {
    return next != CT_F64 && (first || so_far == next) ? next : CT_F32;
}

cli_contents cli_checkpoint_contents(const ct_checkpoint *checkpoint) {
    cli_contents all = {0};
    for (int64_t i = 0; i < checkpoint->stored_count; i++) {
        const ct_piece *piece = &checkpoint->stored[i].piece;
        all.bytes += piece->range.count * ct_dtype_size(piece->dtype);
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
