/* PEFT's target_modules may be one of Python's regular expressions. Those that people write are
 * POSIX's but for a few spellings. An adapter is held against its tensors, so one whose expression
 * is misread is refused. */
#include "plugins/adapter/lora/lora.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

typedef struct spelling {
    const char *python, *posix;
} spelling;

/* A whole match is the same whether a repeat is lazy or greedy. */
static const spelling outside_brackets[] = {{"(?:", "("}, {"\\d", "[0-9]"}, {"*?", "*"},
                                            {"+?", "+"},  {"}?", "}"},      {0}};
static const spelling inside_brackets[] = {
    {"\\d", "0-9"}, {"\\w", "[:alnum:]_"}, {"\\.", "."}, {0}};

static const spelling *spelling_at(const spelling *list, const char *text) {
    for (; list->python; list++)
        if (text_starts_with(text, list->python))
            return list;
    return NULL;
}

/* ---- What regcomp can afford ---- */

/* regcomp writes every repeat out, recurses into groups, and takes exponential time over anchors,
 * back references, and repeats of what may be empty. A plain character costs 1. */
enum { OPERATOR = 16, ANCHOR = 256, WORD_EDGE = 1024, TOO_COSTLY = 8192, DEEPEST = 32 };

typedef struct measure {
    int64_t cost;
    bool may_be_empty;
} measure;

/* `at` follows the opening bracket. */
static const char *past_brackets(const char *at) {
    at += *at == '^';
    at += *at == ']';
    while (*at && *at != ']') {
        bool opens_class = *at == '[' && at[1] && strchr(":.=", at[1]);
        const char *end = opens_class ? strstr(at + 2, (char[]){at[1], ']', 0}) : NULL;
        if (opens_class && !end)
            return at + strlen(at);
        at = end ? end + 2 : at + 1;
    }
    return at + (*at == ']');
}

static measure measure_choices(const char **at, int depth);

static measure measure_atom(const char **at, int depth) {
    char first = *(*at)++;
    if (first == '(') {
        measure group = measure_choices(at, depth + 1);
        *at += **at == ')';
        return group;
    }
    if (first == '^' || first == '$')
        return (measure){ANCHOR, true};
    if (first == '[')
        *at = past_brackets(*at);
    if (first != '\\' || !**at)
        return (measure){1, false};
    char escaped = *(*at)++;
    if (escaped == 'b' || escaped == 'B')
        return (measure){WORD_EDGE, true};
    /* Back references, and anchors that Python does not have. */
    return (measure){strchr("123456789<>`'", escaped) ? TOO_COSTLY : 1, false};
}

static measure measure_repeat(const char **at, measure once) {
    char kind = *(*at)++;
    int64_t least = kind == '+', most = 1;
    if (kind == '{') {
        char *end;
        least = strtoll(*at, &end, 10);
        most = *end == ',' ? strtoll(end + 1, &end, 10) : 0;
        if (*end != '}' || ct_min(least, most) < 0 || ct_max(least, most) > TOO_COSTLY)
            return (measure){TOO_COSTLY};
        *at = end + 1;
    }
    if (once.may_be_empty && kind != '?')
        return (measure){TOO_COSTLY};
    return (measure){(once.cost + OPERATOR) * ct_max(least + 1, most),
                     once.may_be_empty || least == 0};
}

/* Up to the group's end, or until the cost is too high. */
static measure measure_choices(const char **at, int depth) {
    measure all = {depth > DEEPEST ? TOO_COSTLY : OPERATOR, false};
    bool choice_may_be_empty = true;
    while (**at && (**at != ')' || depth == 0) && all.cost < TOO_COSTLY) {
        if (**at == '|') {
            ++*at;
            all = (measure){all.cost + OPERATOR, all.may_be_empty || choice_may_be_empty};
            choice_may_be_empty = true;
            continue;
        }
        measure piece = measure_atom(at, depth);
        while (**at && strchr("*+?{", **at) && piece.cost < TOO_COSTLY)
            piece = measure_repeat(at, piece);
        all.cost += piece.cost;
        choice_may_be_empty &= piece.may_be_empty;
    }
    return (measure){all.cost, all.may_be_empty || choice_may_be_empty};
}

static bool is_affordable(const char *posix) {
    return measure_choices(&posix, 0).cost < TOO_COSTLY;
}

/* ---- Matching ---- */

/* What is left of "(?", such as a lookahead, does not compile. */
static bool compile(const char *python, regex_t *compiled) {
    text_buffer posix = {0};
    text_add(&posix, "^(");
    const spelling *spellings = outside_brackets;
    for (const char *c = python; *c;) {
        const spelling *found = spelling_at(spellings, c);
        if (found) {
            text_add(&posix, found->posix);
            c += strlen(found->python);
            continue;
        }
        if (*c == '[' || *c == ']')
            spellings = *c == '[' ? inside_brackets : outside_brackets;
        text_append(&posix, c++, 1);
    }
    text_add(&posix, ")$");
    CT_SCOPED char *text = posix.bytes;
    return is_affordable(text) && regcomp(compiled, text, REG_EXTENDED | REG_NOSUB) == 0;
}

bool lora_expression_is_understood(const char *python) {
    regex_t compiled;
    if (!compile(python, &compiled))
        return false;
    regfree(&compiled);
    return true;
}

bool lora_expression_matches(const char *python, const char *module) {
    regex_t compiled;
    if (!compile(python, &compiled))
        return false;
    bool matches = regexec(&compiled, module, 0, NULL, 0) == 0;
    regfree(&compiled);
    return matches;
}
