/* What the real cuDNN is known to refuse or to get wrong, and the faults that a test can plant.
 * EMULATED_CUDNN (as 91400) is the library's version. EMULATED_FAULT names a layout and a pass, as
 * in "cudnn:ragged-backward", or a pass alone, as in "cudnn:forward". With "cudnn:no-ragged-engine"
 * and its like, a layout has no engine. */
#ifndef CUDA_EMULATOR_CUDNN_BUGS_H
#define CUDA_EMULATOR_CUDNN_BUGS_H

#include "cuda_runtime.h"

#include <cudnn.h>
#include <string>

inline size_t emulated_cudnn_version() {
    const char *given = getenv("EMULATED_CUDNN");
    return given ? atoi(given) : CUDNN_VERSION;
}

/* What a graph is, as the library would recognise it. */
struct Form {
    int64_t batches, keys, head_size;
    bool backward, causal, has_lengths, ragged;

    std::string layout() const { return ragged ? "ragged" : has_lengths ? "padded" : "dense"; }
    std::string pass() const { return backward ? "backward" : "forward"; }
    static int generation() { return emulator::capability() / 10; }

    bool has_engine() const {
        if (emulator::planted(("cudnn:no-" + layout() + "-engine").c_str()))
            return false;
        if (ragged && generation() == 8 && emulated_cudnn_version() < 91801)
            return false;
        return head_size <= (backward && generation() != 9 ? 128 : 256);
    }

    bool has_planted_fault() const {
        return emulator::planted(("cudnn:" + pass()).c_str()) ||
               emulator::planted(("cudnn:" + layout() + "-" + pass()).c_str());
    }

    bool gives_nan(bool dirty_workspace, float least_input) const {
        size_t version = emulated_cudnn_version();
        if (!backward)
            return false;
        if (ragged)
            return (generation() != 9 && generation() != 10) || head_size % 16 ||
                   (dirty_workspace && version < 91800);
        if (has_lengths || keys % 128 == 0)
            return false;
        /* Only a log-sum-exp is so low. */
        return version <= 91500 ||
               (generation() == 9 && !causal && least_input < -88.7f && version < 92600);
    }
};

#endif
