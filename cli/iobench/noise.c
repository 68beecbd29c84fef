/* Contents that do not compress, and cost far less to make than to store. */
#include "cli/iobench/iobench.h"

#include <string.h>

static inline uint64_t scramble(uint64_t x) {
    unsigned __int128 product = (unsigned __int128)x * (x ^ 0xd6e8feb86659fd93);
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

uint64_t noise_key(const char *name, int64_t number) {
    uint64_t key = 0x9e3779b97f4a7c15 * (uint64_t)(number + 1);
    for (; *name; name++)
        key = scramble(key + (unsigned char)*name);
    return key;
}

/* For each number in a word: its exponent but for the lowest bit, the least of those bits, and its
 * sign bit. */
typedef struct lanes {
    uint64_t exponent, unit, sign;
} lanes;

static lanes lanes_of(ct_dtype dtype) {
    switch (dtype) {
    case CT_F32:
        return (lanes){0x7f0000007f000000, 0x0100000001000000, 0x8000000080000000};
    case CT_BF16:
        return (lanes){0x7f007f007f007f00, 0x0100010001000100, 0x8000800080008000};
    default:
        return (lanes){0};
    }
}

/* An exponent of all ones carries into the sign bit, and then loses its top bit. So few numbers
 * change that a compressor gains nothing. */
static inline uint64_t word_at(uint64_t key, lanes in, int64_t index) {
    uint64_t word = scramble(key + 0x9e3779b97f4a7c15 * (uint64_t)index);
    return word ^ (((word & in.exponent) + in.unit) & in.sign) >> 1;
}

void noise_fill(uint64_t key, ct_dtype dtype, int64_t first, int64_t count, void *to) {
    lanes in = lanes_of(dtype);
    char *out = to;
    int64_t index = first / 8, head = ct_min(count, 8 - first % 8);
    uint64_t word = word_at(key, in, index++);
    memcpy(out, (char *)&word + first % 8, head);
    for (out += head, count -= head; count >= 8; out += 8, count -= 8) {
        word = word_at(key, in, index++);
        memcpy(out, &word, 8);
    }
    word = word_at(key, in, index);
    memcpy(out, &word, count);
}

ct_status noise_read(void *position, const ct_piece *piece, void *to) {
    uint64_t key = noise_key(piece->name, 3 * ((ct_position *)position)->step + piece->state);
    int64_t size = ct_dtype_size(piece->dtype), width = piece->box.columns.count;
    for (int64_t done = 0, now; done < piece->range.count; done += now) {
        int64_t at = piece->range.first + done, left = piece->range.count - done;
        int64_t row = piece->box.rows.first + at / width;
        int64_t element = row * piece->columns + piece->box.columns.first + at % width;
        now = width == piece->columns ? left : ct_min(left, width - at % width);
        noise_fill(key, piece->dtype, element * size, now * size, (char *)to + done * size);
    }
    return CT_OK;
}
