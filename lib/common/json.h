/* A JSON object's members. The object may be NULL, or no object at all. */
#ifndef LIB_COMMON_JSON_H
#define LIB_COMMON_JSON_H

#include <jansson.h>

/* Borrowed from the object; NULL unless the member is a string. */
static inline const char *member_text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* 0 unless the member is an integer. */
static inline json_int_t member_integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

#endif
