/* One thin wrapper for each slot of the storage vtable, with the plugin chosen by the URL. */
#include "core/ports/storage.h"

#include "core/base/text.h"
#include "lib/common/buffer.h"
#include "lib/common/error.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { WHOLE_FILE_LIMIT = 1 << 30 };

typedef struct scheme {
    struct scheme *next;
    char *name;
    const ct_storage_ops *ops;
    ct_options *options;
    void *self;
} scheme;

struct ct_reader {
    const ct_storage_ops *ops;
    void *handle;
    char *url;
    int64_t bytes;
};

struct ct_writer {
    const ct_storage_ops *ops;
    void *handle;
    char *url;
    int64_t bytes, written;
};

static scheme *schemes; /* open until the process ends */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static ct_status open_scheme(const char *name, const ct_options *section, const scheme **result) {
    for (*result = schemes; *result; *result = (*result)->next)
        if (!strcmp((*result)->name, name))
            return CT_OK;
    const ct_plugin *plugin;
    if (ct_plugin_load(CT_KIND_STORAGE, name, &plugin) != CT_OK)
        return CT_INVALID;
    scheme opened = {schemes, .ops = plugin->ops, .options = ct_allocate(1, sizeof(ct_options))};
    opened.options->name = ct_format("storage.%s", name);
    for (int i = 0; section && i < section->entry_count; i++) {
        const ct_entry *e = &section->entries[i];
        ct_options_put(opened.options, e->key, e->value, e->place, e->folder);
    }
    ct_status status = ct_options_bind(opened.options, plugin->options);
    if (status == CT_OK)
        status = opened.ops->open(opened.options, &opened.self);
    if (status != CT_OK) {
        ct_options_destroy(opened.options);
        return status;
    }
    opened.name = ct_format("%s", name);
    *result = schemes = memcpy(ct_allocate(1, sizeof opened), &opened, sizeof opened);
    return CT_OK;
}

static ct_status find_scheme(const char *name, const ct_options *section, const scheme **result) {
    pthread_mutex_lock(&lock);
    ct_status status = open_scheme(name, section, result);
    pthread_mutex_unlock(&lock);
    return status;
}

static ct_status scheme_of(const char *url, const scheme **result) {
    size_t length = ct_url_scheme_length(url);
    CT_SCOPED char *name = length ? ct_format("%.*s", (int)length, url) : ct_format("file");
    ct_status status = find_scheme(name, NULL, result);
    return status == CT_OK ? CT_OK : ct_fail_in(status, "%s", url);
}

static ct_status writable_scheme_of(const char *url, const scheme **result) {
    CT_TRY(scheme_of(url, result));
    const ct_storage_ops *ops = (*result)->ops;
    if (ops->create && ops->append && ops->commit && ops->discard && ops->remove)
        return CT_OK;
    return ct_fail(CT_INVALID, "%s: %s storage is read-only", url, (*result)->name);
}

ct_status ct_storage_configure(ct_config *config) {
    for (int i = 0; i < config->section_count; i++) {
        ct_options *section = config->sections[i];
        if (strncmp(section->name, "storage.", 8) != 0)
            continue;
        const ct_plugin *plugin;
        const scheme *unused;
        if (ct_plugin_load(CT_KIND_STORAGE, section->name + 8, &plugin) != CT_OK)
            return ct_fail_in(CT_INVALID, "%s: [%s]", section->place, section->name);
        CT_TRY(ct_options_bind(section, plugin->options));
        CT_TRY(find_scheme(section->name + 8, section, &unused));
    }
    return CT_OK;
}

char *ct_storage_versions(void) {
    text_buffer all = {0};
    text_add(&all, "");
    pthread_mutex_lock(&lock);
    const scheme *first = schemes;
    pthread_mutex_unlock(&lock);
    for (const scheme *s = first; s; s = s->next) {
        CT_SCOPED char *lines = s->ops->versions ? s->ops->versions(s->self) : NULL;
        text_add(&all, lines ? lines : "");
    }
    return all.bytes;
}

ct_reader *ct_reader_wrap(const ct_storage_ops *ops, void *handle, const char *url, int64_t bytes) {
    ct_reader *reader = ct_allocate(1, sizeof *reader);
    *reader = (ct_reader){ops, handle, ct_format("%s", url), bytes};
    return reader;
}

ct_status ct_reader_open(const char *url, ct_reader **reader) {
    const scheme *s;
    void *handle;
    int64_t bytes;
    *reader = NULL;
    CT_TRY(scheme_of(url, &s));
    CT_TRY(s->ops->open_reader(s->self, url, &handle, &bytes));
    *reader = ct_reader_wrap(s->ops, handle, url, bytes);
    return CT_OK;
}

