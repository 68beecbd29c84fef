/* A model of equal layers that only sleep, to measure a schedule apart from the arithmetic. The two
 * parts of the backward pass each take as long as the forward. */
#include <ctrain/model.h>

#include <stdlib.h>
#include <time.h>

static const ct_option options[] = {
    {"layers", CT_OPTION_INT, "8", "How many layers.", 2, 4096},
    {"layer_time", CT_OPTION_SECONDS, "0.01", "How long one layer's forward pass takes.", 0, 0.999},
    {0},
};

typedef struct sleeper {
    const ct_options *options;
    const ct_plan *plan;
    struct timespec pause;
} sleeper;

static ct_status open_model(const ct_options *settings, const char *config, const char *origin,
                            void **self) {
    (void)config, (void)origin;
    sleeper *model = *self = ct_allocate(1, sizeof *model);
    model->options = settings;
    model->pause.tv_nsec = (long)(ct_option_real(settings, "layer_time") * 1e9);
    return CT_OK;
}

static const char *no_settings(void *self) {
    (void)self;
    return "{}";
}

static ct_status declare(void *self, ct_plan *plan) {
    sleeper *model = self;
    model->plan = plan;
    plan->hidden = plan->head_size = 64;
    plan->heads = plan->kv_heads = 1;
    plan->vocabulary = 1 << 16;
    for (int layer = 0; layer < ct_option_int(model->options, "layers"); layer++) {
        CT_SCOPED char *name = ct_format("layer %d", layer);
        ct_unit *unit = ct_plan_add_unit(plan, name);
        unit->flops = 1;
        unit->defers_weights = true;
        ct_plan_add_parameter(
            plan, unit,
            CT_ARGS(ct_parameter, .name = name, .dimensions = 1, .rows = 1, .columns = 1));
    }
    return CT_OK;
}

static ct_status reserve(void *self, ct_plan *plan) {
    (void)self, (void)plan;
    return CT_OK;
}

static ct_status doze(void *pause) {
    nanosleep(pause, NULL);
    return CT_OK;
}

static ct_status forward(void *self, const ct_pass *pass) {
    (void)pass;
    sleeper *model = self;
    return ct_stream_call(model->plan->stream, doze, &model->pause);
}

static ct_status backward(void *self, const ct_pass *pass, ct_parts parts) {
    if (parts == CT_BOTH_GRADIENTS)
        CT_TRY(forward(self, pass));
    return forward(self, pass);
}

static const ct_model_ops ops = {.size = sizeof ops,
                                 .open = open_model,
                                 .close = free,
                                 .config = no_settings,
                                 .identity = no_settings,
                                 .declare = declare,
                                 .reserve = reserve,
                                 .forward = forward,
                                 .backward = backward};

CT_PLUGIN(.kind = CT_KIND_MODEL, .name = "sleeper", .version = PACKAGE_VERSION,
          .summary = "Equal layers that only sleep", .options = options, .ops = &ops)
