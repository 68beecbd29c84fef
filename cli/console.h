/* Standard error: lines of text above one line of progress. Nothing written can steer a terminal.
 */
#ifndef CLI_CONSOLE_H
#define CLI_CONSOLE_H

#include <ctrain/base.h>

/* Shows the library's notes, warnings and progress. A quiet console drops them, as on every rank
 * but the first, except for those that announce a wait. */
void console_start(bool quiet);

/* If standard output is a terminal, keeps control characters from it, as from standard error. */
void console_guard_output(void);

void console_line(const char *format, ...) CT_PRINTF(1, 2);
/* Only the first is shown: the rest follow from it. */
void console_failure(const char *text);
/* On a terminal, keeps a bar with this text under the lines. NULL removes it. */
void console_bar(const char *text, double share);

/* "45s", "12m03s", "3h20m" */
ct_figure console_duration(double seconds);

#endif
