/* Finding plugins, beyond ct_plugin_load. */
#ifndef CORE_BASE_LOADER_H
#define CORE_BASE_LOADER_H

#include "core/base/text.h"

#include <ctrain/plugin.h>

enum { CT_KIND_COUNT = CT_KIND_OBJECTIVE + 1 };

const char *ct_kind_name(ct_kind kind);

/* The installed plugins of a kind, sorted, as names that ct_plugin_load takes. The array ends with
 * NULL; release it with text_list_free. */
char **ct_plugin_names(ct_kind kind);

#endif
