/* Random access to any number of files, local or not, with few of them open at a time. One thread
 * at a time may use a pool and its files. */
#ifndef LIB_DATASET_FILE_H
#define LIB_DATASET_FILE_H

#include <ctrain/base.h>

typedef struct file_pool file_pool;
typedef struct data_file data_file;

/* With `mapped`, local files are mapped; all others are read by ranges. */
file_pool *file_pool_create(bool mapped);
void file_pool_destroy(file_pool *pool); /* with its files; takes NULL */

ct_status data_file_open(file_pool *pool, const char *url, data_file **file);
const char *data_file_url(const data_file *file);
int64_t data_file_size(const data_file *file);
/* A range outside the file is CT_INVALID. */
ct_status data_file_read(data_file *file, int64_t offset, void *to, int64_t bytes);
/* Makes tiny reads cheap, by holding a remote file in memory. */
ct_status data_file_bring_near(data_file *file);

#endif
