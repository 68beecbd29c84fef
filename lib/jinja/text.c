/* Building strings, so that each remembers which of its bytes came from a traced value. */
#include "lib/jinja/run.h"

/* The table is open-addressed, and never more than half full. */
static value_note *slot_of(const rendering *run, const json_t *value) {
    uint64_t at = (uintptr_t)value * 0x9E3779B97F4A7C15U >> 32;
    for (;; at++) {
        value_note *slot = &run->notes[at & (run->note_capacity - 1)];
        if (!slot->value || slot->value == value)
            return slot;
    }
}

static void grow_notes(rendering *run) {
    CT_SCOPED value_note *old = run->notes;
    int64_t old_capacity = run->note_capacity;
    run->note_capacity = ct_max(64, 2 * old_capacity);
    run->notes = ct_allocate(run->note_capacity, sizeof *run->notes);
    for (int64_t i = 0; i < old_capacity; i++)
        if (old[i].value)
            *slot_of(run, old[i].value) = old[i];
}

value_note note_of(const rendering *run, const json_t *value) {
    return run->notes ? *slot_of(run, value) : (value_note){0};
}

value_note *note_for(rendering *run, const json_t *value) {
    if (2 * (run->note_count + 1) > run->note_capacity)
        grow_notes(run);
    value_note *slot = slot_of(run, value);
    if (!slot->value) {
        slot->value = value;
        run->note_count++;
        run_spend(run, 6 * sizeof *slot);
    }
    return slot;
}

void notes_free(rendering *run) {
    for (int64_t i = 0; i < run->note_capacity; i++)
        free(run->notes[i].spans);
    free(run->notes);
}

void trace_sources(rendering *run, const json_t *sources) {
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const json_t *value = json_array_get(sources, i);
        value_note *note = note_for(run, value);
        ct_range all = {0, json_is_string(value) ? string_length(value) : 1};
        CT_APPEND(note->spans, note->span_count, (jinja_span){(int64_t)i, all, all});
    }
}

static bool is_copy(const jinja_span *span) { return span->from.count == span->bytes.count; }

static bool continues(const jinja_span *span, const jinja_span *last) {
    return span->source == last->source && is_copy(span) && is_copy(last) &&
           span->from.first == last->from.first + last->from.count &&
           span->bytes.first == last->bytes.first + last->bytes.count;
}

void builder_mark(rendering *run, string_builder *builder, jinja_span span) {
    if (span.bytes.count == 0 || !run_spend(run, 4 * sizeof span))
        return;
    jinja_span *last = builder->span_count > 0 ? &builder->spans[builder->span_count - 1] : NULL;
    if (last && continues(&span, last)) {
        last->from.count += span.from.count;
        last->bytes.count += span.bytes.count;
    } else {
        CT_APPEND(builder->spans, builder->span_count, span);
    }
}

void builder_add_part(rendering *run, string_builder *builder, const json_t *string,
                      ct_range part) {
    value_note note = note_of(run, string);
    if (!json_is_string(string) || !run_spend(run, part.count + note.span_count))
        return;
    for (int64_t i = 0; i < note.span_count; i++) {
        jinja_span span = note.spans[i];
        ct_range kept = ct_range_overlap(span.bytes, part);
        if (is_copy(&span))
            span.from = (ct_range){span.from.first + kept.first - span.bytes.first, kept.count};
        span.bytes = (ct_range){builder->text.length + kept.first - part.first, kept.count};
        builder_mark(run, builder, span);
    }
    text_append(&builder->text, json_string_value(string) + part.first, part.count);
}

void builder_add(rendering *run, string_builder *builder, const json_t *string) {
    builder_add_part(run, builder, string, (ct_range){0, string_length(string)});
}

void builder_credit(rendering *run, string_builder *builder, const json_t *value, int64_t start) {
    value_note note = note_of(run, value);
    ct_range written = {start, builder->text.length - start};
    for (int64_t i = 0; i < note.span_count; i++) {
        jinja_span span = note.spans[i];
        if (written.count == string_length(value))
            span.bytes.first += start;
        else
            span.bytes = written;
        builder_mark(run, builder, span);
    }
}

json_t *builder_finish(rendering *run, string_builder *builder) {
    json_t *made =
        make_string(run, builder->text.bytes ? builder->text.bytes : "", builder->text.length);
    free(builder->text.bytes);
    if (builder->span_count > 0) {
        value_note *note = note_for(run, made);
        note->spans = builder->spans;
        note->span_count = builder->span_count;
    }
    return made;
}

json_t *make_part(rendering *run, const json_t *string, int64_t start, int64_t end) {
    string_builder part = {0};
    builder_add_part(run, &part, string, (ct_range){start, end - start});
    return builder_finish(run, &part);
}

json_t *make_safe(rendering *run, const json_t *string) {
    json_t *copy = make_part(run, string, 0, string_length(string));
    note_for(run, copy)->safe = true;
    return copy;
}

json_t *make_escaped(rendering *run, json_t *string) {
    static const char marks[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (note_of(run, string).safe)
        return string;
    string_builder escaped = {0};
    const char *text = json_string_value(string);
    for (int64_t at = 0; at < string_length(string) && run_spend(run, 8); at++) {
        const char *mark = memchr(marks, text[at], CT_COUNT(entities));
        if (mark)
            text_add(&escaped.text, entities[mark - marks]);
        else
            text_append(&escaped.text, text + at, 1);
    }
    builder_credit(run, &escaped, string, 0);
    return make_safe(run, builder_finish(run, &escaped));
}
