/* A log plugin that is odd in the way that a macro says. The loader never calls its slots. */
#include <ctrain/log.h>

#include <stdlib.h>

static struct {
    ct_log_ops ops;
    void (*later_slots[32])(void *self); /* more than any release has added */
} table = {{sizeof table, (void *)free, (void *)free,
#ifndef MISSING_SLOT
            free
#endif
           },
#ifdef UNKNOWN_SLOT
           {[31] = free}
#endif
};

#ifdef LATER_VERSION
#define ctrain_plugin_v1 ctrain_plugin_v2
#endif

CT_PLUGIN(.kind = CT_KIND_LOG, .name = "odd", .ops = &table)
