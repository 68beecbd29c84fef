/* ctrain reshard */
#include "cli/commands/stored.h"

#include "core/plan/formats.h"
#include "core/state/carried.h"
#include "core/state/commit.h"
#include "core/state/match.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct rewrite {
    const ct_plugin *format;
    ct_checkpoint *input;
    ct_spec *spec;
    ct_state_table *state;
    ct_companions companions;
    json_t *layout;
} rewrite;

static ct_status open_output_spec(const cli_arguments *arguments, rewrite *r) {
    const char *layout = cli_value(arguments, "layout"), *format = cli_value(arguments, "format"),
               *axis;
    r->layout = layout ? ct_axis_sizes_parse(layout) : json_incref(r->input->layout);
    if (layout && !r->layout)
        return ct_fail(CT_INVALID, "--layout %s is not a list of sizes, as in tp=2,dp=4", layout);
    const ct_checkpoint_ops *ops = ct_format_ops(r->input->format);
    bool writable = ops->write && !ops->holds_adapter;
    ct_config *config = ct_config_create();
    json_t *size;
    json_object_foreach (r->layout, axis, size) {
        CT_SCOPED char *section = ct_format("parallel.%s", axis);
        CT_SCOPED char *value = ct_format("%lld", (long long)json_integer_value(size));
        ct_options_put(ct_config_section(config, section), "size", value, "--layout", ".");
    }
    if (!format)
        format = writable ? r->input->format->name : "sharded";
    ct_options_put(ct_config_section(config, "checkpoint"), "format", format, "--format", ".");
    ct_status status = cli_apply_overrides(arguments, config);
    if (status != CT_OK) {
        ct_config_destroy(config);
        return status;
    }
    CT_TRY(cli_spec_for_checkpoint(r->input, config, CT_FOR_STATE, &r->spec));
    if (!r->spec->format)
        return ct_option_fail(r->spec->checkpoint, "format", "leaves nothing to write");
    return ct_state_plan(r->spec, 0, &r->state);
}

static void describe(const char *label, const char *url, const ct_plugin *format, json_t *layout,
                     ct_dtype dtype, bool optimizer) {
    CT_SCOPED char *text = cli_layout_text(layout);
    printf("%-7s %s: %s, %s, %s weights, %s optimizer state\n", label, url, format->name, text,
           ct_dtype_name(dtype), optimizer ? "with" : "no");
    fflush(stdout);
}

/* The input's files, if they have tensors beside the model's that the output can take along. */
static ct_source_files *carried_from(const rewrite *r) {
    const ct_plan *plan = r->state->plan;
    if (!ct_carried_are_in(plan, r->input))
        return NULL;
    if (ct_format_ops(r->input->format)->carries && ct_format_ops(r->spec->format)->carries)
        return &r->input->files;
    ct_warn("the output has only the text model, without %s*; keep %s, for `ctrain export --model`",
            plan->carried[0], r->input->files.url);
    return NULL;
}

static ct_status reshard(const cli_arguments *arguments, rewrite *r) {
    const char *out = arguments->operands[1], *format = cli_value(arguments, "format");
    const char *dtype = cli_value(arguments, "dtype");
    ct_contents stored;
    CT_TRY(cli_configure_storage(arguments, false));
    CT_TRY(cli_check_unused(arguments, out));
    if (format && strchr(format, '/'))
        CT_TRY(ct_plugin_load(CT_KIND_CHECKPOINT, format, &r->format));
    CT_TRY(cli_open_checkpoint(arguments, arguments->operands[0], r->format, &r->input));
    CT_TRY(open_output_spec(arguments, r));
    CT_TRY(ct_state_match(r->state, r->input, &stored));
    CT_TRY(cli_read_companions(arguments, r->input, &r->companions));

    cli_contents contents = cli_checkpoint_contents(r->input);
    ct_save_setup setup = cli_save_setup_of(r->input);
    setup.url = out;
    setup.format = r->spec->format;
    setup.contents = cli_value(arguments, "no-optimizer") ? CT_WEIGHTS_ONLY : stored;
    setup.companions = &r->companions;
    setup.carried_from = carried_from(r);
    if (dtype && !ct_dtype_parse(dtype, &setup.weight_dtype))
        return ct_fail(CT_INVALID, "--dtype %s is not fp32, bf16 or fp16", dtype);
    setup.finite = setup.weight_dtype == CT_F16 && contents.weight_dtype != CT_F16;
    describe("input", r->input->files.url, r->input->format, r->input->layout,
             contents.weight_dtype, contents.has_optimizer);
    describe("output", out, setup.format, r->layout, setup.weight_dtype,
             setup.contents == CT_WITH_OPTIMIZER);

    double began = ct_now();
    CT_TRY(cli_report_repeats(r->input));
    CT_TRY(ct_save_all_ranks(&setup, r->state, ct_checkpoint_reader(r->input)));
    printf("wrote %s in %.1f s\n", ct_figure_bytes((double)ct_save_bytes(&setup, r->state)).text,
           ct_now() - began);
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    rewrite r = {0};
    ct_status status = reshard(arguments, &r);
    json_decref(r.layout);
    ct_companions_free(&r.companions);
    ct_state_close(r.state);
    ct_spec_close(r.spec);
    ct_checkpoint_close(r.input);
    return status;
}

static const cli_flag flags[] = {
    {"format", "FORMAT", "sharded, flat, hf or any plugin (default: the input's, or sharded)"},
    {"layout", "tp=2,dp=4", "the axes' sizes (default: the input's)"},
    {"dtype", "TYPE", "of the weights: fp32, bf16 or fp16; the moments keep theirs"},
    {"no-optimizer", NULL, "leave the moments out"},
    {"model", "DIR", "the model's config.json or its folder, where IN has none"},
    {"set", "SECTION.KEY=VALUE", "an option of the format, an axis or storage; may be repeated"},
    {0}};

const cli_command cli_reshard_command = {
    "reshard",
    "IN OUT",
    "Rewrite a checkpoint in another layout, format or type.\n"
    "Training needs none of this, as any checkpoint opens under any layout. It streams\nthrough "
    "little memory, needs no GPU, and never overwrites.",
    2,
    2,
    .flags = flags,
    .run = run};
