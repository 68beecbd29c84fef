/* What any storage must do. The cases that write use a folder of their own under the subject's URL,
 * and remove it. Read-only storage is checked on the files that the URL has. */
#include "conformance/suite.h"

#include <ctrain/storage.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGE_BYTES = (35 << 20) + 13, READERS = 4, MANY_FILES = 1100 };

typedef struct store {
    const ct_storage_ops *ops;
    void *self;
    const char *folder;
} store;

#define URL(variable, name) CT_SCOPED char *variable = ct_format("%s/%s", s->folder, name)

/* Differs at every distance that a misplaced piece is likely to be off by. */
static char *make_pattern(int64_t bytes) {
    char *data = ct_allocate(bytes, 1);
    for (int64_t i = 0; i < bytes; i++)
        data[i] = (char)((uint64_t)i * 0x9E3779B97F4A7C15U >> 56);
    return data;
}

/* Appends in pieces of very different sizes. */
static ct_status start(const store *s, const char *name, const char *data, int64_t bytes,
                       int64_t promised, void **writer) {
    URL(url, name);
    CT_TRY(s->ops->create(s->self, url, promised, writer));
    for (int64_t done = 0, piece = 1; done < bytes; done += piece, piece *= 3) {
        ct_status status = s->ops->append(*writer, data + done, ct_min(piece, bytes - done));
        if (status != CT_OK) {
            s->ops->discard(*writer);
            return status;
        }
    }
    return CT_OK;
}

static ct_status put(const store *s, const char *name, const char *text) {
    void *writer;
    CT_TRY(start(s, name, text, (int64_t)strlen(text), (int64_t)strlen(text), &writer));
    return s->ops->commit(writer);
}

static ct_status expect_bytes(const store *s, const char *name, const char *data, int64_t bytes) {
    URL(url, name);
    void *reader;
    int64_t size;
    CT_TRY(s->ops->open_reader(s->self, url, &reader, &size));
    CT_SCOPED char *found = ct_allocate(bytes + 1, 1);
    ct_status status = size == bytes && bytes > 0 ? s->ops->read(reader, 0, found, bytes) : CT_OK;
    s->ops->close_reader(reader);
    CT_TRY(status);
    REQUIRE(size == bytes, "%s has %lld bytes, not %lld", url, (long long)size, (long long)bytes);
    REQUIRE(memcmp(found, data, bytes) == 0, "%s reads back as other bytes", url);
    return CT_OK;
}

static ct_status expect_text(const store *s, const char *name, const char *text) {
    return expect_bytes(s, name, text, (int64_t)strlen(text));
}

static ct_status expect_no_file(const store *s, const char *name) {
    URL(url, name);
    void *reader;
    int64_t size;
    ct_status status = s->ops->open_reader(s->self, url, &reader, &size);
    if (status == CT_OK)
        s->ops->close_reader(reader);
    REQUIRE(status == CT_NOT_FOUND, "opening %s gives status %d, not CT_NOT_FOUND", url, status);
    REQUIRE(strstr(ct_error(), url), "the message does not name %s: %s", url, ct_error());
    return CT_OK;
}

/* What a listing had: how many children, and how often the one that is looked for. */
typedef struct census {
    const char *name;
    int64_t bytes;
    int children, matches;
} census;

static ct_status count_child(void *context, const char *name, int64_t bytes) {
    census *seen = context;
    seen->children++;
    seen->matches += seen->name && strcmp(name, seen->name) == 0 && bytes == seen->bytes;
    return CT_OK;
}

static ct_status expect_child(const store *s, const char *folder, int children, const char *name,
                              int64_t bytes) {
    URL(url, folder);
    census seen = {name, bytes};
    CT_TRY(s->ops->list(s->self, url, count_child, &seen));
    REQUIRE(seen.children == children, "%s lists %d children, not %d", url, seen.children,
            children);
    REQUIRE(seen.matches == 1, "%s lists \"%s\" with size %lld %d times", url, name,
            (long long)bytes, seen.matches);
    return CT_OK;
}

