#include "lib/samples/piped.h"

#include "lib/common/text.h"
#include "lib/ingest/cache.h"

#include <ctrain/storage.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define USE_A_FILE "save the data to a file, and name that in [data] path"

enum { BLOCK_BYTES = 1 << 20 };

/* The list has made "-" absolute. */
bool piped_is_named(const char *pattern) {
    if (strcmp(pattern, "/dev/stdin") == 0)
        return true;
    return !ct_is_url(pattern) && text_ends_with(pattern, "/-") && access(pattern, F_OK) != 0;
}

/* The same text for all processes that share this input, and for no others. A file's times tell
 * what it holds, while a pipe's change as it is written. The caller frees it. */
static char *identify(const struct stat *facts) {
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        if (!fgets(boot, sizeof boot, file))
            boot[0] = '\0';
        fclose(file);
    }
    struct timespec changed = S_ISREG(facts->st_mode) ? facts->st_ctim : (struct timespec){0};
    return ct_format("%s %llu %llu %lld %lld.%ld", boot, (unsigned long long)facts->st_dev,
                     (unsigned long long)facts->st_ino, (long long)lseek(STDIN_FILENO, 0, SEEK_CUR),
                     (long long)changed.tv_sec, changed.tv_nsec);
}

static void await_input(void) {
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
}

/* Waits until the pipe has bytes or has ended. */
static bool has_unread_bytes(void) {
    int bytes = 0;
    await_input();
    return ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

/* A file's offset is shared with the other ranks, and is part of its identity, so it stays. */
static ct_status copy_input(ct_writer *writer) {
    CT_SCOPED char *block = ct_allocate(BLOCK_BYTES, 1);
    off_t start = lseek(STDIN_FILENO, 0, SEEK_CUR);
    for (int64_t done = 0;;) {
        await_input();
        ssize_t count = start < 0 ? read(STDIN_FILENO, block, BLOCK_BYTES)
                                  : pread(STDIN_FILENO, block, BLOCK_BYTES, start + done);
        if (count < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (count < 0)
            return ct_fail_errno(CT_INVALID, "cannot read " PIPED_NAME);
        if (count == 0)
            return done > 0 ? CT_OK : ct_fail(CT_INVALID, PIPED_NAME " is empty");
        CT_TRY(ct_writer_append(writer, block, count));
        done += count;
    }
}

/* If a copy of a pipe was begun and is not complete, what is left in the pipe is only a part. */
static ct_status claim_pipe(const char *prefix) {
    if (!has_unread_bytes())
        return ct_fail(CT_INVALID, PIPED_NAME " is empty");
    CT_SCOPED char *path = ct_format("%s.begun", prefix);
    int claim = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (claim < 0 && errno == EEXIST)
        return ct_fail(CT_INVALID, "another process began to read " PIPED_NAME
                                   ", and left no copy of it; " USE_A_FILE);
    if (claim < 0)
        return ct_fail_errno(CT_INVALID, "cannot create %s", path);
    close(claim);
    return CT_OK;
}

static ct_status build(void *context, const char *prefix) {
    const struct stat *facts = context;
    CT_SCOPED char *copy = ct_format("%s.stdin", prefix);
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    if (!S_ISREG(facts->st_mode))
        CT_TRY(claim_pipe(prefix));
    ct_writer *writer;
    CT_TRY(ct_writer_create(copy, -1, &writer));
    CT_TRY(ct_writer_finish(writer, copy_input(writer)));
    ct_note("copied " PIPED_NAME " to %s", copy);
    return ct_storage_write(index, "1\n", 2);
}

ct_status piped_add(const ct_options *options, const ct_data_setup *setup, file_list *files) {
    struct stat facts;
    if (fstat(STDIN_FILENO, &facts) != 0 || S_ISCHR(facts.st_mode))
        return ct_fail(CT_INVALID, "nothing is piped to " PIPED_NAME "; where a launcher gives it "
                                   "to only one rank, " USE_A_FILE);
    CT_SCOPED char *identity = identify(&facts);
    CT_SCOPED char *prefix = NULL;
    cache_request request = {.files = &(file_list){0},
                             .settings = PIPED_NAME " 1",
                             .version = identity,
                             .build = build,
                             .context = &facts};
    CT_TRY(cache_fetch(options, setup, &request, &prefix));
    CT_SCOPED char *copy = ct_format("%s.stdin", prefix);
    /* A named pipe keeps its identity from one use to the next. */
    if (!S_ISREG(facts.st_mode) && has_unread_bytes())
        return ct_fail(CT_INVALID,
                       PIPED_NAME " is a pipe that an earlier run copied to %s, and has new data; "
                                  "pass it through cat",
                       copy);
    int64_t bytes;
    CT_TRY(file_exists(copy, &bytes));
    CT_APPEND(
        files->files, files->count,
        (found_file){.url = ct_format("%s", copy), .bytes = bytes, .named = true, .piped = true});
    return CT_OK;
}
