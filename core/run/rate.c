#include "core/run/rate.h"

#include <math.h>

static int64_t warmup_steps(const ct_options *optimizer, int64_t steps) {
    /* 0.07 * 100 is a hair above 7 in doubles. */
    double share = ct_option_real(optimizer, "warmup_ratio") * (double)steps * (1 - 1e-12);
    return share > 0 ? (int64_t)ceil(share) : ct_option_int(optimizer, "warmup_steps");
}

int64_t ct_decay_start(const ct_options *optimizer, int64_t steps) {
    if (!ct_option_is(optimizer, "schedule", "wsd"))
        return 0;
    int64_t length = ct_option_int(optimizer, "decay_steps");
    int64_t start =
        ct_max(warmup_steps(optimizer, steps), steps - (length ? length : ct_divide_up(steps, 10)));
    return start < steps ? start : 0;
}

double ct_learning_rate(const ct_options *optimizer, int64_t step, int64_t steps) {
    double peak = ct_option_real(optimizer, "lr");
    double least =
        ct_option_given(optimizer, "min_lr") ? ct_option_real(optimizer, "min_lr") : peak / 10;
    int64_t falls_after = warmup_steps(optimizer, steps);
    if (step <= falls_after)
        return peak * (double)step / (double)falls_after;
    falls_after = ct_max(falls_after, ct_decay_start(optimizer, steps));
    if (step <= falls_after || ct_option_is(optimizer, "schedule", "constant"))
        return peak;
    double progress = (double)(step - falls_after) / (double)(steps - falls_after);
    bool cosine = ct_option_is(optimizer, "schedule", "cosine");
    return least + (peak - least) * (cosine ? (1 + cos(M_PI * progress)) / 2 : 1 - progress);
}
