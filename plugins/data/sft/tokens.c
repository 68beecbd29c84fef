/* Lines that are tokenized already. */
#include "plugins/data/sft/lines.h"

#include <ctrain/data.h>
#include <inttypes.h>

static ct_status read_numbers(const json_t *object, const char *key, token_list *list) {
    const json_t *array = json_object_get(object, key);
    if (json_array_size(array) == 0)
        return ct_fail(CT_INVALID, "\"%s\" must be an array of at least one integer", key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        double value = json_number_value(item);
        if (!json_is_number(item) || value < INT32_MIN || value > INT32_MAX ||
            value != (int32_t)value)
            return ct_fail(CT_INVALID, "%s[%zu] is not a token number", key, i);
        token_list_add(list, (int32_t)value);
    }
    return CT_OK;
}

static bool has(const json_t *object, const char *key) {
    return json_object_get(object, key) && !json_is_null(json_object_get(object, key));
}

static bool is_set(const json_t *mask, int64_t index) {
    const json_t *item = json_array_get(mask, index);
    return json_is_true(item) || json_number_value(item) != 0;
}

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
    if (!has(object, key))
        return CT_OK;
    const json_t *mask = json_object_get(object, key);
    CT_TRY(check_mask(mask, key, sample));
    for (int64_t i = 0; i < sample->ids.count; i++) {
        double weight = json_number_value(json_array_get(mask, i));
        if (weight != 0 && weight != 1)
            sample->findings |= LINE_ODD_WEIGHT;
        if (!is_set(mask, i))
            sample->labels.ids[i] = CT_NO_TARGET;
    }
    return CT_OK;
}

/* Packing needs no padding, and it must not be trained on. */
static ct_status strip_padding(const json_t *mask, chat_sample *sample) {
    CT_TRY(check_mask(mask, "attention_mask", sample));
    int64_t kept = 0;
    for (int64_t i = 0; i < sample->ids.count; i++) {
        sample->ids.ids[kept] = sample->ids.ids[i];
        sample->labels.ids[kept] = sample->labels.ids[i];
        kept += is_set(mask, i);
    }
    sample->ids.count = sample->labels.count = kept;
    return kept ? CT_OK : ct_fail(CT_INVALID, "\"attention_mask\" leaves no token");
}

ct_status token_line_read(const json_t *object, chat_sample *sample) {
    bool labelled = has(object, "labels");
    CT_TRY(read_numbers(object, "input_ids", &sample->ids));
    CT_TRY(read_numbers(object, labelled ? "labels" : "input_ids", &sample->labels));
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
    return has(object, "attention_mask")
               ? strip_padding(json_object_get(object, "attention_mask"), sample)
               : CT_OK;
}
