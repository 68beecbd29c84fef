# For gpu-check: what a check can do. Each runs in a shell and a folder of its own.
# CASE is a folder of tests/cases, and a SETTING is SECTION.KEY=VALUE.
# shellcheck shell=bash disable=SC2154 # gpu-check sets the options

skip() {
    echo "skipped: $1"
    exit 77
}

# Ends the check as a failure.
wrong() {
    echo "$1"
    exit 1
}

# ---- Runs of ctrain ----

# ctrain train|verify CASE SETTING...: verify compares with the CPU.
ctrain() {
    local arguments=(-c "$source/tests/cases/$2/run.ini") setting
    [ "$1" = train ] || arguments=(verify --against cpu "${arguments[@]}")
    shift 2
    [[ $* != *parallel.* ]] || set -- run.share_gpu=true "${comm:+run.comm=$comm}" "$@"
    for setting in "run.device=$device" "run.output=$PWD/out" checkpoint.format=none "$@" "${settings[@]}"; do
        [ -z "$setting" ] || arguments+=(--set "$setting")
    done
    "$build/ctrain" "${arguments[@]}" 2>&1
}

write_long_samples() {
    awk 'BEGIN { for (sample = 0; sample < 24; sample++) {
        ids = sample
        for (i = 1; i < 70 + sample * 97 % 300; i++) ids = ids "," (i * i + 31 * sample) % 251
        printf "{\"input_ids\": [%s], \"labels\": [%s]}\n", ids, ids } }' >"$1"
}

# larger train|verify CASE SETTING...: the reference cases are too small for cuDNN and the GEMM
# tuner. This is the case's family in bf16 at SmolLM2-135M's width, with sequences of 512.
larger() {
    local verb=$1 name=$2 data=(train.global_batch=4)
    shift 2
    if [[ $name == packed || $name == qwen3.5 ]]; then
        write_long_samples samples.jsonl
        data=("data.path=$PWD/samples.jsonl" train.global_batch=6)
    fi
    ctrain "$verb" "$name" run.precision=bf16 model.weights= "model.config=$source/tests/cases/$name/model" \
        model.num_hidden_layers=2 model.hidden_size=576 model.intermediate_size=1536 model.vocab_size=512 \
        model.num_attention_heads=9 model.num_key_value_heads=3 model.head_dim=64 \
        model.max_position_embeddings=512 train.seq_len=512 train.micro_batch=2 train.steps=4 "${data[@]}" "$@"
}

milliseconds() { date +%s%3N; }

# The first run meets an empty cache, so the difference is what self-checks and compiling cost.
first_step() {
    local start cold step=(larger train llama model.num_hidden_layers=1 train.{seq_len=128,global_batch=2,steps=1})
    start=$(milliseconds)
    "${step[@]}" || return
    cold=$(($(milliseconds) - start)) start=$(milliseconds)
    "${step[@]}" run.output="$PWD/again" || return
    echo "$cold ms with an empty cache, and $(($(milliseconds) - start)) ms the second time"
}

losses_and_norms() { grep -oE '"(loss|grad_norm)": *[^,} ]+' "$1" | cut -d: -f2; }

# agrees CASE PRECISION SETTING...: with float64, on every step in fp32 and on three in bf16.
agrees() {
    local name=$1 precision=$2 allowed=3e-5 figures=16
    [ "$precision" = fp32 ] || allowed=2e-2 figures=6
    shift 2
    ctrain train "$name" "run.precision=$precision" "train.stop_at_step=$((figures / 2))" "$@" || return
    paste <(losses_and_norms "$source/tests/cases/$name/expected.json") <(losses_and_norms out/metrics.jsonl) |
        awk -v allowed="$allowed" -v figures="$figures" '
            NR <= figures && $2 ~ /^[0-9]/ {
                found++; error = $2 / $1 - 1; if (error < 0) error = -error; if (error > worst) worst = error }
            END { if (found < figures) printf "only %d of %d figures are numbers; ", found, figures
                  printf "worst relative error %.1e (allowed %s)\n", worst, allowed
                  exit !(found == figures && worst <= allowed + 0) }'
}

# like_cpu CASE SETTING...: every gradient, and the loss before and after an update.
like_cpu() { larger verify "$@"; }

# resumes CASE SETTING...: a run that stops halfway and goes on has the bits of one that does not,
# and its export has the weights of its last checkpoint.
resumes() {
    local run=(larger train "$@" run.deterministic=true checkpoint.format=sharded checkpoint.export=hf)
    "${run[@]}" "run.output=$PWD/straight" && "${run[@]}" train.stop_at_step=2 || return
    "${run[@]}" | tee resumed.log || return
    grep -q '^resuming .* at step 2' resumed.log || wrong "the second run did not resume at step 2"
    [ "$(losses_and_norms out/metrics.jsonl | grep -c '^ *[0-9]')" -eq 8 ] || wrong "four steps were not logged"
    diff <(losses_and_norms straight/metrics.jsonl) <(losses_and_norms out/metrics.jsonl) ||
        wrong "the losses or gradient norms differ from those of a run that did not stop"
    "$build/ctrain" reshard out saved --format hf --dtype bf16 --no-optimizer || return
    cmp out/export/model.safetensors straight/export/model.safetensors || return
    cmp out/export/model.safetensors saved/model.safetensors || return
    echo "the same bits as a run that did not stop, in the export too"
}

# ---- Wrappers, which go in front of another command ----

needs_fp8() {
    ("$@") | tee said.log && return
    ! grep -q 'needs FP8, which' said.log || skip "this card has no FP8"
    return 1
}

# A run that was right without cuDNN says nothing about cuDNN.
through_cudnn() {
    [ "$device" != cpu ] || { "$@"; return; }
    "$@" device.profile=true | tee said.log || return
    grep -q 'attention backward, cuDNN' said.log || skip "it agrees with the CPU, but cuDNN did not run it"
    grep ' agrees with ' said.log
}

find_sanitizer() { PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer; }

# sanitized TOOL suite...: over the kernels whose mangled names are in the plugin, not NVIDIA's.
sanitized() {
    local tool=$1 kernels status
    shift
    # shellcheck source=scripts/gpu-checks/host.sh
    . "$source/scripts/gpu-checks/host.sh"
    mapfile -t kernels < <(grep -aozE '^_Z(L|N?)[0-9]+[a-z_][a-z_0-9]*' "$(built_plugin device/cuda)" | tr '\0' '\n' | sort -u)
    [ ${#kernels[@]} -gt 0 ] || wrong "no kernel's name was found in the cuda plugin"
    wrapper=("$(find_sanitizer)" --tool "$tool" --target-processes all --report-api-errors no
        --error-exitcode 1 "${kernels[@]/#/--kernel-name=kns=}")
    CTRAIN_TEST_OMIT='2^31' "$@" | tee said.log # that test would take too long
    status=$?
    ! grep -q 'Device not supported' said.log || skip "compute-sanitizer does not support this device"
    ! grep -m 1 -E '^=+ .*SUMMARY: [1-9]' said.log || return 1
    return $status
}

# ---- Test programs ----

wrapper=()

# suite PROGRAM TEST_CASE SHARD: each failure is logged at once, in case a later test hangs.
suite() {
    CK_RUN_CASE=$2 CTRAIN_TEST_SHARD=$3 CK_VERBOSITY=silent CK_LOG_FILE_NAME=- \
        "${wrapper[@]}" "$build/tests/$1" 2>&1 | sed -u '/: Passed$/d; /^Results for all/d; /^[0-9]*%: Checks/d'
}

cannot_list() { wrong "tests/$1 cannot list its tests: ${2:-it gave no reason}"; }
