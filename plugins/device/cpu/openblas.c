/* Sets OpenBLAS up. It picks its kernels by the CPU's model number, so on a CPU that is newer than
 * itself it settles for narrow ones, at half the speed or less. */
#include "cpu.h"

#include <cblas.h>
#include <stdlib.h>
#include <strings.h>

/* Builds that hold kernels for several CPUs export these. `init` reads OPENBLAS_CORETYPE. */
extern void gotoblas_dynamic_quit(void) __attribute__((weak));
extern void gotoblas_dynamic_init(void) __attribute__((weak));

/* A kernel set with wider vectors than the chosen one, that this CPU runs; or NULL. */
static const char *wider_kernels(const char *chosen) {
    /* What OpenBLAS falls back on. Any other name is a choice that it made knowingly. */
    static const struct {
        const char *name;
        bool avx2;
    } fallbacks[] = {
        {"Prescott"}, {"Barcelona"}, {"Sandybridge"}, {"Haswell", true}, {"Zen", true}};
    for (int i = 0; i < CT_COUNT(fallbacks); i++) {
        if (strcasecmp(chosen, fallbacks[i].name) != 0)
            continue;
        if (simd_avx512())
            return "SkylakeX";
        if (simd_avx2() && !fallbacks[i].avx2)
            return "Haswell";
    }
    return NULL;
}

const char *cpu_openblas_setup(void) {
    const char *wider = wider_kernels(openblas_get_corename());
    if (wider && gotoblas_dynamic_quit && gotoblas_dynamic_init && !getenv("OPENBLAS_CORETYPE") &&
        setenv("OPENBLAS_CORETYPE", wider, 1) == 0) {
        gotoblas_dynamic_quit();
        gotoblas_dynamic_init();
        unsetenv("OPENBLAS_CORETYPE");
    }
    openblas_set_num_threads(1); /* gemm.c shares the work out itself */
    return openblas_get_corename();
}
