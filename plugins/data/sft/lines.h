/* How a line becomes samples. */
#ifndef SFT_LINES_H
#define SFT_LINES_H

#include "lib/samples/lines.h"
#include "lib/samples/source.h"
#include "plugins/data/sft/formats.h"

typedef enum chat_loss { LOSS_REPLIES, LOSS_LAST_REPLY, LOSS_ALL } chat_loss;

typedef struct sft_settings {
    format_rules formats;
    chat_loss loss;
} sft_settings;

/* A sample's ids are followed by its labels. It counts as scored those after the first that are not
 * CT_NO_TARGET. */
static inline const int32_t *sample_labels(const sample_header *sample) {
    return sample_ids(sample) + sample->length;
}

static inline bool mask_is_set(const json_t *mask, int64_t index) {
    const json_t *item = json_array_get(mask, index);
    return json_is_true(item) || json_number_value(item) != 0;
}

/* ---- convert.c ---- */

ct_status sft_convert(sample_worker *worker, json_t *given, token_list *output);
/* Among the first `length` positions. */
int32_t sample_scored(const sample_header *sample, int64_t length);

/* ---- lengths.c ---- */

ct_status sft_fit_lengths(sample_source *self, const source_request *request, const char *shown);

/* ---- prompts.c ---- */

bool completion_has_messages(const json_t *object);
/* These two replace the format's columns with "messages". */
ct_status alpaca_to_chat(json_t *object, chat_sample *sample);
ct_status completion_to_chat(json_t *object, size_t *completion_count);
/* Fills an empty `sample` from "prompt" and "completion", or else from "text". It stays empty if
 * they are. */
ct_status plain_line_read(const plain_encoder *with, json_t *object, bool has_prompt,
                          chat_sample *sample);

/* ---- tokens.c ---- */

/* Fills `sample` from "input_ids", with its labels or masks, and appends to `lengths` those of the
 * samples that it consists of. */
ct_status token_line_read(json_t *object, chat_sample *sample, token_list *lengths);

/* ---- packing.c ---- */

/* Appends the lengths, without padding, of the samples in a line. `sample` still has its padding.
 */
ct_status packing_read(const json_t *object, chat_sample *sample, token_list *lengths);

/* ---- changes.c. These give bits of reading_change, for a line that has been read. ---- */

uint32_t chat_line_changes(const chat_line *line, const json_t *object);
uint32_t token_line_changes(const json_t *object);

#endif
