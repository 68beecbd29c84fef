/* The index of a Hugging Face model whose weights lie in several files. */
#ifndef LIB_WEIGHT_MAP_H
#define LIB_WEIGHT_MAP_H

#include <ctrain/checkpoint.h>
#include <jansson.h>

/* Reads the index `name` as an object that maps each file's name to the array of its tensors'
 * names. Every one of those files is in the folder. The caller releases it. */
ct_status weight_map_read(ct_source_files *files, const char *name, json_t **by_file);

#endif
