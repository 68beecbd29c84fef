/* What any strategy must do: leave the loss and every gradient as one plain rank has them. It must
 * serve two ranks by itself. It may refuse any other layout while that is planned, which skips the
 * case. One that serves only a model with experts has that in every case. */
#include "conformance/suite.h"
#include "conformance/trial.h"

#include <string.h>

typedef struct layout {
    trial_data data;
    int ranks; /* on the subject's axis */
    const char *settings;
    const trial_sample *only_sample; /* or NULL, for several random ones */
    bool with_experts;
} layout;

static const char experts[] =
    "model.model_type=mixtral model.num_local_experts=5 model.router_aux_loss_coef=0.1";

static layout simplest(bool with_experts) {
    return (layout){TRIAL_STREAM, 2, "", .with_experts = with_experts};
}

static trial without_subject(const conformance_subject *subject, layout wanted) {
    trial run = {.program = subject->program,
                 .folder = subject->scratch,
                 .data = wanted.data,
                 .vocabulary = 67,
                 .sequence = 27,
                 .samples = wanted.only_sample ? 1 : 7,
                 .listed = wanted.only_sample,
                 .seed = 1};
    if (wanted.with_experts)
        trial_set_all(&run, experts);
    trial_set_all(&run, wanted.settings);
    return run;
}

static trial with_subject(const conformance_subject *subject, layout wanted) {
    trial run = without_subject(subject, wanted);
    trial_set(&run, "parallel.subject.plugin=%s", subject->path);
    trial_set(&run, "parallel.subject.size=%d", wanted.ranks);
    for (const char *const *setting = subject->settings; setting && *setting; setting++)
        trial_set(&run, "parallel.subject.%s", *setting);
    return run;
}

static ct_status plan(trial run) {
    ct_status status = trial_plan(&run);
    trial_free_settings(&run);
    return status;
}

static bool needs_experts(const conformance_subject *subject) {
    return plan(with_subject(subject, simplest(false))) == CT_INVALID &&
           plan(with_subject(subject, simplest(true))) == CT_OK;
}

/* A fault of the trial, or of the subject's settings, is CT_INVALID too, and must not skip. */
static ct_status skip_refused(const conformance_subject *subject, layout wanted) {
    CT_SCOPED char *refusal = ct_format("%s", ct_error());
    REQUIRE(plan(without_subject(subject, wanted)) == CT_OK,
            "the trial is refused even without the plugin: %s", ct_error());
    REQUIRE(plan(with_subject(subject, simplest(false))) == CT_OK || needs_experts(subject),
            "even two ranks are refused: %s", ct_error());
    return ct_fail(CONFORMANCE_SKIPPED, "%s", refusal);
}

static bool has_sft(void) {
    const ct_plugin *sft;
    return ct_plugin_load(CT_KIND_DATA, "sft", &sft) != CT_NOT_FOUND;
}

static ct_status try_layout(const conformance_subject *subject, layout wanted) {
    if (wanted.data == TRIAL_PACKED && !has_sft())
        return ct_fail(CONFORMANCE_SKIPPED, "it needs the sft plugin, which is not installed");
    ct_status planned = plan(with_subject(subject, wanted));
    if (planned == CT_INVALID && !wanted.with_experts && needs_experts(subject)) {
        if (strstr(wanted.settings, "model_type"))
            return ct_fail(CONFORMANCE_NOT_APPLICABLE, "that family has no experts");
        wanted.with_experts = true;
        planned = plan(with_subject(subject, wanted));
    }
    if (planned == CT_INVALID)
        return skip_refused(subject, wanted);
    CT_TRY(planned);
    trial run = with_subject(subject, wanted);
    return trial_verify(&run);
}

/* The most irregular data that can be read here, for the cases that are not about the data. */
static trial_data irregular(void) { return has_sft() ? TRIAL_PACKED : TRIAL_DOCUMENTS; }

static ct_status two_ranks(const conformance_subject *subject) {
    return try_layout(subject, simplest(false));
}

#define CASE(name, ...)                                         \
    static ct_status name(const conformance_subject *subject) { \
        return try_layout(subject, (layout){__VA_ARGS__});      \
    }

CASE(one_rank, TRIAL_STREAM, 1, "")
CASE(three_ranks, TRIAL_STREAM, 3, "model.num_attention_heads=6 model.num_key_value_heads=3")
CASE(one_key_head, TRIAL_STREAM, 4, "model.num_key_value_heads=1 train.micro_batch=3")
CASE(packed_samples, TRIAL_PACKED, 2, "train.micro_batch=2")
CASE(document_mask, TRIAL_DOCUMENTS, 4, "train.micro_batch=2")
/* Fewer tokens than ranks in some micro-batches, and none in others. */
CASE(nearly_no_tokens, TRIAL_PACKED, 4, "", &(trial_sample){.length = 3, .scored = 2})
CASE(tied_embedding, TRIAL_STREAM, 2, "model.tie_word_embeddings=true model.pad_token_id=40")
CASE(biases, TRIAL_STREAM, 2,
     "model.model_type=granite model.attention_bias=true model.mlp_bias=true "
     "model.residual_multiplier=0.4")
CASE(head_norms, TRIAL_STREAM, 2, "model.model_type=qwen3")
CASE(sliding_window, TRIAL_STREAM, 2, "model.model_type=mistral model.sliding_window=9")
CASE(selective_recomputation, irregular(), 2, "train.recompute=selective")
CASE(full_recomputation, irregular(), 2, "train.recompute=full")
CASE(bf16, TRIAL_STREAM, 2, "run.precision=bf16")
CASE(with_experts, irregular(), 2, "", .with_experts = true)
CASE(beside_ep, irregular(), 2, "parallel.ep.size=2", .with_experts = true)
CASE(beside_tp, irregular(), 2, "parallel.tp.size=2")
CASE(beside_cp, irregular(), 2, "parallel.cp.size=2")
CASE(beside_dp, irregular(), 2, "parallel.dp.size=2")
CASE(beside_sharded_dp, irregular(), 2, "parallel.dp.size=2 parallel.dp.zero=3")
CASE(beside_pp, irregular(), 2, "parallel.pp.size=2 model.tie_word_embeddings=true")
CASE(beside_zero_bubble_pp, irregular(), 2, "parallel.pp.size=2 parallel.pp.schedule=zero-bubble")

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
    {"experts", with_experts},
    {"beside ep", beside_ep},
    {"beside tp", beside_tp},
    {"beside cp", beside_cp},
    {"beside dp", beside_dp},
    {"sharded weights, beside dp", beside_sharded_dp},
    {"beside pp", beside_pp},
    {"backward in two parts, beside pp", beside_zero_bubble_pp},
    {0}};
