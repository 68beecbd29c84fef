/* Element types, and conversion between them on the host. */
#include <ctrain/base.h>

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    int64_t size;
} dtypes[] = {
    [CT_F32] = {"fp32", 4},  [CT_BF16] = {"bf16", 2}, [CT_F16] = {"fp16", 2},
    [CT_F64] = {"fp64", 8},  [CT_E4M3] = {"e4m3", 1}, [CT_E5M2] = {"e5m2", 1},
    [CT_I32] = {"int32", 4}, [CT_I64] = {"int64", 8}, [CT_U8] = {"uint8", 1},
};

int64_t ct_dtype_size(ct_dtype dtype) { return dtypes[dtype].size; }
const char *ct_dtype_name(ct_dtype dtype) { return dtypes[dtype].name; }

typedef union {
    float value;
    uint32_t bits;
} word;

static uint16_t to_bf16(float value) {
    uint32_t bits = (word){value}.bits;
    bool not_a_number = (bits & 0x7fffffff) > 0x7f800000;
    return not_a_number ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static uint16_t to_f16(float value) {
    uint32_t bits = (word){value}.bits, sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000)
        return sign | 0x7e00;
    if (fabsf(value) >= 65520)
        return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14f)
        return sign | (uint16_t)rintf(fabsf(value) * 0x1p24f);
    return sign | (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

static float from_f16(uint16_t half) {
    uint32_t rest = (uint32_t)(half & 0x7fff) << 13;
    float magnitude = (half & 0x7c00) == 0x7c00 ? (word){.bits = rest | 0x7f800000}.value
                                                : (word){.bits = rest}.value * 0x1p112f;
    return half & 0x8000 ? -magnitude : magnitude;
}

/* Files put tensors at any offset, so the ends go through memcpy. */
enum { BLOCK = 1024 };
typedef union {
    float f32[BLOCK];
    double f64[BLOCK];
    uint16_t half[BLOCK];
} block;

static void block_to_f32(float *to, const block *from, ct_dtype dtype, int count) {
    if (dtype == CT_F32)
        memcpy(to, from->f32, count * sizeof *to);
    else if (dtype == CT_BF16)
        for (int i = 0; i < count; i++)
            to[i] = (word){.bits = (uint32_t)from->half[i] << 16}.value;
    else if (dtype == CT_F16)
        for (int i = 0; i < count; i++)
            to[i] = from_f16(from->half[i]);
    else
        for (int i = 0; i < count; i++)
            to[i] = (float)from->f64[i];
}

static void block_from_f32(block *to, ct_dtype dtype, const float *from, int count) {
    if (dtype == CT_F32)
        memcpy(to->f32, from, count * sizeof *from);
    else if (dtype == CT_BF16)
        for (int i = 0; i < count; i++)
            to->half[i] = to_bf16(from[i]);
    else if (dtype == CT_F16)
        for (int i = 0; i < count; i++)
            to->half[i] = to_f16(from[i]);
    else
        for (int i = 0; i < count; i++)
            to->f64[i] = from[i];
}

void ct_convert(void *to, ct_dtype to_dtype, const void *from, ct_dtype from_dtype, int64_t count) {
    if (to_dtype == from_dtype) {
        if (count)
            memmove(to, from, count * ct_dtype_size(to_dtype));
        return;
    }
    for (int64_t done = 0; done < count; done += BLOCK) {
        int now = (int)ct_min(BLOCK, count - done);
        block stored;
        float values[BLOCK];
        memcpy(&stored, ct_element(from, from_dtype, done), now * ct_dtype_size(from_dtype));
        block_to_f32(values, &stored, from_dtype, now);
        block_from_f32(&stored, to_dtype, values, now);
        memcpy(ct_element(to, to_dtype, done), &stored, now * ct_dtype_size(to_dtype));
    }
}
