/* Whether a trial's layout is refused. The exit status of `ctrain verify` cannot tell: it is the
 * same for a CT_INVALID from any later point. */
#include "conformance/suite.h"
#include "conformance/trial.h"

#include "core/run/rank.h"

static ct_status configure(const trial *run, ct_config *config) {
    CT_SCOPED char *path = ct_format("%s/run.ini", run->folder);
    REQUIRE(trial_write(run) == CT_OK && ct_config_read(config, path) == CT_OK, "%s", ct_error());
    for (int i = 0; i < run->setting_count; i++)
        REQUIRE(ct_config_set(config, "%s", run->settings[i]) == CT_OK, "%s", ct_error());
    return CT_OK;
}

static ct_status plan_every_rank(ct_spec *spec) {
    const ct_plugin *cpu;
    REQUIRE(ct_plugin_load(CT_KIND_DEVICE, "cpu", &cpu) == CT_OK &&
                ct_spec_use_device(spec, cpu) == CT_OK,
            "%s", ct_error());
    int32_t refusals = 0;
    for (int32_t index = 0; index < spec->ranks; index++) {
        ct_rank *rank;
        ct_status status = ct_rank_plan(spec, index, &rank);
        ct_rank_close(rank);
        REQUIRE(status == CT_OK || status == CT_INVALID, "planning rank %d: %s", index, ct_error());
        refusals += status == CT_INVALID;
    }
    REQUIRE(refusals == 0 || refusals == spec->ranks,
            "only %d of %d ranks refuse the layout, and a refusal must come on all: %s", refusals,
            spec->ranks, ct_error());
    return refusals ? CT_INVALID : CT_OK;
}

ct_status trial_plan(const trial *run) {
    ct_config *config = ct_config_create();
    if (configure(run, config) != CT_OK) {
        ct_config_destroy(config);
        return CT_FAILED;
    }
    /* This opens each strategy, which may already refuse its size. */
    ct_spec *spec;
    ct_status status = ct_spec_open(config, CT_FOR_TRAINING, &spec);
    if (status == CT_OK)
        status = plan_every_rank(spec);
    ct_spec_close(spec);
    return status == CT_OK || status == CT_INVALID ? status : CT_FAILED;
}
