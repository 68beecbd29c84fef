/* The marks by which a data set says what to score in a chat: OpenAI's, Axolotl's, LLaMA-Factory's
 * and InstructLab's. */
#include "lib/common/utf8.h"
#include "plugins/data/sft/lines.h"

ct_status mark_read(const json_t *object, const char *key, bool *scored, uint32_t *findings) {
    const json_t *mark = json_object_get(object, key);
    if (!mark || json_is_null(mark))
        return CT_OK;
    if (!json_is_boolean(mark) && !json_is_number(mark))
        return ct_fail(CT_INVALID, "needs true, false, 0 or 1 as its \"%s\"", key);
    double weight = json_is_true(mark) ? 1 : json_number_value(mark);
    if (weight != 0 && weight != 1)
        *findings |= LINE_ODD_WEIGHT;
    *scored = weight != 0;
    return CT_OK;
}

void mark_skip(chat_line *line, const json_t *string, int64_t start, int64_t end) {
    if (end > start)
        CT_APPEND(line->scoring.skipped, line->scoring.skipped_count,
                  (chat_excerpt){string, {start, end - start}});
}

/* A place in a string, which only moves forward. */
typedef struct cursor {
    const json_t *string;
    int64_t character, byte;
} cursor;

static int64_t advance(cursor *at, int64_t character) {
    const char *text = json_string_value(at->string);
    for (; at->character < character && at->byte < (int64_t)json_string_length(at->string);
         at->character++)
        at->byte += utf8_width(text[at->byte]);
    return at->byte;
}

/* Axolotl's details list ranges of characters, both ends included. The rest is not scored. */
static ct_status read_details(chat_line *line, const json_t *message, const char *key,
                              const json_t *string, bool *scored) {
    const json_t *details = json_object_get(message, key);
    if (!details || (json_is_array(details) && json_array_size(details) == 0))
        return CT_OK;
    cursor at = {string};
    json_int_t first, last, earliest = 0;
    int64_t done = 0;
    for (size_t i = 0; i == 0 || i < json_array_size(details); i++) {
        int train;
        if (json_unpack(json_array_get(details, i), "{sIsIsb}", "begin_offset", &first,
                        "end_offset", &last, "train", &train) != 0 ||
            first < earliest || last < first || last > INT32_MAX)
            return ct_fail(
                CT_INVALID,
                "needs a list of {\"begin_offset\": 0, \"end_offset\": 4, \"train\": true} as its "
                "\"%s\", in order and with no overlap",
                key);
        earliest = last + 1;
        if (train) {
            mark_skip(line, string, done, advance(&at, first));
            done = advance(&at, last + 1);
        }
    }
    mark_skip(line, string, done, (int64_t)json_string_length(string));
    *scored = true;
    return CT_OK;
}

static const json_t *reasoning_of(const json_t *message) {
    const json_t *reasoning = NULL;
    for (int i = 0; !reasoning && i < CHAT_REASONING_KEYS; i++)
        reasoning = json_object_get(message, chat_reasoning_keys[i]);
    return reasoning;
}

ct_status marks_read(chat_line *line, const json_t *message, bool unmask, bool *scored) {
    static const char *const keys[] = {"loss_weight", "training", "train"};
    const json_t *content = json_object_get(message, "content");
    bool reply = chat_has_role(message, "assistant");
    *scored = reply || (unmask && !chat_has_role(message, "system"));
    CT_TRY(read_details(line, message, "train_detail", content, scored));
    CT_TRY(read_details(line, message, "training_detail", content, scored));
    CT_TRY(read_details(line, message, "reasoning_training_detail", reasoning_of(message), scored));
    /* In OpenAI's format only replies have a weight, so a 1 on any other message says nothing. */
    bool weighty = true;
    CT_TRY(mark_read(message, "weight", &weighty, &line->findings));
    for (int i = 0; i < CT_COUNT(keys); i++)
        CT_TRY(mark_read(message, keys[i], scored, &line->findings));
    *scored &= weighty;
    return CT_OK;
}
