/* Runs a kernel a block at a time. Each warp runs as far as it can before the next starts, and the
 * order turns around in every other block, so that a missing barrier tends to show. The blocks of a
 * cluster have a thread each. */
#include "cuda_runtime.h"

#include <cstdio>
#include <map>
#include <memory>
#include <pthread.h>
#include <thread>
#include <ucontext.h>
#include <vector>

enum { SHARED_LIMIT = 232448, STACK_BYTES = 64 << 10 };

__thread uint3 threadIdx, blockIdx, blockDim, gridDim;
alignas(128) thread_local char dynamic_shared_memory[SHARED_LIMIT + 256];

namespace {

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, POLLING, DONE };

struct Cluster {
    char *shared[2];
    pthread_barrier_t meeting;
};

struct Fiber {
    void *place[5]; /* for __builtin_setjmp: swapcontext's system call would dwarf the work */
    std::unique_ptr<char[]> stack;
    State state;
    uint64_t offered;
};

thread_local std::vector<Fiber> fibers(1024);
__thread Fiber *current;
__thread Cluster *cluster;
__thread void *scheduler[5];
__thread const std::function<void()> *body;
std::map<const void *, int> shared_allowed;

#define SWITCHES_STACKS __attribute__((noinline, no_sanitize_address))

SWITCHES_STACKS void jump(void **to) { __builtin_longjmp(to, 1); }

SWITCHES_STACKS void pause(State state) {
    current->state = state;
    if (!__builtin_setjmp(current->place))
        jump(scheduler);
}

void live() {
    for (;; pause(DONE))
        (*body)();
}

SWITCHES_STACKS void start() {
    ucontext_t context;
    getcontext(&context);
    current->stack.reset(new char[STACK_BYTES]);
    context.uc_stack = {current->stack.get(), 0, STACK_BYTES};
    makecontext(&context, live, 0);
    setcontext(&context);
}

SWITCHES_STACKS void resume(Fiber *fiber) {
    current = fiber;
    if (!__builtin_setjmp(scheduler))
        current->stack ? jump(current->place) : start();
}

/* True if some of its lanes then wait for others than the warp. While some poll, the rest stay
 * where they are. */
bool run_warp(Fiber *all, unsigned first, bool backwards) {
    for (;;) {
        int counts[DONE + 1] = {};
        bool polls = std::any_of(all + first, all + first + 32,
                                 [](const Fiber &lane) { return lane.state == POLLING; });
        for (unsigned i = 0; i < 32; i++) {
            unsigned thread = first + (backwards ? 31 - i : i);
            threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
            if (polls ? all[thread].state == POLLING : all[thread].state != DONE)
                resume(&all[thread]);
            counts[all[thread].state]++;
        }
        if (counts[POLLING])
            return true;
        if (!counts[AT_WARP_BARRIER])
            return counts[AT_BLOCK_BARRIER];
        emulator::require(counts[AT_WARP_BARRIER] == 32, "all of a warp meets at a shuffle");
    }
}

void run_block(size_t shared_bytes, bool backwards) {
    Fiber *all = fibers.data();
    unsigned warps = blockDim.x * blockDim.y / 32;
    memset(dynamic_shared_memory, 0xff, shared_bytes + 256); /* NaN */
    for (unsigned thread = 0; thread < 32 * warps; thread++)
        all[thread].state = READY;
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (unsigned i = 0; i < warps; i++)
            waiting |= run_warp(all, 32 * (backwards ? warps - 1 - i : i), backwards);
        if (cluster)
            std::this_thread::yield();
    }
    const char *past = dynamic_shared_memory + shared_bytes;
    emulator::require(std::count(past, past + 256, (char)0xff) == 256,
                      "a block stays in its memory");
}

/* The two blocks from `first`, on new threads. */
void run_cluster(const cudaLaunchConfig_t &config, const std::function<void()> &thread,
                 unsigned first) {
    Cluster pair;
    pthread_barrier_init(&pair.meeting, nullptr, 2);
    auto run = [&](unsigned x) {
        gridDim = config.gridDim, blockDim = config.blockDim, blockIdx = {x, 0, 0};
        body = &thread, cluster = &pair;
        pair.shared[x % 2] = dynamic_shared_memory;
        run_block(config.dynamicSmemBytes, x % 2);
        pthread_barrier_wait(&pair.meeting); /* its memory ends with its thread */
    };
    std::thread upper(run, first), lower(run, first + 1);
    upper.join();
    lower.join();
    pthread_barrier_destroy(&pair.meeting);
}

} // namespace

char *emulator::shared_memory_of(int block) { return cluster->shared[block]; }
void emulator::let_others_run() { pause(POLLING); }

void emulator::meet_cluster() {
    __syncthreads();
    if (threadIdx.x == 0)
        pthread_barrier_wait(&cluster->meeting);
    __syncthreads();
}

void __syncthreads() { pause(AT_BLOCK_BARRIER); }
void __syncwarp() { pause(AT_WARP_BARRIER); }

void emulator::require(bool condition, const char *rule) {
    if (condition)
        return;
    fprintf(stderr, "cuda emulator: broken rule: %s\n", rule);
    abort();
}

uint64_t emulator::shuffle(uint64_t bits, int step) {
    current->offered = bits;
    __syncwarp();
    bits = fibers[(current - fibers.data()) ^ step].offered;
    __syncwarp();
    return bits;
}

void emulator::allow_shared(const void *kernel, int bytes) {
    require(bytes <= SHARED_LIMIT, "shared memory fits the card");
    shared_allowed[kernel] = bytes;
}

/* The fault "kernel:TEXT" makes each kernel with TEXT in its signature leave out its first block.
 */
static bool is_faulty(const char *signature) {
    const char *fault = getenv("EMULATED_FAULT"), prefix[] = "kernel:";
    return fault && !strncmp(fault, prefix, strlen(prefix)) &&
           strstr(signature, fault + strlen(prefix));
}

void emulator::launch(const cudaLaunchConfig_t &config, const void *kernel, const char *signature,
                      std::function<void()> thread) {
    dim3 grid = config.gridDim, block = config.blockDim;
    size_t threads = block.x * block.y, shared = config.dynamicSmemBytes;
    require(threads && threads <= 1024 && threads % 32 == 0, "a block is 1 to 32 whole warps");
    require(grid.x && grid.y && grid.y < 65536 && grid.z == 1, "the grid is within its limits");
    require(shared <= (size_t)max(47 << 10, shared_allowed[kernel]), "shared memory was asked for");
    log("kernel %s", signature);
    unsigned left_out = is_faulty(signature);
    if (config.numAttrs) {
        require(config.attrs[0].val.clusterDim.x == 2 && grid.x % 2 == 0, "clusters are pairs");
        return enqueue(config.stream, [=] {
            for (unsigned x = 2 * left_out; x < grid.x; x += 2)
                run_cluster(config, thread, x);
        });
    }
    enqueue(config.stream, [=] {
        gridDim = grid, blockDim = block, body = &thread;
        for (unsigned y = 0; y < grid.y; y++)
            for (unsigned x = left_out; x < grid.x; x++) {
                blockIdx = {x, y, 0};
                run_block(shared, (x + y) % 2);
            }
    });
}
