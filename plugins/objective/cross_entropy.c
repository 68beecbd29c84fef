/* The default objective. It judges no samples, so the head finds loss and gradient in one pass. */
#include <ctrain/objective.h>

static ct_status cross_entropy_open(const ct_options *options, ct_objective_info *info,
                                    void **self) {
    (void)self;
    info->z = ct_option_real(options, "z_loss");
    return CT_OK;
}

static void cross_entropy_close(void *self) { (void)self; }

static const ct_option options[] = {
    {"z_loss", CT_OPTION_REAL, "0",
     "The weight of the squared log of the softmax's denominator, which keeps the logits small; "
     "PaLM has 1e-4.",
     0, 1e3},
    {0}};

static const ct_objective_ops ops = {
    .size = sizeof ops,
    .open = cross_entropy_open,
    .close = cross_entropy_close,
};

CT_PLUGIN(.kind = CT_KIND_OBJECTIVE, .name = "cross-entropy", .version = PACKAGE_VERSION,
          .summary = "The mean cross-entropy of the scored tokens", .options = options, .ops = &ops)
