/* Columns that the data calls by other names: columns = instruction: question, output: answer */
#ifndef LIB_SAMPLES_COLUMNS_H
#define LIB_SAMPLES_COLUMNS_H

#include "lib/samples/findings.h"

/* Reads the option `columns`. `*columns` stays NULL if it names none. */
ct_status columns_read(const ct_options *options, json_t **columns);
/* A new reference to the line, with our names for its columns. */
json_t *columns_rename(json_t *columns, json_t *given);
/* The data's name for one of our columns. */
const char *columns_name(const json_t *columns, const char *ours);
/* A line may lack an optional column, so only all the lines together can show that it is missing.
 * The first of these reports a line's columns, and the second looks at their tally. */
void columns_report(json_t *columns, json_t *given, chat_sample *sample);
ct_status columns_check(json_t *columns, const json_t *tally, const char *source);

#endif
