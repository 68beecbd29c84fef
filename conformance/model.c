/* What any model must do, tried on one CPU rank in fp32. The subject's settings give a small shape;
 * without any, the keys of config.json do. */
#include "conformance/suite.h"

#include "core/run/job.h"
#include "core/run/resume.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 16, MOST_OTHER_NAMES = 64 };

static const char *const small_shape[] = {"vocab_size=37",         "hidden_size=16",
                                          "intermediate_size=24",  "num_hidden_layers=2",
                                          "num_attention_heads=4", "num_key_value_heads=2",
                                          "initializer_range=0.2", NULL};

/* `config`, if given, is a config.json that takes the settings' place. `change` is one more
 * setting, or NULL. */
static ct_status start(const conformance_subject *subject, const char *config, const char *change,
                       ct_job *job) {
    ct_config *ini = ct_config_create();
    const char *const *shape =
        subject->settings && *subject->settings ? subject->settings : small_shape;
    ct_spec *spec;
    ct_config_parse(ini,
                    "[run]\ndevice = cpu\n[checkpoint]\nformat = none\n"
                    "[train]\nseq_len = 16\nglobal_batch = 1\n",
                    "conformance", ".");
    ct_config_set(ini, "model.plugin=%s", subject->path);
    for (; *shape && !config; shape++)
        ct_config_set(ini, "model.%s", *shape);
    if (change)
        ct_config_set(ini, "model.%s", change);
    CT_TRY(ct_spec_open(ini, CT_FOR_TRAINING, &spec));
    if (config)
        ct_spec_set_model(spec, config, "its own config.json");
    CT_TRY(ct_job_join(job, spec, &(ct_comm_setup){.ranks = 1, .local_ranks = 1}));
    CT_TRY(ct_job_plan(job));
    CT_TRY(ct_job_start(job, NULL));
    return ct_rank_initialize(job->rank, job->comm);
}

/* The summed loss of documents of these lengths, over a fixed run of tokens from `first`. */
static ct_status run(ct_job *job, int32_t *lengths, int32_t count, int first, bool training,
                     ct_outcome *outcome) {
    int32_t tokens[2 * ROWS];
    for (int i = 0; i < 2 * ROWS; i++)
        tokens[i] = (int32_t)((i * i + 3 * i + 1) % job->rank->plan->vocabulary);
    ct_packed packed = {lengths, count, tokens + first, tokens + first + 1};
    *outcome = (ct_outcome){0};
    CT_TRY(ct_job_compute(job, &(ct_step_data){&packed, 1, .scored = 1}, training));
    return ct_job_total(job, outcome);
}

static ct_status run_whole(ct_job *job, bool training, ct_outcome *outcome) {
    return run(job, (int32_t[]){ROWS}, 1, 0, training, outcome);
}

/* Along its own gradient, the loss must rise at the rate of that gradient's norm. */
static ct_status check_gradient(ct_job *job, const ct_parameter *p, double whole_norm) {
    int64_t count = ct_box_count(p->box);
    float *weight = p->weight;
    const float *gradient = p->gradient;
    CT_SCOPED float *original =
        memcpy(ct_allocate(count, sizeof(float)), weight, count * sizeof(float));
    double norm = 0, step = 4e-3;
    ct_outcome moved[2];
    for (int64_t i = 0; i < count; i++)
        norm = hypot(norm, gradient[i]);
    REQUIRE(norm > 0, "%s has no gradient", p->name);
    for (int side = 0; side < 2; side++) {
        for (int64_t i = 0; i < count; i++)
            weight[i] = (float)(original[i] + (side ? step : -step) * gradient[i] / norm);
        CT_TRY(run_whole(job, false, &moved[side]));
    }
    memcpy(weight, original, count * sizeof(float));
    double slope = (moved[1].loss - moved[0].loss) / (2 * step);
    REQUIRE(fabs(slope - norm) <= 5e-3 * norm + 1e-4 * whole_norm,
            "%s: the gradient's norm is %g, and the loss's slope along it %g", p->name, norm,
            slope);
    return CT_OK;
}

