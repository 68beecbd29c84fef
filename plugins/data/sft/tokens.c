/* Lines that are tokenized already. */
#include "plugins/data/sft/lines.h"

#include <ctrain/data.h>
#include <inttypes.h>

static ct_status check_mask(const json_t *mask, const char *key, chat_sample *sample) {
    if ((int64_t)json_array_size(mask) != sample->ids.count)
        return ct_fail(CT_INVALID, "\"%s\" must be as long as \"input_ids\"", key);
    for (int64_t i = 0; i < sample->ids.count; i++) {
        const json_t *item = json_array_get(mask, i);
        if (!json_is_boolean(item) && !json_is_number(item))
            return ct_fail(CT_INVALID, "%s[%" PRId64 "] is neither 0 nor 1", key, i);
    }
    return CT_OK;
}

static ct_status apply_mask(const json_t *object, const char *key, chat_sample *sample) {
    if (!has_field(object, key))
        return CT_OK;
    const json_t *mask = json_object_get(object, key);
    CT_TRY(check_mask(mask, key, sample));
    for (int64_t i = 0; i < sample->ids.count; i++) {
        double weight = json_number_value(json_array_get(mask, i));
        if (weight != 0 && weight != 1)
            sample->findings |= LINE_ODD_WEIGHT;
        if (!mask_is_set(mask, i))
            sample->labels.ids[i] = CT_NO_TARGET;
    }
    return CT_OK;
}

/* Packing needs no padding, and it must not be trained on. */
static ct_status strip_padding(const json_t *mask, chat_sample *sample) {
    int64_t kept = 0;
    for (int64_t i = 0; i < sample->ids.count; i++) {
        sample->ids.ids[kept] = sample->ids.ids[i];
        sample->labels.ids[kept] = sample->labels.ids[i];
        kept += mask_is_set(mask, i);
    }
    sample->ids.count = sample->labels.count = kept;
    return kept ? CT_OK : ct_fail(CT_INVALID, "\"attention_mask\" leaves no token");
}

/* Masks that go unused matter if they would take the loss off a token. */
static void report_unused_masks(const json_t *object, chat_sample *sample) {
    static const char *const masks[] = {"completion_mask", "assistant_masks",
                                        "assistant_mask",  "assistant_tokens_mask",
                                        "loss_masks",      "label_mask"};
    static const char *const labels[] = {"label", "label_ids", "shift_labels", "target_ids"};
    for (int i = 0; i < CT_COUNT(masks); i++) {
        const json_t *mask = json_object_get(object, masks[i]);
        int64_t count = ct_min((int64_t)json_array_size(mask), sample->labels.count);
        bool differs = false;
        for (int64_t at = 1; at < count; at++)
            differs |= !mask_is_set(mask, at) && sample->labels.ids[at] != CT_NO_TARGET;
        if (differs)
            chat_sample_report(sample, LINE_UNCLEAR_MARK, masks[i]);
    }
    for (int i = 0; !has_field(object, "labels") && i < CT_COUNT(labels); i++)
        if (json_array_size(json_object_get(object, labels[i])) > 0)
            chat_sample_report(sample, LINE_UNCLEAR_MARK, labels[i]);
}

/* A CSV file holds lists as JSON within strings. */
static void unquote_lists(json_t *object) {
    static const char *const lists[] = {"input_ids",       "labels",       "completion_mask",
                                        "assistant_masks", "loss_weights", "loss_mask",
                                        "attention_mask",  "seq_lengths",  "position_ids"};
    for (int i = 0; i < CT_COUNT(lists); i++)
        unquote(object, lists[i]);
}

ct_status token_line_read(json_t *object, chat_sample *sample, token_list *lengths) {
    unquote_lists(object);
    bool labelled = has_field(object, "labels");
    CT_TRY(token_column_read(object, "input_ids", &sample->ids));
    CT_TRY(token_column_read(object, labelled ? "labels" : "input_ids", &sample->labels));
    if (sample->ids.count != sample->labels.count)
        return ct_fail(CT_INVALID,
                       "%" PRId64 " input_ids but %" PRId64
                       " labels; give one label for each, not shifted, and -100 for no loss",
                       sample->ids.count, sample->labels.count);
    /* TRL's masks stand in for labels, while LLaMA-Factory's weights apply on top of them. */
    if (!labelled) {
        CT_TRY(apply_mask(object, "completion_mask", sample));
        CT_TRY(apply_mask(object, "assistant_masks", sample));
    }
    CT_TRY(apply_mask(object, "loss_weights", sample));
    CT_TRY(apply_mask(object, "loss_mask", sample));
    report_unused_masks(object, sample);
    if (!has_field(object, "attention_mask"))
        return packing_read(object, sample, lengths);
    const json_t *attention = json_object_get(object, "attention_mask");
    CT_TRY(check_mask(attention, "attention_mask", sample));
    CT_TRY(packing_read(object, sample, lengths));
    return strip_padding(attention, sample);
}
