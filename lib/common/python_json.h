/* What Python's json module writes, and a strict parser refuses. */
#ifndef LIB_COMMON_PYTHON_JSON_H
#define LIB_COMMON_PYTHON_JSON_H

/* A copy of a configuration file that is standard JSON, line for line. NaN and Infinity become
 * {"__float__": "NaN"}, as transformers 5 writes them; an integer past 64 bits becomes a real; and
 * a byte order mark goes. The caller frees it. */
char *python_json_standardize(const char *text);

#endif
