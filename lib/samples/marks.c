/* The marks by which a data set says what to score in a chat: OpenAI's, Axolotl's, LLaMA-Factory's
 * and InstructLab's. */
#include "lib/common/utf8.h"
#include "lib/samples/lines.h"

/* False if the value is no mark. Spreadsheets write truth values as text. */
static bool weight_of(const json_t *mark, double *weight) {
    static const char *const words[][2] = {{"false", "true"}, {"no", "yes"}, {"0", "1"}};
    *weight = json_is_true(mark) ? 1 : json_number_value(mark);
    for (int i = 0; json_is_string(mark) && i < CT_COUNT(words); i++) {
        for (int value = 0; value < 2; value++) {
            if (strcasecmp(json_string_value(mark), words[i][value]) == 0) {
                *weight = value;
                return true;
            }
        }
    }
    return json_is_boolean(mark) || json_is_number(mark);
}

static bool says_no(const json_t *object, const char *key) {
    double weight;
    return weight_of(json_object_get(object, key), &weight) && weight == 0;
}

ct_status mark_read(const json_t *object, const char *key, bool *scored, chat_sample *sample) {
    double weight;
    if (!has_field(object, key))
        return CT_OK;
    if (!weight_of(json_object_get(object, key), &weight))
        return ct_fail(CT_INVALID, "needs true, false, 0 or 1 as its \"%s\"", key);
    if (weight != 0 && weight != 1)
        sample->findings |= LINE_ODD_WEIGHT;
    *scored = weight != 0;
    return CT_OK;
}

ct_status marks_read(const json_t *object, bool *scored, bool *given, chat_sample *sample) {
    static const char *const keys[] = {"loss_weight", "training", "train"};
    for (int i = 0; i < CT_COUNT(keys); i++) {
        CT_TRY(mark_read(object, keys[i], scored, sample));
        *given |= has_field(object, keys[i]);
    }
    return CT_OK;
}

void mark_skip(chat_line *line, const json_t *string, int64_t start, int64_t end) {
    if (end > start)
        CT_APPEND(line->scoring.skipped, line->scoring.skipped_count,
                  (chat_excerpt){string, {start, end - start}});
}

/* A spreadsheet's empty row. */
static bool is_blank_row(json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (!json_is_string(value) || has_substance(value))
            return false;
    }
    return json_object_size(object) > 0;
}

/* KTO's files hold bad examples too. Beside a completion, the label may come from a CSV file. */
static bool is_bad_example(const json_t *object) {
    const json_t *label = json_object_get(object, "label");
    bool spelled = json_is_string(label) && strcasecmp(json_string_value(label), "false") == 0;
    return json_is_false(label) || (spelled && has_field(object, "completion")) ||
           says_no(object, "kto_tag");
}

bool line_is_dropped(json_t *object, chat_sample *sample) {
    static const char *const weights[] = {"weight", "loss_weight", "sample_weight"};
    /* A label of 0 may be a class, and "train": false may name a split. */
    static const char *const unclear[] = {"label", "train", "training"};
    if (is_blank_row(object) || is_bad_example(object)) {
        sample->findings = is_bad_example(object) ? LINE_REJECTED : LINE_EMPTY;
        return true;
    }
    for (int i = 0; i < CT_COUNT(weights); i++) {
        double weight;
        if (!weight_of(json_object_get(object, weights[i]), &weight) || weight == 1)
            continue;
        sample->findings = weight == 0 ? LINE_WEIGHTLESS : LINE_ODD_WEIGHT;
        if (weight == 0)
            return true;
    }
    for (int i = 0; i < CT_COUNT(unclear); i++)
        if (says_no(object, unclear[i]))
            chat_sample_report(sample, LINE_UNCLEAR_MARK, unclear[i]);
    return false;
}

/* One of Axolotl's details: a range of characters, both ends included. */
static bool read_detail(const json_t *detail, ct_range *characters, bool *train) {
    const json_t *first = json_object_get(detail, "begin_offset");
    const json_t *last = json_object_get(detail, "end_offset");
    double weight;
    if (!is_int32(first) || !is_int32(last) ||
        !weight_of(json_object_get(detail, "train"), &weight))
        return false;
    characters->first = (int64_t)json_number_value(first);
    characters->count = (int64_t)json_number_value(last) + 1 - characters->first;
    *train = weight != 0;
    return true;
}

