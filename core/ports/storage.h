/* What the rest of the core knows of storage. */
#ifndef CORE_PORTS_STORAGE_H
#define CORE_PORTS_STORAGE_H

#include "core/config/config.h"

#include <ctrain/storage.h>

/* Binds the configuration's [storage.SCHEME] sections. A scheme takes its options from the first
 * configuration that has them, unless it was used before. */
ct_status ct_storage_configure(ct_config *config);

/* The `versions` of every scheme in use, for the caller to free. */
char *ct_storage_versions(void);

/* A reader or writer whose slots come from elsewhere, as a layer over another. */
ct_reader *ct_reader_wrap(const ct_storage_ops *ops, void *handle, const char *url, int64_t bytes);
ct_writer *ct_writer_wrap(const ct_storage_ops *ops, void *handle, const char *url, int64_t bytes);

#endif