static ct_status expect_no_folder(const store *s, const char *name) {
    URL(url, name);
    ct_status status = s->ops->list(s->self, url, count_child, &(census){0});
    REQUIRE(status == CT_NOT_FOUND, "listing %s gives status %d, not CT_NOT_FOUND", url, status);
    return CT_OK;
}

static ct_status erase(const store *s, const char *name) {
    URL(url, name);
    return s->ops->remove(s->self, url);
}

/* ---- The cases ---- */

static ct_status round_trip(const store *s) {
    static const int64_t sizes[] = {0, 1, 65536, 65537, LARGE_BYTES};
    CT_SCOPED char *data = make_pattern(LARGE_BYTES);
    for (int i = 0; i < 2 * CT_COUNT(sizes); i++) {
        int64_t bytes = sizes[i / 2];
        CT_SCOPED char *name = ct_format("new/folders/%d", i);
        void *writer;
        CT_TRY(start(s, name, data, bytes, i % 2 ? bytes : -1, &writer));
        CT_TRY(s->ops->commit(writer));
        CT_TRY(expect_bytes(s, name, data, bytes));
    }
    return CT_OK;
}

typedef struct range_check {
    const store *s;
    void *reader;
    const char *data;
    int64_t first;
    bool equal;
} range_check;

/* Ranges that abut, skip, and at the file's end wrap to its start. */
static void *read_ranges(void *context) {
    range_check *check = context;
    check->equal = true;
    int64_t offset = check->first;
    for (int64_t piece = 1; piece < LARGE_BYTES / 4 && check->equal; piece = piece * 3 / 2 + 1) {
        int64_t bytes = ct_min(piece, LARGE_BYTES - offset);
        CT_SCOPED char *found = ct_allocate(bytes, 1);
        check->equal = check->s->ops->read(check->reader, offset, found, bytes) == CT_OK &&
                       memcmp(found, check->data + offset, bytes) == 0;
        offset = (offset + bytes + piece % 3 * 1000) % LARGE_BYTES;
    }
    return NULL;
}

