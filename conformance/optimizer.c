/* What any optimizer must do: make the same update under every layout, and keep in its moments all
 * that it needs to go on. */
#include "conformance/trial.h"

/* At a rate at which a wrong update shows in the loss. */
#define CASE(name, settings)                                                        \
    static ct_status name(const conformance_subject *subject) {                     \
        trial run = trial_of(subject, TRIAL_STREAM, "optimizer.lr=0.01 " settings); \
        return trial_verify(&run);                                                  \
    }

CASE(under_tp, "parallel.tp.size=2 model.num_key_value_heads=1 model.attention_bias=true")
CASE(under_pp, "parallel.pp.size=2 model.tie_word_embeddings=true")
CASE(under_replicas, "parallel.dp.size=2 parallel.dp.zero=0")
CASE(under_shards, "parallel.dp.size=3 parallel.dp.zero=3")
CASE(with_an_adapter, "parallel.tp.size=2 adapter.rank=3")
CASE(in_bf16, "parallel.dp.size=2 parallel.dp.zero=1 run.precision=bf16")

static ct_status learns_and_resumes(const conformance_subject *subject) {
    return trial_learns_and_resumes(subject, TRIAL_STREAM);
}

const conformance_case conformance_optimizer[] = {
    {"under tp, with one key head", under_tp},
    {"under pp, with a tied head", under_pp},
    {"under dp", under_replicas},
    {"under ZeRO 3, with shards that end inside rows", under_shards},
    {"with an adapter", with_an_adapter},
    {"in bf16", in_bf16},
    {"it lowers the loss, and resumes under other layouts and formats", learns_and_resumes},
    {0}};
