/* Direct preference optimisation, with TRL's definitions. A reply's reward is beta times the change
 * in its log-probability since the start, and the loss favours the chosen reply's. */
#include <ctrain/objective.h>

#include <math.h>
#include <stdlib.h>

enum { CHOSEN, REJECTED };
enum { MARGIN, ACCURACY, CHOSEN_REWARD, REJECTED_REWARD };

typedef struct dpo {
    double beta, cross_entropy;
    bool ipo;
} dpo;

static ct_status dpo_open(const ct_options *options, ct_objective_info *info, void **self) {
    static const char *const metrics[] = {[MARGIN] = "reward_margin",
                                          [ACCURACY] = "reward_accuracy",
                                          [CHOSEN_REWARD] = "reward_chosen",
                                          [REJECTED_REWARD] = "reward_rejected",
                                          NULL};
    dpo *d = *self = ct_allocate(1, sizeof *d);
    *d = (dpo){.beta = ct_option_real(options, "beta"),
               .cross_entropy = ct_option_real(options, "cross_entropy"),
               .ipo = ct_option_is(options, "loss", "ipo")};
    info->documents = 2;
    info->needs_reference = true;
    info->metrics = metrics;
    return CT_OK;
}

static double change_in(const ct_judgement *pair, int reply) {
    return pair->log_probabilities[reply] - pair->references[reply];
}

/* -log sigmoid(margin), in a form that cannot overflow. */
static void judge_by_sigmoid(const dpo *d, ct_judgement *pair) {
    double margin = d->beta * (change_in(pair, CHOSEN) - change_in(pair, REJECTED));
    pair->loss = fmax(-margin, 0) + log1p(exp(-fabs(margin)));
    pair->slopes[CHOSEN] = -d->beta / (1 + exp(margin));
    pair->slopes[REJECTED] = -pair->slopes[CHOSEN];
}

/* The square of how far the changes for each token are from lying 1 / (2 beta) apart. */
static void judge_by_ipo(const dpo *d, ct_judgement *pair) {
    double chosen = fmax(1, pair->scored[CHOSEN]), rejected = fmax(1, pair->scored[REJECTED]);
    double miss =
        change_in(pair, CHOSEN) / chosen - change_in(pair, REJECTED) / rejected - 1 / (2 * d->beta);
    pair->loss = miss * miss;
    pair->slopes[CHOSEN] = 2 * miss / chosen;
    pair->slopes[REJECTED] = -2 * miss / rejected;
}

static void dpo_judge(void *self, ct_judgement *pair) {
    const dpo *d = self;
    if (d->ipo)
        judge_by_ipo(d, pair);
    else
        judge_by_sigmoid(d, pair);
    /* Over the step's pairs, this adds up to the mean over all their chosen tokens. */
    if (pair->scored[CHOSEN] > 0) {
        double weight = d->cross_entropy / pair->mean_scored[CHOSEN];
        pair->loss -= weight * pair->log_probabilities[CHOSEN];
        pair->slopes[CHOSEN] -= weight;
    }
    double *metrics = pair->metrics;
    metrics[CHOSEN_REWARD] = d->beta * change_in(pair, CHOSEN);
    metrics[REJECTED_REWARD] = d->beta * change_in(pair, REJECTED);
    metrics[MARGIN] = metrics[CHOSEN_REWARD] - metrics[REJECTED_REWARD];
    metrics[ACCURACY] = metrics[MARGIN] > 0;
}

static const ct_option options[] = {
    {"beta", CT_OPTION_REAL, "0.1", "The higher it is, the nearer the model stays to its start.",
     1e-9, 1e6},
    {"loss", CT_OPTION_CHOICE, "sigmoid",
     "sigmoid is DPO's own; ipo is a squared loss on the replies' means over their tokens.",
     .choices = "sigmoid|ipo"},
    {"cross_entropy", CT_OPTION_REAL, "0",
     "Adds this times the mean cross-entropy of the step's chosen tokens.", 0, 1e6},
    {0}};

static const ct_objective_ops ops = {
    .size = sizeof ops,
    .open = dpo_open,
    .close = free,
    .judge = dpo_judge,
};

CT_PLUGIN(.kind = CT_KIND_OBJECTIVE, .name = "dpo", .version = PACKAGE_VERSION,
          .summary = "Direct preference optimisation, for pairs as from [data] plugin = preference",
          .options = options, .ops = &ops)
