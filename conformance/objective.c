/* What any objective must do: give slopes that are its loss's derivatives, and so the same
 * gradients under every layout. */
#include "conformance/trial.h"

#include "core/plan/objective.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DRAWS = 20 };

typedef ct_status (*objective_check)(const ct_objective *objective, void *context);

static ct_status with_objective(const conformance_subject *subject, objective_check check,
                                void *context) {
    ct_objective objective = {.plugin = subject->plugin};
    CT_TRY(ct_options_create(subject->plugin->options, subject->settings, &objective.options));
    ct_status status = ct_objective_open(&objective);
    if (status == CT_OK)
        status = check(&objective, context);
    ct_objective_close(&objective);
    ct_options_destroy(objective.options);
    return status;
}

/* ---- By itself ---- */

/* The rows of a sample's table, which has a column for each document. */
enum { LOG_PROBABILITIES, REFERENCES, SCORED, MEAN_SCORED, SLOPES, ROWS };

static double judge(const ct_objective *objective, double *table) {
    int64_t count = objective->info.documents;
    double metrics[CT_MOST_OBJECTIVE_METRICS] = {0};
    memset(table + SLOPES * count, 0, count * sizeof *table);
    ct_judgement sample = {.size = sizeof sample,
                           .log_probabilities = table + LOG_PROBABILITIES * count,
                           .references =
                               objective->info.needs_reference ? table + REFERENCES * count : NULL,
                           .scored = table + SCORED * count,
                           .mean_scored = table + MEAN_SCORED * count,
                           .slopes = table + SLOPES * count,
                           .metrics = metrics};
    objective->judge(objective->self, &sample);
    return sample.loss;
}

/* Documents whose log-probabilities lie up to `spread` from the reference's. */
static double *draw_table(int64_t count, double spread, uint64_t *state) {
    double *table = ct_allocate(ROWS * count, sizeof *table);
    for (int64_t d = 0; d < count; d++) {
        double scored = trial_draw(state, 1, 40);
        table[SCORED * count + d] = scored;
        table[MEAN_SCORED * count + d] = trial_draw(state, 10, 30);
        table[REFERENCES * count + d] = -scored * trial_draw(state, 100, 300) / 101.0 - spread;
        table[d] = table[REFERENCES * count + d] + spread * trial_draw(state, -997, 997) / 997.0;
    }
    return table;
}

static ct_status check_slopes(const ct_objective *objective, void *context) {
    (void)context;
    const double step = 1e-5;
    int64_t count = objective->info.documents;
    uint64_t state = 1;
    for (int64_t draw = 0; draw < DRAWS * count; draw++) {
        int64_t d = draw % count;
        CT_SCOPED double *table = draw_table(count, 3, &state);
        double loss = judge(objective, table), slope = table[SLOPES * count + d];
        REQUIRE(judge(objective, table) == loss, "one sample has two losses");
        table[d] += step;
        double above = judge(objective, table);
        table[d] -= 2 * step;
        double measured = (above - judge(objective, table)) / (2 * step);
        REQUIRE(fabs(slope - measured) <= 1e-4 * fabs(measured) + 1e-9 * (1 + fabs(loss)),
                "slopes[%lld] is %.9g, and the loss changes at the rate of %.9g", (long long)d,
                slope, measured);
    }
    return CT_OK;
}

static ct_status check_extremes(const ct_objective *objective, void *context) {
    (void)context;
    int64_t count = objective->info.documents;
    uint64_t state = 1;
    for (int draw = 0; draw < DRAWS; draw++) {
        CT_SCOPED double *table = draw_table(count, 1e5, &state);
        double sum = judge(objective, table);
        for (int64_t d = 0; d < count; d++)
            sum += table[SLOPES * count + d];
        REQUIRE(isfinite(sum), "the loss or a slope is not finite, at a log-probability of %g",
                table[0]);
    }
    return CT_OK;
}

static ct_status if_it_judges(const conformance_subject *subject, objective_check check) {
    if (!((const ct_objective_ops *)subject->plugin->ops)->judge)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "it has no `judge`");
    return with_objective(subject, check, NULL);
}

static ct_status has_right_slopes(const conformance_subject *subject) {
    return if_it_judges(subject, check_slopes);
}

static ct_status stays_finite(const conformance_subject *subject) {
    return if_it_judges(subject, check_extremes);
}

/* ---- In a run ---- */

static ct_status choose_data(const ct_objective *objective, void *data) {
    if (objective->info.documents > 2)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "no data here has %lld documents in a sample",
                       (long long)objective->info.documents);
    *(trial_data *)data = objective->info.documents == 2 ? TRIAL_PAIRS : TRIAL_PACKED;
    return CT_OK;
}

static ct_status verify(const conformance_subject *subject, const char *settings) {
    trial_data data = TRIAL_PACKED;
    CT_TRY(with_objective(subject, choose_data, &data));
    trial run = trial_of(subject, data, settings);
    return trial_verify(&run);
}

#define CASE(name, settings) \
    static ct_status name(const conformance_subject *subject) { return verify(subject, settings); }

CASE(under_tp, "parallel.tp.size=2")
CASE(under_cp, "parallel.cp.size=2 train.micro_batch=3")
CASE(under_pp, "parallel.pp.size=2 parallel.pp.schedule=zero-bubble")
CASE(under_shards, "parallel.dp.size=3 parallel.dp.zero=3 train.recompute=full")

static ct_status learns_and_resumes(const conformance_subject *subject) {
    trial_data data = TRIAL_PACKED;
    CT_TRY(with_objective(subject, choose_data, &data));
    return trial_learns_and_resumes(subject, data);
}

const conformance_case conformance_objective[] = {
    {"its slopes are its loss's derivatives", has_right_slopes},
    {"it stays finite far from the start", stays_finite},
    {"under tp", under_tp},
    {"under cp", under_cp},
    {"under pp", under_pp},
    {"under ZeRO 3", under_shards},
    {"it lowers the loss, and resumes under other layouts and formats", learns_and_resumes},
    {0}};
