/* The inner loops for what the compiler assumes of every processor: SSE2, or NEON on aarch64. */
#define NAME "baseline"
#define LANES 4
#define TARGET
#include "simd_tiles.h"

const simd_ops *simd_baseline(void) { return &table_of_loops; }
