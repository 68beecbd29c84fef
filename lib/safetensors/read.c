/* A strict reader of safetensors headers. Every number in one is untrusted. */
#include "lib/safetensors/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, MOST_HEADER_BYTES = 100000000 };

const safetensors_type safetensors_types[] = {
    {"F32", 32, true, CT_F32},
    {"BF16", 16, true, CT_BF16},
    {"F16", 16, true, CT_F16},
    {"F64", 64, true, CT_F64},
    {"BOOL", 8},
    {"U8", 8},
    {"I8", 8},
    {"U16", 16},
    {"I16", 16},
    {"U32", 32},
    {"I32", 32},
    {"U64", 64},
    {"I64", 64},
    {"C64", 64},
    {"F8_E5M2", 8},
    {"F8_E4M3", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
    {NULL},
};

static bool is_count(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static ct_status parse_type(const json_t *value, safetensors_tensor *tensor, int64_t *bits) {
    const char *name = json_string_value(value);
    if (!name)
        return ct_fail(CT_INVALID, "it has no dtype");
    for (const safetensors_type *type = safetensors_types; type->name; type++) {
        if (strcmp(type->name, name) != 0)
            continue;
        tensor->type = type->name;
        tensor->real = type->real;
        tensor->dtype = type->dtype;
        *bits = type->bits;
        return CT_OK;
    }
    return ct_fail(CT_INVALID, "its dtype \"%.40s\" is unknown", name);
}

static ct_status parse_shape(const json_t *shape, safetensors_tensor *tensor) {
    if (!json_is_array(shape))
        return ct_fail(CT_INVALID, "it has no shape");
    tensor->extents = shape;
    tensor->dimensions = (int64_t)json_array_size(shape);
    tensor->count = tensor->shape[0] = tensor->shape[1] = 1;
    for (size_t i = 0; i < json_array_size(shape); i++) {
        if (!is_count(json_array_get(shape, i)))
            return ct_fail(CT_INVALID, "its shape is not a list of counts");
        int64_t extent = json_integer_value(json_array_get(shape, i));
        if (__builtin_mul_overflow(tensor->count, extent, &tensor->count))
            return ct_fail(CT_INVALID, "its shape has too many elements to count");
        if (i < 2)
            tensor->shape[i] = extent;
    }
    return CT_OK;
}

/* Leaves tensor->offset relative to the data. */
static ct_status parse_tensor(const json_t *entry, safetensors_tensor *tensor) {
    int64_t bits = 0;
    CT_TRY(parse_type(json_object_get(entry, "dtype"), tensor, &bits));
    CT_TRY(parse_shape(json_object_get(entry, "shape"), tensor));

    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *begin = json_array_get(offsets, 0), *end = json_array_get(offsets, 1);
    if (json_array_size(offsets) != 2 || !is_count(begin) || !is_count(end))
        return ct_fail(CT_INVALID, "its data_offsets are not two counts");
    tensor->offset = json_integer_value(begin);
    tensor->bytes = json_integer_value(end) - tensor->offset;
    if (__builtin_mul_overflow(bits, tensor->count, &bits) || bits % 8 || bits / 8 != tensor->bytes)
        return ct_fail(CT_INVALID, "%" PRId64 " elements of %s do not take %" PRId64 " bytes",
                       tensor->count, tensor->type, tensor->bytes);
    return CT_OK;
}

static ct_status check_metadata(json_t *metadata) {
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return ct_fail(CT_INVALID, "__metadata__ is not an object");
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return ct_fail(CT_INVALID, "the metadata \"%.200s\" is not a string", key);
    }
    return CT_OK;
}

static ct_status parse_tensors(safetensors_file *file) {
    file->tensors = ct_allocate((int64_t)json_object_size(file->header) + 1, sizeof *file->tensors);
    const char *name;
    json_t *entry;
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) {
            CT_TRY(check_metadata(entry));
            continue;
        }
        safetensors_tensor *tensor = &file->tensors[file->count++];
        tensor->name = name;
        if (parse_tensor(entry, tensor) != CT_OK)
            return ct_fail_in(CT_INVALID, "tensor \"%.200s\"", name);
    }
    return CT_OK;
}

