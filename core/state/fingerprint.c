#include "core/state/fingerprint.h"

#include "lib/common/text.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { BLOCK_ELEMENTS = 1 << 21 };

ct_status ct_hasher_add(ct_hasher *hasher, const ct_parameter *p, int64_t rows) {
    ct_piece whole = ct_piece_of(p, CT_WEIGHT, CT_F32, (ct_range){0, rows * p->columns});
    whole.box = (ct_box){{0, p->rows}, {0, p->columns}};
    CT_SCOPED float *values =
        ct_allocate(ct_min(whole.range.count, BLOCK_ELEMENTS), sizeof *values);
    for (int64_t first = 0; first < whole.range.count; first += BLOCK_ELEMENTS) {
        if (hasher->blocks++ % hasher->shares != hasher->index)
            continue;
        ct_piece block = ct_subpiece(&whole, first, BLOCK_ELEMENTS);
        CT_TRY(ct_piece_read(hasher->reader, &block, values));
        uint64_t place = XXH3_64bits_withSeed(p->name, strlen(p->name), first);
        uint64_t sum = XXH3_64bits_withSeed(values, ct_piece_bytes(&block), place);
        hasher->hash.halves[0] += (uint32_t)(sum >> 32);
        hasher->hash.halves[1] += (uint32_t)sum;
    }
    return CT_OK;
}

ct_weights_name ct_weights_name_of_hash(ct_weights_hash hash) {
    ct_weights_name name;
    snprintf(name.text, sizeof name.text, "weights %08x%08x", (uint32_t)hash.halves[0],
             (uint32_t)hash.halves[1]);
    return name;
}

ct_weights_name ct_weights_name_of_seed(int64_t seed) {
    ct_weights_name name;
    snprintf(name.text, sizeof name.text, "seed %lld", (long long)seed);
    return name;
}

bool ct_weights_name_is_of_seed(const char *text) { return text_starts_with(text, "seed"); }
