#include "cli/cli.h"
#include "core/loader.h"
#include <stdio.h>

static ct_status run(cli_arguments *arguments) {
    (void)arguments;
    for (int kind = 1; kind < CT_KIND_COUNT; kind++) {
        char **names = ct_plugin_names(kind);
        for (char **name = names; *name; name++)
            printf("%-11s %s\n", ct_kind_name(kind), *name);
        ct_names_free(names);
    }
    return CT_OK;
}

const cli_command cli_plugins_command = {"plugins", .summary = "List the installed plugins.",
                                         .run = run};
