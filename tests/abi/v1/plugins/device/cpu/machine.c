/* What this process may use of its host: cores, memory and clock, within its control groups. */
#include "cpu.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#endif

/* What follows `key` on the first line that has it, past any colon and blanks; or NULL. */
static char *read_field(const char *path, const char *key) {
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    CT_SCOPED char *line = NULL;
    char *field = NULL;
    size_t capacity = 0;
    while (!field && getline(&line, &capacity, file) > 0) {
        const char *found = strstr(line, key);
        if (!found)
            continue;
        found += strlen(key);
        found += strspn(found, ": \t");
        field = ct_format("%.*s", (int)strcspn(found, "\n"), found);
    }
    fclose(file);
    return field;
}

/* The number after `key` in a file; `otherwise` if there is none, or it is "max" or negative. */
static double read_number(const char *folder, const char *name, const char *key, double otherwise) {
    CT_SCOPED char *path = ct_format("%s/%s", folder, name);
    CT_SCOPED char *field = read_field(path, key);
    char *end = field;
    double number = field ? strtod(field, &end) : 0;
    return end == field || number < 0 ? otherwise : number;
}

/* The least of `limit` over this process's control group and those above it. `key` finds the
 * group's line in /proc/self/cgroup. */
static double tightest(const char *mount, const char *key, double (*limit)(const char *folder)) {
    CT_SCOPED char *line = read_field("/proc/self/cgroup", key);
    const char *group = line ? strchr(line, '/') : NULL;
    CT_SCOPED char *folder = ct_format("%s%s/", mount, group ? group : "");
    double least = INFINITY;
    for (char *slash; (slash = strrchr(folder + strlen(mount), '/'));) {
        *slash = '\0';
        least = fmin(least, limit(folder));
    }
    return least;
}

static double quota_v2(const char *folder) {
    return read_number(folder, "cpu.max", "", INFINITY) / read_number(folder, "cpu.max", " ", 1);
}

static double quota_v1(const char *folder) {
    return read_number(folder, "cpu.cfs_quota_us", "", INFINITY) /
           read_number(folder, "cpu.cfs_period_us", "", 1);
}

/* Cached files count as used, but give way. */
static double headroom(const char *folder, const char *limit, const char *usage, const char *cache,
                       const char *shared) {
    return read_number(folder, limit, "", INFINITY) - read_number(folder, usage, "", 0) +
           read_number(folder, "memory.stat", cache, 0) -
           read_number(folder, "memory.stat", shared, 0);
}

static double headroom_v2(const char *folder) {
    return headroom(folder, "memory.max", "memory.current", "file ", "shmem ");
}

static double headroom_v1(const char *folder) {
    return headroom(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache ",
                    "total_shmem ");
}

/* What `ulimit -v` leaves. OpenBLAS maps a buffer for each thread, and spins for ever if it cannot.
 */
static double address_space(int threads) {
    enum { BYTES_FOR_A_THREAD = 256 << 20 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        return INFINITY;
    return (double)limit.rlim_cur - 1024 * read_number("/proc/self", "status", "VmSize", 0) -
           (double)BYTES_FOR_A_THREAD * threads;
}

int64_t cpu_available_bytes(int local_ranks, int threads) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double bytes = 1024 * read_number("/proc", "meminfo", "MemAvailable", installed / 1024);
    bytes = fmin(bytes, tightest("/sys/fs/cgroup", "0::", headroom_v2));
    bytes = fmin(bytes, tightest("/sys/fs/cgroup/memory", ":memory", headroom_v1));
    return (int64_t)fmax(fmin(bytes / local_ranks, address_space(threads)), 0);
}

static int allowed_cores(pid_t process) {
    cpu_set_t sets[8];
    return sched_getaffinity(process, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : 1;
}

int cpu_default_threads(int local_ranks) {
    const char *setting = getenv("OMP_NUM_THREADS");
    long asked = setting ? strtol(setting, NULL, 10) : 0;
    if (asked > 0)
        return (int)ct_min(asked, INT32_MAX);
#ifdef _OPENMP
    /* Not the affinity mask itself, which OMP_PROC_BIND has narrowed to this thread's core. */
    int own = omp_get_num_procs();
#else
    int own = 1;
#endif
    /* The ranks share their launcher's cores. One that it has pinned to its part keeps them all. */
    double shared = fmax(own, allowed_cores(getppid()));
    shared = fmin(shared, tightest("/sys/fs/cgroup", "0::", quota_v2));
    shared = fmin(shared, tightest("/sys/fs/cgroup/cpu", "cpu,cpuacct", quota_v1));
    shared = fmin(shared, tightest("/sys/fs/cgroup/cpu", ":cpu:", quota_v1));
    return (int)fmax(1, fmin(own, shared / local_ranks));
}

/* Times a chain of dependent one-cycle operations. */
static double measured_hertz(void) {
    enum { TRIES = 8, LINKS = 100000 };
    double shortest = INFINITY;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        double start = ct_now();
        uint64_t value = 1;
        for (uint64_t link = 0; link < LINKS; link++) {
            value = (value ^ link) + link;
            __asm__ volatile("" : "+r"(value));
        }
        shortest = fmin(shortest, ct_now() - start);
    }
    return shortest > 0 ? 2 * LINKS / shortest : 0;
}

double cpu_clock_hertz(void) {
    double kilohertz =
        read_number("/sys/devices/system/cpu/cpu0/cpufreq", "cpuinfo_max_freq", "", 0);
    if (kilohertz > 0)
        return 1e3 * kilohertz;
    /* A virtual machine reports the base clock at best, and its cores run well above that. */
    return fmax(1e6 * read_number("/proc", "cpuinfo", "cpu MHz", 1000), measured_hertz());
}

char *cpu_model_name(void) {
    char *name = read_field("/proc/cpuinfo", "model name");
    return name ? name : ct_format("CPU");
}
