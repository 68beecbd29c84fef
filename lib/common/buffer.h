/* Growing arrays of bytes and of tokens. Start one as {0}, and free() its array. */
#ifndef LIB_COMMON_BUFFER_H
#define LIB_COMMON_BUFFER_H

#include <ctrain/base.h>
#include <stdlib.h>
#include <string.h>

/* Once anything was appended, even nothing, a NUL follows the bytes. */
typedef struct text_buffer {
    char *bytes;
    int64_t length, capacity;
} text_buffer;

typedef struct token_list {
    int32_t *ids;
    int64_t count, capacity;
} token_list;

/* Returns `array`, or a larger copy of its `used` items, with room for more than `needed`. */
static inline void *buffer_fit(void *array, int64_t used, int64_t needed, int64_t *capacity,
                               size_t size) {
    if (needed < *capacity)
        return array;
    *capacity = ct_max(needed + 64, 2 * *capacity);
    void *larger = ct_allocate(*capacity, size);
    if (array)
        memcpy(larger, array, used * size);
    free(array);
    return larger;
}

/* Room for `more` bytes at the end, which the caller fills and then counts in `length`. */
static inline char *text_reserve(text_buffer *text, int64_t more) {
    text->bytes = buffer_fit(text->bytes, text->length, text->length + more, &text->capacity, 1);
    return text->bytes + text->length;
}

static inline void text_append(text_buffer *text, const char *bytes, int64_t length) {
    memcpy(text_reserve(text, length), bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

static inline void text_add(text_buffer *text, const char *string) {
    text_append(text, string, (int64_t)strlen(string));
}

static inline int32_t *token_list_reserve(token_list *list, int64_t more) {
    list->ids =
        buffer_fit(list->ids, list->count, list->count + more, &list->capacity, sizeof(int32_t));
    return list->ids + list->count;
}

static inline void token_list_add(token_list *list, int32_t id) {
    *token_list_reserve(list, 1) = id;
    list->count++;
}

static inline void token_list_append(token_list *list, const int32_t *ids, int64_t count) {
    if (count > 0)
        memcpy(token_list_reserve(list, count), ids, count * sizeof *ids);
    list->count += count;
}

/* How many tokens the two start with alike. */
static inline int64_t token_lists_share(const token_list *a, const token_list *b) {
    int64_t count = 0;
    while (count < ct_min(a->count, b->count) && a->ids[count] == b->ids[count])
        count++;
    return count;
}

#endif
