/* What any strategy must do: leave the loss and every gradient as one plain rank has them. It may
 * refuse a layout, with exit status 2, but for the first case's. */
#include "conformance/suite.h"
#include "conformance/trial.h"

static trial trial_of(const conformance_subject *subject, trial_data data, int ranks) {
    trial run = {subject->program, subject->scratch, data,     .vocabulary = 67,
                 .sequence = 27,   .samples = 7,     .seed = 1};
    trial_set(&run, "parallel.subject.plugin=%s", subject->path);
    trial_set(&run, "parallel.subject.size=%d", ranks);
    for (const char *const *setting = subject->settings; setting && *setting; setting++)
        trial_set(&run, "parallel.subject.%s", *setting);
    return run;
}

static ct_status unless_refused(trial run, const char *settings) {
    trial_set_all(&run, settings);
    ct_status status = trial_verify(&run);
    return status == CT_INVALID ? CT_NOT_FOUND : status;
}

static ct_status two_ranks(const conformance_subject *subject) {
    trial run = trial_of(subject, TRIAL_STREAM, 2);
    return trial_verify(&run);
}

/* Fewer tokens than ranks in some micro-batches, and none in others. */
static ct_status nearly_no_tokens(const conformance_subject *subject) {
    trial run = trial_of(subject, TRIAL_PACKED, 4);
    run.samples = 1;
    run.listed = &(trial_sample){3, 2};
    return unless_refused(run, "");
}

#define CASE(name, data, ranks, settings)                                \
    static ct_status name(const conformance_subject *subject) {          \
        return unless_refused(trial_of(subject, data, ranks), settings); \
    }

CASE(one_rank, TRIAL_STREAM, 1, "")
CASE(three_ranks, TRIAL_STREAM, 3, "model.num_attention_heads=6 model.num_key_value_heads=3")
CASE(one_key_head, TRIAL_STREAM, 4, "model.num_key_value_heads=1 train.micro_batch=3")
CASE(packed_samples, TRIAL_PACKED, 2, "train.micro_batch=2")
CASE(document_mask, TRIAL_DOCUMENTS, 4, "train.micro_batch=2")
CASE(tied_embedding, TRIAL_STREAM, 2, "model.tie_word_embeddings=true model.pad_token_id=40")
CASE(biases, TRIAL_STREAM, 2,
     "model.model_type=granite model.attention_bias=true model.mlp_bias=true "
     "model.residual_multiplier=0.4")
CASE(head_norms, TRIAL_STREAM, 2, "model.model_type=qwen3")
CASE(sliding_window, TRIAL_STREAM, 2, "model.model_type=mistral model.sliding_window=9")
CASE(selective_recomputation, TRIAL_PACKED, 2, "train.recompute=selective")
CASE(full_recomputation, TRIAL_PACKED, 2, "train.recompute=full")
CASE(bf16, TRIAL_STREAM, 2, "run.precision=bf16")
CASE(beside_tp, TRIAL_PACKED, 2, "parallel.tp.size=2")
CASE(beside_cp, TRIAL_PACKED, 2, "parallel.cp.size=2")
CASE(beside_dp, TRIAL_PACKED, 2, "parallel.dp.size=2")
CASE(beside_sharded_dp, TRIAL_PACKED, 2, "parallel.dp.size=2 parallel.dp.zero=3")
CASE(beside_pp, TRIAL_PACKED, 2, "parallel.pp.size=2 model.tie_word_embeddings=true")
CASE(beside_zero_bubble_pp, TRIAL_PACKED, 2, "parallel.pp.size=2 parallel.pp.schedule=zero-bubble")

const conformance_case conformance_strategy[] = {
    {"two ranks", two_ranks},
    {"one rank", one_rank},
    {"three ranks", three_ranks},
    {"four ranks and one key head", one_key_head},
    {"packed samples", packed_samples},
    {"document mask", document_mask},
    {"nearly no tokens", nearly_no_tokens},
    {"tied embedding", tied_embedding},
    {"biases", biases},
    {"q and k norms", head_norms},
    {"sliding window", sliding_window},
    {"selective recomputation", selective_recomputation},
    {"full recomputation", full_recomputation},
    {"bf16", bf16},
    {"beside tp", beside_tp},
    {"beside cp", beside_cp},
    {"beside dp", beside_dp},
    {"sharded weights, beside dp", beside_sharded_dp},
    {"beside pp", beside_pp},
    {"backward in two parts, beside pp", beside_zero_bubble_pp},
    {0}};
