/* ctrain options: every INI key, from the tables that check them. */
#include "cli/commands/options.h"

#include "cli/run.h"
#include "core/base/loader.h"

#include <stdio.h>
#include <stdlib.h>

static char *values_of(const ct_option *option) {
    static const char *const names[] = {"",     "true or false", "integer", "number", "size",
                                        "time", "text",          "",        "path",   "plugin"};
    if (option->type == CT_OPTION_CHOICE) {
        char *choices = ct_format("%s", option->choices);
        for (char *c = choices; *c; c++)
            *c = (char)(*c == '|' ? '/' : *c);
        return choices;
    }
    const char *name = (int)option->type < CT_COUNT(names) ? names[option->type] : "";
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
    if (plugin->kind == CT_KIND_STRATEGY || plugin->kind == CT_KIND_STORAGE)
        return ct_format("%s.%s", plugin->kind == CT_KIND_STORAGE ? "storage" : "parallel",
                         plugin->name);
    return ct_format("%s",
                     plugin->kind == CT_KIND_SCHEDULE ? "parallel.pp" : ct_kind_name(plugin->kind));
}

static void print_section(const char *name, const ct_plugin *plugin, const ct_option *table,
                          bool markdown) {
    if (!table || !table->name)
        return;
    printf("\n%s[%s]%s%s\n%s", markdown ? "## " : "", name, plugin ? " for the plugin " : "",
           plugin ? plugin->name : "", markdown ? "\n" : "");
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
        ct_names_free(names);
    }
    for (const ct_core_section *section = cli_sections; section->name; section++)
        print_section(section->name, NULL, section->options, markdown);
    return CT_OK;
}

static const cli_flag flags[] = {{"markdown", NULL, "print Markdown tables"}, {0}};

const cli_command cli_options_command = {
    "options", .summary = "List every INI key, with its default and meaning.", .flags = flags,
    .run = run};