const char *ct_reader_url(const ct_reader *reader) { return reader->url; }
int64_t ct_reader_size(const ct_reader *reader) { return reader->bytes; }

ct_status ct_reader_read(ct_reader *reader, int64_t offset, void *to, int64_t bytes) {
    if (offset < 0 || bytes < 0 || offset > reader->bytes || bytes > reader->bytes - offset)
        return ct_fail(CT_INVALID,
                       "%s is truncated: it has %lld bytes, and %lld are needed at %lld",
                       reader->url, (long long)reader->bytes, (long long)bytes, (long long)offset);
    return bytes ? reader->ops->read(reader->handle, offset, to, bytes) : CT_OK;
}

void ct_reader_close(ct_reader *reader) {
    if (!reader)
        return;
    reader->ops->close_reader(reader->handle);
    free(reader->url);
    free(reader);
}

ct_writer *ct_writer_wrap(const ct_storage_ops *ops, void *handle, const char *url, int64_t bytes) {
    ct_writer *writer = ct_allocate(1, sizeof *writer);
    *writer = (ct_writer){ops, handle, ct_format("%s", url), bytes};
    return writer;
}

ct_status ct_writer_create(const char *url, int64_t bytes, ct_writer **writer) {
    const scheme *s;
    void *handle;
    *writer = NULL;
    CT_TRY(writable_scheme_of(url, &s));
    CT_TRY(s->ops->create(s->self, url, bytes, &handle));
    *writer = ct_writer_wrap(s->ops, handle, url, bytes);
    return CT_OK;
}

static ct_status wrong_size(const ct_writer *writer) {
    return ct_fail(CT_FAILED, "%s was to have %lld bytes, and was given %lld", writer->url,
                   (long long)writer->bytes, (long long)writer->written);
}

ct_status ct_writer_append(ct_writer *writer, const void *from, int64_t bytes) {
    writer->written += bytes;
    if (writer->bytes >= 0 && writer->written > writer->bytes)
        return wrong_size(writer);
    return bytes ? writer->ops->append(writer->handle, from, bytes) : CT_OK;
}

ct_status ct_writer_finish(ct_writer *writer, ct_status status) {
    if (!writer)
        return status;
    if (status == CT_OK && writer->bytes >= 0 && writer->written != writer->bytes)
        status = wrong_size(writer);
    if (status == CT_OK) {
        status = writer->ops->commit(writer->handle);
    } else {
        KEEP_ERROR_MESSAGE;
        writer->ops->discard(writer->handle);
    }
    free(writer->url);
    free(writer);
    return status;
}

ct_status ct_storage_read(const char *url, char **data, int64_t *bytes) {
    ct_reader *reader;
    *data = NULL;
    CT_TRY(ct_reader_open(url, &reader));
    ct_status status;
    if (reader->bytes > WHOLE_FILE_LIMIT) {
        status = ct_fail(CT_INVALID, "%s is over 1 GiB, too large for a file of its kind", url);
    } else {
        *data = ct_allocate(reader->bytes + 1, 1);
        status = ct_reader_read(reader, 0, *data, reader->bytes);
    }
    if (bytes)
        *bytes = reader->bytes;
    ct_reader_close(reader);
    if (status != CT_OK) {
        free(*data);
        *data = NULL;
    }
    return status;
}

ct_status ct_storage_write(const char *url, const void *data, int64_t bytes) {
    ct_writer *writer;
    CT_TRY(ct_writer_create(url, bytes, &writer));
    return ct_writer_finish(writer, ct_writer_append(writer, data, bytes));
}

ct_status ct_storage_list(const char *url, ct_entry_visitor visit, void *context) {
    const scheme *s;
    CT_TRY(scheme_of(url, &s));
    return s->ops->list(s->self, url, visit, context);
}

ct_status ct_storage_remove(const char *url) {
    const scheme *s;
    CT_TRY(writable_scheme_of(url, &s));
    return s->ops->remove(s->self, url);
}

ct_status ct_storage_local_path(const char *url, char **path) {
    const scheme *s;
    CT_TRY(scheme_of(url, &s));
    return s->ops->local_path ? s->ops->local_path(s->self, url, path)
                              : ct_fail(CT_NOT_FOUND, "%s is not a local file", url);
}

ct_status ct_storage_free_bytes(const char *url, int64_t *bytes) {
    const scheme *s;
    *bytes = INT64_MAX;
    CT_TRY(scheme_of(url, &s));
    return s->ops->free_bytes ? s->ops->free_bytes(s->self, url, bytes) : CT_OK;
}

ct_status ct_storage_evict(const char *url) {
    const scheme *s;
    CT_TRY(scheme_of(url, &s));
    return s->ops->evict ? s->ops->evict(s->self, url) : CT_OK;
}
