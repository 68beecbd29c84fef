/* A template says what a chat looks like, but seldom which part is a reply. The transcript tells
 * where each message's own words are; between them lies the template's text. A reply starts where
 * the prompt for it would end, and ends with the first stop token after its words.
 *
 * A prompt is not always a prefix of the whole chat, as templates treat the last turn differently.
 * So the two are compared only from the words that come last before the reply. */
#include "lib/chat/internal.h"

#include <inttypes.h>

typedef struct finder {
    const transcript *whole;
    int64_t last_question; /* the last message that is the user's */
    json_t *trials;
} finder;

/* How far the gap's text goes as a trial does. The length is -1 if the trial fails. */
static agreement try_on(finder *self, int64_t count, trial_ending end, gap where) {
    const char *trial = trial_text(self->whole, self->trials, count, end, where);
    return trial ? trial_compare(trial, self->whole->text.bytes + where.bytes.first)
                 : (agreement){-1};
}

/* How much of the gap precedes the reply. Where the prompt does not fit, or there is none, the
 * header is what precedes a plain reply. */
static agreement find_header(finder *self, int64_t reply, gap before) {
    agreement prompt = self->whole->chat->has_prompt ? try_on(self, reply, ENDS_IN_PROMPT, before)
                                                     : (agreement){-1};
    if (prompt.complete)
        return prompt;
    trial_ending end =
        reply < self->last_question ? ENDS_BEFORE_EARLIER_REPLY : ENDS_BEFORE_LAST_REPLY;
    agreement header = try_on(self, reply, end, before);
    return (agreement){ct_max(prompt.length, header.length), header.complete};
}

/* Some templates end every chat with a header or an instruction, which is no part of its last
 * reply. Others close the last turn there, with what they also print before a further question. */
static bool footer_is_foreign(finder *self, int64_t reply, gap after) {
    const transcript *whole = self->whole;
    if (is_blank(whole->text.bytes + whole->footer, whole->text.length - whole->footer))
        return false;
    const char *closing = trial_text(whole, self->trials, reply + 1, ENDS_THERE, after);
    const char *going_on = trial_text(whole, self->trials, reply + 1, ENDS_BEFORE_QUESTION, after);
    return closing && going_on && !trial_compare(closing, going_on).complete;
}

/* With no stop token of its own, a reply ends where a chat that ends with it would. */
static int64_t find_end(finder *self, int64_t reply, int64_t start, gap after) {
    const transcript *whole = self->whole;
    const char *text = whole->text.bytes;
    ct_range stop =
        transcript_find_stop(whole, ct_max(start, after.bytes.first), range_end(after.bytes));
    bool deep_in_footer =
        stop.first > whole->footer && !is_blank(text + whole->footer, stop.first - whole->footer);
    if (stop.count > 0 && !deep_in_footer)
        return range_end(stop);
    bool foreign = footer_is_foreign(self, reply, after);
    if (stop.count > 0 && !foreign)
        return range_end(stop);
    agreement closing = try_on(self, reply + 1, foreign ? ENDS_BEFORE_FOOTER : ENDS_THERE, after);
    int64_t length = ct_min(ct_max(0, closing.length), after.bytes.count);
    return jinja_trimmed_length(text, after.bytes.first + length);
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
        if (whole->fields[i].message >= 0 && whole->fields[i].kind != FIELD_OTHER &&
            transcript_has_text(whole, i))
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
    gap before = transcript_gap(whole, own.first - 1, own.first);
    agreement header = find_header(self, reply, before);
    int64_t start = before.bytes.first + header.length;
    /* If other messages share the gap, a stop token after an unsure start may end one of them. */
    bool empty = own.first == own.end;
    bool unsure = !header.complete && before.messages > (empty ? 1 : 0) && header.length >= 0 &&
                  transcript_find_stop(whole, start, range_end(before.bytes)).count > 0;
    if (unsure && empty)
        return CT_OK; /* it has no words to lose */
    if (unsure || header.length < 0)
        return ct_fail(CT_INVALID,
                       "cannot tell where the chat template of %s puts message %" PRId64
                       "; %sset [data] chat_template, or give role markers",
                       whole->chat->origin, reply + 1,
                       unsure ? "remove the empty messages around it, " : "");
    if (empty)
        add_part(found, reply, start, find_end(self, reply, start, before));
    for (int64_t next = own.first; next < own.end;) {
        int64_t last = next;
        for (; next < whole->passage_count && belongs_to(&passages[next], reply); next++)
            last = is_written(&passages[next], reply) ? next : last;
        add_part(found, reply, start,
                 find_end(self, reply, start, transcript_gap(whole, last, next)));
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
