/* Writes a tokenizer into a folder, under the usual file names. */
#ifndef LIB_INGEST_SAVING_H
#define LIB_INGEST_SAVING_H

#include "lib/tokenizer/tokenizer.h"

/* How the model is taught to chat. */
typedef struct chat_habits {
    const char *source; /* of the template */
    bool own;           /* the tokenizer came with it */
    int32_t stop;       /* what ends a reply or a document, or NO_TOKEN */
} chat_habits;

/* Here `chat` may be NULL. */

/* Whether the tokenizer's own folder is as good as a saved one. */
bool tokenizer_folder_will_do(const text_tokenizer *tokenizer, const chat_habits *chat);
/* Whether `url` is the tokenizer's file, or the folder that holds it, under any name. */
bool tokenizer_came_from(const text_tokenizer *tokenizer, const char *url);

/* Replaces the tokenizer in `folder`, which must be one that ctrain made. Files that are already
 * right are not written again. The folder that the tokenizer came from loses no file, and so can
 * take no other chat template. */
ct_status tokenizer_save(const text_tokenizer *tokenizer, const chat_habits *chat,
                         const char *folder);
/* Whether that would change nothing. */
ct_status tokenizer_is_saved(const text_tokenizer *tokenizer, const chat_habits *chat,
                             const char *folder, bool *saved);

#endif
