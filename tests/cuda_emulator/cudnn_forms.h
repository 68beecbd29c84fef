/* Recognises a graph, and says what the real cuDNN is known to refuse or to get wrong in it.
 * EMULATED_CUDNN (as 91400) is the library's version. EMULATED_FAULT can name a layout and a pass,
 * as in "cudnn:ragged-backward", or a pass alone, as in "cudnn:forward". With
 * "cudnn:no-ragged-engine" and its like, a layout has no engine. */
#ifndef CUDA_EMULATOR_CUDNN_FORMS_H
#define CUDA_EMULATOR_CUDNN_FORMS_H

#include "cuda_runtime.h"

#include <cudnn.h>
#include <map>
#include <string>
#include <vector>

struct Descriptor {
    cudnnBackendDescriptorType_t type;
    std::map<int, std::vector<int64_t>> attributes;
    Descriptor *first_user; /* of ragged offsets: the tensor whose elements they count */

    int64_t get(int name, int index = 0) const {
        auto found = attributes.find(name);
        return found == attributes.end() ? 0 : found->second[index];
    }
    Descriptor *link(int name) const { return (Descriptor *)get(name); }
    int64_t extent(int axis) const { return get(CUDNN_ATTR_TENSOR_DIMENSIONS, axis); }
    int64_t stride(int axis) const { return get(CUDNN_ATTR_TENSOR_STRIDES, axis); }
    int token_axis() const { return stride(2) == 1 && extent(3) > 1 ? 3 : 2; }
};

inline size_t emulated_cudnn_version() {
    return emulator::variable("EMULATED_CUDNN", CUDNN_VERSION);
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

inline Form form_of(const std::vector<int64_t> &operations) {
    Form form = {};
    int products = 0;
    for (int64_t operation : operations) {
        Descriptor *node = (Descriptor *)operation;
        if (Descriptor *how = node->link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR))
            form.causal |= how->get(CUDNN_ATTR_POINTWISE_MODE) == CUDNN_POINTWISE_CMP_GE;
        Descriptor *k = node->link(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
        if (!k || products++) /* the first product is of queries and keys */
            continue;
        form.batches = k->extent(0);
        form.head_size = k->extent(2);
        form.keys = k->extent(3);
        form.has_lengths = node->link(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC);
        form.ragged = k->link(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
    }
    form.backward = products > 2;
    return form;
}

#endif
