/* Moves matrices to and from a device with nothing but `allocate` and `copy`, and compares them. */
#include "conformance/device_rig.h"

#include "lib/common/dtypes.h"
#include "lib/common/error.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD = 256, FILLER = 0xFF }; /* all ones is NaN in every floating type */
enum { FEW = 8 };

void rig_keep(rig *r, ct_status status) {
    if (r->status != CT_OK || status == CT_OK)
        return;
    r->status = status;
    snprintf(r->message, sizeof r->message, "%s", ct_error());
}

static void release_all(rig *r) {
    ct_status pending = ct_stream_finish(r->stream);
    if (r->tensor_count > 0) /* the checks that make a stream fail have none */
        rig_keep(r, pending);
    while (r->tensor_count > 0)
        ct_device_release(r->device, r->tensors[--r->tensor_count]->memory, false);
    while (r->block_count > 0)
        free(r->blocks[--r->block_count]);
    free(r->tensors);
    free(r->blocks);
    r->tensors = NULL;
    r->blocks = NULL;
}

bool rig_next(rig *r, const char *format, ...) {
    static const char *const layouts[] = {"dense", "strided", "unaligned"};
    release_all(r);
    if (r->status != CT_OK)
        return false;
    int used = snprintf(r->label, sizeof r->label, "%s, %s, ", ct_dtype_name(r->dtype),
                        layouts[r->layout]);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(r->label + used, sizeof r->label - (size_t)used, format, arguments);
    va_end(arguments);
    return true;
}

ct_status rig_run_on(rig r, rig_check body) {
    r.stream = ct_device_stream(r.device);
    r.info = ct_device_describe(r.device);
    body(&r);
    release_all(&r);
    if (r.status == CT_OK)
        return CT_OK;
    bool labelled = r.label[0] && !conformance_left_out(r.status);
    return ct_fail(r.status, "%s%s%s", labelled ? r.label : "", labelled ? ": " : "", r.message);
}

ct_status rig_run(const conformance_subject *subject, bool deterministic, rig_check body) {
    ct_options *options;
    ct_device *device;
    CT_TRY(ct_options_create(subject->plugin->options, subject->settings, &options));
    ct_device_setup setup = {sizeof setup, 0, 1, .share = true, .deterministic = deterministic};
    ct_status status = ct_device_open(subject->plugin, options, &setup, &device);
    if (status == CT_OK)
        status = rig_run_on((rig){.device = device}, body);
    else if (status == CT_NOT_FOUND) /* from `open`, that means that there is no such hardware */
        status = CONFORMANCE_SKIPPED;
    KEEP_ERROR_MESSAGE;
    ct_device_close(device);
    ct_options_destroy(options);
    return status;
}

double rig_uniform(rig *r) {
    r->random = r->random * 6364136223846793005U + 1442695040888963407U;
    return (double)(r->random >> 11) * 0x1p-52 - 1;
}

int64_t rig_below(rig *r, int64_t limit) { return (int64_t)((rig_uniform(r) + 1) / 2 * limit); }

static void *host_block(rig *r, int64_t count, size_t size) {
    void *block = ct_allocate(count + 1, size);
    CT_APPEND(r->blocks, r->block_count, block);
    return block;
}

double *rig_doubles(rig *r, int64_t count) { return host_block(r, count, sizeof(double)); }

/* ---- FP8, from its definition ---- */

static double fp8_value(int code, ct_dtype dtype) {
    int bits = dtype == CT_E4M3 ? 3 : 2, bias = dtype == CT_E4M3 ? 7 : 15;
    int exponent = (code & 0x7F) >> bits, steps = 1 << bits;
    double fraction = (double)(code % steps) / steps;
    if ((code & 0x7F) > (dtype == CT_E4M3 ? 0x7E : 0x7B))
        return NAN;
    double size = exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
    return code & 0x80 ? -size : size;
}

/* Codes ascend with their values, so the nearest is found by halving. */
static int fp8_code(double value, ct_dtype dtype) {
    int low = 0, high = dtype == CT_E4M3 ? 0x7E : 0x7B;
    if (isnan(value))
        return FILLER;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(fp8_value(middle, dtype) <= fabs(value) ? &low : &high) = middle;
    }
    double past_half = 2 * fabs(value) - fp8_value(low, dtype) - fp8_value(high, dtype);
    int code = past_half > 0 || (past_half == 0 && low % 2) ? high : low;
    return value < 0 ? code | 0x80 : code;
}

static void encode(void *to, ct_dtype dtype, const double *from, int64_t count) {
    if (dtype == CT_I32)
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)to)[i] = (int32_t)from[i];
    else if (is_fp8(dtype))
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = (uint8_t)fp8_code(from[i], dtype);
    else
        ct_convert(to, dtype, from, CT_F64, count);
}

static void decode(double *to, const void *from, ct_dtype dtype, int64_t count) {
    if (dtype == CT_I32)
        for (int64_t i = 0; i < count; i++)
            to[i] = ((const int32_t *)from)[i];
    else if (is_fp8(dtype))
        for (int64_t i = 0; i < count; i++)
            to[i] = fp8_value(((const uint8_t *)from)[i], dtype);
    else
        ct_convert(to, CT_F64, from, dtype, count);
}

double rig_round(double value, ct_dtype dtype) {
    CT_SCOPED void *stored = ct_allocate(1, sizeof(double));
    encode(stored, dtype, &value, 1);
    decode(&value, stored, dtype, 1);
    return value;
}

