/* Where notes, warnings and progress go. The library itself prints nothing. */
#ifndef CORE_BASE_MESSAGE_H
#define CORE_BASE_MESSAGE_H

#include <ctrain/base.h>

typedef struct ct_message_sink {
    void (*show)(bool warning, const char *text);
    void (*progress)(const char *label, int64_t done, int64_t total);
    void (*fail)(const char *text);
} ct_message_sink;

/* The sink is called under a lock, from any thread. */
void ct_messages_to(ct_message_sink sink);

/* Shows this thread's error now, ahead of slow cleaning up that a launcher might cut short. */
void ct_error_announce(void);

#endif
