/* The ZIP that torch.save writes: data.pkl, and an uncompressed entry for each storage. */
#ifndef PLUGINS_CKPT_ARCHIVE_H
#define PLUGINS_CKPT_ARCHIVE_H

#include "plugins/ckpt/torch/pickle.h"

#include <ctrain/storage.h>

typedef struct archive archive;

/* The reader must outlive the archive. Messages name the file. */
ct_status archive_open(ct_reader *reader, archive **result);
void archive_close(archive *self);

/* Free the result even after a failure. */
ct_status archive_parse(archive *self, pickle *result);
/* Its messages leave the file to the caller. */
ct_status archive_find_storage(archive *self, const char *key, int64_t *entry, int64_t *bytes);
/* An entry that is read from start to end has its CRC checked. */
ct_status archive_read(archive *self, int64_t entry, int64_t offset, void *to, int64_t bytes);

#endif
