/* From what a user types to files: lists, weights, folders and globs, on any storage. */
#ifndef LIB_DATASET_PATHS_H
#define LIB_DATASET_PATHS_H

#include <ctrain/plugin.h>

typedef struct found_file {
    char *url;
    int64_t bytes;
    bool named; /* the user surely means it: a folder or a glob did not just take it in */
    bool piped; /* it is a copy of standard input, and messages call it that */
} found_file;

typedef struct file_list {
    found_file *files;
    int64_t count;
    uint32_t changes; /* the bits of reading_change that finding them showed */
} file_list;

/* Appends a file, everything under a folder, or what a glob matches (`**` spans folders), sorted by
 * name. Hidden files match only a pattern that starts with a dot. CT_NOT_FOUND if there is none. */
ct_status file_list_add(file_list *list, const char *pattern);
/* The same for text and chats, where a data set on the Hub stands for the files of one split. A
 * folder or glob that merely surrounds the run's `output`, which may be NULL, leaves that out, or
 * the data would change as the run goes on. If it finds only tables, its CSV files count as named.
 */
ct_status file_list_add_data(file_list *list, const char *pattern, const char *output);
/* Its two halves, for a caller that leaves some of the files out in between. */
ct_status file_list_find_data(file_list *list, const char *pattern, const char *output);
void file_list_warn_of_twins(const file_list *list, int64_t first);
/* Sorts the files from `first` on, and leaves out repeats among them. */
void file_list_sort(file_list *list, int64_t first);
void file_list_remove(file_list *list, int64_t index);
void file_list_free(file_list *list);

/* CT_OK if `url` is a file, CT_NOT_FOUND if not. `bytes` may be NULL. */
ct_status file_exists(const char *url, int64_t *bytes);
/* These allow for a further .gz or .zst. */
bool has_extension(const char *url, const char *extension);
bool name_is_csv(const char *url);  /* or TSV */
bool name_is_json(const char *url); /* or JSON Lines */
bool name_is_parquet(const char *url);
/* One spelling for a local path that exists; any other is copied. The caller frees it. */
char *path_canonical(const char *path);

typedef struct path_entry {
    char *pattern; /* absolute */
    double weight; /* 0 if the list has no weights */
} path_entry;

typedef struct path_list {
    path_entry *entries;
    int count;
} path_list;

/* Reads an option such as "a, b" or "0.7 a, 0.3 b". Quotes protect a path with a comma. */
ct_status path_list_read(const ct_options *options, const char *name, path_list *list);
void path_list_free(path_list *list);

#endif