static ct_status gradients_are_slopes(ct_job *job, const conformance_subject *subject) {
    (void)subject;
    ct_outcome trained, evaluated;
    CT_TRY(run_whole(job, true, &trained));
    CT_TRY(run_whole(job, false, &evaluated));
    REQUIRE(fabs(trained.loss / evaluated.loss - 1) < 1e-6,
            "training's loss is %g, and validation's %g", trained.loss, evaluated.loss);
    for (int i = 0; i < job->rank->plan->parameter_count; i++)
        CT_TRY(check_gradient(job, job->rank->plan->parameters[i], trained.norm));
    return CT_OK;
}

static ct_status documents_are_apart(ct_job *job, const conformance_subject *subject) {
    (void)subject;
    ct_outcome both, first, second, none;
    CT_TRY(run(job, (int32_t[]){5, 9}, 2, 0, false, &both));
    CT_TRY(run(job, (int32_t[]){5}, 1, 0, false, &first));
    CT_TRY(run(job, (int32_t[]){9}, 1, 5, false, &second));
    REQUIRE(fabs((first.loss + second.loss) / both.loss - 1) < 1e-5,
            "two documents lose %g packed, and %g apart", both.loss, first.loss + second.loss);
    CT_TRY(run(job, NULL, 0, 0, true, &none));
    REQUIRE(none.loss == 0 && none.norm == 0, "inert rows have a loss or a gradient");
    return CT_OK;
}

static ct_status split_schedule(void *self, ct_table *table) {
    (void)self;
    static const ct_action actions[] = {{CT_FORWARD}, {CT_BACKWARD_INPUT}, {CT_BACKWARD_WEIGHT}};
    table->actions = actions;
    table->action_count = table->training ? 3 : 1;
    return CT_OK;
}

/* Every parameter's gradient, one after another. The caller frees them. */
static float *copy_gradients(const ct_plan *plan) {
    float *copies = ct_allocate(ct_plan_parameter_total(plan), sizeof *copies), *next = copies;
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        int64_t count = ct_box_count(plan->parameters[i]->box);
        memcpy(next, plan->parameters[i]->gradient, count * sizeof *next);
        next += count;
    }
    return copies;
}

/* The two parts may add the same terms in another order, which shows in a gradient that is zero in
 * theory. So a little of the whole norm is allowed too. */
static ct_status compare_gradients(const ct_plan *plan, const float *expected, double whole_norm) {
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        const float *gradient = p->gradient;
        double error = 0, norm = 0;
        for (int64_t at = 0; at < ct_box_count(p->box); at++) {
            error = hypot(error, (double)gradient[at] - expected[at]);
            norm = hypot(norm, expected[at]);
        }
        REQUIRE(error <= 1e-5 * norm + 1e-7 * whole_norm,
                "%s: its gradients in two parts and in one are %g apart, at a norm of %g", p->name,
                error, norm);
        expected += ct_box_count(p->box);
    }
    return CT_OK;
}

/* A second rank, whose memory is planned on the split table. */
static ct_status backward_splits(ct_job *job, const conformance_subject *subject) {
    (void)subject;
    ct_outcome whole, split;
    CT_TRY(run_whole(job, true, &whole));
    CT_SCOPED float *expected = copy_gradients(job->rank->plan);
    ct_rank_close(job->rank);
    CT_TRY(ct_rank_plan_scheduled(job->spec, 0, split_schedule, &job->rank));
    CT_TRY(ct_job_start(job, NULL));
    CT_TRY(ct_rank_initialize(job->rank, job->comm));
    CT_TRY(run_whole(job, true, &split));
    REQUIRE(fabs(split.norm / whole.norm - 1) < 1e-6,
            "the gradient's norm is %.8g in two parts, and %.8g in one", split.norm, whole.norm);
    return compare_gradients(job->rank->plan, expected, whole.norm);
}

static ct_status compare_models(ct_job *job, ct_job *again) {
    ct_outcome before, after;
    REQUIRE(!strcmp(ct_model_identity(job->rank->layout->model),
                    ct_model_identity(again->rank->layout->model)),
            "its own config.json gives another identity");
    CT_TRY(run_whole(job, false, &before));
    CT_TRY(run_whole(again, false, &after));
    REQUIRE(before.loss == after.loss, "its own config.json gives another loss");
    return CT_OK;
}

static ct_status config_reads_back(ct_job *job, const conformance_subject *subject) {
    const char *config = ct_model_config(job->rank->layout->model);
    REQUIRE(config, "it gives no config.json");
    ct_job again = {0};
    ct_status status = start(subject, config, NULL, &again);
    return ct_job_close(&again, status == CT_OK ? compare_models(job, &again) : status);
}

