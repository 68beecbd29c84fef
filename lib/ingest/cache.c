/* An entry is named SUBJECT-STATE: a hash of the files' names and the settings, and one of what the
 * files hold. A new state replaces the subject's older ones, so editing a file leaves no litter.
 * NAME.latest holds the subject that a request's name last had, so adding a file leaves none
 * either. */
#include "lib/ingest/cache.h"

#include "lib/common/buffer.h"
#include "lib/common/folders.h"
#include "lib/common/lock.h"

#include <ctrain/storage.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { SAMPLED_PLACES = 4, SAMPLED_BYTES = 1 << 14 };

static uint64_t mix(uint64_t hash, const void *bytes, size_t length) {
    return XXH3_64bits_withSeed(bytes, length, hash);
}

/* Remote storage tells no times, so a few parts of the file stand for it. */
static ct_status mix_samples(const char *url, uint64_t *hash) {
    ct_reader *reader;
    CT_TRY(ct_reader_open(url, &reader));
    int64_t size = ct_reader_size(reader), bytes = ct_min(size, SAMPLED_BYTES);
    char sample[SAMPLED_BYTES];
    ct_status status = CT_OK;
    for (int i = 0; status == CT_OK && bytes > 0 && i < SAMPLED_PLACES; i++) {
        status = ct_reader_read(reader, (size - bytes) * i / (SAMPLED_PLACES - 1), sample, bytes);
        *hash = mix(*hash, sample, bytes);
    }
    ct_reader_close(reader);
    return status;
}

static ct_status mix_state(const found_file *file, uint64_t *hash) {
    *hash = mix(*hash, &file->bytes, sizeof file->bytes);
    CT_SCOPED char *path = NULL;
    ct_status status = ct_storage_local_path(file->url, &path);
    if (status != CT_OK)
        return status == CT_NOT_FOUND ? mix_samples(file->url, hash) : status;
    struct stat facts;
    if (stat(path, &facts) != 0)
        return ct_fail_errno(CT_INVALID, "cannot read %s", path);
    /* Copying can keep a file's modification time, but never its change time. */
    struct timespec times[] = {facts.st_mtim, facts.st_ctim};
    *hash = mix(*hash, times, sizeof times);
    return CT_OK;
}

static bool make_writable_folder(const char *path) {
    return folders_make(path, NULL) == CT_OK && access(path, W_OK | X_OK) == 0;
}

static ct_status choose_folder(const ct_options *options, const ct_data_setup *setup,
                               char **folder) {
    const char *given = ct_option_text(options, "cache");
    if (given && ct_is_url(given))
        return ct_option_fail(options, "cache", "must be a local folder");
    *folder = given ? ct_format("%s", given) : folders_user_cache();
    if (*folder && make_writable_folder(*folder))
        return CT_OK;
    if (!given) {
        free(*folder);
        *folder = ct_format("%s/cache", setup->output);
        if (make_writable_folder(*folder))
            return CT_OK;
    }
    return ct_fail_errno(CT_INVALID, "set [data] cache to a folder that can be written, unlike %s",
                         *folder);
}

typedef struct stale_search {
    const char *folder, *subject;
} stale_search;

static ct_status remove_if_stale(void *context, const char *name, int64_t bytes) {
    const stale_search *search = context;
    size_t length = strlen(search->subject);
    if (bytes >= 0 && strncmp(name, search->subject, length) == 0 && name[length] == '-') {
        CT_SCOPED char *path = ct_format("%s/%s", search->folder, name);
        unlink(path);
    }
    return CT_OK;
}

/* Failing to tidy up is no reason to stop a run. */
static void replace_predecessor(const char *folder, const char *name, const char *subject) {
    CT_SCOPED char *note =
        ct_format("%s/%016" PRIx64 ".latest", folder, mix(0, name, strlen(name)));
    CT_SCOPED char *last = NULL;
    bool known = ct_storage_read(note, &last, NULL) == CT_OK && strlen(last) == strlen(subject) &&
                 !last[strspn(last, "0123456789abcdef")];
    if (known && strcmp(last, subject) == 0)
        return;
    if (known) {
        CT_SCOPED char *lock_path = ct_format("%s/%s.lock", folder, last);
        ct_storage_list(folder, remove_if_stale, &(stale_search){folder, last});
        unlink(lock_path);
    }
    ct_storage_write(note, subject, (int64_t)strlen(subject));
}

static ct_status build_once(const cache_request *request, const char *folder, const char *subject,
                            const char *prefix) {
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    CT_SCOPED char *lock_path = ct_format("%s/%s.lock", folder, subject);
    if (access(index, R_OK) == 0)
        return CT_OK;
    int lock = lock_open(lock_path);
    if (lock < 0)
        return ct_fail_errno(CT_INVALID, "cannot create %s", lock_path);
    /* Where the file system has no locks, each process builds the same files, atomically. */
    bool alone = lock_take(lock, lock_path, "tokenizing the same data");
    ct_status status = CT_OK;
    if (access(index, R_OK) != 0) {
        if (alone)
            status = ct_storage_list(folder, remove_if_stale, &(stale_search){folder, subject});
        if (status == CT_OK)
            status = request->build(request->context, prefix);
    }
    close(lock);
    return status;
}

ct_status cache_fetch(const ct_options *options, const ct_data_setup *setup,
                      const cache_request *request, char **prefix) {
    uint64_t subject_hash = mix(0, request->settings, strlen(request->settings));
    uint64_t state = request->version ? mix(0, request->version, strlen(request->version)) : 0;
    for (int64_t i = 0; i < request->files->count; i++) {
        const found_file *file = &request->files->files[i];
        subject_hash = mix(subject_hash + file->named, file->url, strlen(file->url));
        CT_TRY(mix_state(file, &state));
    }
    CT_SCOPED char *folder = NULL;
    CT_TRY(choose_folder(options, setup, &folder));
    CT_SCOPED char *subject = ct_format("%016" PRIx64, subject_hash);
    *prefix = ct_format("%s/%s-%016" PRIx64, folder, subject, state);
    if (request->name)
        replace_predecessor(folder, request->name, subject);
    return build_once(request, folder, subject, *prefix);
}
