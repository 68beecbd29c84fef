/* The attention problems that every device must solve. */
#include "conformance/device_attention.h"
#include "conformance/device_rig.h"

/* clang-format off */
static const attention_case cases[] = {
    {"one row", 1, 1, 1, 1, 2, 0, 1, {SELF(0, 1)}},
    {"no rows", 0, 0, 2, 1, 8, 0, 0},
    {"no segments", 5, 7, 2, 1, 8, 0, 0},
    {"no keys at all", 5, 0, 2, 1, 8, 0, 1, {{0, 5, 0, 0, 0, 0}}},
    {"no queries at all", 0, 5, 2, 1, 8, 0, 1, {{0, 0, 9, 0, 5, 0}}},
    {"odd sizes", 37, 37, 3, 3, 6, 0, 1, {SELF(0, 37)}},
    {"ragged, with rows between and after", 150, 150, 4, 2, 16, 0, 5,
     {SELF(0, 1), SELF(1, 65), SELF(66, 0), SELF(70, 63), SELF(133, 9)}},
    {"packed", 256, 256, 2, 1, 64, 0, 4, {SELF(0, 100), SELF(100, 3), SELF(103, 129), SELF(232, 16)}},
    {"a batch", 256, 256, 12, 4, 32, 0, 2, {SELF(0, 128), SELF(128, 128)}},
    {"heads of 8", 64, 64, 4, 1, 8, 0, 2, {SELF(0, 32), SELF(32, 32)}},
    {"heads of 64", 256, 256, 2, 2, 64, 0, 1, {SELF(0, 256)}},
    {"heads of 80", 70, 70, 2, 1, 80, 0, 1, {SELF(0, 70)}},
    {"heads of 128", 128, 128, 2, 1, 128, 0, 1, {SELF(0, 128)}},
    {"heads of 256", 67, 67, 1, 1, 256, 0, 1, {SELF(0, 67)}},
    {"a window of 1", 70, 70, 2, 1, 8, 1, 1, {SELF(0, 70)}},
    {"a window of 7", 140, 140, 2, 1, 16, 7, 2, {SELF(0, 135), SELF(135, 5)}},
    {"a window of 128", 256, 256, 2, 1, 64, 128, 1, {SELF(0, 256)}},
    {"a window past the end", 32, 32, 2, 1, 16, INT32_MAX, 1, {SELF(0, 32)}},
    {"keys all earlier", 64, 128, 2, 1, 64, 0, 1, {{0, 64, 192, 0, 128, 0}}},
    {"keys that end with the queries", 64, 128, 2, 1, 64, 0, 1, {{0, 64, 64, 0, 128, 0}}},
    {"keys all later", 32, 32, 2, 1, 32, 0, 1, {{0, 32, 0, 0, 32, 32}}},
    {"unequal and empty runs", 120, 170, 4, 2, 16, 0, 6,
     {{0, 20, 5, 2, 70, 0}, {20, 0, 0, 72, 9, 0}, {22, 7, 3, 81, 0, 0}, {29, 70, 0, 81, 11, 30},
      {99, 1, 131070, 92, 66, 131010}, {100, 18, 40, 160, 8, 36}}},
    {"a window that leaves the keys behind", 100, 90, 2, 2, 32, 24, 2,
     {{0, 80, 60, 0, 70, 3}, {80, 20, 500, 70, 20, 0}}},
    {"sharply peaked scores", 160, 160, 2, 1, 64, 0, 1, {SELF(0, 160)}, 40},
    {"scores near -100, and a last tile half full", 192, 192, 2, 1, 16, 0, 1,
     {{0, 192, 192, 0, 192, 0}}, .low_scores = true},
    {"earlier keys that a window cuts", 170, 200, 2, 1, 16, 100, 3,
     {{0, 70, 90, 0, 80, 0}, {70, 30, 75, 80, 75, 0}, {100, 70, 99, 155, 40, 0}}},
};
/* clang-format on */

/* One layout tells the device what is coming, and the others must work unannounced. */
static void maybe_prepare(rig *r, const attention_case *c, bool accumulates) {
    int rows = (int)ct_max(c->query_rows, c->key_rows);
    if (r->layout == RIG_STRIDED && rows > 0)
        RIG_DO(r, ct_device_prepare(r->device,
                                    CT_ARGS(ct_workload, .dtype = r->dtype, .rows = rows,
                                            .sequence = rows, .hidden = c->heads * c->head_size,
                                            .heads = c->heads, .kv_heads = c->kv_heads,
                                            .head_size = c->head_size,
                                            .accumulates_attention = accumulates)));
}

void check_attention(rig *r) {
    for (int i = 0; i < CT_COUNT(cases) && rig_next(r, "%s", cases[i].name); i++) {
        maybe_prepare(r, &cases[i], false);
        try_attention(r, &cases[i], (attention_calls){.forward = true, .backward = true});
    }
}

void check_attention_in_parts(rig *r) {
    for (int i = 0; i < CT_COUNT(cases) && rig_next(r, "%s", cases[i].name); i++) {
        maybe_prepare(r, &cases[i], true);
        try_attention(r, &cases[i],
                      (attention_calls){.forward = true, .backward = true, .parts = 2});
    }
}
