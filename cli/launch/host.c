/* What a job takes of its host: a name, two ports and the CPUs. */
#include "cli/launch/internal.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

/* Below Linux's range for outgoing connections, and below torchrun's 29400 and 29500. */
enum { FIRST_PORT = 20000, PORT_PAIRS = 4500 };
enum { MOST_PORT_TRIES = 100 };

ct_status launch_name_job(char *job, size_t size) {
    /* Containers that share a network can have the same process ids. */
    unsigned long long nonce;
    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        return ct_fail_errno(CT_FAILED, "cannot get random bytes to name the job");
    snprintf(job, size, "ctrain-%d-%016llx", getpid(), nonce);
    return CT_OK;
}

int32_t launch_port_for(const char *job) {
    uint32_t hash = 0;
    for (; *job; job++)
        hash = hash * 31 + (unsigned char)*job;
    return FIRST_PORT + 2 * (int32_t)(hash % PORT_PAIRS);
}

static bool port_is_free(int32_t port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool bound = bind(probe, (struct sockaddr *)&address, sizeof address) == 0;
    close(probe);
    return bound;
}

int32_t launch_free_port(const char *job) {
    int32_t port = launch_port_for(job);
    /* With no network at all this gives up, and a plugin that needs the port says so. */
    for (int tries = 0; tries < MOST_PORT_TRIES; tries++) {
        if (port_is_free(port) && port_is_free(port + 1))
            break;
        port = FIRST_PORT + (port + 2 - FIRST_PORT) % (2 * PORT_PAIRS);
    }
    return port;
}

typedef struct cpu_place {
    long package, core, number;
} cpu_place;

static long read_topology(int cpu, const char *name, long fallback) {
    CT_SCOPED char *path = ct_format("/sys/devices/system/cpu/cpu%d/topology/%s", cpu, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return fallback;
    char text[32];
    long value = fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : fallback;
    fclose(file);
    return value;
}

static int compare_places(const void *left, const void *right) {
    const cpu_place *a = left, *b = right;
    if (a->package != b->package)
        return a->package < b->package ? -1 : 1;
    if (a->core != b->core)
        return a->core < b->core ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

cpu_set_t *launch_divide_cpus(int ranks) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < ranks)
        return NULL;
    CT_SCOPED cpu_place *places = ct_allocate(CPU_COUNT(&allowed), sizeof *places);
    int count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            places[count++] = (cpu_place){.package = read_topology(cpu, "physical_package_id", 0),
                                          .core = read_topology(cpu, "thread_siblings_list", cpu),
                                          .number = cpu};
    /* A core's hardware threads go to one rank, and neighbouring ranks share a socket. */
    qsort(places, (size_t)count, sizeof *places, compare_places);
    cpu_set_t *shares = ct_allocate(ranks, sizeof *shares);
    for (int i = 0; i < count; i++)
        CPU_SET(places[i].number, &shares[i * ranks / count]);
    return shares;
}
