/* All of a data plugin's sources. These functions are its slots, but for `read`. */
#ifndef LIB_SAMPLES_SET_H
#define LIB_SAMPLES_SET_H

#include "lib/ingest/cache.h"
#include "lib/ingest/choice.h"
#include "lib/samples/kind.h"

typedef struct sample_set {
    const sample_kind *kind;
    int64_t sequence;
    sample_source *sources;
    ct_data_source *listed; /* the same, as the core sees them */
    int source_count;
    kept_sample *samples; /* source after source */
    int64_t count;
    char *description, *tokenizer, *changes;
} sample_set;

ct_status sample_set_open(const sample_kind *kind, const ct_options *options,
                          const ct_data_setup *setup, ct_data_info *info, void **handle);
void sample_set_close(void *handle);
void sample_set_measure(void *handle, int64_t index, int64_t *length, int64_t *scored);
ct_status sample_set_vocabulary(const sample_kind *kind, const ct_options *options,
                                const ct_data_setup *setup, int64_t *needed);

/* The options that a plugin must declare for those. */
/* clang-format off */
#define SAMPLE_PATH_OPTIONS \
    {"path", CT_OPTION_TEXT, NULL, \
     "Files, folders, globs or Hub data sets, with commas between; a weight before each mixes " \
     "them."}, \
    SELECTION_OPTIONS

#define SAMPLE_TOKENIZER_OPTIONS \
    {"tokenizer", CT_OPTION_PATH, NULL, \
     "A tokenizer.json, its folder or hf://owner/name (default: the model's)."}, \
    ADDED_TOKENS_OPTIONS, \
    {"chat_template", CT_OPTION_TEXT, NULL, \
     "A Jinja file, or one of " CHAT_BUILT_INS " (default: the tokenizer's)."}, \
    {"chat_template_kwargs", CT_OPTION_TEXT, NULL, \
     "The template's arguments, as a JSON object; they are saved with the model."}, \
    {"user_start", CT_OPTION_TEXT, NULL, \
     "In place of a template, what precedes a user's message; \\n is a newline."}, \
    {"user_end", CT_OPTION_TEXT, NULL, "What follows a user's message."}, \
    {"assistant_start", CT_OPTION_TEXT, NULL, "What precedes a reply."}, \
    {"assistant_end", CT_OPTION_TEXT, NULL, \
     "What follows a reply (default: the end-of-text token)."}, \
    {"system_start", CT_OPTION_TEXT, NULL, "What precedes a system message."}, \
    {"system_end", CT_OPTION_TEXT, NULL, "What follows a system message."}, \
    CACHE_OPTION
/* clang-format on */

#endif
