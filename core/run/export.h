/* What OUTPUT/export holds, as the first rank sees it. */
#ifndef CORE_RUN_EXPORT_H
#define CORE_RUN_EXPORT_H

#include "core/state/write.h"

char *ct_export_path(const ct_spec *spec); /* the caller frees it */

/* Whether it is whole, and of the weights, model, format, options and type that `wanted` would
 * write. */
bool ct_export_is_current(const ct_layout *layout, const ct_save_setup *wanted);
/* Warns if it is there, and of other weights than `wanted`'s. */
void ct_export_warn_if_stale(const ct_spec *spec, const ct_save_setup *wanted);

#endif
