/* The INI file, to and from a configuration.
 *
 * inih finds the sections and keys. Its line limit, its comment rules and its reading of an
 * indented line as a continuation are fixed when it is built or, on Debian, set for the whole
 * process. So it is fed each line unindented and only as far as the "=", and values are taken from
 * the line itself. */
#include "core/config/config.h"
#include "lib/common/text.h"

#include <ctype.h>
#include <ini.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ctrain and its plugins have a few hundred keys, and they are found by linear search. */
enum { MOST_BYTES = 16 << 20, MOST_NAMES = 2048, LONGEST_NAME = 48 };

typedef struct parser {
    ct_config *config;
    const char *origin, *folder;
    char *rest;  /* the unread text */
    char *line;  /* the line that inih has */
    char *value; /* its text after the "=" */
    int number;
    int names;                /* of sections and keys, so far */
    bool in_header, answered; /* a header is followed by a blank key, to learn its name */
    ct_status status;
} parser;

static bool starts_comment(const char *text) { return *text == ';' || *text == '#'; }

static char *skip_spaces(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

/* Cuts a value's comment and quotes, in place. Double quotes allow \n, \t, \" and \\. */
static ct_status clean_value(char *text, char **value) {
    char *from = skip_spaces(text), *to = *value = from, quote = *from;
    if (quote != '"' && quote != '\'') {
        for (; *from && !(starts_comment(from) && isspace((unsigned char)from[-1])); from++)
            to = isspace((unsigned char)*from) ? to : from + 1;
        *to = 0;
        return CT_OK;
    }
    for (from++; *from && *from != quote; from++) {
        bool escape = quote == '"' && *from == '\\' && from[1] && strchr("nt\"\\", from[1]);
        from += escape;
        *to++ = (char)(escape && *from == 'n' ? '\n' : escape && *from == 't' ? '\t' : *from);
    }
    if (!*from)
        return ct_fail(CT_INVALID, "the value's closing %c is missing", quote);
    from = skip_spaces(from + 1);
    if (*from && !starts_comment(from))
        return ct_fail(CT_INVALID, "\"%.40s\" follows the value's closing quote", from);
    *to = 0;
    return CT_OK;
}

static ct_status take_entry(parser *p, const char *section_name, const char *key) {
    if (!*section_name)
        return p->in_header ? ct_fail(CT_INVALID, "a section needs a name, as in [train]")
                            : ct_fail(CT_INVALID, "\"%s\" comes before any [section]", key);
    if (++p->names > MOST_NAMES)
        return ct_fail(CT_INVALID, "over %d sections and keys are too many for a run's INI file",
                       MOST_NAMES);
    ct_options *section = ct_config_section(p->config, section_name);
    CT_SCOPED char *place = ct_format("%s:%d", p->origin, p->number);
    if (!section->place)
        section->place = ct_format("%s", place);
    if (p->in_header)
        return CT_OK;
    const ct_entry *earlier = ct_options_entry(section, key);
    if (earlier)
        return ct_fail(CT_INVALID, "\"%s\" is repeated in [%s] (it is also at %s)", key,
                       section->name, earlier->place);
    char *value;
    CT_TRY(clean_value(p->value, &value));
    ct_options_put(section, key, value, place, p->folder);
    return CT_OK;
}

static int handle(void *context, const char *section, const char *key, const char *unused) {
    (void)unused;
    parser *p = context;
    p->answered = true;
    p->status = take_entry(p, section, key);
    return 1;
}

/* How much of a line inih needs: a whole header, or a key with its "=". 0 if it is neither. */
static size_t head_length(char *line) {
    size_t length = strcspn(line, *line == '[' ? "]" : "=:");
    if (!line[length] || !length || length > LONGEST_NAME)
        return 0;
    const char *after = skip_spaces(line + length + 1);
    return *line == '[' && *after && !starts_comment(after) ? 0 : length + 1;
}

static char *next_line(char *buffer, int capacity, void *context) {
    parser *p = context;
    if (p->status == CT_OK && p->in_header && !p->answered) {
        snprintf(buffer, capacity, "=");
        return buffer;
    }
    while (p->status == CT_OK && p->answered && *p->rest) {
        p->line = p->rest;
        char *end = p->line + strcspn(p->line, "\r\n");
        p->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != 0);
        *end = 0;
        p->number++;
        p->line = skip_spaces(p->line);
        if (!*p->line || starts_comment(p->line))
            continue;
        size_t length = head_length(p->line);
        p->answered = false;
        if (!length)
            break;
        p->in_header = *p->line == '[';
        p->value = p->line + length;
        snprintf(buffer, capacity, "%.*s", (int)length, p->line);
        return buffer;
    }
    return NULL;
}

ct_status ct_config_parse(ct_config *config, const char *text, const char *origin,
                          const char *folder) {
    CT_SCOPED char *copy = ct_format("%s", text + text_mark_length(text));
    parser p = {config, origin, folder, .rest = copy, .answered = true};
    int error = ini_parse_stream(next_line, &p, handle, &p);
    if (p.status == CT_OK && (error || !p.answered))
        p.status =
            ct_fail(CT_INVALID, "\"%.60s\" is neither a [section] nor key = value%s", p.line,
                    *p.line == '{' ? " (`ctrain convert-config` reads picotron's JSON)" : "");
    return p.status == CT_OK ? CT_OK : ct_fail_in(p.status, "%s:%d", origin, p.number);
}

ct_status ct_config_read(ct_config *config, const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return ct_fail_errno(CT_INVALID, "%s", path);
    CT_SCOPED char *text = ct_allocate(MOST_BYTES + 2, 1);
    size_t length = fread(text, 1, MOST_BYTES + 1, file);
    ct_status status = ferror(file) ? ct_fail_errno(CT_INVALID, "%s", path) : CT_OK;
    fclose(file);
    CT_TRY(status);
    if (length > MOST_BYTES)
        return ct_fail(CT_INVALID, "%s is over 16 MiB, too large for an INI file", path);
    if (strlen(text) != length)
        return ct_fail(CT_INVALID, "%s is UTF-16 or binary; save it as UTF-8 text", path);
    CT_SCOPED char *folder = ct_format("%s", path);
    ct_config *own = ct_config_create();
    status = ct_config_parse(own, text, path, dirname(folder));
    if (status == CT_OK)
        ct_config_merge(config, own);
    ct_config_destroy(own);
    return status;
}

static void write_value(FILE *out, const char *value) {
    size_t length = strlen(value);
    if (!strpbrk(value, ";#\"'\n\t") && length && *value != ' ' && value[length - 1] != ' ') {
        fputs(value, out);
        return;
    }
    fputc('"', out);
    for (const char *c = value; *c; c++) {
        if (strchr("\n\t\"\\", *c))
            fputc('\\', out);
        fputc(*c == '\n' ? 'n' : *c == '\t' ? 't' : *c, out);
    }
    fputc('"', out);
}

char *ct_config_text(const ct_config *config) {
    int32_t count;
    CT_SCOPED ct_setting *settings = ct_config_settings(config, &count);
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    for (int i = 0; i < count; i++) {
        if (!i || settings[i].section != settings[i - 1].section)
            fprintf(out, "%s[%s]\n", i ? "\n" : "", settings[i].section);
        fprintf(out, "%s = ", settings[i].key);
        write_value(out, settings[i].value);
        fputc('\n', out);
    }
    fclose(out);
    return text;
}
