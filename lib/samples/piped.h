/* Standard input as a file. It can be read only once, while every rank needs all of it, and both
 * sides of a split do too. So one process copies it into the cache, and the others wait for that.
 */
#ifndef LIB_SAMPLES_PIPED_H
#define LIB_SAMPLES_PIPED_H

#include "lib/dataset/paths.h"

#include <ctrain/data.h>

#define PIPED_NAME "standard input"

/* Whether an entry of a path list was typed as - or /dev/stdin. */
bool piped_is_named(const char *pattern);
/* Appends the copy, which stays in the cache until a later run makes its own. */
ct_status piped_add(const ct_options *options, const ct_data_setup *setup, file_list *files);

#endif
