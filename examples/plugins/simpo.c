/* An objective: SimPO (Meng et al., 2024). A reply's reward is beta times its mean log-probability
 * for each token, so there is no reference. The chosen one's should be higher by gamma.
 *
 *     [objective]
 *     plugin = ./simpo.so
 *
 *     [data]
 *     plugin = preference */
#include <ctrain/objective.h>

#include <math.h>
#include <stdlib.h>

enum { CHOSEN, REJECTED };

typedef struct simpo {
    double beta, gamma;
} simpo;

static ct_status open_simpo(const ct_options *options, ct_objective_info *info, void **self) {
    static const char *const metrics[] = {"reward_margin", "reward_accuracy", NULL};
    simpo *s = *self = ct_allocate(1, sizeof *s);
    s->beta = ct_option_real(options, "beta");
    s->gamma = ct_option_real(options, "gamma");
    info->documents = 2;
    info->metrics = metrics;
    return CT_OK;
}

static void judge(void *self, ct_judgement *pair) {
    const simpo *s = self;
    double chosen = s->beta / fmax(1, pair->scored[CHOSEN]);
    double rejected = s->beta / fmax(1, pair->scored[REJECTED]);
    double margin =
        chosen * pair->log_probabilities[CHOSEN] - rejected * pair->log_probabilities[REJECTED];
    double lead = margin - s->gamma;

    pair->loss = fmax(-lead, 0) + log1p(exp(-fabs(lead))); /* -log sigmoid(lead) */
    pair->slopes[CHOSEN] = -chosen / (1 + exp(lead));
    pair->slopes[REJECTED] = rejected / (1 + exp(lead));
    pair->metrics[0] = margin;
    pair->metrics[1] = margin > 0;
}

static const ct_option options[] = {
    {"beta", CT_OPTION_REAL, "2", "The scale of the rewards.", 1e-9, 1e6},
    {"gamma", CT_OPTION_REAL, "0.5", "The margin to aim for.", 0, 1e6},
    {0}};

static const ct_objective_ops ops = {
    .size = sizeof ops, .open = open_simpo, .close = free, .judge = judge};

CT_PLUGIN(.kind = CT_KIND_OBJECTIVE, .name = "simpo", .version = "1.0",
          .summary = "SimPO, for pairs.", .options = options, .ops = &ops)
