/* Times every call between two events, and sets each class of kernels against its bound: its bytes
 * at the rate of a plain copy, or its FLOPs at the card's peak. */
#include "gpu.h"

#include <stdlib.h>
#include <string.h>

enum { RING = 4096 }; /* more calls than CUDA queues, so reading the oldest does not wait */

typedef struct sample {
    cudaEvent_t start, end;
    work done;
} sample;

typedef struct tally {
    work done;
    double seconds;
    int64_t calls;
} tally;

struct profiler {
    sample ring[RING];
    int64_t begun, tallied;
    int64_t first_warm; /* the first call after the first update; earlier ones compile and load */
    bool updated;
    tally *tallies;
    int tally_count;
};

profiler *profile_create(void) { return ct_allocate(1, sizeof(profiler)); }

static void tally_oldest(profiler *profile) {
    if (profile->first_warm && profile->tallied == profile->first_warm)
        profile->tally_count = 0;
    const sample *oldest = &profile->ring[profile->tallied++ % RING];
    float milliseconds = 0;
    cudaEventSynchronize(oldest->end);
    cudaEventElapsedTime(&milliseconds, oldest->start, oldest->end);
    int i = 0;
    while (i < profile->tally_count &&
           strcmp(profile->tallies[i].done.name, oldest->done.name) != 0)
        i++;
    if (i == profile->tally_count)
        CT_APPEND(profile->tallies, profile->tally_count, (tally){{oldest->done.name}});
    tally *total = &profile->tallies[i];
    total->done.bytes += oldest->done.bytes;
    total->done.flops += oldest->done.flops;
    total->seconds += milliseconds / 1e3;
    total->calls++;
}

void profile_begin(profiler *profile, cudaStream_t stream) {
    if (!profile)
        return;
    if (profile->begun - profile->tallied == RING)
        tally_oldest(profile);
    sample *next = &profile->ring[profile->begun % RING];
    if (!next->start) {
        cudaEventCreate(&next->start);
        cudaEventCreate(&next->end);
    }
    cudaEventRecord(next->start, stream);
}

void profile_end(profiler *profile, cudaStream_t stream, work done) {
    if (!profile)
        return;
    if (profile->updated && !profile->first_warm && done.flops > 0)
        profile->first_warm = profile->begun;
    sample *current = &profile->ring[profile->begun++ % RING];
    current->done = done;
    cudaEventRecord(current->end, stream);
}

void profile_saw_update(profiler *profile) {
    if (profile)
        profile->updated = true;
}

/* Bytes read and written in a second by a copy far larger than the cache; 0 without the memory. */
static double copy_bandwidth(const sample *timer) {
    enum { BYTES = 512 << 20, ROUNDS = 4 };
    void *memory = NULL;
    float milliseconds = 0;
    if (cudaMalloc(&memory, 2 * (size_t)BYTES) != cudaSuccess)
        return 0;
    cudaMemsetAsync(memory, 1, BYTES, NULL);
    for (int round = -1; round < ROUNDS; round++) {
        if (round == 0)
            cudaEventRecord(timer->start, NULL);
        cudaMemcpyAsync((char *)memory + BYTES, memory, BYTES, cudaMemcpyDeviceToDevice, NULL);
    }
    cudaEventRecord(timer->end, NULL);
    cudaEventSynchronize(timer->end);
    cudaEventElapsedTime(&milliseconds, timer->start, timer->end);
    cudaFree(memory);
    return milliseconds > 0 ? 2e3 * BYTES * ROUNDS / milliseconds : 0;
}

static int slowest_first(const void *a, const void *b) {
    double difference = ((const tally *)b)->seconds - ((const tally *)a)->seconds;
    return (difference > 0) - (difference < 0);
}

static void report(profiler *profile, double peak_flops) {
    double bandwidth = copy_bandwidth(&profile->ring[0]), all = 0;
    qsort(profile->tallies, profile->tally_count, sizeof(tally), slowest_first);
    for (int i = 0; i < profile->tally_count; i++)
        all += profile->tallies[i].seconds;
    ct_note("profile: %.3f s in kernels%s; a copy moves %.0f GB/s, and the peak is %.0f TFLOP/s",
            all, profile->first_warm ? " after the first step" : "", bandwidth / 1e9,
            peak_flops / 1e12);
    for (int i = 0; i < profile->tally_count && profile->tallies[i].seconds > 0; i++) {
        const tally *one = &profile->tallies[i];
        double moving = bandwidth > 0 ? one->done.bytes / bandwidth : 0;
        double computing = one->done.flops / peak_flops;
        ct_note("profile: %-28s %8lld calls %10.2f ms %5.1f%%, at %3.0f%% of its bound (%s)",
                one->done.name, (long long)one->calls, 1e3 * one->seconds, 100 * one->seconds / all,
                100 * (moving >= computing ? moving : computing) / one->seconds,
                moving >= computing ? "bytes" : "FLOPs");
    }
}

void profile_close(profiler *profile, double peak_flops) {
    if (!profile)
        return;
    while (profile->tallied < profile->begun)
        tally_oldest(profile);
    if (profile->tally_count)
        report(profile, peak_flops);
    for (int i = 0; i < RING && profile->ring[i].start; i++) {
        cudaEventDestroy(profile->ring[i].start);
        cudaEventDestroy(profile->ring[i].end);
    }
    free(profile->tallies);
    free(profile);
}
