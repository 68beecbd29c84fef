/* The index of a Hugging Face model whose weights lie in several files. */
#ifndef LIB_WEIGHT_MAP_H
#define LIB_WEIGHT_MAP_H

#include <ctrain/checkpoint.h>
#include <jansson.h>

/* Reads the index `name` as an object that maps each file's name to the array of its tensors'
 * names. Every one of those files is in the folder. The caller releases it. */
ct_status weight_map_read(ct_source_files *files, const char *name, json_t **by_file);

/* Whether a tensor that ctrain cannot read may be left out: a buffer of positions or a mask may,
 * and quantized weights may not. */
bool weight_map_may_skip(const char *name);

#endif