/* `owners` maps the other names that were seen so far to their parameters. */
static ct_status check_other_names(const ct_layout *layout, const char *name, json_t *owners) {
    for (int32_t index = 0; index < MOST_OTHER_NAMES; index++) {
        CT_SCOPED char *other = layout->model.ops->other_name(layout->model.self, name, index);
        if (!other)
            return CT_OK;
        const char *owner = json_string_value(json_object_get(owners, other));
        REQUIRE(!owner, "\"%s\" is another name of both %s and %s", other, owner, name);
        REQUIRE(!ct_plan_find(&layout->plan, other), "%s's other name \"%s\" is a parameter's own",
                name, other);
        json_object_set_new(owners, other, json_string(name));
    }
    return ct_fail(CT_FAILED, "%s's other names do not end", name);
}

static ct_status other_names_are_distinct(ct_job *job, const conformance_subject *subject) {
    (void)subject;
    const ct_layout *layout = job->rank->layout;
    if (!CT_HAS(layout->model.ops, other_name) || !layout->model.ops->other_name)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "it has no other_name");
    json_auto_t *owners = json_object();
    for (int32_t i = 0; i < layout->plan.parameter_count; i++)
        CT_TRY(check_other_names(layout, layout->plan.parameters[i]->name, owners));
    return CT_OK;
}

static bool have_same_parameters(const ct_plan *a, const ct_plan *b) {
    bool same = a->parameter_count == b->parameter_count;
    for (int32_t i = 0; same && i < a->parameter_count; i++) {
        const ct_parameter *p = a->parameters[i], *q = b->parameters[i];
        same = !strcmp(p->name, q->name) && p->rows == q->rows && p->columns == q->columns;
    }
    return same;
}

/* `line` is one of the identity's. A value that the model refuses shows nothing. */
static ct_status check_doubled(ct_job *job, const conformance_subject *subject, const char *line) {
    ct_model model = job->rank->layout->model;
    const char *equals = strstr(line, " = ");
    REQUIRE(equals, "the identity's line \"%s\" is not KEY = VALUE", line);
    CT_SCOPED char *key = ct_format("%.*s", (int)(equals - line), line);
    if (!model.ops->may_change(model.self, key))
        return CT_OK;
    CT_SCOPED char *setting = ct_format("%s=%.15g", key, 2 * strtod(equals + 3, NULL));
    ct_job again = {0};
    bool alike = start(subject, ct_model_config(model), setting, &again) != CT_OK ||
                 have_same_parameters(job->rank->plan, again.rank->plan);
    CT_TRY(ct_job_close(&again, CT_OK));
    REQUIRE(alike, "%s may change on resume, but %s gives other parameters", key, setting);
    return CT_OK;
}

static ct_status changes_keep_parameters(ct_job *job, const conformance_subject *subject) {
    ct_model model = job->rank->layout->model;
    if (!CT_HAS(model.ops, may_change) || !model.ops->may_change)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "it has no may_change");
    CT_SCOPED char *identity = ct_format("%s", ct_model_identity(model));
    char *rest = NULL;
    for (char *line = strtok_r(identity, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        CT_TRY(check_doubled(job, subject, line));
    return CT_OK;
}

#define CASE(check)                                                                 \
    static ct_status run_##check(const conformance_subject *subject) {              \
        ct_job job = {0};                                                           \
        ct_status status = start(subject, NULL, NULL, &job);                        \
        return ct_job_close(&job, status == CT_OK ? check(&job, subject) : status); \
    }

CASE(gradients_are_slopes)
CASE(documents_are_apart)
CASE(backward_splits)
CASE(config_reads_back)
CASE(other_names_are_distinct)
CASE(changes_keep_parameters)

const conformance_case conformance_model[] = {
    {"gradients are the loss's slopes", run_gradients_are_slopes},
    {"packed documents and inert rows stay apart", run_documents_are_apart},
    {"the backward pass splits in two", run_backward_splits},
    {"its config.json reads back", run_config_reads_back},
    {"other names are one parameter's each", run_other_names_are_distinct},
    {"what may change on resume keeps the parameters", run_changes_keep_parameters},
    {0}};
