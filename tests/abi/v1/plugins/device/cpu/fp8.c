/* FP8 in software: the same values as a GPU's, so that an FP8 run can be tried anywhere. */
#include "cpu.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { SIGN = 0x80, NOT_A_NUMBER = 0x7F, STRIP = 64 };

typedef struct fp8_format {
    int fraction_bits, bias;
    float largest;
} fp8_format;

static const fp8_format formats[2] = {{3, 7, 448}, {2, 15, 57344}};
static float values[2][256];

static int format_index(ct_dtype dtype) { return dtype == CT_E5M2; }

static void tabulate(void) {
    for (int index = 0; index < 2; index++) {
        fp8_format format = formats[index];
        int one = 1 << format.fraction_bits;
        for (int code = 0; code < SIGN; code++) {
            int exponent = code / one, fraction = code % one;
            float value = ldexpf((float)(exponent ? one + fraction : fraction),
                                 (exponent ? exponent : 1) - format.bias - format.fraction_bits);
            if (value > format.largest)
                value = fraction ? NAN : INFINITY;
            values[index][code] = value;
            values[index][code | SIGN] = -value;
        }
    }
}

void cpu_decode_fp8(float *to, const uint8_t *from, ct_dtype dtype, int64_t count) {
    static pthread_once_t tabulated = PTHREAD_ONCE_INIT;
    pthread_once(&tabulated, tabulate);
    const float *table = values[format_index(dtype)];
    for (int64_t i = 0; i < count; i++)
        to[i] = table[from[i]];
}

/* To nearest even, saturating. */
static uint8_t encode(float value, fp8_format format) {
    if (isnan(value))
        return NOT_A_NUMBER;
    float magnitude = fabsf(value) < format.largest ? fabsf(value) : format.largest;
    uint32_t bits, code;
    memcpy(&bits, &magnitude, sizeof bits);
    uint32_t rebias = (uint32_t)(127 - format.bias),
             dropped = (uint32_t)(23 - format.fraction_bits);
    if (bits >> 23 > rebias) {
        bits += (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
        code = (bits - (rebias << 23)) >> dropped;
    } else { /* a subnormal counts the smallest steps */
        code = (uint32_t)lrintf(magnitude * (float)(1 << (format.bias + format.fraction_bits - 1)));
    }
    return (uint8_t)(signbit(value) ? code | SIGN : code);
}

typedef struct quantize_job {
    const ct_quantize_args *args;
    fp8_format format;
    float scale;
} quantize_job;

static void measure_row(cpu_worker *worker, const void *job, int64_t row) {
    const ct_quantize_args *args = job;
    cpu_raise(worker, worker->simd->largest(span_at(args->x, row, 0), args->x.columns));
}

/* Square patches keep the transposed writes in cache. */
static void quantize_strip(cpu_worker *worker, const void *argument, int64_t strip) {
    const quantize_job *job = argument;
    const ct_quantize_args *args = job->args;
    uint8_t *out = args->out.data, *transposed = args->transposed.data;
    float line[STRIP];
    for (int64_t first = 0; first < args->x.columns; first += STRIP) {
        int64_t count = ct_min(STRIP, args->x.columns - first);
        for (int64_t row = strip * STRIP; row < ct_min((strip + 1) * STRIP, args->x.rows); row++) {
            worker->simd->combine(span_floats(line), span_at(args->x, row, first), 1, NO_SPAN,
                                  count);
            for (int64_t i = 0; i < count; i++) {
                uint8_t code = encode(line[i] / job->scale, job->format);
                if (out)
                    out[row * args->out.stride + first + i] = code;
                if (transposed)
                    transposed[(first + i) * args->transposed.stride + row] = code;
            }
        }
    }
}

ct_status cpu_quantize(void *self, void *stream, const ct_quantize_args *args) {
    (void)stream;
    CT_TRY(cpu_status(self));
    int64_t rows = args->x.rows, work = rows * args->x.columns;
    float largest = args->largest ? *args->largest : cpu_for(self, rows, work, measure_row, args);
    ct_dtype dtype = args->out.data ? args->out.dtype : args->transposed.dtype;
    quantize_job job = {args, formats[format_index(dtype)], 1};
    if (largest / job.format.largest != 0)
        job.scale = largest / job.format.largest;
    *args->scale = job.scale;
    cpu_for(self, ct_divide_up(rows, STRIP), 8 * work, quantize_strip, &job);
    return CT_OK;
}
