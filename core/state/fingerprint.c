#include "core/state/fingerprint.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { BLOCK_ELEMENTS = 1 << 21 };

ct_status ct_weights_hash_share(const ct_state_table *state, ct_piece_reader reader, int32_t index,
                                int32_t shares, ct_weights_hash *hash) {
    CT_SCOPED float *values = ct_allocate(BLOCK_ELEMENTS, sizeof *values);
    int64_t turn = 0;
    *hash = (ct_weights_hash){0};
    for (const ct_state_entry *e = state->entries; e < state->entries + state->count; e++) {
        if (!ct_entry_is_in(e, CT_WEIGHTS_ONLY))
            continue;
        const ct_parameter *p = e->parameter;
        ct_piece whole = ct_piece_of(p, CT_WEIGHT, CT_F32, (ct_range){0, p->rows * p->columns});
        whole.box = (ct_box){{0, p->rows}, {0, p->columns}};
        for (int64_t first = 0; first < whole.range.count; first += BLOCK_ELEMENTS) {
            if (turn++ % shares != index)
                continue;
            ct_piece block = ct_subpiece(&whole, first, BLOCK_ELEMENTS);
            CT_TRY(ct_piece_read(reader, &block, values));
            uint64_t place = XXH3_64bits_withSeed(p->name, strlen(p->name), first);
            uint64_t sum = XXH3_64bits_withSeed(values, ct_piece_bytes(&block), place);
            hash->halves[0] += (uint32_t)(sum >> 32);
            hash->halves[1] += (uint32_t)sum;
        }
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
