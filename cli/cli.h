/* The ctrain program: its commands, and how they read their arguments. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <ctrain/plugin.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_INVALID = 2, EXIT_REQUEUE = 75 };

/* A table ends with a row whose name is NULL. */
typedef struct cli_flag {
    const char *name;  /* without the dashes */
    const char *value; /* what to call its value in the help, or NULL if it takes none */
    const char *help;
    char letter; /* a short form, or 0 */
} cli_flag;

typedef struct cli_arguments cli_arguments;

typedef struct cli_command {
    const char *name;
    const char *operands; /* for the usage line: "IN OUT" */
    const char *summary;
    int least_operands, most_operands; /* -1 for no most */
    bool takes_config;                 /* adds -c and --set */
    const cli_flag *flags;
    /* The program prints a failure's message, and turns the status into the exit status. */
    ct_status (*run)(cli_arguments *arguments);
} cli_command;

struct cli_arguments {
    const cli_command *command;
    char **all; /* the whole command line, up to a NULL */
    const char **operands;
    int operand_count;
    struct cli_given {
        const char *name, *value; /* value is "" for a flag that takes none */
    } * given;
    int given_count;
    int exit_status; /* for a command that returns CT_OK to change */
};

/* The last value of a flag, or NULL if it was not given. */
const char *cli_value(const cli_arguments *arguments, const char *name);
/* A flag read as an option of that type within [low, high]; `*value` is kept if it was not given.
 */
ct_status cli_number(const cli_arguments *arguments, const char *name, ct_option_type type,
                     double low, double high, double *value);

/* In the order of the help, up to a NULL. */
extern const cli_command *const cli_commands[];

ct_status cli_parse(const cli_command *command, char **words, cli_arguments *arguments);
void cli_print_help(const cli_command *command);

#endif
