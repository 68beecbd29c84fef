/* A template says what a chat looks like, but seldom which part is a reply. The transcript tells
 * where each message's own words are; between them lies the template's text. A reply starts where
 * the prompt for it would end, and ends with the first stop token after its words.
 *
 * A prompt is not always a prefix of the whole chat, as templates treat the last turn differently.
 * So the two are compared only from the words that come last before the reply. */
#include "lib/chat/internal.h"

#include <ctype.h>
#include <inttypes.h>

#define SAMPLE_REPLY "Sample reply"

/* What follows the first few messages in a trial of the template. */
typedef enum ending {
    ENDS_THERE,
    ENDS_IN_PROMPT,
    ENDS_BEFORE_LAST_REPLY,    /* a sample reply follows, and the text is cut before its words */
    ENDS_BEFORE_EARLIER_REPLY, /* the same, with a further exchange after that reply */
} ending;

/* The template's text between two passages, or an end of the chat. */
typedef struct gap {
    const jinja_span *after; /* NULL at the chat's start */
    ct_range bytes;
} gap;

typedef struct finder {
    const transcript *whole;
    int64_t last_question; /* the last message that is the user's */
    json_t *trials;        /* by ending and gap: a long chat repeats the same few */
} finder;

static gap gap_between(const transcript *whole, int64_t before, int64_t next) {
    const jinja_span *after = before >= 0 ? &whole->passages[before].span : NULL;
    int64_t start = before >= 0 ? range_end(after->bytes) : 0;
    int64_t end =
        next < whole->passage_count ? whole->passages[next].span.bytes.first : whole->text.length;
    return (gap){after, {start, ct_max(0, end - start)}};
}

static void add_sample(json_t *messages, const char *role, const char *content) {
    json_array_append_new(messages, json_pack("{ssss}", "role", role, "content", content));
}

static json_t *trial_messages(const transcript *whole, int64_t count, ending end) {
    json_t *messages = json_array();
    for (int64_t i = 0; i < count; i++)
        json_array_append(messages, transcript_message(whole, i));
    if (end == ENDS_BEFORE_LAST_REPLY || end == ENDS_BEFORE_EARLIER_REPLY)
        add_sample(messages, "assistant", SAMPLE_REPLY);
    if (end == ENDS_BEFORE_EARLIER_REPLY) {
        add_sample(messages, "user", "Sample question");
        add_sample(messages, "assistant", "Sample answer");
    }
    return messages;
}

/* What the first `count` messages print after the passage `after`; null if they never print it. */
static json_t *run_trial(const transcript *whole, int64_t count, ending end,
                         const jinja_span *after) {
    json_auto_t *messages = trial_messages(whole, count, end);
    chat_input input = whole->input;
    input.messages = messages;
    jinja_trace trace = {whole->values};
    text_buffer text = {0};
    ct_status status = chat_print(whole->chat, &input, end == ENDS_IN_PROMPT, &trace, &text);
    CT_SCOPED char *printed = text.bytes;
    CT_SCOPED jinja_span *spans = trace.spans;
    const char *start = after ? NULL : printed;
    for (int64_t i = 0; after && i < trace.count; i++)
        if (spans[i].source == after->source)
            start = printed + range_end(spans[i].bytes);
    if (status != CT_OK || !start)
        return json_null();
    bool sampled = (int64_t)json_array_size(messages) > count;
    const char *stop = sampled ? strstr(start, SAMPLE_REPLY) : printed + text.length;
    return stop ? json_stringn_nocheck(start, stop - start) : json_null();
}

/* The same for a gap, or NULL. */
static const char *trial_text(finder *self, int64_t count, ending end, gap where) {
    const transcript *whole = self->whole;
    CT_SCOPED char *key =
        ct_format("%d %.*s", end, (int)where.bytes.count, whole->text.bytes + where.bytes.first);
    if (!json_object_get(self->trials, key))
        json_object_set_new_nocheck(self->trials, key, run_trial(whole, count, end, where.after));
    return json_string_value(json_object_get(self->trials, key));
}

typedef struct agreement {
    int64_t length; /* of the text */
    bool complete;
} agreement;

/* How far `text` goes as `trial` does, white space aside. A prompt may go further than a turn's
 * header, into an empty <think> block for example. Then what they share counts, as far as a marker
 * or a line ends. */
static agreement compare(const char *trial, const char *text) {
    int64_t at = 0, marked = 0;
    while (*trial) {
        if (*trial == text[at]) {
            at++;
            if (strchr("\n>]:", *trial++))
                marked = at;
        } else if (isspace((uint8_t)*trial)) {
            trial++;
        } else if (isspace((uint8_t)text[at])) {
            at++;
        } else {
            return (agreement){marked, false};
        }
    }
    return (agreement){at, true};
}

/* Where the prompt does not fit, or there is none, the header is what precedes a plain reply. The
 * result is -1 if neither can be had. */
static int64_t find_start(finder *self, int64_t reply, gap before) {
    const char *text = self->whole->text.bytes + before.bytes.first;
    const char *prompt =
        self->whole->chat->has_prompt ? trial_text(self, reply, ENDS_IN_PROMPT, before) : NULL;
    agreement shared = prompt ? compare(prompt, text) : (agreement){-1};
    if (!shared.complete) {
        ending end =
            reply < self->last_question ? ENDS_BEFORE_EARLIER_REPLY : ENDS_BEFORE_LAST_REPLY;
        const char *header = trial_text(self, reply, end, before);
        if (header)
            shared.length = ct_max(shared.length, compare(header, text).length);
    }
    return shared.length < 0 ? -1 : before.bytes.first + shared.length;
}

