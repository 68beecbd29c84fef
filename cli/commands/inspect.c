/* ctrain inspect */
#include "cli/commands/stored.h"
#include "core/stored/audit.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static json_t *tensors_json(const ct_checkpoint *c) {
    json_t *tensors = json_array();
    for (int64_t i = 0; i < c->tensor_count && c->tensors[i].pieces->piece.state == CT_WEIGHT;
         i++) {
        const ct_piece *p = &c->tensors[i].pieces->piece;
        json_t *shape = p->dimensions == 1
                            ? json_pack("[I]", (json_int_t)p->rows)
                            : json_pack("[II]", (json_int_t)p->rows, (json_int_t)p->columns);
        json_array_append_new(tensors, json_pack("{ss so ss sI}", "name", p->name, "shape", shape,
                                                 "dtype", ct_dtype_name(p->dtype), "pieces",
                                                 (json_int_t)c->tensors[i].count));
    }
    return tensors;
}

static void print_json(const ct_checkpoint *c, bool verified) {
    cli_contents contents = cli_checkpoint_contents(c);
    json_auto_t *all = json_pack(
        "{so* ss sI sI sI sI so sb sI si sb sb so}", "path", json_string(c->files.url), "format",
        c->format->name, "step", (json_int_t)c->position.step, "tokens",
        (json_int_t)c->position.tokens, "samples", (json_int_t)ct_max(0, c->position.samples),
        "parameters", (json_int_t)contents.parameters, "layout",
        c->layout ? json_incref(c->layout) : json_object(), "optimizer", contents.has_optimizer,
        "bytes", (json_int_t)contents.bytes, "files", c->files.count, "checksums",
        c->files.manifest.json != NULL, "verified", verified, "tensors", tensors_json(c));
    json_object_set(all, "base", c->base);
    json_object_set(all, "optimizer_plugin", json_object_get(c->files.manifest.json, "optimizer"));
    json_object_set(all, "adapter", json_object_get(c->adapter, "plugin"));
    json_dumpf(all, stdout, JSON_INDENT(2));
    putchar('\n');
}

static void print_base(const ct_checkpoint *c) {
    const char *adapter = json_string_value(json_object_get(c->adapter, "plugin"));
    const char *weights = json_string_value(json_object_get(c->base, "weights"));
    const char *checksum = json_string_value(json_object_get(c->base, "checksum"));
    CT_SCOPED char *base =
        ct_format("%s (%s)", weights ? weights : "not named", checksum ? checksum : "no checksum");
    CT_SCOPED char *holds = ct_format("%s%s", adapter ? adapter : "the parameters that train",
                                      adapter ? " adapter" : "");
    printf("holds       %s\nbase        %s\n", text_make_printable(holds, '?'),
           text_make_printable(base, '?'));
}

static int name_width(const ct_checkpoint *c) {
    int64_t width = 52;
    for (int64_t i = 0; i < c->tensor_count; i++)
        width = ct_max(width, (int64_t)strnlen(c->tensors[i].pieces->piece.name, 100));
    return (int)width;
}

static void print_text(const ct_checkpoint *c, bool verified) {
    cli_contents contents = cli_checkpoint_contents(c);
    CT_SCOPED char *layout = cli_layout_text(c->layout);
    printf("checkpoint  %s\nformat      %s\nlayout      %s\n", c->files.url, c->format->name,
           text_make_printable(layout, '?'));
    printf("step        %lld (%lld tokens)\nparameters  %lld (%s)\n", (long long)c->position.step,
           (long long)c->position.tokens, (long long)contents.parameters,
           ct_figure_count((double)contents.parameters).text);
    if (c->base)
        print_base(c);
    const char *optimizer = c->files.manifest.optimizer;
    CT_SCOPED char *yes = optimizer ? ct_format("yes, %s", optimizer) : ct_format("yes");
    printf("optimizer   %s\nsize        %s in %d files\n\n",
           contents.has_optimizer ? text_make_printable(yes, '?') : "no",
           ct_figure_bytes((double)contents.bytes).text, c->files.count);
    int width = name_width(c);
    for (int64_t i = 0; i < c->tensor_count && c->tensors[i].pieces->piece.state == CT_WEIGHT;
         i++) {
        const ct_piece *p = &c->tensors[i].pieces->piece;
        CT_SCOPED char *name = ct_format("%s", p->name);
        CT_SCOPED char *shape = p->dimensions == 1 ? ct_format("%lld", (long long)p->rows)
                                                   : ct_format("%lld x %lld", (long long)p->rows,
                                                               (long long)p->columns);
        printf("%-*s %16s  %s  %lld piece%s\n", width, text_make_printable(name, '?'), shape,
               ct_dtype_name(p->dtype), (long long)c->tensors[i].count,
               c->tensors[i].count > 1 ? "s" : "");
    }
    if (verified)
        printf("\n%s\n", c->files.manifest.json ? "Every checksum is right."
                                                : "Every tensor reads. With no " CT_MANIFEST_NAME
                                                  ", there are no checksums.");
}

static ct_status run(cli_arguments *arguments) {
    bool verify = cli_value(arguments, "verify");
    ct_checkpoint *checkpoint;
    CT_TRY(cli_configure_storage(arguments, true));
    CT_TRY(cli_open_checkpoint(arguments, arguments->operands[0], NULL, &checkpoint));
    ct_status status = verify ? ct_checkpoint_verify(checkpoint) : CT_OK;
    if (status == CT_OK && verify)
        status = cli_report_repeats(checkpoint);
    if (status == CT_OK)
        (cli_value(arguments, "json") ? print_json : print_text)(checkpoint, verify);
    ct_checkpoint_close(checkpoint);
    return status;
}

static const cli_flag flags[] = {
    {"json", NULL, "print one JSON object"},
    {"verify", NULL, "read every byte against its checksum"},
    {"model", "DIR", "the model's config.json, for a format that needs one"},
    {"set", "storage.SCHEME.KEY=VALUE", "an option of the storage; may be repeated"},
    {0}};

const cli_command cli_inspect_command = {
    "inspect",
    "CHECKPOINT",
    "Show a checkpoint's format, layout, step and tensors.\n"
    "Given a run's output, it shows the newest checkpoint there.",
    1,
    1,
    .flags = flags,
    .run = run};
