/* Writing preference pairs, and hearing every warning about them. */
#ifndef TESTS_DATA_PAIRS_H
#define TESTS_DATA_PAIRS_H

#include "tests/data/chats.h"

#define REPLIES(chosen, rejected) "'chosen': " chosen ", 'rejected': " rejected "}\n"
#define PAIR(prompt, chosen, rejected) "{'prompt': " prompt ", " REPLIES(chosen, rejected)
#define IDS(prompt, chosen, rejected) \
    "{'prompt_ids': [" prompt "], 'chosen_ids': [" chosen "], 'rejected_ids': [" rejected "]}\n"

static char warnings[4096];

static inline void hear_all(bool is_warning, const char *text) {
    size_t used = strlen(warnings);
    if (is_warning)
        snprintf(warnings + used, sizeof warnings - used, "%s\n", text);
}

static inline ct_status open_hearing(test_data request) {
    warnings[0] = '\0';
    ct_messages_to((ct_message_sink){hear_all});
    return data_open(request);
}

#endif
