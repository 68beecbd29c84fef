#include "core/run/reference_file.h"

#include <ctrain/storage.h>

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The file is this header and then ct_scores, all little-endian. */
typedef struct header {
    char magic[8];
    int64_t version;
    char key[16];
    uint64_t checksum; /* XXH3 of the scores */
} header;

enum { FILE_VERSION = 1 };

static header header_for(const char *key, const void *scores, int64_t bytes) {
    header made = {.version = FILE_VERSION, .checksum = XXH3_64bits(scores, bytes)};
    memcpy(made.magic, "ctrainrf", sizeof made.magic);
    memcpy(made.key, key, sizeof made.key);
    return made;
}

static char *path_of(const ct_job *job) {
    return ct_format("%s/reference.bin", ct_option_text(job->spec->run, "output"));
}

/* Returns how many bytes of scores follow the header in `*file`; 0 if they are of no use. */
static int64_t read_scores(const ct_job *job, const char *key, char **file) {
    CT_SCOPED char *path = path_of(job);
    int64_t bytes = 0;
    ct_status status = ct_storage_read(path, file, &bytes);
    if (status != CT_OK) {
        if (status != CT_NOT_FOUND)
            ct_warn("%s", ct_error());
        return 0;
    }
    bytes -= (int64_t)sizeof(header);
    if (bytes >= 0) {
        const header *found = (const header *)*file;
        header whole = header_for(found->key, found + 1, bytes);
        if (!memcmp(found, &whole, sizeof whole))
            return memcmp(found->key, key, sizeof found->key) ? 0 : bytes;
    }
    ct_warn("%s is damaged, or from a newer ctrain, so its scores are found again", path);
    return 0;
}

ct_status ct_reference_file_read(ct_job *job, const char *key) {
    ct_scores *scores = &job->rank->judge.references;
    CT_SCOPED char *file = NULL;
    CT_SCOPED char *shared = NULL;
    CT_SCOPED int64_t *ends = ct_allocate(job->comm->world.size, sizeof *ends);
    int64_t bytes = job->comm->world.rank == 0 ? read_scores(job, key, &file) : 0;
    CT_TRY(
        ct_host_gather(job->comm, -1, bytes ? file + sizeof(header) : NULL, bytes, &shared, ends));
    for (int64_t i = 0; i < ends[0] / (int64_t)sizeof(ct_score); i++)
        CT_APPEND(scores->all, scores->count, ((const ct_score *)shared)[i]);
    ct_scores_sort(scores);
    return CT_OK;
}

void ct_reference_file_write(const ct_job *job, const char *key) {
    const ct_scores *scores = &job->rank->judge.references;
    int64_t bytes = scores->count * (int64_t)sizeof(ct_score);
    CT_SCOPED char *path = path_of(job);
    CT_SCOPED header *file = ct_allocate(1, sizeof *file + bytes);
    *file = header_for(key, scores->all, bytes);
    memcpy(file + 1, scores->all, bytes);
    if (ct_storage_write(path, file, (int64_t)sizeof *file + bytes) != CT_OK)
        ct_warn("%s; a resume will have to find the reference's scores again", ct_error());
}
