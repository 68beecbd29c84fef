/* The checkpoint directory around a save, as the first rank sees it. */
#ifndef CORE_RUN_DIRECTORY_H
#define CORE_RUN_DIRECTORY_H

#include <ctrain/base.h>

#include <jansson.h>

/* Before training: checks that it can be written and has room for `needed` bytes, and gives the
 * serial of its newest save. */
ct_status ct_directory_survey(const char *directory, const char *run, int64_t needed,
                              int64_t *serial);

/* As ct_folder_claim. But remote storage has no renaming, so where another checkpoint is in the way
 * there, `*url` becomes another name, with the serial. */
ct_status ct_directory_claim(char **url, int64_t serial, const char *replaced_run);

/* Checks that the files are there: another rank may have written them to a disk of its own. */
ct_status ct_directory_check_files(const char *url, json_t *files);

#endif
