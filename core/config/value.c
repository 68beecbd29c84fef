/* Text as people type it, to typed values. */
#include "core/config/config.h"

#include <ctrain/storage.h>
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct unit {
    const char *names; /* alternatives, as in ct_option.choices */
    long double factor;
} unit;

static const unit count_units[] = {{"k", 1e3L}, {"m", 1e6L}, {"b|g", 1e9L}, {"t", 1e12L}, {0}};
static const unit byte_units[] = {
    {"b", 1},           {"kb", 1e3L},       {"mb", 1e6L},       {"gb", 1e9L},       {"tb", 1e12L},
    {"k|kib", 0x1p10L}, {"m|mib", 0x1p20L}, {"g|gib", 0x1p30L}, {"t|tib", 0x1p40L}, {0}};
static const unit time_units[] = {{"ms", 1e-3L}, {"s|sec", 1}, {"m|min", 60},
                                  {"h", 3600},   {"d", 86400}, {0}};

/* The alternative that equals `word`, and its length; or NULL. */
static const char *find_choice(const char *choices, const char *word, size_t *length) {
    for (const char *choice = choices;; choice += *length + 1) {
        *length = strcspn(choice, "|");
        if (*length == strlen(word) && !strncasecmp(choice, word, *length))
            return choice;
        if (!choice[*length])
            return NULL;
    }
}

static bool is_among(const char *choices, const char *word) {
    size_t length;
    return find_choice(choices, word, &length);
}

static bool parse_number(const char *text, const unit *units, long double *number) {
    CT_SCOPED char *digits = ct_format("%s", text);
    char *end = digits;
    for (const char *c = text; *c; c++)
        if (*c != '_' || c == text || !isdigit((unsigned char)c[-1]) ||
            !isdigit((unsigned char)c[1]))
            *end++ = *c;
    *end = 0;
    *number = strtold(digits, &end);
    if (end == digits || !isfinite((double)*number))
        return false;
    end += strspn(end, " ");
    for (; *end && units->names; units++)
        if (is_among(units->names, end)) {
            *number *= units->factor;
            return true;
        }
    return !*end;
}

/* Slurm's [D-]HH:MM:SS, or MM:SS. */
static bool parse_clock(const char *text, long double *seconds) {
    if (!strchr(text, ':') || text[strspn(text, "0123456789:-")])
        return false;
    char *end;
    long days = strchr(text, '-') ? strtol(text, &end, 10) : -1;
    text = days >= 0 ? end + 1 : text;
    int fields = 0;
    for (*seconds = 0; isdigit((unsigned char)*text); text = end + (*end == ':'), fields++)
        *seconds = *seconds * 60 + strtol(text, &end, 10);
    *seconds += days > 0 ? days * 86400.0L : 0;
    return !*text && (fields == 3 || (fields == 2 && days < 0));
}

static ct_status parse_quantity(const ct_option *option, const char *text, ct_value *value) {
    long double number;
    if (option->type == CT_OPTION_SECONDS) {
        if (!parse_clock(text, &number) && !parse_number(text, time_units, &number))
            return ct_fail(CT_INVALID, "is not a time (write 90, 15m, 2h or 1:30:00)");
    } else if (option->type == CT_OPTION_BYTES) {
        if (!parse_number(text, byte_units, &number))
            return ct_fail(CT_INVALID, "is not a size (write 4096, 64MiB or 1.5GB)");
        number = roundl(number);
    } else if (!parse_number(text, count_units, &number)) {
        return ct_fail(CT_INVALID, "is not a number%s",
                       strchr(text, ',') ? " (write 10_000 or 0.5, with no comma)" : "");
    }
    bool whole = option->type == CT_OPTION_INT || option->type == CT_OPTION_BYTES;
    if (whole && fabsl(number - roundl(number)) > 1e-15L * fabsl(number))
        return ct_fail(CT_INVALID, "is not a whole number");
    bool limited = option->low != 0 || option->high != 0;
    if (limited && (double)number < option->low)
        return ct_fail(CT_INVALID, "is too small (the least is %.15g)", option->low);
    if (limited && (double)number > option->high)
        return ct_fail(CT_INVALID, "is too large (the most is %.15g)", option->high);
    if (whole && fabsl(number) > INT64_MAX)
        return ct_fail(CT_INVALID, "is too large for 64 bits");
    value->real = (double)number;
    value->integer = whole ? (int64_t)roundl(number) : 0;
    value->text = whole ? ct_format("%lld", (long long)value->integer) : ct_format("%s", text);
    return CT_OK;
}

static ct_status parse_choice(const ct_option *option, const char *text, ct_value *value) {
    size_t length;
    const char *choice = find_choice(option->choices, text, &length);
    if (!choice)
        return ct_fail(CT_INVALID, "is not one of %s", option->choices);
    value->text = ct_format("%.*s", (int)length, choice);
    return CT_OK;
}

char *ct_path_resolve(const char *folder, const char *path) {
    const char *home = getenv("HOME");
    if (*path == '/' || ct_is_url(path))
        return ct_format("%s", path);
    if (home && path[0] == '~' && (path[1] == '/' || !path[1]))
        return ct_format("%s%s", home, path + 1);
    CT_SCOPED char *start = realpath(folder, NULL);
    while (path[0] == '.' && path[1] == '/')
        path += 1 + strspn(path + 1, "/");
    const char *base = start ? start : folder;
    if (!*path || !strcmp(path, "."))
        return ct_format("%s", base);
    return ct_format("%s/%s", strcmp(base, "/") ? base : "", path);
}

ct_status ct_value_parse(const ct_option *option, const char *text, const char *folder,
                         ct_value *value) {
    *value = (ct_value){option};
    switch (option->type) {
    case CT_OPTION_BOOL:
        value->integer = is_among("true|yes|on|1", text);
        if (!value->integer && !is_among("false|no|off|0", text))
            return ct_fail(CT_INVALID, "is neither true nor false");
        value->text = ct_format("%s", value->integer ? "true" : "false");
        return CT_OK;
    case CT_OPTION_INT:
    case CT_OPTION_REAL:
    case CT_OPTION_BYTES:
    case CT_OPTION_SECONDS:
        return parse_quantity(option, text, value);
    case CT_OPTION_CHOICE:
        return parse_choice(option, text, value);
    case CT_OPTION_PATH:
        value->text = ct_path_resolve(folder, text);
        return CT_OK;
    case CT_OPTION_PLUGIN:
        value->text = strchr(text, '/') ? ct_path_resolve(folder, text) : ct_format("%s", text);
        for (char *c = value->text; *c && !strchr(text, '/'); c++)
            *c = (char)tolower((unsigned char)*c);
        return CT_OK;
    case CT_OPTION_TEXT:
        value->text = ct_format("%s", text);
        return CT_OK;
    }
    return ct_fail(CT_INVALID, "has a type that this ctrain does not know");
}
