#include "cli/commands/questions.h"

#include "lib/ingest/records.h"
#include "lib/tokenizer/tokenizer.h"

#include <ctype.h>

/* ---- Reading ---- */

static ct_status check_choices(const json_t *choices) {
    if (json_array_size(choices) < 2)
        return ct_fail(CT_INVALID, "\"choices\" must be a list of two or more texts");
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (!json_string_length(json_array_get(choices, i)))
            return ct_fail(CT_INVALID, "choice %zu is empty, or is not a text", i);
    return CT_OK;
}

static ct_status take_question(json_t *object, question *taken) {
    json_t *context = json_object_get(object, "context");
    json_t *choices = json_object_get(object, "choices");
    const json_t *answer = json_object_get(object, "answer");
    if (!context || !choices || !answer) {
        CT_SCOPED char *keys = record_keys(object);
        return ct_fail(CT_INVALID,
                       "a question needs \"context\", \"choices\" and \"answer\", and this "
                       "one has %s",
                       keys);
    }
    if (!json_is_string(context))
        return ct_fail(CT_INVALID, "\"context\" must be a text, which may be empty");
    CT_TRY(check_choices(choices));
    double index = json_number_value(answer);
    if (!json_is_number(answer) || index < 0 || index >= (double)json_array_size(choices) ||
        index != (int32_t)index)
        return ct_fail(CT_INVALID, "\"answer\" must be the right choice's number, from 0 to %zu",
                       json_array_size(choices) - 1);
    *taken = (question){NULL, json_incref(context), json_incref(choices), (int32_t)index};
    return CT_OK;
}

static ct_status add_questions(record_reader *reader, questions *read) {
    for (;;) {
        record one;
        CT_TRY(record_reader_next(reader, &one));
        if (!one.text)
            return CT_OK;
        json_auto_t *object = NULL;
        question taken = {0};
        if (record_parse(&one, false, &object) != CT_OK || take_question(object, &taken) != CT_OK)
            return record_blame(&one);
        taken.place = ct_format("%s:%lld", one.file, (long long)one.line);
        CT_APPEND(read->all, read->count, taken);
    }
}

static ct_status add_file(const found_file *file, questions *read) {
    record_reader reader = {0};
    ct_status status = record_reader_open(file, RECORDS_JSON, &reader);
    if (status == CT_OK)
        status = reader.format == RECORDS_NONE ? record_reader_refuse(&reader, file)
                                               : add_questions(&reader, read);
    input_close(reader.source);
    return status;
}

static bool runs_together(const question *q) {
    size_t length = json_string_length(q->context);
    unsigned char last = length ? json_string_value(q->context)[length - 1] : ' ';
    unsigned char first = json_string_value(json_array_get(q->choices, q->answer))[0];
    return last < 128 && !isspace(last) && first < 128 && isalnum(first);
}

static void warn_of_missing_spaces(const questions *read) {
    const question *example = NULL;
    int64_t count = 0;
    for (const question *q = read->all; q < read->all + read->count; q++) {
        if (!runs_together(q))
            continue;
        if (!example)
            example = q;
        count++;
    }
    if (example)
        ct_warn(
            "in %lld of %lld questions, such as %s, no space parts the context from the answer, "
            "and none is added; start each choice with one if it is a new word",
            (long long)count, (long long)read->count, example->place);
}

ct_status questions_read(const char *url, questions *read) {
    file_list files = {0};
    ct_status status = file_list_add(&files, url);
    for (int64_t i = 0; i < files.count && status == CT_OK; i++)
        status = add_file(&files.files[i], read);
    file_list_free(&files);
    CT_TRY(status);
    if (!read->count)
        return ct_fail(CT_INVALID, "%s has no questions", url);
    warn_of_missing_spaces(read);
    return CT_OK;
}

void questions_free(questions *read) {
    for (int64_t i = 0; i < read->count; i++) {
        free(read->all[i].place);
        json_decref(read->all[i].context);
        json_decref(read->all[i].choices);
    }
    free(read->all);
}

/* ---- Tokens ---- */

