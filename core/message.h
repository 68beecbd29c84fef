/* Where notes, warnings and progress go. The library itself prints nothing. */
#ifndef CORE_MESSAGE_H
#define CORE_MESSAGE_H

#include <ctrain/base.h>

typedef struct ct_message_sink {
    void (*show)(bool warning, const char *text);
    void (*progress)(const char *label, int64_t done, int64_t total);
} ct_message_sink;

/* The sink is called under a lock, from any thread. */
void ct_messages_to(ct_message_sink sink);

#endif
