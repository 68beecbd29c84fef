/* Small operations on text from users, files and the network. */
#ifndef LIB_COMMON_TEXT_H
#define LIB_COMMON_TEXT_H

#include <ctrain/base.h>

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The length of the byte order mark that a text starts with, or 0. The text ends with a NUL. */
int text_mark_length(const char *text);

static inline bool text_is_control(char c) { return (unsigned char)c < ' ' || c == 0x7f; }
/* Replaces each control character, so that the text cannot steer a terminal. Returns `text`. */
char *text_make_printable(char *text, char replacement);

bool text_starts_with(const char *text, const char *start);
bool text_ends_with(const char *text, const char *end);
bool text_ends_with_any_case(const char *text, const char *end);

/* NULL for NULL. The caller frees it. */
char *text_copy(const char *text);
/* Frees texts up to a NULL, and the array. Takes NULL. */
void text_list_free(char **texts);
/* An environment variable, or NULL if it is unset or empty. */
const char *text_from_environment(const char *name);

/* A path or URL without the slashes at its end; "/" stays. The caller frees it. */
char *text_without_slashes(const char *path);
/* What follows its last slash, or all of it if there is none. */
const char *text_base_name(const char *path);

#endif
