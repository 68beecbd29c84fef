#include "lib/common/utf8.h"
#include "lib/jinja/syntax.h"

#include <ctype.h>
#include <utf8proc.h>

static const char SPACES[] = " \t\n\v\f";

typedef struct lexer {
    jinja_template *parsed;
    const char *source, *at;
    const char *counted; /* `line` is its line */
    int line;
} lexer;

static int current_line(lexer *self) {
    for (; self->counted < self->at; self->counted++)
        self->line += *self->counted == '\n';
    return self->line;
}

static void emit(lexer *self, lexeme_kind kind, json_t *value) {
    CT_APPEND(self->parsed->lexemes, self->parsed->lexeme_count,
              (lexeme){kind, current_line(self), value});
}

static void emit_word(lexer *self, size_t length) {
    emit(self, LEXEME_WORD, json_stringn_nocheck(self->at, length));
    self->at += length;
}

/* Python's escapes; an unknown one keeps its backslash. Returns what follows it. */
static const char *unescape(const char *escape, text_buffer *text) {
    static const char letters[] = "ntrabfv0\\'\"", meanings[] = "\n\t\r\a\b\f\v\0\\'\"";
    const char *known = escape[1] ? strchr(letters, escape[1]) : NULL;
    size_t digits = escape[1] == 'x' ? 2 : escape[1] == 'u' ? 4 : escape[1] == 'U' ? 8 : 0;
    if (digits && strspn(escape + 2, "0123456789abcdefABCDEF") >= digits) {
        CT_SCOPED char *number = ct_format("%.*s", (int)digits, escape + 2);
        int32_t point = (int32_t)ct_min(strtoll(number, NULL, 16), INT32_MAX);
        text->length += utf8proc_encode_char(utf8proc_codepoint_valid(point) ? point : 0xFFFD,
                                             (uint8_t *)text_reserve(text, 4));
        return escape + 2 + digits;
    }
    if (escape[1] == '\n')
        return escape + 2;
    text_append(text, known ? meanings + (known - letters) : "\\", 1);
    return escape + (known ? 2 : 1);
}

static ct_status lex_string(lexer *self) {
    text_buffer text = {0};
    const char *at = self->at + 1;
    text_add(&text, "");
    while (*at && *at != *self->at) {
        if (*at == '\\')
            at = unescape(at, &text);
        else
            text_append(&text, at++, 1);
    }
    emit(self, LEXEME_LITERAL, json_stringn_nocheck(text.bytes, text.length));
    free(text.bytes);
    if (!*at)
        return ct_fail(CT_INVALID, "line %d: a string never ends", self->line);
    self->at = at + 1;
    return CT_OK;
}

static void lex_number(lexer *self) {
    char *end;
    json_int_t whole = strtoll(self->at, &end, 10);
    bool fraction = *end == '.' && isdigit((uint8_t)end[1]);
    bool exponent =
        (*end == 'e' || *end == 'E') && isdigit((uint8_t)end[1 + (end[1] == '-' || end[1] == '+')]);
    bool real = (fraction || exponent) && self->at[-1] != '.';
    json_t *value = real ? json_real(strtod(self->at, &end)) : NULL;
    emit(self, LEXEME_LITERAL, value ? value : json_integer(whole));
    self->at = end;
}

static size_t word_length(const char *at) {
    size_t length = 0;
    while (isalnum((uint8_t)at[length]) || at[length] == '_')
        length++;
    if (length > 0)
        return length;
    bool paired = (strchr("=!<>", at[0]) && at[1] == '=') || (at[0] == '/' && at[1] == '/');
    return paired ? 2 : utf8_width(at[0]);
}

/* Moves past a tag's closing mark, and the white space that goes with it. */
static bool take_closing(lexer *self, const char *closing) {
    char control = *self->at == '-' || *self->at == '+' ? *self->at : 0;
    const char *mark = self->at + (control != 0);
    if (strncmp(mark, closing, 2) != 0)
        return false;
    self->at = mark + 2;
    if (control == '-')
        self->at += strspn(self->at, SPACES);
    else if (!control && closing[0] != '}' && *self->at == '\n')
        self->at++;
    return true;
}

