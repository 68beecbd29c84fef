/* ctrain options: every INI key, from the tables that check them. */
#include "cli/commands/options.h"

#include "cli/run.h"
#include "core/base/loader.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>

static char *values_of(const ct_option *option) {
    static const char *const names[] = {
        [CT_OPTION_BOOL] = "true or false", [CT_OPTION_INT] = "integer",
        [CT_OPTION_REAL] = "number",        [CT_OPTION_BYTES] = "size",
        [CT_OPTION_SECONDS] = "time",       [CT_OPTION_TEXT] = "text",
        [CT_OPTION_PATH] = "path",          [CT_OPTION_PLUGIN] = "plugin"};
    if (option->type == CT_OPTION_CHOICE) {
        char *choices = ct_format("%s", option->choices);
        for (char *c = choices; *c; c++)
            if (*c == '|')
                *c = '/';
        return choices;
    }
    bool known = (int)option->type < CT_COUNT(names) && names[option->type];
    const char *name = known ? names[option->type] : "";
    if (option->low == 0 && option->high == 0)
        return ct_format("%s", name);
    return ct_format("%s, %.11g to %.11g", name, option->low, option->high);
}

void cli_print_options(const ct_option *table, bool markdown) {
    if (markdown)
        printf("| Key | Default | Values | Meaning |\n|---|---|---|---|\n");
    for (const ct_option *option = table; option && option->name; option++) {
        CT_SCOPED char *values = values_of(option);
        const char *fallback = option->fallback ? option->fallback : "";
        const char *help = option->help ? option->help : "";
        if (markdown)
            printf("| `%s` | %s | %s | %s |\n", option->name, fallback, values, help);
        else
            printf("  %s%s%s  (%s)\n      %s\n", option->name, *fallback ? " = " : "", fallback,
                   values, help);
    }
}

char *cli_plugin_section(const ct_plugin *plugin) {
    switch (plugin->kind) {
    case CT_KIND_STRATEGY:
        return ct_format("parallel.%s", plugin->name);
    case CT_KIND_STORAGE:
        return ct_format("storage.%s", plugin->name);
    case CT_KIND_SCHEDULE:
        return ct_format("parallel.pp");
    default:
        return ct_format("%s", ct_kind_name(plugin->kind));
    }
}

static void print_section(const char *name, const ct_plugin *plugin, const ct_option *table,
                          bool markdown) {
    if (!table || !table->name)
        return;
    CT_SCOPED char *heading =
        plugin ? ct_format("[%s] for the plugin %s", name, plugin->name) : ct_format("[%s]", name);
    if (markdown)
        printf("\n## %s\n\n", heading);
    else
        printf("\n%s\n", heading);
    cli_print_options(table, markdown);
}

static ct_status run(cli_arguments *arguments) {
    bool markdown = cli_value(arguments, "markdown");
    printf("%sEvery INI key\n", markdown ? "# " : "");
    if (markdown)
        printf("\n`ctrain options --markdown` writes this page from the tables that check the "
               "keys.\n");
    for (const ct_core_section *section = ct_core_sections; section->name; section++)
        print_section(section->name, NULL, section->options, markdown);
    print_section("adapter", NULL, ct_adapter_options, markdown);
    print_section("parallel.AXIS", NULL, ct_axis_options, markdown);
    for (int kind = 1; kind < CT_KIND_COUNT; kind++) {
        char **names = ct_plugin_names(kind);
        for (char **name = names; *name; name++) {
            const ct_plugin *plugin;
            if (ct_plugin_load(kind, *name, &plugin) != CT_OK) {
                ct_warn("%s", ct_error());
                continue;
            }
            CT_SCOPED char *section = cli_plugin_section(plugin);
            print_section(section, plugin, plugin->options, markdown);
        }
        text_list_free(names);
    }
    for (const ct_core_section *section = cli_sections; section->name; section++)
        print_section(section->name, NULL, section->options, markdown);
    return CT_OK;
}

static const cli_flag flags[] = {{"markdown", NULL, "print Markdown tables"}, {0}};

const cli_command cli_options_command = {
    .name = "options",
    .summary = "List every INI key, with its default and meaning.",
    .flags = flags,
    .run = run,
};
