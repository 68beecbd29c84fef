/* A template may print a message more than once: in a summary, say, and in its turn. */
#include "lib/chat/internal.h"

/* A run of passages that all come from one message. */
typedef struct copy {
    int64_t first, end;
    bool starts_content; /* it has the first bytes that any copy has of the content */
} copy;

static copy copy_at(const transcript *self, int64_t first, int64_t *content_start) {
    copy found = {first, first};
    int64_t message = self->passages[first].field->message;
    for (; found.end < self->passage_count; found.end++) {
        const chat_passage *passage = &self->passages[found.end];
        if (passage->field->message != message)
            break;
        if (passage->field->kind == FIELD_CONTENT && passage->span.from.first <= *content_start) {
            found.starts_content = true;
            *content_start = passage->span.from.first;
        }
    }
    return found;
}

static bool stop_precedes(const transcript *self, int64_t passage) {
    ct_range before = transcript_gap(self, passage - 1, passage).bytes;
    return transcript_find_stop(self, before.first, range_end(before)).count > 0;
}

/* A reply's turn ends with a stop token. Less surely, it starts after the message before it, and
 * after that one's stop token. */
static int likeness_to_turn(const transcript *self, copy one) {
    bool in_order = one.first > 0 && self->passages[one.first - 1].field->message ==
                                         self->passages[one.first].field->message - 1;
    return 3 * stop_precedes(self, one.end) + in_order + stop_precedes(self, one.first);
}

typedef struct turn {
    copy best;
    int64_t content_start;
    bool moved; /* to a later copy than the first */
} turn;

static turn *find_turns(const transcript *self) {
    int64_t count = (int64_t)json_array_size(self->input.messages);
    turn *turns = ct_allocate(count + 1, sizeof *turns);
    for (int64_t i = 0; i < count; i++)
        turns[i].content_start = INT64_MAX;
    for (int64_t next = 0; next < self->passage_count;) {
        int64_t message = self->passages[next].field->message;
        if (message < 0 || !chat_has_role(transcript_message(self, message), "assistant")) {
            next++;
            continue;
        }
        turn *own = &turns[message];
        copy one = copy_at(self, next, &own->content_start);
        next = one.end;
        if (!one.starts_content)
            continue;
        bool first = own->best.end == 0;
        if (first || likeness_to_turn(self, one) > likeness_to_turn(self, own->best)) {
            own->best = one;
            own->moved = !first;
        }
    }
    return turns;
}

/* Of a reply, the copy in its turn counts. Of anything else, the first does. */
void mark_repeats(transcript *self) {
    CT_SCOPED turn *turns = find_turns(self);
    for (int64_t i = 0; i < self->passage_count; i++) {
        chat_passage *passage = &self->passages[i];
        chat_field *field = &self->fields[passage->span.source];
        const turn *own = field->message >= 0 ? &turns[field->message] : NULL;
        bool early = own && own->moved && i < own->best.first;
        passage->repeat = early || range_end(passage->span.from) <= field->printed;
        if (!passage->repeat)
            field->printed = range_end(passage->span.from);
    }
}
