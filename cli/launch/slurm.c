/* Slurm's compressed lists. `scontrol` could expand them, but a container seldom has it. */
#include "cli/launch/internal.h"

#include <stdlib.h>
#include <string.h>

int32_t launch_slurm_tasks(const char *counts, int32_t node) {
    for (long skipped = node;;) {
        char *end;
        long tasks = strtol(counts, &end, 10), nodes = 1;
        if (strncmp(end, "(x", 2) == 0) {
            nodes = strtol(end + 2, &end, 10);
            if (*end++ != ')')
                return 0;
        }
        if (tasks < 1 || tasks > INT32_MAX || nodes < 1 || (*end && *end != ','))
            return 0;
        if (skipped < nodes)
            return (int32_t)tasks;
        if (!*end)
            return 0;
        skipped -= nodes;
        counts = end + 1;
    }
}

bool launch_slurm_first_host(const char *list, char *host, size_t size) {
    size_t length = 0;
    host[0] = '\0';
    while (*list && *list != ',') {
        bool range = *list == '[';
        const char *part = list + range;
        size_t taken = range ? strspn(part, "0123456789") : strcspn(part, "[,");
        const char *close = range ? strchr(part, ']') : part + taken - 1;
        if (!close || taken == 0 || length + taken >= size)
            return false;
        memcpy(host + length, part, taken);
        length += taken;
        host[length] = '\0';
        list = close + 1;
    }
    return length > 0;
}
