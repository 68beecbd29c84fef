# For gpu-check: what the host has.
# shellcheck shell=bash disable=SC2154 # gpu-check sets the options

# On a host with a wedged driver even nvidia-smi hangs. The output goes through a file, since a
# process that cannot be killed would hold a pipe open.
briefly() {
    local said status
    said=$(mktemp -p "$work") || return
    { timeout -s KILL 10 "$@" </dev/null >"$said" 2>&1; } 2>/dev/null
    status=$?
    cat "$said"
    return $status
}

built_plugin() {
    local folder
    for folder in "$build/lib/ctrain" "$build/core/.libs/ctrain"; do
        [ ! -f "$folder/$1.so" ] || { echo "$folder/$1.so" && return; }
    done
    return 1
}

describe_host() {
    local name file
    date -u
    uname -a
    grep -h -e ^PRETTY_NAME -e ^MemTotal /etc/os-release /proc/meminfo
    echo "$(nproc) cores,$(grep -m 1 '^model name' /proc/cpuinfo | cut -d: -f2)"
    briefly "$build/ctrain" --version
    echo "LD_LIBRARY_PATH=$LD_LIBRARY_PATH"
    echo "CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-(not set)}"
    briefly nvidia-smi
    # A library's real name has its version, and a Python package's is in the name of its record.
    for name in device/cuda comm/nccl device/cpu; do
        file=$(built_plugin $name) || continue
        echo "$name loads:"
        briefly ldd "$file" | while read -r name _ file _; do
            [ ! -f "$file" ] || echo "  $(realpath "$file")"
            [ "$file" != not ] || echo "  $name: NOT FOUND"
            [[ $file != */nvidia/*/lib/* ]] || compgen -G "${file%/nvidia/*}/nvidia_${name:3:4}*-info"
        done
    done
}

# A job may take 1.5 GiB of the GPU with its context, and one test of the device suite 4 GiB more.
count_jobs() {
    local count free first=${CUDA_VISIBLE_DEVICES:-0}
    count=$(env -u OMP_NUM_THREADS nproc)
    if [ "$device" = cuda ]; then
        free=$(briefly nvidia-smi --id="${first%%,*}" --query-gpu=memory.free --format=csv,noheader,nounits)
        [[ $free =~ ^[0-9]+$ ]] || free=$((12 * 1024))
        free=$(((free - 5 * 1024) / 1536))
        count=$((free < count ? free : count))
    fi
    echo $((count < 1 ? 1 : count))
}
