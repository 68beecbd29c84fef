# shellcheck shell=bash
# Shell functions for faults_test.c and startup_test.c.

train=(ctrain -c "$CASES/llama/run.ini" --set run.output=out)
endless=(--set train.steps=1e6)

# await COMMAND...: waits until it succeeds, and ends the script after two minutes.
await() {
    for _ in $(seq 6000); do
        "$@" 2>/dev/null && return
        sleep 0.02
    done
    echo "gave up waiting for: $*" >&2
    [ -z "${job:-}" ] || kill -KILL "$job"
    exit 99
}

steps() { grep -c '"loss"' out/metrics.jsonl; }
has_steps() { [ "$(steps)" -ge "$1" ]; }
is_gone() { ! grep -q '^State:.[^Z]' "/proc/$1/status"; }
catches_usr1() {
    grep -q '^Name:.*ctrain' "/proc/$1/status" &&
        (("0x$(sed -n 's/^SigCgt:.//p' "/proc/$1/status")" >> ($(kill -l USR1) - 1) & 1))
}
losses() { grep -o '"step": [0-9]*, "loss": [^,]*, "grad_norm": [^,]*' "$1/metrics.jsonl"; }

# Sets $ranks to the process ids of $job's ranks, by rank.
find_ranks() {
    local child rank
    ranks=()
    for child in $(pgrep -P "$job"); do
        rank=$(tr '\0' '\n' <"/proc/$child/environ" | sed -n 's/^CTRAIN_RANK=//p')
        ranks[rank]=$child
    done
}

# start ARGUMENT...: starts an endless run as $job, with its messages in "log".
start() {
    "${train[@]}" "${endless[@]}" "$@" 2>log &
    job=$!
    await has_steps 2
    find_ranks
}

# Prints the job's errors, and gives its status once every rank is gone.
finish() {
    local status=0 rank
    wait "$job" 2>/dev/null || status=$?
    for rank in "${ranks[@]}"; do
        await is_gone "$rank"
    done
    grep '^ctrain: ' log
    return "$status"
}

# task RANK N COMMAND...: becomes one of srun's N tasks on one node.
task() {
    SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=$2 SLURM_PROCID=$1 SLURM_LOCALID=$1 \
        SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=$2 SLURM_STEP_NODELIST=localhost exec "${@:3}"
}

# tasks N COMMAND...: like srun on one node. Gives the highest status.
tasks() {
    local task highest=0 started=()
    for task in $(seq 0 $(($1 - 1))); do
        task "$task" "$@" &
        started+=($!)
    done
    if [ -n "${TIME_RUNS_OUT:-}" ]; then
        await has_steps 2
        kill -USR1 "${started[@]}"
    fi
    for task in "${started[@]}"; do
        wait "$task" || highest=$(($? > highest ? $? : highest))
    done
    return "$highest"
}

# workers N COMMAND...: like torchrun on one node.
workers() {
    # shellcheck disable=SC2016
    tasks "$1" bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_PROCID WORLD_SIZE=$0 \
        LOCAL_WORLD_SIZE=$0 MASTER_ADDR=localhost MASTER_PORT=29500 \
        TORCHELASTIC_RUN_ID=$SLURM_JOB_ID exec "$@"' "$@"
}

# Whether "out" has the numbers, to the bit, of a run that ctrain's own launcher starts with these
# arguments.
matches_plain_run() {
    "${train[@]}" --set run.output=plain "$@" 2>plain.log &&
        [ -n "$(losses out)" ] && diff <(losses out) <(losses plain) >&2
}