static int by_place(const void *left, const void *right) {
    const safetensors_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static int by_name(const void *left, const void *right) {
    const safetensors_tensor *a = left, *b = right;
    return strcmp(a->name, b->name);
}

/* The tensors must lie end to end from `start` to the end of the file. */
static ct_status place_tensors(safetensors_file *file, int64_t start, int64_t file_bytes) {
    qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, by_place);
    int64_t end = 0;
    for (int64_t i = 0; i < file->count; i++) {
        safetensors_tensor *tensor = &file->tensors[i];
        if (tensor->offset != end)
            return ct_fail(CT_INVALID, "tensor \"%.200s\" %s the one before it", tensor->name,
                           tensor->offset < end ? "overlaps" : "leaves a gap after");
        end += tensor->bytes;
        if (end > file_bytes - start)
            return ct_fail(CT_INVALID,
                           "the file is truncated: its %" PRId64 " bytes end inside \"%.200s\"",
                           file_bytes, tensor->name);
        tensor->offset += start;
    }
    if (start + end < file_bytes)
        return ct_fail(CT_INVALID, "%" PRId64 " stray bytes follow the last tensor",
                       file_bytes - start - end);
    qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, by_name);
    return CT_OK;
}

static ct_status parse_header(const char *text, int64_t bytes, int64_t file_bytes,
                              safetensors_file *file) {
    json_error_t error;
    file->header = json_loadb(text, (size_t)bytes, JSON_REJECT_DUPLICATES, &error);
    if (!file->header)
        return ct_fail(CT_INVALID, "the header is not JSON: %s", error.text);
    CT_TRY(parse_tensors(file));
    return place_tensors(file, LENGTH_BYTES + bytes, file_bytes);
}

static ct_status read_header_length(ct_reader *reader, int64_t *bytes) {
    const char *url = ct_reader_url(reader);
    unsigned char start[LENGTH_BYTES + 1];
    CT_TRY(ct_reader_read(reader, 0, start, sizeof start));
    if (memcmp(start, "version h", sizeof start) == 0)
        return ct_fail(CT_INVALID, "%s is a Git LFS pointer; fetch the file with `git lfs pull`",
                       url);
    uint64_t length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        length |= (uint64_t)start[i] << (8 * i);
    if (length == 0 || length > MOST_HEADER_BYTES || start[LENGTH_BYTES] != '{')
        return ct_fail(CT_INVALID, "%s is not a safetensors file", url);
    *bytes = (int64_t)length;
    if (*bytes > ct_reader_size(reader) - LENGTH_BYTES)
        return ct_fail(CT_INVALID, "%s is truncated: its %" PRId64 " bytes end inside the header",
                       url, ct_reader_size(reader));
    return CT_OK;
}

ct_status safetensors_open(ct_reader *reader, safetensors_file *file) {
    *file = (safetensors_file){0};
    int64_t bytes = 0;
    CT_TRY(read_header_length(reader, &bytes));
    CT_SCOPED char *text = ct_allocate(bytes, 1);
    CT_TRY(ct_reader_read(reader, LENGTH_BYTES, text, bytes));
    if (parse_header(text, bytes, ct_reader_size(reader), file) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s", ct_reader_url(reader));
    return CT_OK;
}

void safetensors_close(safetensors_file *file) {
    json_decref(file->header);
    free(file->tensors);
    *file = (safetensors_file){0};
}

const safetensors_tensor *safetensors_find(const safetensors_file *file, const char *name) {
    safetensors_tensor key = {.name = name};
    return bsearch(&key, file->tensors, (size_t)file->count, sizeof key, by_name);
}

const char *safetensors_metadata(const safetensors_file *file, const char *key) {
    return json_string_value(json_object_get(json_object_get(file->header, "__metadata__"), key));
}
