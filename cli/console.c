#include "cli/console.h"

#include "core/base/message.h"
#include "lib/common/text.h"
#include "lib/common/wait.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char bar[256]; /* what the last line of a terminal shows */

static bool on_terminal(void) {
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && !strcmp(kind, "dumb"));
}

/* UTF-8 writes the controls from U+0080 to U+009F as this byte and one more. */
enum { C1_LEAD = 0xc2, C1_FIRST = 0x80, C1_LAST = 0x9f };

/* The byte, or what a terminal gets in its place. `before` is the byte before it. */
static char defused(char byte, char before) {
    if (byte == '\n' || byte == '\t')
        return byte;
    /* The lead byte may be out already, and with this one it makes an inverted question mark. */
    if ((uint8_t)before == C1_LEAD && (uint8_t)byte >= C1_FIRST && (uint8_t)byte <= C1_LAST)
        return (char)0xbf;
    return text_is_control(byte) ? '?' : byte;
}

static void defuse(char *text) {
    for (char *c = text; *c; c++)
        *c = defused(*c, c > text ? c[-1] : 0);
}

static ssize_t write_defused(void *terminal, const char *bytes, size_t count) {
    static char before;
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] == '\r')
            continue;
        before = defused(bytes[i], before);
        putc(before, terminal);
    }
    return fflush(terminal) == 0 ? (ssize_t)count : 0;
}

void console_guard_output(void) {
    FILE *guarded = isatty(STDOUT_FILENO)
                        ? fopencookie(stdout, "w", (cookie_io_functions_t){.write = write_defused})
                        : NULL;
    if (!guarded)
        return;
    setvbuf(guarded, NULL, _IOLBF, 0);
    stdout = guarded;
}

void console_line(const char *format, ...) {
    char line[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    defuse(line);
    pthread_mutex_lock(&lock);
    fprintf(stderr, "%s%s\n%s", *bar ? "\r\033[K" : "", line, bar);
    pthread_mutex_unlock(&lock);
}

void console_bar(const char *text, double share) {
    static const char full[] = "##############################";
    if (!on_terminal())
        return;
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    size_t width = ct_min(window.ws_col ? window.ws_col : 80, sizeof bar);
    int cells = (int)strlen(full);
    pthread_mutex_lock(&lock);
    bool shown = *bar;
    *bar = 0;
    if (text)
        snprintf(bar, width, "[%-*.*s] %3.0f%% %s", cells, (int)(share * cells), full, 100 * share,
                 text);
    defuse(bar);
    if (shown || text)
        fprintf(stderr, "\r\033[K%s", bar);
    pthread_mutex_unlock(&lock);
}

ct_figure console_duration(double seconds) {
    ct_figure figure;
    int whole = seconds < 1e9 ? (int)(seconds + 0.5) : (int)1e9;
    if (whole < 60)
        snprintf(figure.text, sizeof figure.text, "%ds", whole);
    else if (whole < 3600)
        snprintf(figure.text, sizeof figure.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(figure.text, sizeof figure.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return figure;
}

static void show(bool warning, const char *text) {
    console_line("%s%s", warning ? "ctrain: warning: " : "", text);
}

static void show_only_waits(bool warning, const char *text) {
    if (wait_is_announcement(text))
        show(warning, text);
}

/* Work that ends within a moment shows nothing. */
static void progress(const char *label, int64_t done, int64_t total) {
    static double due;
    bool terminal = on_terminal();
    double interval = terminal ? 0.2 : 5, now = ct_now();
    if (done == total) {
        console_bar(NULL, 0);
        due = 0;
        return;
    }
    if (due != 0 && now >= due) {
        CT_SCOPED char *text =
            ct_format("%s: %s%s%s", label, ct_figure_bytes((double)done).text, total ? " of " : "",
                      total ? ct_figure_bytes((double)total).text : "");
        if (terminal)
            console_bar(text, total ? (double)done / (double)total : 0);
        else
            console_line("%s", text);
    }
    if (now >= due)
        due = now + interval;
}

void console_failure(const char *text) {
    static bool shown;
    if (!shown) {
        console_bar(NULL, 0);
        console_line("ctrain: %s", text);
    }
    shown = true;
}

void console_start(bool quiet) {
    ct_messages_to((ct_message_sink){quiet ? show_only_waits : show, quiet ? NULL : progress,
                                     console_failure});
}
