/* What the user should hear about the input: each kind, how often it came, and where first. */
#ifndef LIB_SAMPLES_FINDINGS_H
#define LIB_SAMPLES_FINDINGS_H

#include "lib/chat/chat.h"
#include "lib/dataset/paths.h"

/* These bits go on from those of chat_finding. */
typedef enum line_finding {
    LINE_MERGED_ROWS = 1 << 11,
    LINE_REJECTED = 1 << 12, /* dropped: marked as a bad example */
    LINE_UNSCORED = 1 << 13, /* dropped: a chat with nothing left to score */
    LINE_NULL_ARGUMENTS = 1 << 14,
    LINE_ODD_WEIGHT = 1 << 15,
    LINE_SECOND_SYSTEM = 1 << 16,
    LINE_MEDIA = 1 << 17,
    LINE_WEIGHTLESS = 1 << 18, /* dropped: the whole line has a weight of 0 */
    LINE_STRAY_OFFSETS = 1 << 19,
    LINE_EMPTY = 1 << 20, /* dropped */
    LINE_EMPTY_HALF = 1 << 21,
    /* These come with their keys. */
    LINE_UNCLEAR_MARK = 1 << 22,
    LINE_UNCLEAR_PACKING = 1 << 23,
    LINE_UNGIVEN_VARIABLE = 1 << 24,
    LINE_UNUSED_FIELD = 1 << 25,
    LINE_TWO_FORMATS = 1 << 26,
    LINE_UNUSED_COLUMN = 1 << 27,
    LINE_NULL_COLUMN = 1 << 28, /* dropped */
    /* These are for columns_check(), and give no warning. */
    LINE_RENAMED_COLUMN = 1 << 29,
    LINE_ANY_COLUMN = 1 << 30,
} line_finding;

/* These go on from those, and are too large for an enum. They are about preference pairs. */
#define PAIR_UNUSED (1ULL << 31)    /* in a line that is read as one sample */
#define PAIR_NO_REPLY (1ULL << 32)  /* dropped; it comes with its keys */
#define PAIR_NO_PROMPT (1ULL << 33) /* dropped */
#define PAIR_EQUAL_REPLIES (1ULL << 34)
#define PAIR_SCORED_QUESTION (1ULL << 35)
#define PAIR_OTHER_PROMPT (1ULL << 36)
#define PAIR_MARKS (1ULL << 37)
#define PAIR_UNUSED_COLUMN (1ULL << 38) /* it comes with its keys */

#define PAIRS_WAY_OUT "train on them with [data] plugin = preference and [objective] plugin = dpo"

/* A tally is JSON, as the cache keeps it: {"KIND": {"count": 2, "file": 0, "line": 7}, ...}. `file`
 * is an index into the source's files. A kind that is about fields also has "keys": ["NAME", ...].
 */
void findings_add(json_t *tally, uint64_t findings, int64_t file, int64_t line);
/* After findings_add() has counted its kind. */
void findings_add_key(json_t *tally, const chat_key *key);
/* The keys of a kind, as an array; or NULL. */
const json_t *findings_keys(const json_t *tally, uint64_t finding);
void findings_warn(json_t *tally, int64_t records, const file_list *files,
                   const chat_template *chat);
/* Such as "a.jsonl:7" or "a.csv, row 7". The caller frees it. */
char *findings_place(const found_file *file, int64_t line);

#endif
