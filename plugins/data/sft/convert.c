#include "plugins/data/sft/rules.h"
#include "plugins/data/sft/samples.h"

#include <inttypes.h>

typedef struct sample_worker {
    const sample_rules *rules;
    token_encoder *encoder;
    token_list ids, labels;
} sample_worker;

void *sample_worker_create(const sample_rules *rules) {
    sample_worker *worker = ct_allocate(1, sizeof *worker);
    worker->rules = rules;
    worker->encoder = rules->chat ? token_encoder_create(rules->tokenizer) : NULL;
    return worker;
}

void sample_worker_destroy(void *handle) {
    sample_worker *worker = handle;
    token_encoder_destroy(worker->encoder);
    free(worker->ids.ids);
    free(worker->labels.ids);
    free(worker);
}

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

/* Packing needs no padding, and it must not be trained on. */
static ct_status strip_padding(sample_worker *worker, const json_t *mask) {
    if (!mask || json_is_null(mask))
        return CT_OK;
    int64_t kept = 0;
    if ((int64_t)json_array_size(mask) != worker->ids.count)
        return ct_fail(CT_INVALID, "\"attention_mask\" must be as long as \"input_ids\"");
    for (int64_t i = 0; i < worker->ids.count; i++) {
        const json_t *item = json_array_get(mask, i);
        worker->ids.ids[kept] = worker->ids.ids[i];
        worker->labels.ids[kept] = worker->labels.ids[i];
        kept += json_is_true(item) || json_number_value(item) != 0;
    }
    worker->ids.count = worker->labels.count = kept;
    return kept ? CT_OK : ct_fail(CT_INVALID, "\"attention_mask\" leaves no token");
}

/* Without labels, every token is scored. */
static ct_status read_tokens(sample_worker *worker, const json_t *object) {
    const json_t *labels = json_object_get(object, "labels");
    CT_TRY(read_numbers(object, "input_ids", &worker->ids));
    CT_TRY(read_numbers(object, labels && !json_is_null(labels) ? "labels" : "input_ids",
                        &worker->labels));
    if (worker->ids.count != worker->labels.count)
        return ct_fail(CT_INVALID,
                       "%" PRId64 " input_ids but %" PRId64
                       " labels; give one label for each, not shifted, and -100 for no loss",
                       worker->ids.count, worker->labels.count);
    return strip_padding(worker, json_object_get(object, "attention_mask"));
}

static ct_status check_vocabulary(const sample_worker *worker) {
    int64_t vocabulary = worker->rules->vocabulary;
    for (int64_t i = 0; i < worker->ids.count; i++) {
        int32_t id = worker->ids.ids[i], label = worker->labels.ids[i];
        if (id < 0 || id >= vocabulary)
            return ct_fail(CT_INVALID,
                           "token %d at position %" PRId64
                           " is outside the model's vocabulary of %" PRId64
                           "; use the model's tokenizer",
                           id, i, vocabulary);
        if (label != CT_NO_TARGET && (label < 0 || label >= vocabulary))
            return ct_fail(CT_INVALID,
                           "labels[%" PRId64 "] = %d is neither in the model's vocabulary of "
                           "%" PRId64 " nor -100",
                           i, label, vocabulary);
    }
    return CT_OK;
}

/* OpenAI's format leaves a reply unscored with "weight": 0. */
static bool is_weightless(const json_t *message) {
    const json_t *weight = json_object_get(message, "weight");
    return json_is_false(weight) || (json_is_number(weight) && json_number_value(weight) == 0);
}

static ct_status read_chat(sample_worker *worker, json_t *messages, json_t *tools) {
    const sample_rules *rules = worker->rules;
    if (!rules->chat)
        return ct_fail(CT_INVALID, "%s", rules->no_chat);
    int64_t count = (int64_t)json_array_size(messages), scored = 0;
    CT_SCOPED ct_range *replies = ct_allocate(count, sizeof *replies);
    CT_TRY(chat_encode(rules->chat, worker->encoder, messages,
                       json_array_size(tools) > 0 ? tools : NULL, &worker->ids, replies));
    const int32_t *ids = worker->ids.ids;
    for (int64_t i = 0; i < worker->ids.count; i++)
        token_list_add(&worker->labels, rules->loss == LOSS_ALL ? ids[i] : CT_NO_TARGET);
    for (int64_t i = count - 1; i >= 0 && !(scored && rules->loss == LOSS_LAST_REPLY); i--) {
        if (replies[i].count == 0 || is_weightless(json_array_get(messages, i)))
            continue;
        memcpy(worker->labels.ids + replies[i].first, ids + replies[i].first,
               replies[i].count * sizeof *ids);
        scored++;
    }
    if (scored == 0)
        return ct_fail(CT_INVALID, "the chat has no assistant message to learn from; remove it");
    return CT_OK;
}

static ct_status refuse_fields(const sample_rules *rules, json_t *object) {
    CT_SCOPED char *keys = record_keys(object);
    if (rules->field)
        return ct_fail(CT_INVALID, "no field \"%s\" among %s", rules->field, keys);
    return ct_fail(CT_INVALID, "no \"messages\" or \"input_ids\" among the fields %s; %s", keys,
                   json_object_get(object, "text")
                       ? "train on plain text with [data] plugin = text"
                       : "write {\"messages\": [{\"role\": \"user\", \"content\": ...}, "
                         "{\"role\": \"assistant\", \"content\": ...}]}, or set [data] field");
}

static ct_status read_object(sample_worker *worker, json_t *object) {
    worker->ids.count = worker->labels.count = 0;
    if (!worker->rules->field && json_object_get(object, "input_ids")) {
        CT_TRY(read_tokens(worker, object));
        return check_vocabulary(worker);
    }
    json_t *messages;
    ct_status status = messages_read(object, worker->rules->field, &messages);
    CT_TRY(status == CT_NOT_FOUND ? refuse_fields(worker->rules, object) : status);
    /* LLaMA-Factory's files hold the tools as JSON within a string. */
    json_t *given = json_object_get(object, "tools");
    bool quoted = json_string_length(given) > 0;
    json_auto_t *tools =
        quoted ? json_loads(json_string_value(given), 0, NULL) : json_incref(given);
    if ((quoted || json_is_object(tools)) && !json_is_array(tools))
        return ct_fail(CT_INVALID, "\"tools\" must be an array, or a string that holds one");
    CT_TRY(read_chat(worker, messages, tools));
    return check_vocabulary(worker);
}

int32_t sample_scored(const sample_header *sample, int64_t length) {
    int32_t scored = 0;
    for (int64_t i = 1; i < length; i++)
        scored += sample_labels(sample)[i] != CT_NO_TARGET;
    return scored;
}

ct_status sample_convert(void *handle, const record *one, token_list *output) {
    sample_worker *worker = handle;
    json_t *object = NULL;
    ct_status status = record_parse(one, false, &object);
    if (status == CT_OK)
        status = read_object(worker, object);
    json_decref(object);
    if (status != CT_OK)
        return record_blame(one);
    int64_t start = output->count;
    token_list_append(output, (int32_t[HEADER_WORDS]){0}, HEADER_WORDS);
    token_list_append(output, worker->ids.ids, worker->ids.count);
    token_list_append(output, worker->labels.ids, worker->labels.count);
    sample_header *sample = (sample_header *)(output->ids + start);
    sample->length = (int32_t)worker->ids.count;
    sample->scored = sample_scored(sample, sample->length);
    return CT_OK;
}
