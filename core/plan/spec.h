/* A configuration, read and checked: all that a plan is a function of, apart from the rank. */
#ifndef CORE_PLAN_SPEC_H
#define CORE_PLAN_SPEC_H

#include "core/base/text.h"
#include "core/config/config.h"
#include "core/plan/objective.h"

#include <ctrain/adapter.h>
#include <ctrain/data.h>
#include <ctrain/model.h>
#include <ctrain/optimizer.h>
#include <ctrain/strategy.h>

#define CT_DEFAULT_FORMAT "sharded"
#define CT_DEFAULT_OBJECTIVE "cross-entropy"
#define CT_DEFAULT_OPTIMIZER "adamw"

typedef enum ct_purpose {
    CT_FOR_TRAINING,
    CT_FOR_INFERENCE, /* forward passes only */
    CT_FOR_STATE,     /* only the parameters' layout matters, so no batch need be given */
} ct_purpose;

typedef struct ct_axis_spec {
    const char *name;
    const ct_options *options;
    const ct_plugin *plugin;
    int32_t ranks;
} ct_axis_spec;

/* All zeros with no adapter. */
typedef struct ct_adapter_spec {
    const ct_plugin *plugin;
    ct_options *options;
    char *weights;         /* the stored adapter that `adapter.weights` leads to, or NULL */
    char *config, *origin; /* for the plugin's `open`, or NULL */
} ct_adapter_spec;

typedef struct ct_spec {
    ct_config *config;
    ct_purpose purpose;
    /* The core's sections. */
    ct_options *run, *model, *data, *train, *optimizer, *checkpoint, *log;

    const ct_plugin *model_plugin, *data_plugin, *optimizer_plugin;
    /* For rewriting a checkpoint, whose optimizer need not be installed: in place of that plugin,
     * each parameter has the moments that are stored here. Otherwise NULL. */
    const struct ct_checkpoint *stored_moments;
    ct_objective objective;
    const ct_plugin *format;   /* NULL when nothing is saved */
    const ct_plugin **exports; /* the formats of `checkpoint.export` */
    int export_count;
    /* What holds the weights for an export that is made from files, when no checkpoint does. */
    const ct_plugin *staging_format;
    ct_adapter_spec adapter;
    const ct_plugin *known_adapter; /* its plugin, which ct_spec_plain keeps for merging */
    const char *freeze;             /* `train.freeze` */
    bool first_rank_writes;         /* `checkpoint.writers = rank0` */
    char *weights;                  /* the checkpoint that `model.weights` leads to, or NULL */
    char *model_config;             /* the text of the config.json that the INI names, or NULL */
    char *model_origin;             /* where that text came from */
    char *model_folder;             /* where a tokenizer may be, or NULL */
    ct_axis_spec axes[CT_MAX_AXES]; /* innermost first */
    int32_t axis_count, ranks;
    int64_t sequence, global_batch, micro_batch;
    ct_recompute recompute; /* for `auto`, none until someone knows the memory */

    /* For checks. An adapter's matrices that would start at zero start at random, or else the
     * gradients that pass through them would be zero, and right under any fault. */
    bool stirs_adapter;

    /* Speed that spare memory buys, like a larger default micro_batch; see run/fit.h. */
    bool keeps_fp8_weights, ample_logits;
    double spendable; /* the share of the device that a rank may fill for these */

    /* From ct_spec_use_device; until then, those of a typical accelerator. */
    const ct_device_ops *device;
    ct_dtype dtype;
    bool fp8;
} ct_spec;

/* Takes the configuration, even when it fails. Bind any sections of your own first. [device] and
 * [comm] stay unchecked until their plugins are known. */
ct_status ct_spec_open(ct_config *config, ct_purpose purpose, ct_spec **opened);
void ct_spec_close(ct_spec *spec); /* takes NULL */
/* Takes the model's shape from this text of a config.json, which `origin` names in messages. */
void ct_spec_set_model(ct_spec *spec, const char *config, const char *origin);
/* The same model on one rank, with no adapter, nothing frozen, and no optimizer. It borrows from
 * `spec`, and is not closed. */
ct_spec ct_spec_plain(const ct_spec *spec);
ct_status ct_spec_use_device(ct_spec *spec, const ct_plugin *device);

/* Opens the device that `run.device` names or, for auto, the first that works; and uses it. */
ct_status ct_spec_open_device(ct_spec *spec, int32_t local_rank, int32_t local_ranks,
                              ct_device **device);

/* The plugins of `log.plugins`, up to a NULL. The caller frees the array, even after a failure. */
ct_status ct_spec_log_plugins(const ct_spec *spec, const ct_plugin ***plugins);

/* "NAME=SIZE,NAME=SIZE", for the caller to free; empty with no axes. */
char *ct_spec_axis_sizes(const ct_spec *spec);

/* `checkpoint.directory`, or its default. The caller frees it. */
char *ct_spec_checkpoint_directory(const ct_spec *spec);

/* The most positions in a sample. */
static inline int64_t ct_spec_sample_tokens(const ct_spec *spec) {
    return spec->sequence * spec->objective.info.documents;
}

/* One of [train]'s limits, such as "steps"; INT64_MAX if it is not set. */
int64_t ct_spec_limit(const ct_spec *spec, const char *name);
/* Fails unless the configuration says when the run ends. */
ct_status ct_spec_check_limit(const ct_spec *spec);

/* "fp32", "bf16" or "fp8", with auto resolved. */
const char *ct_spec_precision(const ct_spec *spec);
const char *ct_recompute_name(ct_recompute recompute);
/* What its data plugin is told. */
ct_data_setup ct_spec_data_setup(const ct_spec *spec, int64_t vocabulary, bool validation);
bool ct_spec_has_unscored(const ct_spec *spec); /* whether its data may leave positions unscored */
/* Whether its device has an optional slot. One that is not yet known is taken to. */
#define CT_DEVICE_HAS(spec, slot) (!(spec)->device->open || (spec)->device->slot)

/* The core's own keys, for binding and for the reference. The list ends with a NULL section. */
typedef struct ct_core_section {
    const char *name;
    const ct_option *options;
} ct_core_section;
extern const ct_core_section ct_core_sections[];
extern const ct_option ct_axis_options[], ct_adapter_options[];

/* For spec.c: reads the [parallel.*] sections into `axes` and `ranks`. */
ct_status ct_spec_read_axes(ct_spec *spec);

#endif
