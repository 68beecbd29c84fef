/* Option tables, as text for a terminal or as Markdown. */
#ifndef CLI_COMMANDS_OPTIONS_H
#define CLI_COMMANDS_OPTIONS_H

#include <ctrain/plugin.h>

void cli_print_options(const ct_option *table, bool markdown);
/* The INI section that holds a plugin's options, for the caller to free. */
char *cli_plugin_section(const ct_plugin *plugin);

#endif
