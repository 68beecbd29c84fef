/* What a RoPE scaling multiplies its cosines and sines by, unless config.json has attention_factor.
 */
#ifndef LIB_COMMON_ROPE_MAGNITUDE_H
#define LIB_COMMON_ROPE_MAGNITUDE_H

#include <math.h>

/* `scale` and `divisor` are mscale and mscale_all_dim, which count only if neither is 0. */
static inline double yarn_magnitude(double factor, double scale, double divisor) {
    double stretch = log(fmax(1, factor));
    if (scale == 0 || divisor == 0)
        return 1 + 0.1 * stretch;
    return (1 + 0.1 * scale * stretch) / (1 + 0.1 * divisor * stretch);
}

static inline double longrope_magnitude(double factor, double original_context) {
    return factor > 1 ? sqrt(1 + log(factor) / log(original_context)) : 1;
}

#endif
