# For gpu-check: the checks, in the order that they start. To add one, add a line to its part:
#
#     quick NAME COMMAND...    runs always
#     full NAME COMMAND...     runs unless --quick is given
#
# The commands are in commands.sh. `width=CORES` or `time=SECONDS` in front changes what it gets.
# A program tests/cuda*_test needs no line: its case "gpu" is quick, and any "gpu-NAME" full.
# shellcheck shell=bash disable=SC2154 # gpu-check sets the options

width=1 time=120

quick() { [[ "$part: $1" != *"$only"* ]] || add_check "$part: $1" "$width" "$time" "${@:2}"; }
full() { $quick || quick "$@"; }

# in_shards quick|full LABEL PROGRAM CASE_PATTERN [WRAPPER...]: a check for every three tests of
# each case that matches. A program that cannot list its cases is run, to fail with its reason.
in_shards() {
    local tier=$1 label=$2 program=$3 pattern=$4 listed name tests shard shards
    shift 4
    if ! listed=$(briefly env CTRAIN_TEST_LIST=1 "$build/tests/$program"); then
        "$tier" "$label$program" cannot_list "$program" "$listed"
        return
    fi
    while read -r tests name; do
        [[ $tests =~ ^[0-9]+$ && $name =~ ^($pattern)$ ]] || continue
        shards=$(((tests + 2) / 3))
        for ((shard = 1; shard <= shards; shard++)); do
            "$tier" "$label$program $name $shard/$shards" "$@" suite "$program" "$name" "$shard/$shards"
        done
    done <<<"$listed"
}

list_device() {
    local file
    if [[ $device != cuda && $device != cpu ]]; then
        quick "the device suite" skip "it runs on cuda and cpu (for another device, see ctrain plugins --check)"
        return
    fi
    in_shards quick "" device_test "$device"
    [ "$device" = cuda ] || return
    for file in "$build"/tests/cuda*_test; do
        in_shards quick "" "${file##*/}" gpu
        in_shards full "" "${file##*/}" 'gpu-.*'
    done
}

list_reference() {
    local name time=60
    for name in llama llama3-tied qwen2 qwen3 mistral granite packed lora qlora frozen muon dpo qwen3-moe granite-moe \
        phi3 gemma3 qwen3.5 qwen3.5-moe; do
        quick "$name fp32" agrees $name fp32 train.micro_batch=3
        quick "$name bf16" agrees $name bf16 train.micro_batch=3
        [ "$device" = cpu ] || full "$name bf16, cuDNN" agrees $name bf16 device.attention=cudnn
    done
}

list_resume() {
    quick "bf16, and its export" resumes llama
    full "fp8" needs_fp8 resumes llama run.precision=fp8
    full "experts" resumes mixtral model.intermediate_size=256
    full "bf16 state" resumes llama optimizer.state=bf16
    full "packed samples" resumes packed
    width=4 full "dp 2, ZeRO 3" resumes llama parallel.dp.size=2 parallel.dp.zero=3
}

