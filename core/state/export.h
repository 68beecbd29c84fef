/* An export that one process makes from a checkpoint's files, in bounded memory. */
#ifndef CORE_STATE_EXPORT_H
#define CORE_STATE_EXPORT_H

#include "core/state/write.h"

/* Whether the format can hold the spec's model or adapter, before there are any weights. */
ct_status ct_export_check(const ct_spec *spec, const ct_save_setup *setup);

/* Writes the adapter of the checkpoint at `url`, if that is what the format holds, and otherwise
 * the whole model, merged. The spec is of the checkpoint's own model and adapter. `moved_base` is
 * as for ct_weights_open. */
ct_status ct_export_write(const ct_spec *spec, const ct_save_setup *setup, const char *url,
                          const char *moved_base);

/* Whether it takes along tensors that are not the plan's. Only ct_export_write can write such a
 * one. */
bool ct_export_carries(const ct_plan *plan, const ct_plugin *format);
/* Fails if it will not find those from the weights that the run starts from. */
ct_status ct_export_check_start(const ct_layout *layout, const ct_plugin *format);

#endif