/* `steps` says, for each character, how many more scored ranges hold it than the one before. */
static void skip_uncovered(chat_line *line, const json_t *string, const int64_t *steps) {
    const char *text = json_string_value(string);
    int64_t length = (int64_t)json_string_length(string), covering = 0, done = 0;
    for (int64_t at = 0; at < length; at += utf8_width(text[at])) {
        covering += *steps++;
        if (covering > 0) {
            mark_skip(line, string, done, at);
            done = at + utf8_width(text[at]);
        }
    }
    mark_skip(line, string, done, length);
}

/* As in Axolotl, a character is scored if any detail says so. */
static bool read_details(chat_line *line, const json_t *details, const json_t *string) {
    int64_t length = 0;
    for (size_t i = 0; i < json_string_length(string); i++)
        length += !utf8_continues(json_string_value(string)[i]);
    CT_SCOPED int64_t *steps = ct_allocate(length + 1, sizeof *steps);
    for (size_t i = 0; i < json_array_size(details); i++) {
        ct_range given;
        bool train;
        if (!read_detail(json_array_get(details, i), &given, &train))
            return false;
        /* An end that is one too far is common, and harmless. */
        if (given.first < 0 || given.count < 0 || given.first + given.count > length + 1 ||
            (given.count > 0 && given.first >= length))
            line->sample->findings |= LINE_STRAY_OFFSETS;
        ct_range within = ct_range_overlap(given, (ct_range){0, length});
        if (train && within.count > 0) {
            steps[within.first]++;
            steps[within.first + within.count]--;
        }
    }
    if (json_array_size(details) > 0)
        skip_uncovered(line, string, steps);
    return json_is_array(details);
}

static const json_t *reasoning_of(const json_t *message) {
    const json_t *reasoning = NULL;
    for (int i = 0; !reasoning && i < CHAT_REASONING_KEYS; i++)
        reasoning = json_object_get(message, chat_reasoning_keys[i]);
    return reasoning;
}

static ct_status apply_details(chat_line *line, json_t *message, const char *key,
                               const json_t *string, verdict *marks) {
    unquote(message, key);
    const json_t *details = json_object_get(message, key);
    if (!details)
        return CT_OK;
    if (!read_details(line, details, string))
        return ct_fail(CT_INVALID,
                       "needs a list of {\"begin_offset\": 0, \"end_offset\": 4, \"train\": true} "
                       "as its \"%s\"",
                       key);
    /* Details take the place of the role, so an empty list scores nothing. */
    marks->wanted |= json_array_size(details) > 0;
    marks->scored &= marks->decided;
    return CT_OK;
}

/* Other trainers' marks, whose meaning varies. One matters if it seems to disagree with ours. */
static void report_unclear_marks(const json_t *message, bool scored, chat_sample *sample) {
    static const struct {
        const char *key;
        bool means_scored; /* when it is true */
    } unclear[] = {{"mask", false},     {"masked", false},        {"unmask", true},
                   {"loss_mask", true}, {"step_loss_mask", true}, {"loss", true},
                   {"trainable", true}};
    for (int i = 0; i < CT_COUNT(unclear); i++) {
        double weight;
        if (weight_of(json_object_get(message, unclear[i].key), &weight) &&
            ((weight != 0) == unclear[i].means_scored) != scored)
            chat_sample_report(sample, LINE_UNCLEAR_MARK, unclear[i].key);
    }
}

ct_status verdict_begin(const chat_line *line, const json_t *message, bool unmask, verdict *marks) {
    bool reply = chat_has_role(message, "assistant");
    *marks = (verdict){.scored = reply || (unmask && !chat_has_role(message, "system"))};
    CT_TRY(marks_read(message, &marks->scored, &marks->decided, line->sample));
    /* In OpenAI's format only replies have a weight, so a 1 on any other message says nothing. */
    bool weighty = true;
    CT_TRY(mark_read(message, "weight", &weighty, line->sample));
    if (!weighty)
        *marks = (verdict){.scored = false, .decided = true};
    return CT_OK;
}

ct_status verdict_finish(chat_line *line, json_t *message, verdict marks, bool *scored) {
    const json_t *content = json_object_get(message, "content");
    CT_TRY(apply_details(line, message, "train_detail", content, &marks));
    CT_TRY(apply_details(line, message, "training_detail", content, &marks));
    CT_TRY(
        apply_details(line, message, "reasoning_training_detail", reasoning_of(message), &marks));
    *scored = marks.scored || (marks.wanted && !marks.decided);
    report_unclear_marks(message, *scored, line->sample);
    return CT_OK;
}