list_shapes() {
    local width=2 fused=device.fusion=always delta=(model.linear_{key,value}_head_dim=128)
    [ "$device" != cpu ] || fused=''
    quick "dense" through_cudnn like_cpu llama
    quick "fp8" needs_fp8 like_cpu llama run.precision=fp8
    quick "packed samples" through_cudnn like_cpu packed
    quick "window" through_cudnn like_cpu mistral model.sliding_window=200
    quick "odd vocabulary" like_cpu llama model.vocab_size=1027
    quick "fused GEMMs" like_cpu qwen2 "$fused" train.recompute=selective
    quick "heads of 128" through_cudnn like_cpu qwen3 model.head_dim=128
    width=4 quick "cp 2" through_cudnn like_cpu llama parallel.cp.size=2
    full "fp32" like_cpu llama run.precision=fp32
    full "document mask" through_cudnn like_cpu llama data.document_mask=true
    full "packed, deterministic" through_cudnn like_cpu packed run.deterministic=true
    full "heads of 256" through_cudnn like_cpu llama model.head_dim=256
    full "built-in attention" like_cpu llama "$([ "$device" = cpu ] || echo device.attention=builtin)"
    full "fp8, fused GEMMs" needs_fp8 like_cpu llama run.precision=fp8 "$fused"
    full "fp8, bias, odd vocabulary" needs_fp8 like_cpu qwen2 run.precision=fp8 model.vocab_size=1027
    quick "LoRA, packed" like_cpu packed adapter.rank=16
    full "LoRA over NF4, an odd rank" like_cpu llama adapter.rank=5 adapter.base=nf4
    quick "experts" like_cpu mixtral model.intermediate_size=256
    quick "delta rule, packed" like_cpu qwen3.5 "${delta[@]}"
    full "delta rule, fp8" needs_fp8 like_cpu qwen3.5 "${delta[@]}" run.precision=fp8
    width=4 full "delta rule, cp 2" like_cpu qwen3.5 "${delta[@]}" parallel.cp.size=2
    quick "Muon, z-loss" like_cpu llama optimizer.plugin=muon objective.z_loss=1e-4
    full "recomputation" like_cpu llama train.recompute=full
    width=4 full "packed, cp 2" through_cudnn like_cpu packed parallel.cp.size=2
    width=4 full "window, cp 2" through_cudnn like_cpu mistral model.sliding_window=200 parallel.cp.size=2
}

# Ranks that share a GPU take turns on it, and spin while they wait, so each counts as two jobs.
list_layouts() {
    local precision width=4
    local tp=(parallel.tp.size=2 parallel.tp.sequence_parallel=true) zero3=(parallel.dp.size=2 parallel.dp.zero=3)
    quick "dp 2, ZeRO 3, fp32" agrees granite fp32 "${zero3[@]}"
    quick "pp 2, bf16" agrees llama3-tied bf16 parallel.pp.size=2
    full "ep 2, fp32" agrees qwen3-moe fp32 parallel.ep.size=2
    full "Muon, dp 2, ZeRO 3, fp32" agrees muon fp32 "${zero3[@]}"
    full "DPO, tp 2, fp32" agrees dpo fp32 "${tp[@]}"
    full "NF4, tp 2, bf16" agrees qlora bf16 "${tp[@]}"
    full "NF4, dp 2, ZeRO 3, fp32" agrees qlora fp32 "${zero3[@]}"
    full "dp 2, ZeRO 3, bf16" agrees granite bf16 "${zero3[@]}"
    full "pp 2, fp32" agrees llama3-tied fp32 parallel.pp.size=2
    for precision in fp32 bf16; do
        full "tp 2, $precision" agrees qwen2 $precision "${tp[@]}" train.micro_batch=4
        full "cp 2, $precision" agrees mistral $precision parallel.cp.size=2 train.micro_batch=4
        width=8 full "cp 2, dp 2, $precision" agrees packed $precision parallel.{cp,dp}.size=2 parallel.dp.zero=1 train.micro_batch=4
    done
    width=16 full "tp 2, pp 2, dp 2, fp32" agrees llama3-tied fp32 parallel.{tp,pp,dp}.size=2 train.micro_batch=2
    if [ -n "$comm" ]; then
        full "the comm suite" skip "it runs on nccl and shm, and not with --comm"
    else
        width=10 in_shards full "" comm_test "$([ "$device" = cuda ] && echo nccl || echo shm)"
    fi
}

# A training run has all its tensors in one allocation, which hides overruns. The suite does not.
list_sanitizer() {
    local tool width=2
    if [ "$device" != cuda ] || ! find_sanitizer >/dev/null; then
        full "all tools" skip "it needs the cuda device and compute-sanitizer"
        return
    fi
    for tool in memcheck racecheck synccheck; do
        in_shards full "$tool, " device_test cuda sanitized $tool
    done
}