/* ---- Tensors ---- */

tensor *rig_tensor(rig *r, int64_t rows, int64_t columns, ct_dtype dtype, double spread) {
    tensor *t = host_block(r, 1, sizeof *t);
    int64_t size = ct_dtype_size(dtype), stride = columns;
    if (r->layout != RIG_DENSE)
        stride = r->layout == RIG_STRIDED ? ct_round_up(columns, 64) + 64 : columns + 3;
    t->offset = GUARD + (r->layout == RIG_UNALIGNED ? size : 0);
    t->bytes = t->offset + rows * stride * size + GUARD;
    RIG_DO(r, ct_device_allocate(r->device, t->bytes, false, &t->memory));
    CT_APPEND(r->tensors, r->tensor_count, t);
    void *data = t->memory ? (char *)t->memory + t->offset : NULL;
    t->matrix = (ct_matrix){data, rows, columns, stride, dtype};
    t->values = rig_doubles(r, rows * columns);
    for (int64_t i = 0; i < rows * columns; i++)
        t->values[i] = spread * rig_uniform(r);
    rig_upload(r, t);
    return t;
}

tensor *rig_vector(rig *r, int64_t count, ct_dtype dtype, double spread) {
    return rig_tensor(r, 1, count, dtype, spread);
}

static void *row_in(const tensor *t, unsigned char *image, int64_t row) {
    return ct_element(image + t->offset, t->matrix.dtype, row * t->matrix.stride);
}

void rig_upload(rig *r, tensor *t) {
    CT_SCOPED unsigned char *image = ct_allocate(t->bytes, 1);
    memset(image, FILLER, (size_t)t->bytes);
    for (int64_t row = 0, columns = t->matrix.columns; row < t->matrix.rows; row++) {
        encode(row_in(t, image, row), t->matrix.dtype, t->values + row * columns, columns);
        decode(t->values + row * columns, row_in(t, image, row), t->matrix.dtype, columns);
    }
    RIG_DO(r, ct_copy(r->stream, t->memory, image, t->bytes));
    rig_keep(r, ct_stream_finish(r->stream));
}

double *rig_read(rig *r, const tensor *t) {
    double *values = rig_doubles(r, count_of(t));
    CT_SCOPED unsigned char *image = ct_allocate(t->bytes, 1);
    RIG_DO(r, ct_copy(r->stream, image, t->memory, t->bytes));
    rig_keep(r, ct_stream_finish(r->stream));
    for (int64_t row = 0, columns = t->matrix.columns; row < t->matrix.rows; row++) {
        decode(values + row * columns, row_in(t, image, row), t->matrix.dtype, columns);
        memset(row_in(t, image, row), FILLER, (size_t)(columns * ct_dtype_size(t->matrix.dtype)));
    }
    RIG_REQUIRE(r, image[0] == FILLER && memcmp(image, image + 1, (size_t)t->bytes - 1) == 0,
                "memory beside a %lld x %lld matrix was written", (long long)t->matrix.rows,
                (long long)t->matrix.columns);
    for (int64_t i = 0; i < count_of(t); i++) {
        uint64_t bits;
        memcpy(&bits, values + i, sizeof bits);
        r->digest = (r->digest ^ bits ^ bits >> 32) * 0x100000001B3U;
    }
    return values;
}

double rig_largest(const double *values, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(values[i]) && fabs(values[i]) > largest)
            largest = fabs(values[i]);
    return largest;
}

void rig_expect_within(rig *r, const char *name, const tensor *t, const double *expected,
                       double slack) {
    ct_dtype dtype = t->matrix.dtype;
    double rounding = dtype == CT_BF16 ? 0x1p-8 : dtype == CT_F32 ? 0x1p-24 : 0;
    const double *found = rig_read(r, t);
    for (int64_t i = 0; i < count_of(t) && r->status == CT_OK; i++) {
        double allowed = isfinite(expected[i]) ? slack + rounding * fabs(expected[i]) : 0;
        RIG_REQUIRE(r, found[i] == expected[i] || fabs(found[i] - expected[i]) <= allowed,
                    "%s[%lld, %lld] is %.9g, not %.9g within %.2g", name,
                    (long long)(i / t->matrix.columns), (long long)(i % t->matrix.columns),
                    found[i], expected[i], allowed);
    }
}

void rig_expect(rig *r, const char *name, const tensor *t, const double *expected,
                double tolerance) {
    double size = fmax(rig_largest(expected, count_of(t)), count_of(t) < FEW ? 1 : 0);
    rig_expect_within(r, name, t, expected, tolerance * size);
}

void rig_expect_state(rig *r, const char *name, const tensor *t) {
    if (r->dtype == CT_F32) {
        rig_expect(r, name, t, t->values, TIGHT);
        return;
    }
    const double *found = rig_read(r, t), slack = TIGHT * rig_largest(t->values, count_of(t));
    for (int64_t i = 0; i < count_of(t); i++)
        RIG_REQUIRE(r, fabs(found[i] - t->values[i]) <= 0x1p-7 * fabs(t->values[i]) + slack,
                    "%s[%lld] is %.9g, no neighbour of %.9g", name, (long long)i, found[i],
                    t->values[i]);
}

void rig_expect_largest(rig *r, const tensor *largest, const tensor *written) {
    double expected = rig_largest(rig_read(r, written), count_of(written));
    /* It may have been taken before rounding. */
    rig_expect(r, "largest", largest, &expected, written->matrix.dtype == CT_BF16 ? 0x1p-8 : 0);
}
