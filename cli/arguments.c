/* A command's flags and operands, and its help. */
#include "cli/cli.h"

#include "core/config/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const cli_flag common_flags[] = {
    {"config", "FILE", "the run's INI file; a later one overrides an earlier one", 'c'},
    {"set", "SECTION.KEY=VALUE", "override a key of the INI file; may be repeated"},
    {"help", NULL, "show this help", 'h'},
    {0}};

/* The command's flags one by one, then NULL. */
static const cli_flag *flag_at(const cli_command *command, int index) {
    int configs = command->takes_config ? 2 : 0, own = 0;
    while (command->flags && command->flags[own].name)
        own++;
    if (index < configs)
        return &common_flags[index];
    index -= configs;
    return index < own ? &command->flags[index] : index == own ? &common_flags[2] : NULL;
}

/* Takes the flag at `*word`, and moves past its value if that is the next word. */
static ct_status take_flag(cli_arguments *arguments, char ***word) {
    const char *text = **word, *best = NULL;
    bool long_form = text[1] == '-';
    CT_SCOPED char *name = ct_format("%.*s", (int)strcspn(text + 2, "="), text + 2);
    const char *value = long_form ? strchr(text, '=') : text[2] ? text + 1 : NULL;
    const cli_flag *flag;
    for (int i = 0, score = 0; (flag = flag_at(arguments->command, i)); i++) {
        if (long_form ? !strcmp(flag->name, name) : flag->letter == text[1])
            break;
        ct_spelling_consider(name, flag->name, &best, &score);
    }
    if (!flag)
        return best && long_form
                   ? ct_fail(CT_INVALID, "unknown flag %s (did you mean --%s?)", text, best)
                   : ct_fail(CT_INVALID, "unknown flag %s (see `ctrain %s --help`)", text,
                             arguments->command->name);
    if (value && !flag->value)
        return ct_fail(CT_INVALID, "--%s takes no value", flag->name);
    if (!value && flag->value && !(*word)[1])
        return ct_fail(CT_INVALID, "%s needs a value: %s", text, flag->value);
    value = value ? value + 1 : flag->value ? *++*word : "";
    CT_APPEND(arguments->given, arguments->given_count, (struct cli_given){flag->name, value});
    return CT_OK;
}

ct_status cli_parse(const cli_command *command, char **words, cli_arguments *arguments) {
    arguments->command = command;
    for (bool flags_ended = false; *words; words++) {
        if (!flags_ended && !strcmp(*words, "--"))
            flags_ended = true;
        else if (!flags_ended && (*words)[0] == '-' && (*words)[1])
            CT_TRY(take_flag(arguments, &words));
        else
            CT_APPEND(arguments->operands, arguments->operand_count, *words);
    }
    if (cli_value(arguments, "help"))
        return CT_OK;
    if (arguments->operand_count < command->least_operands)
        return ct_fail(CT_INVALID, "%s needs %s (see `ctrain %s --help`)", command->name,
                       command->operands, command->name);
    if (command->most_operands >= 0 && arguments->operand_count > command->most_operands)
        return ct_fail(CT_INVALID, "unexpected argument \"%s\"%s",
                       arguments->operands[command->most_operands],
                       command->takes_config ? " (name the INI file with -c)" : "");
    if (command->takes_config && !cli_value(arguments, "config"))
        return ct_fail(CT_INVALID, "%s needs an INI file: -c run.ini", command->name);
    return CT_OK;
}

const char *cli_value(const cli_arguments *arguments, const char *name) {
    for (int i = arguments->given_count - 1; i >= 0; i--)
        if (!strcmp(arguments->given[i].name, name))
            return arguments->given[i].value;
    return NULL;
}

ct_status cli_number(const cli_arguments *arguments, const char *name, ct_option_type type,
                     double low, double high, double *value) {
    const char *text = cli_value(arguments, name);
    ct_option option = {name, type, .low = low, .high = high};
    ct_value parsed;
    if (!text)
        return CT_OK;
    if (ct_value_parse(&option, text, ".", &parsed) != CT_OK)
        return ct_fail(CT_INVALID, "--%s %s %s", name, text, ct_error());
    *value = parsed.real;
    free(parsed.text);
    return CT_OK;
}

void cli_print_help(const cli_command *command) {
    printf("Usage: ctrain %s%s%s%s [flags]\n\n%s\n\nFlags:\n", command->name,
           command->takes_config ? " -c run.ini" : "", command->operands ? " " : "",
           command->operands ? command->operands : "", command->summary);
    const cli_flag *flag;
    for (int i = 0; (flag = flag_at(command, i)); i++) {
        CT_SCOPED char *form = ct_format("--%s %s", flag->name, flag->value ? flag->value : "");
        if (flag->letter)
            printf("  -%c, %-26s %s\n", flag->letter, form, flag->help);
        else
            printf("      %-26s %s\n", form, flag->help);
    }
}
