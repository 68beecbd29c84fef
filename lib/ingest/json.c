#include "lib/common/text.h"
#include "lib/common/utf8.h"
#include "lib/ingest/records.h"

#include <inttypes.h>

enum { LONGEST_KEY_LIST = 120, ESCAPE_BYTES = 6 };

ct_status record_blame(const record *one) {
    return ct_fail_in(CT_INVALID, "%s:%" PRId64, one->file, one->line);
}

char *record_keys(json_t *object) {
    text_buffer keys = {0};
    for (void *member = json_object_iter(object); member;
         member = json_object_iter_next(object, member)) {
        json_t *key = json_string(json_object_iter_key(member));
        CT_SCOPED char *quoted = json_dumps(key, JSON_ENCODE_ANY);
        json_decref(key);
        text_add(&keys, keys.length ? ", " : "");
        if (keys.length > LONGEST_KEY_LIST) {
            text_add(&keys, "...");
            break;
        }
        text_add(&keys, quoted);
    }
    return keys.bytes ? keys.bytes : ct_format("none");
}

/* 1 for the escape of a high surrogate, 2 for a low one, else 0. `text` ends with a NUL. */
static int surrogate_half(const char *text) {
    if (strncasecmp(text, "\\ud", 3) != 0 || text[1] != 'u' ||
        strspn(text + 3, "0123456789abcdefABCDEF") < 3 || text[3] < '8')
        return 0;
    return strchr("89abAB", text[3]) ? 1 : 2;
}

/* Rewrites, in place, what Python's json writes and the standard lacks. NaN and Infinity can only
 * matter in fields that nobody reads here, so they become 0. */
static void mend(char *text, bool repair) {
    for (bool quoted = false; *text; text++) {
        int half = quoted && *text == '\\' ? surrogate_half(text) : 0;
        if (half == 1 && surrogate_half(text + ESCAPE_BYTES) == 2)
            text += 2 * ESCAPE_BYTES - 1;
        else if (half && repair)
            memcpy(++text, "ufffd",
                   ESCAPE_BYTES - 1); // NOLINT(bugprone-not-null-terminated-result)
        else if (quoted && *text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted && (strncmp(text, "NaN", 3) == 0 || strncmp(text, "Infinity", 8) == 0))
            *(char *)memset(text, ' ', *text == 'N' ? 3 : 8) = '0';
    }
}

/* Also lets through integers past 64 bits, and the mark that `cat` leaves between two files. */
static json_t *parse_leniently(const record *one, bool repair, json_error_t *error) {
    text_buffer copy = {0};
    (repair ? utf8_append_repaired : text_append)(&copy, one->text, one->length);
    int skipped = text_mark_length(copy.bytes);
    mend(copy.bytes, repair);
    size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_t *value = json_loadb(copy.bytes + skipped, copy.length - skipped, flags, error);
    if (!value && json_error_code(error) == json_error_numeric_overflow)
        value = json_loadb(copy.bytes + skipped, copy.length - skipped,
                           flags | JSON_DECODE_INT_AS_REAL, error);
    free(copy.bytes);
    return value;
}

static const char *advice_for(const record *one, const json_error_t *error) {
    if (json_error_code(error) == json_error_invalid_utf8)
        return "convert the file to UTF-8, with iconv for example";
    if (strstr(error->text, "invalid Unicode"))
        return "half of a surrogate pair is no character, so remove it";
    if (one->length > 1 && memcmp(one->text, "{'", 2) == 0)
        return "JSON needs double quotes, as json.dumps writes them";
    return "write one whole object on each line, or one array of objects";
}

ct_status record_parse(const record *one, bool repair, json_t **object) {
    json_error_t error;
    json_t *value = json_loadb(one->text, one->length, JSON_ALLOW_NUL, &error);
    if (!value)
        value = parse_leniently(one, repair, &error);
    if (!value) {
        CT_SCOPED char *place = error.line > 1 ? ct_format("line %d of this element", error.line)
                                               : ct_format("column %d", error.column);
        return ct_fail(CT_INVALID, "not valid JSON at %s: %s; %s", place, error.text,
                       advice_for(one, &error));
    }
    if (!json_is_object(value)) {
        json_decref(value);
        return ct_fail(CT_INVALID, "not a JSON object; each record needs the form {...}");
    }
    *object = value;
    return CT_OK;
}
