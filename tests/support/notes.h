/* The library's notes and warnings, as text that a test can search. */
#ifndef TESTS_SUPPORT_NOTES_H
#define TESTS_SUPPORT_NOTES_H

#include "core/base/message.h"

#include <stdio.h>
#include <string.h>

static char notes[1 << 14]; /* a line for each, since collect_notes */

static inline void add_note(bool warning, const char *text) {
    size_t used = strlen(notes);
    snprintf(notes + used, sizeof notes - used, "%s%s\n", warning ? "warning: " : "", text);
}

static inline void collect_notes(void) { ct_messages_to((ct_message_sink){.show = add_note}); }

#endif
