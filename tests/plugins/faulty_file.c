/* File storage with one fault, for the tests to put in the real one's place.
 *
 * FAULT_REAL is the real plugin. Operations that change a URL containing FAULT_IN are counted, in
 * each process, and number FAULT_AT suffers FAULT: "kill", "full", or "stall" until the file
 * FAULT_UNTIL has the text FAULT_TEXT. With "small", the disk has no room to begin with. */
#include "core/config/config.h"

#include <ctrain/storage.h>

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const ct_storage_ops *real;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static ct_status stall(void) {
    for (;; usleep(2000)) {
        CT_SCOPED char *text = NULL;
        if (ct_storage_read(variable("FAULT_UNTIL"), &text, NULL) == CT_OK &&
            strstr(text, variable("FAULT_TEXT")))
            return CT_OK;
    }
}

static ct_status strike(const char *url) {
    static atomic_int count;
    if (!strstr(url, variable("FAULT_IN")) || ++count != strtol(variable("FAULT_AT"), NULL, 10))
        return CT_OK;
    if (!strcmp(variable("FAULT"), "stall"))
        return stall();
    ct_storage_write("struck", "", 0);
    if (!strcmp(variable("FAULT"), "kill"))
        raise(SIGKILL);
    return ct_fail(CT_FAILED, "%s: No space left on device", url);
}

typedef struct writer {
    void *real;
    char *url;
    bool appended;
} writer;

static ct_status create(void *self, const char *url, int64_t bytes, void **result) {
    void *inner;
    CT_TRY(strike(url));
    CT_TRY(real->create(self, url, bytes, &inner));
    writer *w = *result = ct_allocate(1, sizeof *w);
    *w = (writer){inner, ct_format("%s", url)};
    return CT_OK;
}

/* Only a file's first append counts, which keeps the stages few. */
static ct_status append(void *handle, const void *from, int64_t bytes) {
    writer *w = handle;
    CT_TRY(real->append(w->real, from, bytes));
    bool first = !w->appended;
    w->appended = true;
    return first ? strike(w->url) : CT_OK;
}

static void discard(void *handle) {
    writer *w = handle;
    if (w->real)
        real->discard(w->real);
    free(w->url);
    free(w);
}

static ct_status commit(void *handle) {
    writer *w = handle;
    ct_status status = strike(w->url);
    if (status == CT_OK) {
        status = real->commit(w->real);
        w->real = NULL;
    }
    discard(w);
    return status;
}

static ct_status remove_url(void *self, const char *url) {
    CT_TRY(strike(url));
    return real->remove(self, url);
}

static ct_status open_storage(const ct_options *options, void **self) {
    const ct_plugin *plugin;
    CT_TRY(ct_plugin_load(CT_KIND_STORAGE, variable("FAULT_REAL"), &plugin));
    CT_TRY(ct_options_bind((ct_options *)options, plugin->options));
    real = plugin->ops;
    return real->open(options, self);
}

static void close_storage(void *self) { real->close(self); }
static void close_reader(void *reader) { real->close_reader(reader); }

static ct_status open_reader(void *self, const char *url, void **reader, int64_t *bytes) {
    return real->open_reader(self, url, reader, bytes);
}

static ct_status read_bytes(void *reader, int64_t offset, void *to, int64_t bytes) {
    return real->read(reader, offset, to, bytes);
}

static ct_status list(void *self, const char *url, ct_entry_visitor visit, void *context) {
    return real->list(self, url, visit, context);
}

static ct_status local_path(void *self, const char *url, char **path) {
    return real->local_path(self, url, path);
}

static ct_status free_bytes(void *self, const char *url, int64_t *bytes) {
    *bytes = 1000;
    return strcmp(variable("FAULT"), "small") ? real->free_bytes(self, url, bytes) : CT_OK;
}

static const ct_storage_ops ops = {
    sizeof ops, open_storage, close_storage, open_reader, read_bytes, close_reader, list,
    local_path, create,       append,        commit,      discard,    remove_url,   free_bytes};

CT_PLUGIN(.kind = CT_KIND_STORAGE, .name = "file", .ops = &ops)
