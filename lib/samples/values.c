/* The value of one column: text, tokens, or messages within a string. */
#include "lib/samples/lines.h"

ct_status text_column_read(json_t *object, const char *key, json_t **text) {
    const json_t *given = json_object_get(object, key);
    /* A table's column of answers may hold only integers. Other values have no one spelling. */
    if (json_is_integer(given))
        json_object_set_new(object, key,
                            json_sprintf("%lld", (long long)json_integer_value(given)));
    else if (!has_field(object, key))
        json_object_set_new(object, key, json_string(""));
    *text = json_object_get(object, key);
    return json_is_string(*text) ? CT_OK : ct_fail(CT_INVALID, "the %s must be a string", key);
}

ct_status token_column_read(const json_t *object, const char *key, token_list *list) {
    const json_t *array = json_object_get(object, key);
    if (json_array_size(array) == 0)
        return ct_fail(CT_INVALID, "\"%s\" must be an array of at least one integer", key);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!is_int32(item))
            return ct_fail(CT_INVALID, "%s[%zu] is not a token number", key, i);
        token_list_add(list, (int32_t)json_number_value(item));
    }
    return CT_OK;
}

bool quotes_messages(const json_t *value) {
    static const char *const keys[] = {"role", "content", "from", "value"};
    const char *text = json_string_value(value);
    for (const char *opening = "[{"; text && *opening; opening++) {
        text += strspn(text, " \t\r\n");
        text = *text == *opening ? text + 1 : NULL;
    }
    if (!text)
        return false;
    text += strspn(text, " \t\r\n\"'");
    CT_SCOPED char *key = ct_format("%.*s", (int)strcspn(text, "\"'"), text);
    return chat_is_among(key, keys, CT_COUNT(keys));
}

/* A model may well be taught to write other JSON, with a "content" or a "value". */
bool quotes_reply(const json_t *value) {
    static const char *const roles[] = {"\"assistant\"", "'assistant'", "\"gpt\"", "'gpt'"};
    for (int i = 0; quotes_messages(value) && i < CT_COUNT(roles); i++)
        if (strstr(json_string_value(value), roles[i]))
            return true;
    return false;
}
