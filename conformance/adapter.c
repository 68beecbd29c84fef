/* What any adapter must do: give the same loss and gradients under every layout, and compute the
 * same function once it is saved, and once it is merged. */
#include "conformance/suite.h"
#include "conformance/trial.h"

#include <ctrain/adapter.h>

#include <math.h>

static trial with_subject(const conformance_subject *subject, const char *settings) {
    return trial_of(subject, TRIAL_DOCUMENTS, settings);
}

#define CASE(name, settings)                                    \
    static ct_status name(const conformance_subject *subject) { \
        trial run = with_subject(subject, settings);            \
        return trial_verify(&run);                              \
    }

CASE(under_tp, "parallel.tp.size=2 model.model_type=granite model.attention_bias=true "
               "model.residual_multiplier=0.4")
CASE(one_key_head, "parallel.tp.size=2 parallel.tp.sequence_parallel=false "
                   "model.num_key_value_heads=1")
CASE(under_cp, "parallel.cp.size=2 train.recompute=selective")
CASE(under_sharded_dp, "parallel.dp.size=2 parallel.dp.zero=3 train.recompute=full")
CASE(under_pp, "parallel.pp.size=2 parallel.pp.schedule=zero-bubble model.tie_word_embeddings=true")

static const char training[] = "train.steps=3 optimizer.lr=0.01";

static ct_status train_and_measure(const conformance_subject *subject, double *trained) {
    double fresh, unused;
    CT_TRY(trial_loss(with_subject(subject, training), "eval", &fresh));
    CT_TRY(trial_loss(with_subject(subject, training), "train", &unused));
    CT_TRY(trial_loss(with_subject(subject, training), "eval", trained));
    REQUIRE(*trained < fresh - 0.01, "three steps took the loss from %g to %g", fresh, *trained);
    return CT_OK;
}

/* A checkpoint that is named as a model's weights has its adapter merged. */
static ct_status merges(const conformance_subject *subject) {
    double trained, merged;
    if (!((const ct_adapter_ops *)subject->plugin->ops)->merge)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "it has no `merge`");
    CT_TRY(train_and_measure(subject, &trained));
    trial run = with_subject(subject, training);
    trial_set(&run, "model.weights=%s/out", subject->scratch);
    CT_TRY(trial_loss(run, "eval", &merged));
    REQUIRE(fabs(merged - trained) < 1e-4, "the loss is %.6f with the adapter, and %.6f merged",
            trained, merged);
    return CT_OK;
}

static ct_status opens_under_another_layout(const conformance_subject *subject) {
    double trained, split;
    CT_TRY(train_and_measure(subject, &trained));
    CT_TRY(trial_loss(with_subject(subject, "parallel.tp.size=2"), "eval", &split));
    REQUIRE(fabs(split - trained) < 1e-4, "its checkpoint's loss is %.6f, and %.6f under tp",
            trained, split);
    return CT_OK;
}

const conformance_case conformance_adapter[] = {
    {"under tp", under_tp},
    {"under tp, with one key head", one_key_head},
    {"under cp", under_cp},
    {"under ZeRO 3", under_sharded_dp},
    {"backward in two parts, under pp", under_pp},
    {"its checkpoint opens under another layout", opens_under_another_layout},
    {"merged, it computes the same", merges},
    {0}};
