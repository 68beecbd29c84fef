#include "cli/commands/conversation.h"

#include "lib/common/model_config.h"
#include "lib/common/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* Memory is planned for the whole context, and many models allow over 100,000 tokens. */
enum { LONGEST_DEFAULT_CONTEXT = 4096 };

typedef struct conversation {
    const chat_template *chat;
    sampler *model;
    continuation *reply;
    int64_t context;
    json_t *messages;
    size_t first_exchange; /* 1 after a system message, else 0 */
    token_list tokens;     /* the last prompt and its reply, which the model has in its cache */
    token_list prompt;
} conversation;

int64_t conversation_default_context(const char *model_config) {
    json_auto_t *config = model_config ? json_loads(model_config, 0, NULL) : NULL;
    int64_t positions = json_integer_value(model_config_get(config, "max_position_embeddings"));
    return positions > 0 ? ct_min(positions, LONGEST_DEFAULT_CONTEXT) : LONGEST_DEFAULT_CONTEXT;
}

static ct_status add_message(json_t *messages, const char *role, const char *text, int64_t length) {
    json_t *message = json_pack("{ss ss%}", "role", role, "content", text, (size_t)length);
    if (json_array_append_new(messages, message) != 0)
        return ct_fail(CT_INVALID, "the %s message is not UTF-8", role);
    return CT_OK;
}

/* Encodes the prompt for `messages`, less the oldest exchanges that leave no room for a reply. */
static ct_status fit_prompt(conversation *self, json_t *messages) {
    int64_t room = ct_min(self->reply->most_tokens, self->context / 2);
    for (;;) {
        self->prompt.count = 0;
        CT_TRY(chat_encode_prompt(self->chat, messages, &self->prompt));
        bool has_history = json_array_size(messages) > self->first_exchange + 1;
        if (!has_history || self->prompt.count + room <= self->context)
            break;
        json_array_remove(messages, self->first_exchange);
        json_array_remove(messages, self->first_exchange);
    }
    if (self->prompt.count == 0)
        return ct_fail(CT_INVALID, "the chat template prints nothing for this message");
    if (self->prompt.count >= self->context)
        return ct_fail(CT_INVALID,
                       "the message makes a prompt of %" PRId64 " tokens, which leaves no room in "
                       "a context of %" PRId64 "; shorten it, or raise --context",
                       self->prompt.count, self->context);
    return CT_OK;
}

/* Adds the user's message and makes its prompt. After a failure the history is as it was. */
static ct_status ask(conversation *self, const char *text, int64_t length) {
    json_auto_t *messages = json_copy(self->messages);
    CT_TRY(add_message(messages, "user", text, length));
    size_t count = json_array_size(messages);
    CT_TRY(fit_prompt(self, messages));
    size_t forgotten = (count - json_array_size(messages)) / 2;
    if (forgotten > 0)
        ct_note("forgot the oldest %zu of %zu exchanges, to fit %" PRId64 " tokens (see --context)",
                forgotten, (count - 1) / 2, self->context);
    json_array_clear(self->messages);
    json_array_extend(self->messages, messages);
    return CT_OK;
}

/* A template may print earlier turns anew, so the cache holds only as far as the tokens agree. */
static void adopt_prompt(conversation *self) {
    int64_t shared =
        ct_min(token_lists_share(&self->tokens, &self->prompt), self->prompt.count - 1);
    sampler_rewind(self->model, (int32_t)shared);
    self->tokens.count = 0;
    token_list_append(&self->tokens, self->prompt.ids, self->prompt.count);
}

static ct_status answer(conversation *self) {
    continuation *reply = self->reply;
    adopt_prompt(self);
    CT_TRY(continuation_print(reply, self->model, &self->tokens));
    if (!reply->stopped && !ferror(stdout))
        ct_note("the reply was cut after %" PRId64 " tokens (see --%s)",
                self->tokens.count - self->prompt.count,
                self->tokens.count < self->context ? "max-tokens" : "context");
    return add_message(self->messages, "assistant", reply->text.bytes, reply->text.length);
}

/* At a terminal, a message that is refused can be typed again. */
static ct_status take_line(conversation *self, const char *line, int64_t length, bool terminal) {
    int mark = text_mark_length(line);
    line += mark;
    length -= mark;
    length -= length > 0 && line[length - 1] == '\n';
    length -= length > 0 && line[length - 1] == '\r';
    if ((int64_t)strspn(line, " \t") >= length)
        return CT_OK;
    ct_status status = ask(self, line, length);
    if (status == CT_OK)
        return answer(self);
    if (!terminal)
        return status;
    ct_warn("%s", ct_error());
    return CT_OK;
}

static ct_status read_lines(conversation *self) {
    bool terminal = isatty(STDIN_FILENO);
    CT_SCOPED char *line = NULL;
    size_t capacity = 0;
    if (terminal)
        ct_note("each line is a message; Ctrl-D ends the conversation");
    for (int64_t number = 1; !ferror(stdout); number++) {
        fputs(terminal ? "> " : "", stderr);
        ssize_t length = getline(&line, &capacity, stdin);
        if (length < 0)
            break;
        ct_status status = take_line(self, line, length, terminal);
        if (status != CT_OK)
            return ct_fail_in(status, "standard input:%" PRId64, number);
    }
    if (ferror(stdin))
        return ct_fail_errno(CT_FAILED, "cannot read standard input");
    fputs(terminal ? "\n" : "", stderr);
    return CT_OK;
}

ct_status conversation_hold(const chat_template *chat, const char *system, sampler *model,
                            continuation *reply) {
    json_auto_t *messages = json_array();
    if (system)
        CT_TRY(add_message(messages, "system", system, (int64_t)strlen(system)));
    conversation self = {.chat = chat,
                         .model = model,
                         .reply = reply,
                         .context = model->job->spec->sequence,
                         .messages = messages,
                         .first_exchange = json_array_size(messages)};
    ct_status status = read_lines(&self);
    free(self.tokens.ids);
    free(self.prompt.ids);
    return status;
}