static ct_status lex_tag(lexer *self) {
    char kind = self->at[1];
    const char *closing = kind == '{' ? "}}" : kind == '%' ? "%}" : "#}";
    int line = current_line(self), braces = 0;
    if (kind == '#')
        self->at += 2;
    else
        emit_word(self, 2);
    self->at += *self->at == '-' || *self->at == '+';
    while (braces > 0 || !take_closing(self, closing)) {
        if (!*self->at)
            return ct_fail(CT_INVALID, "line %d: {%c has no %s", line, kind, closing);
        if (kind == '#' || strchr(SPACES, *self->at)) {
            self->at++;
        } else if (*self->at == '"' || *self->at == '\'') {
            CT_TRY(lex_string(self));
        } else if (isdigit((uint8_t)*self->at)) {
            lex_number(self);
        } else if (word_length(self->at) > LONGEST_NAME) {
            return ct_fail(CT_INVALID, "line %d: a name has over %d letters", line, LONGEST_NAME);
        } else {
            braces += (*self->at == '{') - (*self->at == '}');
            emit_word(self, word_length(self->at));
        }
    }
    if (kind != '#')
        emit(self, LEXEME_WORD, json_string(closing));
    return CT_OK;
}

/* Where the text before a tag ends: a block or comment takes its indentation with it. */
static const char *text_end(const lexer *self, const char *tag) {
    if (!*tag || tag[2] == '+' || (tag[1] == '{' && tag[2] != '-'))
        return tag;
    if (tag[2] == '-')
        return self->at + jinja_trimmed_length(self->at, tag - self->at);
    const char *end = tag;
    while (end > self->at && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    return end == self->source || end[-1] == '\n' ? end : tag;
}

/* Whether the tag at `tag` is {% WORD %}. If so, moves past it. */
static bool take_plain_tag(lexer *self, const char *tag, const char *word) {
    if (strncmp(tag, "{%", 2) != 0)
        return false;
    lexer ahead = {.at = tag + 2 + (tag[2] == '-' || tag[2] == '+')};
    ahead.at += strspn(ahead.at, SPACES);
    if (strncmp(ahead.at, word, strlen(word)) != 0)
        return false;
    ahead.at += strlen(word);
    ahead.at += strspn(ahead.at, SPACES);
    if (!take_closing(&ahead, "%}"))
        return false;
    self->at = ahead.at;
    return true;
}

/* After {% raw %}, which unlike other tags keeps the newline that follows it. */
static ct_status lex_raw(lexer *self) {
    self->at -= strncmp(self->at - 3, "%}\n", 3) == 0 && self->at[-4] != '-';
    const char *start = self->at;
    for (const char *tag = start; (tag = strstr(tag, "{%")); tag++) {
        lexer before = *self;
        if (take_plain_tag(self, tag, "endraw")) {
            emit(self, LEXEME_TEXT, json_stringn_nocheck(start, text_end(&before, tag) - start));
            return CT_OK;
        }
    }
    return ct_fail(CT_INVALID, "line %d: raw has no endraw", current_line(self));
}

/* Every kind of line end becomes \n, and the last is dropped. */
static char *with_plain_line_ends(const char *source) {
    char *plain = ct_allocate((int64_t)strlen(source) + 1, 1), *to = plain;
    for (; *source; source++)
        if (source[0] != '\r' || source[1] != '\n')
            *to++ = *source == '\r' ? '\n' : *source;
    if (to > plain && to[-1] == '\n')
        to[-1] = '\0';
    return plain;
}

ct_status jinja_lex(const char *source, jinja_template *parsed) {
    CT_SCOPED char *plain = with_plain_line_ends(source);
    lexer self = {parsed, plain, plain, plain, 1};
    int64_t length = (int64_t)strlen(plain), valid = utf8_valid_length(plain, length);
    if (valid < length) {
        self.at += valid;
        return ct_fail(CT_INVALID, "line %d: not UTF-8", current_line(&self));
    }
    while (*self.at) {
        const char *tag = self.at;
        while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
            tag++;
        const char *end = text_end(&self, tag);
        if (end > self.at)
            emit(&self, LEXEME_TEXT, json_stringn_nocheck(self.at, end - self.at));
        self.at = tag;
        if (*tag)
            CT_TRY(take_plain_tag(&self, tag, "raw") ? lex_raw(&self) : lex_tag(&self));
    }
    emit(&self, LEXEME_END, json_string("the end"));
    return CT_OK;
}
