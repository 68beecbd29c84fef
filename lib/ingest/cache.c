/* An entry is named SUBJECT-STATE: a hash of the files' names and the settings, and one of what the
 * files hold. A new state replaces the subject's older ones, so editing a file leaves no litter.
 * NAME.latest has a line for each entry that a request's name has had and that is still there, so
 * adding a file leaves none either, and an entry that a run was using goes at a later request. */
#include "lib/ingest/cache.h"

#include "lib/common/buffer.h"
#include "lib/common/folders.h"
#include "lib/ingest/entries.h"

#include <ctrain/storage.h>
#include <inttypes.h>
#include <pthread.h>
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

/* Failing to tidy up is no reason to stop a run. */
static void replace_predecessors(cache_entry entry, const char *name) {
    CT_SCOPED char *note =
        ct_format("%s/%016" PRIx64 ".latest", entry.folder, mix(0, name, strlen(name)));
    CT_SCOPED char *old = NULL;
    if (ct_storage_read(note, &old, NULL) != CT_OK)
        old = ct_format("%s", "");
    text_buffer lines = {0};
    text_add(&lines, entry.name);
    CT_SCOPED char *copy = ct_format("%s", old);
    char *rest = NULL;
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        bool other =
            strspn(line, "0123456789abcdef") == SUBJECT_LENGTH && strcmp(line, entry.name) != 0;
        if (other && !entry_remove_others(entry, line)) {
            text_add(&lines, "\n");
            text_add(&lines, line);
        }
    }
    if (strcmp(old, lines.bytes) != 0)
        ct_storage_write(note, lines.bytes, lines.length);
    free(lines.bytes);
}

/* The entries that this process holds, each under the hash of what was asked for. */
static struct held_entry {
    uint64_t asked;
    entry_hold hold;
} * held;
static int64_t held_count;
static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;

/* Releases what was held under `asked` before. */
static void keep_hold(uint64_t asked, entry_hold hold) {
    pthread_mutex_lock(&held_lock);
    int64_t i = 0;
    while (i < held_count && held[i].asked != asked)
        i++;
    if (i < held_count) {
        entry_release(held[i].hold);
        held[i].hold = hold;
    } else {
        CT_APPEND(held, held_count, (struct held_entry){asked, hold});
    }
    pthread_mutex_unlock(&held_lock);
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
    CT_SCOPED char *name = ct_format("%016" PRIx64 "-%016" PRIx64, subject_hash, state);
    cache_entry entry = {folder, name};
    *prefix = ct_format("%s/%s", folder, name);
    /* Training keeps its entry if the files change before validation asks for them. */
    const char *wanted = request->name ? request->name : name;
    uint64_t asked = mix(setup->validation, wanted, strlen(wanted));
    entry_hold hold = {.descriptor = -1};
    keep_hold(asked, hold); /* what this process had may now be replaced */
    if (request->name)
        replace_predecessors(entry, request->name);
    CT_TRY(entry_obtain(entry, request->build, request->context, &hold));
    keep_hold(asked, hold);
    return CT_OK;
}
