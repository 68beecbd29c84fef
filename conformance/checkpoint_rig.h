/* Checkpoints of a small model in which every element holds its own index, so that one that is out
 * of place shows under any layout. One process plays all the ranks. */
#ifndef CONFORMANCE_CHECKPOINT_RIG_H
#define CONFORMANCE_CHECKPOINT_RIG_H

#include "conformance/suite.h"
#include "core/state/commit.h"
#include "core/stored/checkpoint.h"

typedef struct indexed {
    const char *url;
    const char *format;          /* its name or path */
    const char *const *settings; /* the format's, as "key=value" up to a NULL; or NULL */
    const char *model;           /* changes to the model, as "key=value key=value"; or NULL */
    const char *layout;          /* as "tp.size=2 dp.size=3 dp.zero=1"; or NULL */
    ct_dtype weight_dtype, moment_dtype;
    bool weights_only;
    const char *encoding;            /* the format's, or NULL */
    const ct_companions *companions; /* or NULL */
    const char *negated;             /* a parameter whose values get the other sign; or NULL */
} indexed;

/* Replaces what is at the URL. */
ct_status indexed_write(const indexed *what);
/* Asks the format's `check` whether it would write that. */
ct_status indexed_ask(const indexed *what);
/* Opens the checkpoint and compares what each rank of the layout would load. */
ct_status indexed_check(const indexed *what);

/* The case in checkpoint_export.c. */
ct_status checkpoint_exports_each_type(const conformance_subject *subject);

/* Makes the manifest agree with a file that was changed or removed, so that only its format can
 * tell. */
ct_status checkpoint_accept_file(const char *folder, const char *name);

#endif