/* The end of the first stop token between two offsets, or -1. */
static int64_t find_stop(const transcript *whole, int64_t start, int64_t end) {
    const char *text = whole->text.bytes;
    int64_t stopped = -1;
    for (size_t i = 0; i < json_array_size(whole->chat->stops) && start < end; i++) {
        const json_t *stop = json_array_get(whole->chat->stops, i);
        const char *found =
            memmem(text + start, end - start, json_string_value(stop), json_string_length(stop));
        if (found)
            stopped = end = found - text + (int64_t)json_string_length(stop);
    }
    return stopped;
}

/* With no stop token, a reply ends where a chat that ends with it would. */
static int64_t find_end(finder *self, int64_t reply, int64_t start, gap after) {
    int64_t stopped =
        find_stop(self->whole, ct_max(start, after.bytes.first), range_end(after.bytes));
    if (stopped >= 0)
        return stopped;
    const char *text = self->whole->text.bytes;
    const char *closing = trial_text(self, reply + 1, ENDS_THERE, after);
    int64_t length = closing ? compare(closing, text + after.bytes.first).length : 0;
    return jinja_trimmed_length(text, after.bytes.first + ct_min(length, after.bytes.count));
}

static bool belongs_to(const chat_passage *passage, int64_t reply) {
    return passage->field->message == reply && passage->field->kind != FIELD_RESULT;
}

/* The passages that the model writes. A call's name that is printed again labels its result. */
static bool is_written(const chat_passage *passage, int64_t reply) {
    return belongs_to(passage, reply) && !passage->repeat;
}

/* Where a message's passages lie, and whether it has any words to print. */
typedef struct extent {
    int64_t first, end;
    bool has_text;
} extent;

static bool is_left_out(extent own) { return own.has_text && own.first == own.end; }

static extent *measure_messages(const transcript *whole, int64_t count) {
    extent *extents = ct_allocate(count + 1, sizeof *extents);
    for (int64_t i = 0; i <= count; i++)
        extents[i].first = whole->passage_count;
    for (int64_t i = 0; i < whole->passage_count; i++) {
        int64_t message = whole->passages[i].field->message;
        if (message >= 0 && is_written(&whole->passages[i], message)) {
            extents[message].first = ct_min(extents[message].first, i);
            extents[message].end = i + 1;
        }
    }
    /* A message with no passage lies just before the next one. */
    for (int64_t i = count - 1; i >= 0; i--)
        if (extents[i].end == 0)
            extents[i].first = extents[i].end = extents[i + 1].first;
    for (int64_t i = 0; i < whole->field_count; i++)
        if (whole->fields[i].message >= 0 && transcript_has_text(whole, i))
            extents[whole->fields[i].message].has_text = true;
    return extents;
}

static void add_part(reply_parts *found, int64_t reply, int64_t start, int64_t end) {
    if (end > start)
        CT_APPEND(found->parts, found->count, (reply_part){reply, {start, end - start}});
}

static ct_status find_reply(finder *self, int64_t reply, extent own, reply_parts *found) {
    const transcript *whole = self->whole;
    const chat_passage *passages = whole->passages;
    gap before = gap_between(whole, own.first - 1, own.first);
    int64_t start = find_start(self, reply, before);
    if (start < 0)
        return ct_fail(CT_INVALID,
                       "cannot tell where the chat template of %s puts message %" PRId64
                       "; set [data] chat_template, or give role markers",
                       whole->chat->origin, reply + 1);
    if (own.first == own.end)
        add_part(found, reply, start, find_end(self, reply, start, before));
    for (int64_t next = own.first; next < own.end;) {
        int64_t last = next;
        for (; next < whole->passage_count && belongs_to(&passages[next], reply); next++)
            last = is_written(&passages[next], reply) ? next : last;
        add_part(found, reply, start, find_end(self, reply, start, gap_between(whole, last, next)));
        while (next < own.end && !is_written(&passages[next], reply))
            next++;
        if (next < own.end)
            start = passages[next].span.bytes.first;
    }
    return CT_OK;
}

/* Whether a block has words of a message after `reply`, or comes after such words. */
static bool lies_past(const transcript *whole, const extent *extents, int64_t reply,
                      ct_range block) {
    int64_t next = extents[reply + 1].first;
    return next < whole->passage_count &&
           whole->passages[next].span.bytes.first < range_end(block) &&
           (extents[reply].first == extents[reply].end ||
            range_end(whole->passages[extents[reply].end - 1].span.bytes) <= block.first);
}

/* Gives each generation block to the reply that it lies in or before. */
static void assign_blocks(const transcript *whole, const extent *extents, int64_t count,
                          reply_parts *found) {
    int64_t reply = 0;
    for (int64_t i = 0; i < whole->generated_count; i++) {
        ct_range block = whole->generated[i];
        while (reply < count && (!chat_has_role(transcript_message(whole, reply), "assistant") ||
                                 lies_past(whole, extents, reply, block)))
            reply++;
        if (reply < count && !is_left_out(extents[reply]))
            add_part(found, reply, block.first, range_end(block));
    }
}

ct_status find_replies(const transcript *whole, reply_parts *found) {
    int64_t count = (int64_t)json_array_size(whole->input.messages);
    CT_SCOPED extent *extents = measure_messages(whole, count);
    if (whole->generated_count > 0) {
        assign_blocks(whole, extents, count, found);
        return CT_OK;
    }
    json_auto_t *trials = json_object();
    finder self = {.whole = whole, .last_question = -1, .trials = trials};
    for (int64_t i = 0; i < count; i++)
        if (chat_has_role(transcript_message(whole, i), "user"))
            self.last_question = i;
    for (int64_t i = 0; i < count; i++) {
        if (chat_has_role(transcript_message(whole, i), "assistant") && !is_left_out(extents[i]))
            CT_TRY(find_reply(&self, i, extents[i], found));
    }
    return CT_OK;
}
