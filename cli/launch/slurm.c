/* Slurm's compressed lists. `scontrol` could expand them, but a container seldom has it. */
#include "cli/launch/internal.h"

#include <stdlib.h>
#include <string.h>

/* Reads one item, "TASKS" or "TASKS(xNODES)". Returns what follows it, or NULL if it is wrong. */
static const char *read_task_count(const char *item, long *tasks, long *nodes) {
    char *end;
    *tasks = strtol(item, &end, 10);
    *nodes = 1;
    if (strncmp(end, "(x", 2) == 0) {
        *nodes = strtol(end + 2, &end, 10);
        if (*end != ')')
            return NULL;
        end++;
    }
    bool in_range = *tasks >= 1 && *tasks <= INT32_MAX && *nodes >= 1;
    return in_range && (*end == ',' || *end == '\0') ? end : NULL;
}

int32_t launch_slurm_tasks(const char *counts, int32_t node) {
    long nodes_before = node;
    for (;;) {
        long tasks, nodes;
        const char *end = read_task_count(counts, &tasks, &nodes);
        if (!end)
            return 0;
        if (nodes_before < nodes)
            return (int32_t)tasks;
        if (*end == '\0')
            return 0;
        nodes_before -= nodes;
        counts = end + 1;
    }
}

static bool append(char *host, size_t size, const char *text, size_t length) {
    if (length == 0 || strlen(host) + length >= size)
        return false;
    strncat(host, text, length);
    return true;
}

bool launch_slurm_first_host(const char *list, char *host, size_t size) {
    host[0] = '\0';
    while (*list && *list != ',') {
        if (*list == '[') { /* of the numbers in brackets, take the first */
            const char *close = strchr(list, ']');
            if (!close || !append(host, size, list + 1, strspn(list + 1, "0123456789")))
                return false;
            list = close + 1;
        } else {
            size_t length = strcspn(list, "[,");
            if (!append(host, size, list, length))
                return false;
            list += length;
        }
    }
    return host[0] != '\0';
}