typedef struct encoding {
    text_tokenizer *tokenizer;
    int64_t sequence;
    token_list *encoded;
    int64_t shortened; /* choices that lost the start of their context */
} encoding;

/* Spaces at the context's end belong to the next word's token, and so to the choice. */
static ct_status encode_context(const encoding *e, const question *q, token_list *tokens) {
    const char *text = json_string_value(q->context);
    int64_t length = (int64_t)json_string_length(q->context);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    return tokenizer_encode(e->tokenizer, text, length, ENCODE_PREFIX, tokens);
}

static ct_status encode_whole(const encoding *e, const question *q, const json_t *choice,
                              token_list *tokens) {
    text_buffer text = {0};
    text_append(&text, json_string_value(q->context), (int64_t)json_string_length(q->context));
    text_append(&text, json_string_value(choice), (int64_t)json_string_length(choice));
    CT_SCOPED char *bytes = text.bytes;
    return tokenizer_encode(e->tokenizer, bytes, text.length, ENCODE_PREFIX, tokens);
}

/* All that follows the first `shared` tokens is scored. With none, an end token stands before. */
static ct_status add_choice(encoding *e, const question *q, const token_list *whole,
                            int64_t shared) {
    int64_t scored = whole->count - shared, kept = ct_min(whole->count, e->sequence + 1);
    if (scored < 1 || scored > e->sequence)
        return ct_fail(CT_INVALID, "%s: a choice has %lld tokens, and must have 1 to seq_len, %lld",
                       q->place, (long long)scored, (long long)e->sequence);
    if (!shared && tokenizer_eos(e->tokenizer) == NO_TOKEN)
        return ct_fail(CT_INVALID, "%s: the context has no token of its own", q->place);
    e->shortened += kept < whole->count;
    token_list_add(e->encoded, (int32_t)(kept + !shared));
    token_list_add(e->encoded, (int32_t)scored);
    if (!shared)
        token_list_add(e->encoded, tokenizer_eos(e->tokenizer));
    token_list_append(e->encoded, whole->ids + whole->count - kept, kept);
    return CT_OK;
}

/* A token may span the context's end. So that the choices compare, all are scored from where the
 * first of them parts from the context's own tokens. `lists` has the context's last. */
static ct_status add_question(encoding *e, const question *q, token_list *lists) {
    size_t count = json_array_size(q->choices);
    const token_list *context = &lists[count];
    CT_TRY(encode_context(e, q, &lists[count]));
    int64_t shared = context->count;
    for (size_t c = 0; c < count; c++) {
        CT_TRY(encode_whole(e, q, json_array_get(q->choices, c), &lists[c]));
        shared = ct_min(shared, token_lists_share(context, &lists[c]));
    }
    for (size_t c = 0; c < count; c++)
        CT_TRY(add_choice(e, q, &lists[c], shared));
    return CT_OK;
}

ct_status questions_encode(const questions *read, const char *const *tokenizers, int count,
                           int64_t sequence, token_list *encoded) {
    encoding e = {.sequence = sequence, .encoded = encoded};
    ct_status status = CT_NOT_FOUND;
    for (int i = 0; i < count && status == CT_NOT_FOUND; i++)
        if (tokenizers[i])
            status = tokenizer_open(tokenizers[i], &e.tokenizer);
    if (status == CT_NOT_FOUND && count > 1)
        return ct_fail(CT_INVALID, "--choices needs a tokenizer, and the weights have none; name "
                                   "one with --tokenizer");
    for (int64_t i = 0; i < read->count && status == CT_OK; i++) {
        int64_t list_count = (int64_t)json_array_size(read->all[i].choices) + 1;
        CT_SCOPED token_list *lists = ct_allocate(list_count, sizeof *lists);
        status = add_question(&e, &read->all[i], lists);
        while (list_count)
            free(lists[--list_count].ids);
    }
    tokenizer_close(e.tokenizer);
    if (status == CT_OK && e.shortened)
        ct_warn("%lld choices lose the start of their context, to fit train.seq_len = %lld",
                (long long)e.shortened, (long long)sequence);
    return status;
}
