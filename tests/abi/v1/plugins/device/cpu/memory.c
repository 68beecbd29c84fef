/* Memory: small blocks from the heap, large ones mapped on huge pages. */
#include "cpu.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20, PIECE = 256 << 10 };

struct cpu_mapping {
    cpu_mapping *next;
    void *base; /* as mapped, with room to align */
    size_t length;
    char *start, *end;
    char *never_zeroed; /* from here to the end */
};

static char *next_huge_page(char *address) {
    return address + (-(uintptr_t)address & (HUGE_PAGE - 1));
}

static void *map(cpu_device *device, int64_t bytes) {
    size_t length = (size_t)bytes + HUGE_PAGE;
    void *base = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    char *start = next_huge_page(base);
    (void)madvise(start, (size_t)bytes, MADV_HUGEPAGE);
    cpu_mapping *mapping = ct_allocate(1, sizeof *mapping);
    *mapping = (cpu_mapping){device->mappings, base, length, start, start + bytes, start};
    device->mappings = mapping;
    return start;
}

ct_status cpu_allocate(void *self, int64_t bytes, bool host, void **memory) {
    (void)host;
    *memory = NULL;
    if (bytes >= HUGE_PAGE)
        *memory = map(self, bytes);
    else
        errno = posix_memalign(memory, ALIGNMENT, (size_t)(bytes ? bytes : 1));
    if (!*memory)
        return ct_fail_errno(CT_FAILED, "cannot allocate %s of memory",
                             ct_figure_bytes((double)bytes).text);
    return CT_OK;
}

void cpu_release(void *self, void *memory, bool host) {
    (void)host;
    cpu_device *device = self;
    for (cpu_mapping **link = &device->mappings; *link; link = &(*link)->next) {
        cpu_mapping *mapping = *link;
        if (mapping->start == memory) {
            *link = mapping->next;
            munmap(mapping->base, mapping->length);
            free(mapping);
            return;
        }
    }
    free(memory);
}

ct_status cpu_reserve(cpu_device *device, int64_t bytes) {
    if (device->workspace && bytes <= device->workspace_bytes)
        return CT_OK;
    cpu_release(device, device->workspace, false);
    device->workspace_bytes = bytes;
    return cpu_allocate(device, bytes, false, &device->workspace);
}

typedef struct fill_job {
    char *to;
    const char *from; /* or NULL for zeros */
    int64_t bytes;
} fill_job;

static void fill_piece(cpu_worker *worker, const void *argument, int64_t index) {
    (void)worker;
    const fill_job *job = argument;
    int64_t first = index * PIECE;
    size_t bytes = (size_t)ct_min(PIECE, job->bytes - first);
    if (job->from)
        memcpy(job->to + first, job->from + first, bytes);
    else
        memset(job->to + first, 0, bytes);
}

static void fill(const cpu_device *device, fill_job job) {
    cpu_for(device, ct_divide_up(job.bytes, PIECE), job.bytes / 8, fill_piece, &job);
}

void cpu_copy_now(const cpu_device *device, void *to, const void *from, int64_t bytes) {
    if (to != from)
        fill(device, (fill_job){to, from, bytes});
}

/* Whether these bytes are in a mapping and are being zeroed for the first time. */
static bool claim_fresh(cpu_device *device, char *start, char *end) {
    for (cpu_mapping *mapping = device->mappings; mapping; mapping = mapping->next)
        if ((uintptr_t)start >= (uintptr_t)mapping->never_zeroed &&
            (uintptr_t)end <= (uintptr_t)mapping->end) {
            mapping->never_zeroed = end;
            return true;
        }
    return false;
}

/* Dropped pages read as zeros whatever they held, and dropping untouched ones costs nothing. Memory
 * that is zeroed again and again is in use, and is faster written than faulted back in. */
void cpu_zero_now(cpu_device *device, void *memory, int64_t bytes) {
    char *start = memory;
    if (bytes >= 2 * (int64_t)HUGE_PAGE && claim_fresh(device, start, start + bytes)) {
        char *pages = next_huge_page(start);
        int64_t head = pages - start, whole = (bytes - head) / HUGE_PAGE * HUGE_PAGE;
        if (madvise(pages, (size_t)whole, MADV_DONTNEED) == 0) {
            fill(device, (fill_job){pages + whole, NULL, bytes - head - whole});
            bytes = head;
        }
    }
    fill(device, (fill_job){start, NULL, bytes});
}
