/* The formats that a line may have, and the columns that they are read from. */
#ifndef SFT_FORMATS_H
#define SFT_FORMATS_H

#include "lib/samples/columns.h"

/* A line that fits several has the first. */
typedef enum line_format {
    FORMAT_TOKENS,
    FORMAT_MESSAGES,
    FORMAT_ALPACA,
    FORMAT_COMPLETION,
    FORMAT_TEXT,
    FORMAT_AUTO,
} line_format;

#define FORMAT_CHOICES "auto|input_ids|messages|alpaca|prompt_completion|text"

typedef struct format_rules {
    line_format format;
    const char *field; /* that holds the messages, or NULL for the usual ones */
    json_t *columns;   /* the data's name for each of our columns that has another; or NULL */
} format_rules;

/* Free the rules even after a failure. */
ct_status format_rules_read(const ct_options *options, format_rules *rules);
void format_rules_free(format_rules *rules);
/* For the cache's key. The caller frees it. */
char *format_rules_describe(const format_rules *rules);

/* `line` is `given` after columns_rename(). Reports any other format that it may be meant as. A
 * line with a null where it needs a value gets LINE_NULL_COLUMN, and is to be dropped. */
ct_status format_find(const format_rules *rules, json_t *line, json_t *given, chat_sample *sample,
                      line_format *format);
/* Always fails: says which plugin reads preference pairs. */
ct_status format_refuse_pair(void);
/* The key of the line's chat, or NULL. */
const char *format_chat_key(const format_rules *rules, const json_t *line);

#endif
