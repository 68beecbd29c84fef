#include "plugins/ckpt/torch/view.h"

#include "lib/common/text.h"

#include <inttypes.h>
#include <string.h>

/* The arguments of torch._utils._rebuild_tensor_v2, and the fields of a persistent id. */
enum { ARGUMENT_STORAGE, ARGUMENT_OFFSET, ARGUMENT_SHAPE, ARGUMENT_STRIDES };
enum { ID_CLASS = 1, ID_KEY = 2 };

enum { GATHER_BYTES = 1 << 20 };

static bool is_call_of(const pickle_value *value, const char *prefix) {
    const char *name = value && value->kind == PICKLE_CALL ? pickle_global(value->target) : NULL;
    return name && text_starts_with(name, prefix);
}

bool view_is_tensor(const pickle_value *value) {
    return is_call_of(value, "torch._utils._rebuild_");
}

static const pickle_value *unwrapped(const pickle_value *tensor) {
    return is_call_of(tensor, "torch._utils._rebuild_parameter") ? pickle_item(tensor->arguments, 0)
                                                                 : tensor;
}

bool view_is_image_kernel(const pickle_value *tensor) {
    tensor = unwrapped(tensor);
    return view_is_tensor(tensor) && pickle_item(pickle_item(tensor->arguments, ARGUMENT_SHAPE), 3);
}

static ct_status parse_storage(const pickle_value *storage, view *result) {
    static const struct {
        const char *class;
        ct_dtype dtype;
    } types[] = {{"torch.FloatStorage", CT_F32},
                 {"torch.BFloat16Storage", CT_BF16},
                 {"torch.HalfStorage", CT_F16},
                 {"torch.DoubleStorage", CT_F64}};
    const pickle_value *id = storage && storage->kind == PICKLE_PERSISTENT ? storage->target : NULL;
    const char *class = pickle_global(pickle_item(id, ID_CLASS));
    result->key = pickle_text(pickle_item(id, ID_KEY));
    if (!class || !result->key)
        return ct_fail(CT_INVALID, "it has no storage");
    for (int i = 0; i < CT_COUNT(types); i++) {
        if (strcmp(class, types[i].class) == 0) {
            result->dtype = types[i].dtype;
            return CT_OK;
        }
    }
    return ct_fail(CT_INVALID, "its storage is a %.100s, not fp32, bf16, fp16 or fp64", class);
}

/* Matrices one after another, as experts' may be, count as one with all their rows. */
static ct_status join_stack(const pickle_value *shape, const pickle_value *strides, view *result) {
    int64_t count, stride, span;
    if (!pickle_count(pickle_item(shape, 0), &count) || count == 0 ||
        !pickle_count(pickle_item(strides, 0), &stride) ||
        __builtin_mul_overflow(result->rows, result->row_stride, &span) ||
        __builtin_mul_overflow(result->rows, count, &result->rows) || (count > 1 && stride != span))
        return ct_fail(CT_INVALID, "its matrices do not follow each other; save it contiguous");
    return CT_OK;
}

static ct_status parse_geometry(const pickle_value *arguments, view *result) {
    const pickle_value *shape = pickle_item(arguments, ARGUMENT_SHAPE);
    const pickle_value *strides = pickle_item(arguments, ARGUMENT_STRIDES);
    if (!pickle_item(shape, 0) || pickle_item(shape, 3))
        return ct_fail(CT_INVALID, "it is not a vector or a matrix, or a stack of matrices");
    int stacked = shape->count == 3;
    result->dimensions = (int32_t)shape->count - stacked;
    result->columns = result->column_stride = 1;
    bool counts = pickle_count(pickle_item(arguments, ARGUMENT_OFFSET), &result->offset) &&
                  pickle_count(pickle_item(shape, stacked), &result->rows) &&
                  pickle_count(pickle_item(strides, stacked), &result->row_stride);
    if (counts && result->dimensions == 2)
        counts = pickle_count(pickle_item(shape, stacked + 1), &result->columns) &&
                 pickle_count(pickle_item(strides, stacked + 1), &result->column_stride);
    if (!counts || result->rows == 0 || result->columns == 0)
        return ct_fail(CT_INVALID, "its offset, shape or strides are empty or negative");
    return stacked ? join_stack(shape, strides, result) : CT_OK;
}

