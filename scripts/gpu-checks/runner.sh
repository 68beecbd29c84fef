# For gpu-check: runs checks side by side, each within its limit and all within the deadline.
# A check is a command of commands.sh. Status 0 is a pass, and 77 a skip. Its last line is shown.
# shellcheck shell=bash disable=SC2154 # gpu-check sets the options

# Each is indexed by the check's number.
names=() cores=() limits=() commands=() # what was added
sessions=() began=()                    # of those that are running
verdicts=() seconds=() details=()       # of those that have ended
busy=0 cut_off_by=''

# add_check NAME CORES LIMIT COMMAND...
add_check() {
    names+=("$1") cores+=("$2") limits+=("${limit:-$3}")
    shift 3
    commands+=("$(printf '%q ' "$@")")
}

log_of() { printf '%s/%03d-%s.log' "$results" "$1" "${names[$1]//[^A-Za-z0-9.]/_}"; }

# Check's tests and ctrain's ranks make process groups of their own, so a check gets a session.
start_check() {
    local i=$1 folder=$work/$1
    echo "start ${names[i]}"
    mkdir "$folder"
    echo "\$ ${commands[i]}" >"$(log_of "$i")"
    {
        declare -p source build device comm settings
        printf 'cd %q && . %q && %s\n' "$folder" "$source/scripts/gpu-checks/commands.sh" "${commands[i]}"
    } >"$folder/check.sh"
    TMPDIR=$folder OMP_NUM_THREADS=$((cores[i] > 1 ? 2 : 1)) \
        setsid bash -uo pipefail "$folder/check.sh" </dev/null >>"$(log_of "$i")" 2>&1 &
    sessions[i]=$! began[i]=$SECONDS busy=$((busy + cores[i]))
}

# It waits for nothing, since a process that is stuck in the driver may never end.
kill_session() {
    local file line group session
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        read -r _ _ group session _ <<<"${line##*) }"
        [ "$session" != "$1" ] || kill -KILL -- "-$group"
    done 2>/dev/null
}

# record NUMBER VERDICT DETAIL
record() {
    verdicts[$1]=$2 details[$1]=$3 seconds[$1]=$((SECONDS - ${began[$1]:-$SECONDS}))
    printf '%-5s %s (%d s): %s\n' "$2" "${names[$1]}" "${seconds[$1]}" "$3"
}

# end_check NUMBER VERDICT DETAIL
end_check() {
    local i=$1 verdict=$2 detail=$3 log fallback
    log=$(log_of "$i")
    disown "${sessions[i]}" 2>/dev/null
    kill_session "${sessions[i]}"
    # The run was right only because a wrong kernel was replaced.
    if fallback=$(grep -a -m 1 'fails its self-check' "$log") && [[ $verdict != FAIL ]]; then
        verdict=FAIL detail=$fallback
    fi
    record "$i" "$verdict" "$detail"
    [ "$verdict" != FAIL ] || tail -n 20 "$log" | cut -c 1-400 | sed 's/^/      /'
    unset "sessions[i]"
    busy=$((busy - cores[i]))
    rm -rf "${work:?}/$i" 2>/dev/null
}

look_at_check() {
    local i=$1 status last
    if ! kill -0 "${sessions[i]}" 2>/dev/null; then
        wait "${sessions[i]}"
        status=$?
        last=$(tail -n 1 "$(log_of "$i")")
        case $status in
        0) end_check "$i" ok "$last" ;;
        77) end_check "$i" skip "$(grep -a -m 1 '^skipped: ' "$(log_of "$i")" | cut -c 10-)" ;;
        *) end_check "$i" FAIL "exit status $status: $last" ;;
        esac
    elif [ -n "$cut_off_by" ]; then
        end_check "$i" CUT "cut off by $cut_off_by"
    elif ((SECONDS - began[i] > limits[i])); then
        end_check "$i" FAIL "killed at its limit of ${limits[i]} s"
    fi
}

# run_checks FIRST END: starts them in order. One that needs more cores than there are runs alone.
run_checks() {
    local next=$1 end=$2 i
    while ((next < end || busy > 0)); do
        if [[ -z $cut_off_by && -n $deadline ]] && ((SECONDS >= deadline)); then
            cut_off_by="the deadline of $deadline s"
        fi
        for i in "${!sessions[@]}"; do
            look_at_check "$i"
        done
        for (( ; next < end; next++)); do
            if [ -n "$cut_off_by" ]; then
                record "$next" CUT "not started, because of $cut_off_by"
            elif ((busy == 0 || busy + cores[next] <= jobs)); then
                start_check "$next"
            else
                break
            fi
        done
        ((busy == 0)) || sleep 0.05
    done
}

count_of() { printf '%s\n' "${verdicts[@]}" | grep -cx "$1"; }

summarize() {
    local i
    for i in "${!verdicts[@]}"; do
        printf '%-5s %4d s  %s: %s\n' "${verdicts[i]}" "${seconds[i]}" "${names[i]}" "${details[i]}"
    done
    echo "$(count_of ok) passed, $(count_of FAIL) failed, $(count_of skip) skipped," \
        "$(count_of CUT) cut off, in $SECONDS s with $jobs jobs"
}
