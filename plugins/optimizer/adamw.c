/* AdamW as PyTorch defines it: the default optimizer. An instance is just its options. */
#include "plugins/optimizer/adamw_step.h"

static ct_status adamw_open(const ct_options *options, void **self) {
    *self = (void *)options;
    return CT_OK;
}

static void adamw_close(void *self) { (void)self; }

static ct_status adamw_declare(void *self, ct_plan *plan) {
    (void)self;
    for (int32_t i = 0; i < plan->parameter_count; i++)
        plan->parameters[i]->moments = ADAMW_MOMENTS;
    return CT_OK;
}

static ct_status adamw_update(void *self, const ct_update *update) {
    return adamw_step(self, update);
}

static const ct_option options[] = {ADAMW_OPTIONS, {0}};

static const ct_optimizer_ops ops = {
    .size = sizeof ops,
    .open = adamw_open,
    .close = adamw_close,
    .declare = adamw_declare,
    .update = adamw_update,
};

CT_PLUGIN(.kind = CT_KIND_OPTIMIZER, .name = "adamw", .version = PACKAGE_VERSION,
          .summary = "AdamW, as in PyTorch", .options = options, .ops = &ops)
