/* PEFT's target_modules may be one of Python's regular expressions. Those that people write are
 * POSIX's but for a few spellings. An adapter is held against its tensors, so one whose expression
 * is misread is refused. */
#include "plugins/adapter/lora/lora.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <regex.h>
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
    return regcomp(compiled, text, REG_EXTENDED | REG_NOSUB) == 0;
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
