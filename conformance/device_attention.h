/* One attention problem against the float64 oracle. */
#ifndef CONFORMANCE_DEVICE_ATTENTION_H
#define CONFORMANCE_DEVICE_ATTENTION_H

#include <ctrain/kernels.h>

enum { MOST_SEGMENTS = 6 };

/* A segment whose rows attend to themselves. */
#define SELF(row, count) \
    { row, count, 0, row, count, 0 }

typedef struct attention_case {
    const char *name;
    int query_rows, key_rows, heads, kv_heads, head_size, window;
    int segment_count;
    ct_segment segments[MOST_SEGMENTS];
    float sharpness; /* multiplies the scores; 0 means 1 */
    bool low_scores; /* all are near -100, so exp(-log_sum_exp) overflows fp32 */
} attention_case;

typedef struct attention_calls {
    bool forward, backward;
    int parts; /* if not 0, each pass is this many accumulating calls, which share the keys */
} attention_calls;

struct rig;

/* Does not prepare the device. */
void try_attention(struct rig *r, const attention_case *c, attention_calls calls);

#endif
