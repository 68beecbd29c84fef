/* Picks the command, runs it, and turns its status into a message and an exit status. */
#include "cli/cli.h"
#include "cli/console.h"

#include "core/config/config.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_overview(FILE *out) {
    fputs("Usage: ctrain -c run.ini [--set SECTION.KEY=VALUE]...\n"
          "       ctrain COMMAND [arguments]\n\n"
          "Train and fine-tune language models.\n\nCommands:\n",
          out);
    for (const cli_command *const *command = cli_commands; *command; command++)
        fprintf(out, "  %-15s %.*s\n", (*command)->name, (int)strcspn((*command)->summary, "\n"),
                (*command)->summary);
    fputs("\n`ctrain COMMAND --help` explains a command; `ctrain --version` prints the version.\n"
          "Exit status: 0 done, 1 the run failed, 2 the configuration or an input is wrong,\n"
          "75 stopped after a save, by a signal or the time limit.\n",
          out);
}

static ct_status find_command(const char *name, const cli_command **found) {
    const char *best = NULL;
    int score = 0;
    for (const cli_command *const *command = cli_commands; (*found = *command); command++) {
        if (!strcmp((*command)->name, name))
            return CT_OK;
        ct_spelling_consider(name, (*command)->name, &best, &score);
    }
    if (strstr(name, ".ini"))
        return ct_fail(CT_INVALID, "unknown command \"%s\" (to train: ctrain -c %s)", name, name);
    return best ? ct_fail(CT_INVALID, "unknown command \"%s\" (did you mean \"%s\"?)", name, best)
                : ct_fail(CT_INVALID, "unknown command \"%s\" (see `ctrain --help`)", name);
}

static ct_status run(char **words, cli_arguments *arguments) {
    bool help = !strcmp(*words, "help");
    if (!strcmp(*words, "--version") || !strcmp(*words, "-V")) {
        printf("ctrain " PACKAGE_VERSION " (plugin ABI %d)\n", CT_ABI_VERSION);
        return CT_OK;
    }
    if (!strcmp(*words, "--help") || !strcmp(*words, "-h") || (help && !words[1])) {
        print_overview(stdout);
        return CT_OK;
    }
    words += help;
    const cli_command *command;
    CT_TRY(find_command(**words == '-' ? "train" : *words++, &command));
    if (!help)
        CT_TRY(cli_parse(command, words, arguments));
    if (!help && !cli_value(arguments, "help"))
        return command->run(arguments);
    cli_print_help(command);
    return CT_OK;
}

int main(int count, char **words) {
    if (count < 2) {
        print_overview(stderr);
        return EXIT_INVALID;
    }
    /* A closed pipe or a file size limit should fail one write, and not end the run unsaved. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    console_start(false);
    console_guard_output();
    cli_arguments arguments = {.all = words};
    ct_status status = run(words + 1, &arguments);
    free(arguments.operands);
    free(arguments.given);
    console_bar(NULL, 0);
    if (status == CT_OK && (fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
        status = ct_fail_errno(CT_FAILED, "standard output");
    if (status == CT_OK)
        return arguments.exit_status;
    if (status != CT_ABORTED)
        console_failure(ct_error());
    return status == CT_INVALID || status == CT_NOT_FOUND ? EXIT_INVALID : EXIT_FAILED;
}