/* Any count or offset within the view is safe to compute once this has passed. */
static ct_status measure(view *self) {
    int64_t size = ct_dtype_size(self->dtype), down, across, end, count;
    if (__builtin_mul_overflow(self->rows - 1, self->row_stride, &down) ||
        __builtin_mul_overflow(self->columns - 1, self->column_stride, &across) ||
        __builtin_add_overflow(down, across, &end) ||
        __builtin_add_overflow(end, self->offset, &end) || end >= INT64_MAX / size ||
        __builtin_mul_overflow(self->rows, self->columns, &count) || count >= INT64_MAX / size)
        return ct_fail(CT_INVALID, "its shape or strides are impossibly large");
    self->storage_bytes = (end + 1) * size;
    return CT_OK;
}

ct_status view_parse(const pickle_value *tensor, view *result) {
    *result = (view){0};
    tensor = unwrapped(tensor);
    if (!is_call_of(tensor, "torch._utils._rebuild_tensor"))
        return ct_fail(CT_INVALID, "it is not a plain tensor");
    CT_TRY(parse_storage(pickle_item(tensor->arguments, ARGUMENT_STORAGE), result));
    CT_TRY(parse_geometry(tensor->arguments, result));
    return measure(result);
}

ct_status view_attach(view *self, archive *source) {
    int64_t bytes;
    CT_TRY(archive_find_storage(source, self->key, &self->entry, &bytes));
    if (bytes < self->storage_bytes)
        return ct_fail(CT_INVALID, "it needs %" PRId64 " bytes of a storage that has %" PRId64,
                       self->storage_bytes, bytes);
    self->archive = source;
    return CT_OK;
}

/* `count` elements of the storage that lie `stride` apart, to places that lie `to_stride` apart. */
static ct_status gather(const view *self, int64_t first, int64_t stride, int64_t count, char *to,
                        int64_t to_stride) {
    int64_t size = ct_dtype_size(self->dtype);
    if (count == 1 || (stride == 1 && to_stride == 1))
        return archive_read(self->archive, self->entry, first * size, to, count * size);
    int64_t most = stride == 0 ? count : ct_min(count, GATHER_BYTES / size / stride + 1);
    CT_SCOPED char *span = ct_allocate((most - 1) * stride + 1, (size_t)size);
    for (int64_t done = 0; done < count; done += most) {
        int64_t run = ct_min(most, count - done);
        CT_TRY(archive_read(self->archive, self->entry, (first + done * stride) * size, span,
                            ((run - 1) * stride + 1) * size));
        for (int64_t i = 0; i < run; i++)
            memcpy(to + (done + i) * to_stride * size, span + i * stride * size, (size_t)size);
    }
    return CT_OK;
}

static int64_t place_of(const view *self, int64_t element) {
    return self->offset + element / self->columns * self->row_stride +
           element % self->columns * self->column_stride;
}

ct_status view_read(const view *self, ct_range elements, void *to) {
    int64_t columns = self->columns, end = elements.first + elements.count;
    if (elements.count == 0)
        return CT_OK;
    if (self->column_stride == 1 && self->row_stride == columns)
        return gather(self, place_of(self, elements.first), 1, elements.count, to, 1);

    /* Follow the smaller stride: down the columns of a transposed matrix, else along the rows. */
    if (columns == 1 || self->row_stride < self->column_stride) {
        for (int64_t i = 0; i < ct_min(columns, elements.count); i++)
            CT_TRY(gather(self, place_of(self, elements.first + i), self->row_stride,
                          ct_divide_up(elements.count - i, columns), ct_element(to, self->dtype, i),
                          columns));
        return CT_OK;
    }
    for (int64_t at = elements.first, run; at < end; at += run) {
        run = ct_min(columns - at % columns, end - at);
        CT_TRY(gather(self, place_of(self, at), self->column_stride, run,
                      ct_element(to, self->dtype, at - elements.first), 1));
    }
    return CT_OK;
}
