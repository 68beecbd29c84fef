/* Lists of names, lines and URLs. */
#ifndef CORE_BASE_TEXT_H
#define CORE_BASE_TEXT_H

#include <ctrain/base.h>

/* Splits "a, b c" into texts, up to a NULL; release them with text_list_free. */
char **ct_split_list(const char *list);

/* The first line of `text` that `other` lacks, for the caller to free; or NULL. */
char *ct_first_other_line(const char *text, const char *other);

/* The length of SCHEME in SCHEME://..., or 0 if the text is no URL. */
size_t ct_url_scheme_length(const char *text);

#endif
