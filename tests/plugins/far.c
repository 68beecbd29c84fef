/* far://PATH is the local PATH, as storage that has no local files. */
#include <ctrain/storage.h>
#include <string.h>

static const char *path_of(const char *url) { return url + strlen("far://"); }

static ct_status open_far(const ct_options *options, void **self) {
    (void)options;
    *self = NULL;
    return CT_OK;
}

static void close_far(void *self) { (void)self; }

static ct_status open_reader(void *self, const char *url, void **reader, int64_t *bytes) {
    (void)self;
    ct_status status = ct_reader_open(path_of(url), (ct_reader **)reader);
    if (status != CT_OK)
        return ct_fail_in(status, "%s", url);
    *bytes = ct_reader_size(*reader);
    return CT_OK;
}

static ct_status read_range(void *reader, int64_t offset, void *to, int64_t bytes) {
    return ct_reader_read(reader, offset, to, bytes);
}

static void close_reader(void *reader) { ct_reader_close(reader); }

static ct_status list(void *self, const char *url, ct_entry_visitor visit, void *context) {
    (void)self;
    return ct_storage_list(path_of(url), visit, context);
}

#ifdef WRITABLE

static ct_status create(void *self, const char *url, int64_t bytes, void **writer) {
    (void)self;
    return ct_writer_create(path_of(url), bytes, (ct_writer **)writer);
}

static ct_status append(void *writer, const void *from, int64_t bytes) {
    return ct_writer_append(writer, from, bytes);
}

static ct_status commit(void *writer) { return ct_writer_finish(writer, CT_OK); }
static void discard(void *writer) { (void)ct_writer_finish(writer, CT_ABORTED); }

static ct_status remove_far(void *self, const char *url) {
    (void)self;
    return ct_storage_remove(path_of(url));
}

#define WRITING_SLOTS NULL, create, append, commit, discard, remove_far
#else
#define WRITING_SLOTS NULL
#endif

static const ct_storage_ops ops = {sizeof ops, open_far,     close_far, open_reader,
                                   read_range, close_reader, list,      WRITING_SLOTS};

CT_PLUGIN(.kind = CT_KIND_STORAGE, .name = "far", .version = PACKAGE_VERSION,
          .summary = "Local files that seem remote", .ops = &ops)
