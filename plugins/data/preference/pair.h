/* A preference pair: as a line holds it, and as it is stored. */
#ifndef PREFERENCE_PAIR_H
#define PREFERENCE_PAIR_H

#include "lib/samples/lines.h"
#include "lib/samples/source.h"

enum { CHOSEN, REJECTED, SIDES };

/* ---- formats.c ---- */

/* Where a line has its prompt. A line that fits several has the first. */
typedef enum pair_format {
    FORMAT_IDS,
    FORMAT_PROMPT,
    FORMAT_MESSAGES,
    FORMAT_ALPACA,
    FORMAT_IMPLICIT,
    FORMAT_AUTO,
} pair_format;

#define FORMAT_CHOICES "auto|ids|prompt|messages|alpaca|implicit"

extern const char *const reply_keys[SIDES], *const reply_id_keys[SIDES];

/* The slots of a sample_kind. */
ct_status pair_settings_read(const ct_options *options, sample_rules *rules);
void pair_settings_free(sample_rules *rules);
/* `line` is `given` after columns_rename(). The line has every column that the format needs, though
 * they may be null. Replies that are messages become lists of them. */
ct_status pair_format_find(const sample_rules *rules, json_t *line, json_t *given,
                           pair_format *format);

/* ---- prompts.c ---- */

/* Three strings, or three lists of messages. Start one as {0}, and free it even after a failure. */
typedef struct pair_parts {
    json_t *prompt, *replies[SIDES];
} pair_parts;

/* Takes the parts out of a line whose replies are not empty. */
ct_status pair_parts_read(json_t *line, pair_format format, chat_sample *sample, pair_parts *parts);
void pair_parts_free(pair_parts *parts);
/* Whether it is a list of messages that starts with the user's or the system's. */
bool starts_with_prompt(const json_t *messages);

/* ---- convert.c ---- */

ct_status pair_convert(sample_worker *worker, json_t *given, token_list *output);

/* ---- stored.c ---- */

/* A stored pair's ids are the prompt, the chosen reply and the rejected one, and it counts both
 * replies as scored. The chosen reply's length follows, and then the line's place. */
typedef struct stored_pair {
    const int32_t *prompt, *replies[SIDES];
    int64_t prompt_length, reply_lengths[SIDES];
    sample_place place;
} stored_pair;

/* Each document is the prompt and one reply. Appends all but the place. */
void pair_store(const token_list documents[SIDES], int64_t prompt_length, token_list *output);
int64_t pair_words(const sample_header *header);
stored_pair pair_load(const sample_header *header);
/* Shortens each reply to what fits after the prompt, which must be shorter than `sequence`. */
void pair_cut(stored_pair *pair, int64_t sequence);
bool pair_has_equal_replies(const stored_pair *pair);

/* ---- lengths.c ---- */

ct_status pair_fit_lengths(sample_source *self, const source_request *request, const char *shown);

#endif