static ct_status concurrent_ranges(const store *s) {
    CT_SCOPED char *data = make_pattern(LARGE_BYTES);
    URL(url, "large");
    void *writer, *reader;
    int64_t size;
    CT_TRY(start(s, "large", data, LARGE_BYTES, LARGE_BYTES, &writer));
    CT_TRY(s->ops->commit(writer));
    CT_TRY(s->ops->open_reader(s->self, url, &reader, &size));
    pthread_t threads[READERS];
    range_check checks[READERS];
    int started = 0, equal = 0;
    for (; started < READERS; started++) {
        checks[started] = (range_check){s, reader, data, (size - 1) / (READERS - 1) * started};
        if (pthread_create(&threads[started], NULL, read_ranges, &checks[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++)
        equal += pthread_join(threads[i], NULL) == 0 && checks[i].equal;
    char past[2];
    ct_status overrun = s->ops->read(reader, size - 1, past, sizeof past);
    s->ops->close_reader(reader);
    REQUIRE(equal == READERS, "%d of %d threads read the right bytes", equal, READERS);
    REQUIRE(overrun != CT_OK, "a read past the end succeeded");
    return CT_OK;
}

static ct_status expect_only_old(const store *s) {
    CT_TRY(expect_text(s, "file", "old"));
    CT_TRY(expect_child(s, "", 1, "file", 3));
    return expect_no_file(s, "other");
}

static ct_status atomic_commit(const store *s) {
    CT_SCOPED char *data = make_pattern(LARGE_BYTES);
    CT_TRY(put(s, "file", "old"));
    void *writer;
    for (int i = 0; i < 2; i++) {
        CT_TRY(start(s, i ? "file" : "other", data, LARGE_BYTES, -1, &writer));
        ct_status status = expect_only_old(s);
        s->ops->discard(writer);
        if (status != CT_OK)
            return ct_fail_in(status, "before the commit");
        if ((status = expect_only_old(s)) != CT_OK)
            return ct_fail_in(status, "after a discard");
    }
    CT_TRY(put(s, "file", "n"));
    return expect_text(s, "file", "n");
}

static ct_status refuse_child(void *context, const char *name, int64_t bytes) {
    (void)name, (void)bytes;
    ++*(int *)context;
    return ct_fail(CT_ABORTED, "enough");
}

static ct_status files_and_folders(const store *s) {
    CT_TRY(put(s, "step-1/a", "12345"));
    CT_TRY(put(s, "step-1/deep/b", "1"));
    CT_TRY(put(s, "step-1/deep/c", ""));
    CT_TRY(put(s, "step-10/a", "1"));
    CT_TRY(expect_child(s, "step-1", 2, "a", 5));
    CT_TRY(expect_child(s, "step-1/", 2, "deep", -1));
    CT_TRY(expect_child(s, "step-1/deep", 2, "c", 0));
    CT_TRY(expect_no_file(s, "step-1"));
    CT_TRY(expect_no_folder(s, "step-1/a"));
    CT_TRY(expect_no_folder(s, "step"));
    int visits = 0;
    ct_status status = s->ops->list(s->self, s->folder, refuse_child, &visits);
    REQUIRE(status == CT_ABORTED && visits == 1, "a visitor's failure does not end the listing");
    return CT_OK;
}

static ct_status removal(const store *s) {
    static const char *const names[] = {"step-1/a", "step-1/deep/b", "step-10/a", "step-10/ab"};
    for (int i = 0; i < CT_COUNT(names); i++)
        CT_TRY(put(s, names[i], "1"));
    for (int again = 0; again < 2; again++) {
        CT_TRY(erase(s, "step-1"));
        CT_TRY(erase(s, "step-10/a"));
    }
    CT_TRY(expect_no_file(s, "step-1/deep/b"));
    CT_TRY(expect_no_folder(s, "step-1"));
    CT_TRY(expect_child(s, "", 1, "step-10", -1));
    return expect_child(s, "step-10", 1, "ab", 1);
}

static ct_status odd_names(const store *s) {
    static const char *const names[] = {"a b", "a+b",       "a%20b",        "rank=0_2.pth", "q?x#y",
                                        "<&>", "it's \"\"", "~!$(*),;:@[]", "größe-模型"};
    for (int i = 0; i < CT_COUNT(names); i++) {
        CT_SCOPED char *name = ct_format("%s/%s", names[i], names[i]);
        CT_TRY(put(s, name, names[i]));
        CT_TRY(expect_text(s, name, names[i]));
        CT_TRY(expect_child(s, "", i + 1, names[i], -1));
        CT_TRY(expect_child(s, names[i], 1, names[i], (int64_t)strlen(names[i])));
    }
    return CT_OK;
}

/* Object stores list a thousand at a time. */
static ct_status long_listing(const store *s) {
    for (int i = 0; i < MANY_FILES; i++) {
        CT_SCOPED char *name = ct_format("many/%04d", i);
        CT_TRY(put(s, name, ""));
    }
    CT_TRY(expect_child(s, "many", MANY_FILES, "1000", 0));
    CT_TRY(erase(s, "many"));
    return expect_no_folder(s, "many");
}

static ct_status optional_slots(const store *s) {
    URL(url, "file");
    URL(unborn, "not/yet");
    CT_TRY(put(s, "file", "text"));
    int64_t room = 1;
    if (s->ops->free_bytes)
        CT_TRY(s->ops->free_bytes(s->self, unborn, &room));
    REQUIRE(room > 0, "%s has room for %lld bytes", unborn, (long long)room);
    if (s->ops->evict)
        CT_TRY(s->ops->evict(s->self, url));
    return expect_text(s, "file", "text");
}

static ct_status note_smallest(void *context, const char *name, int64_t bytes) {
    census *smallest = context;
    if (bytes >= 0 && (!smallest->name || bytes < smallest->bytes)) {
        free((char *)smallest->name);
        *smallest = (census){ct_format("%s", name), bytes};
    }
    return CT_OK;
}

/* All that can be asked of read-only storage. */
static ct_status listed_file(const store *s) {
    if (s->ops->create)
        CT_TRY(put(s, "file", "text"));
    census smallest = {0};
    ct_status status = s->ops->list(s->self, s->folder, note_smallest, &smallest);
    CT_SCOPED char *name = (char *)smallest.name;
    CT_TRY(status);
    REQUIRE(name, "%s has no file to read", s->folder);
    CT_TRY(expect_no_file(s, "no such file"));
    CT_TRY(expect_no_folder(s, "no such folder"));
    CT_TRY(expect_no_folder(s, name));
    URL(url, name);
    void *reader;
    int64_t size;
    CT_TRY(s->ops->open_reader(s->self, url, &reader, &size));
    s->ops->close_reader(reader);
    REQUIRE(size == smallest.bytes, "%s is listed with another size than it has", url);
    if (!s->ops->local_path)
        return CT_OK;
    CT_SCOPED char *path = NULL;
    CT_SCOPED char *data = NULL;
    CT_TRY(s->ops->local_path(s->self, url, &path));
    CT_TRY(ct_storage_read(path, &data, &size));
    return expect_bytes(s, name, data, size);
}

/* ---- Running one ---- */

static ct_status run_and_tidy(const store *s, ct_status (*check)(const store *s)) {
    ct_status status = check(s);
    CT_SCOPED char *message = ct_format("%s", ct_error());
    ct_status tidied = s->ops->create ? s->ops->remove(s->self, s->folder) : CT_OK;
    return status == CT_OK ? tidied : ct_fail(status, "%s", message);
}

static ct_status run(const conformance_subject *subject, ct_status (*check)(const store *s)) {
    store s = {subject->plugin->ops};
    const char *url = subject->url;
    if (!url && strcmp(subject->plugin->name, "file") == 0)
        url = subject->scratch;
    if (!s.ops->create && check != listed_file)
        return ct_fail(CONFORMANCE_NOT_APPLICABLE, "the storage is read-only");
    if (!url)
        return ct_fail(CONFORMANCE_SKIPPED, "it needs a folder to work in (give --url)");
    CT_SCOPED char *own = ct_format("%s/conformance-%d-%.0f", url, (int)getpid(), ct_now() * 1e6);
    s.folder = s.ops->create ? own : url;
    ct_options *options;
    CT_TRY(ct_options_create(subject->plugin->options, subject->settings, &options));
    ct_status status = s.ops->open(options, &s.self);
    if (status == CT_OK) {
        status = run_and_tidy(&s, check);
        s.ops->close(s.self);
    }
    ct_options_destroy(options);
    return status;
}

#define CASE(check) \
    static ct_status run_##check(const conformance_subject *subject) { return run(subject, check); }
CASE(listed_file)
CASE(round_trip)
CASE(concurrent_ranges)
CASE(atomic_commit)
CASE(files_and_folders)
CASE(removal)
CASE(odd_names)
CASE(long_listing)
CASE(optional_slots)

const conformance_case conformance_storage[] = {
    {"what is listed can be read, and what is missing is not found", run_listed_file},
    {"files of any size read back", run_round_trip},
    {"threads read ranges through one reader", run_concurrent_ranges},
    {"a file appears only at its commit", run_atomic_commit},
    {"files and folders are told apart", run_files_and_folders},
    {"remove takes a folder and spares its neighbours", run_removal},
    {"names may hold any character", run_odd_names},
    {"a long listing is whole", run_long_listing},
    {"free space and eviction", run_optional_slots},
    {0},
};
