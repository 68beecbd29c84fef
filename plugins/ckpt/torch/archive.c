#include "plugins/ckpt/torch/archive.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

enum { MOST_PICKLE_BYTES = 32 << 20 };

struct archive {
    ct_reader *reader;
    int64_t position;
    ct_status reader_status; /* the reader's failure, whose message beats libzip's */
    zip_error_t source_error;

    zip_t *zip;
    char *folder; /* every entry is under one folder, of any name */

    zip_file_t *current; /* kept open, so that its CRC carries from one read to the next */
    zip_stat_t current_stat;
};

/* ---- libzip's view of a ct_reader ---- */

static zip_int64_t source_read(archive *self, void *to, zip_uint64_t wanted) {
    int64_t bytes = ct_min((int64_t)wanted, ct_reader_size(self->reader) - self->position);
    self->reader_status = ct_reader_read(self->reader, self->position, to, bytes);
    if (self->reader_status != CT_OK) {
        zip_error_set(&self->source_error, ZIP_ER_READ, 0);
        return -1;
    }
    self->position += bytes;
    return bytes;
}

static zip_int64_t source_command(void *context, void *data, zip_uint64_t length,
                                  zip_source_cmd_t command) {
    archive *self = context;
    zip_uint64_t size = (zip_uint64_t)ct_reader_size(self->reader);
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
        return source_read(self, data, length);
    case ZIP_SOURCE_SEEK: {
        zip_int64_t position = zip_source_seek_compute_offset((zip_uint64_t)self->position, size,
                                                              data, length, &self->source_error);
        if (position < 0)
            return -1;
        self->position = position;
        return 0;
    }
    case ZIP_SOURCE_TELL:
        return self->position;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&self->source_error, data, length);
    default: /* open, close and free: the reader is not ours */
        return 0;
    }
}

static ct_status zip_failure(const archive *self, zip_error_t *error) {
    if (self->reader_status != CT_OK)
        return self->reader_status;
    return ct_fail(CT_INVALID, "%s is truncated, damaged or not from torch.save: %s",
                   ct_reader_url(self->reader), zip_error_strerror(error));
}

static ct_status open_zip(archive *self) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_function_create(source_command, self, &error);
    self->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    ct_status status = self->zip ? CT_OK : zip_failure(self, &error);
    if (!self->zip)
        zip_source_free(source);
    zip_error_fini(&error);
    return status;
}

/* ---- Entries ---- */

static ct_status find_entry(archive *self, const char *name, int64_t *entry, int64_t *bytes) {
    CT_SCOPED char *path = ct_format("%s/%s", self->folder, name);
    zip_stat_t stat;
    if (zip_stat(self->zip, path, 0, &stat) != 0)
        return ct_fail(CT_NOT_FOUND, "the archive has no %.200s", name);
    if (stat.comp_method != ZIP_CM_STORE || stat.encryption_method != ZIP_EM_NONE)
        return ct_fail(CT_INVALID,
                       "%.200s is compressed; load it and save it again with torch.save", name);
    if (stat.size != stat.comp_size || stat.size > (zip_uint64_t)ct_reader_size(self->reader))
        return ct_fail(CT_INVALID, "%.200s has an impossible size", name);
    *entry = (int64_t)stat.index;
    *bytes = (int64_t)stat.size;
    return CT_OK;
}

ct_status archive_find_storage(archive *self, const char *key, int64_t *entry, int64_t *bytes) {
    CT_SCOPED char *name = ct_format("data/%s", key);
    return find_entry(self, name, entry, bytes);
}

static void close_current(archive *self) {
    if (self->current)
        zip_fclose(self->current);
    self->current = NULL;
}

static ct_status make_current(archive *self, zip_uint64_t entry) {
    if (self->current && self->current_stat.index == entry)
        return CT_OK;
    close_current(self);
    if (zip_stat_index(self->zip, entry, 0, &self->current_stat) == 0)
        self->current = zip_fopen_index(self->zip, entry, 0);
    return self->current ? CT_OK : zip_failure(self, zip_get_error(self->zip));
}

ct_status archive_read(archive *self, int64_t entry, int64_t offset, void *to, int64_t bytes) {
    self->reader_status = CT_OK;
    CT_TRY(make_current(self, (zip_uint64_t)entry));
    bool read = zip_fseek(self->current, offset, SEEK_SET) == 0 &&
                zip_fread(self->current, to, (zip_uint64_t)bytes) == bytes;
    if (read && (zip_uint64_t)(offset + bytes) < self->current_stat.size)
        return CT_OK;
    /* libzip compares the CRC on a read past the end. torch.save can be told to store none. */
    char beyond;
    if (read && self->current_stat.crc != 0)
        read = zip_fread(self->current, &beyond, 1) == 0;
    ct_status status = read ? CT_OK : zip_failure(self, zip_file_get_error(self->current));
    close_current(self);
    return status;
}

ct_status archive_parse(archive *self, pickle *result) {
    *result = (pickle){0};
    const char *url = ct_reader_url(self->reader);
    int64_t entry, bytes;
    if (find_entry(self, "data.pkl", &entry, &bytes) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s", url);
    if (bytes > MOST_PICKLE_BYTES)
        return ct_fail(CT_INVALID, "%s: data.pkl is too large, at %s", url,
                       ct_figure_bytes((double)bytes).text);
    CT_SCOPED char *data = ct_allocate(bytes + 1, 1);
    CT_TRY(archive_read(self, entry, 0, data, bytes));
    if (pickle_parse(data, bytes, result) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s", url);
    return CT_OK;
}

/* ---- Opening ---- */

static ct_status refuse_other_formats(ct_reader *reader) {
    static const char legacy[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    char start[sizeof legacy - 1];
    CT_TRY(ct_reader_read(reader, 0, start, sizeof start));
    if (memcmp(start, legacy, sizeof start) == 0)
        return ct_fail(
            CT_INVALID,
            "%s has the legacy format from before PyTorch 1.6; load it and save it again "
            "with torch.save",
            ct_reader_url(reader));
    if (memcmp(start, "version https:", sizeof start) == 0)
        return ct_fail(CT_INVALID, "%s is a Git LFS pointer; fetch the file with `git lfs pull`",
                       ct_reader_url(reader));
    return CT_OK;
}

static ct_status check_byte_order(archive *self) {
    int64_t entry, bytes;
    char first = 'l';
    if (find_entry(self, "byteorder", &entry, &bytes) == CT_OK && bytes > 0)
        CT_TRY(archive_read(self, entry, 0, &first, 1));
    if (first != 'l')
        return ct_fail(CT_INVALID, "%s is big-endian; save it again on a little-endian machine",
                       ct_reader_url(self->reader));
    return CT_OK;
}

static ct_status start(archive *self) {
    CT_TRY(refuse_other_formats(self->reader));
    CT_TRY(open_zip(self));
    const char *first = zip_get_name(self->zip, 0, 0);
    self->folder = first ? ct_format("%.*s", (int)strcspn(first, "/"), first) : ct_format("%s", "");
    return check_byte_order(self);
}

ct_status archive_open(ct_reader *reader, archive **result) {
    archive *self = ct_allocate(1, sizeof *self);
    self->reader = reader;
    zip_error_init(&self->source_error);
    ct_status status = start(self);
    if (status == CT_OK)
        *result = self;
    else
        archive_close(self);
    return status;
}

void archive_close(archive *self) {
    close_current(self);
    if (self->zip)
        zip_discard(self->zip);
    zip_error_fini(&self->source_error);
    free(self->folder);
    free(self);
}
