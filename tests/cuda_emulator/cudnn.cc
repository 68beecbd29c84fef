/* cuDNN's backend API as an interpreter: it computes what a graph says, an operation and a batch at
 * a time. That tests the graphs' maths, strides and offsets, but not that cuDNN has an engine:
 * tests/device/cuda_engines_test.c does that. */
#include "cudnn_forms.h"

namespace {

constexpr cudnnStatus_t SUCCESS = CUDNN_STATUS_SUCCESS;
constexpr int WORKSPACE_BYTES = 4096;

/* One batch of a tensor. An extent of 1 is broadcast. */
struct Values {
    int64_t heads, rows, columns;
    std::vector<float> data;

    float &at(int64_t head, int64_t row, int64_t column) {
        return data[((heads > 1) * head * rows + (rows > 1) * row) * columns +
                    (columns > 1) * column];
    }
    template <class Visit> void each(Visit visit) {
        float *value = data.data();
        for (int64_t head = 0; head < heads; head++)
            for (int64_t row = 0; row < rows; row++)
                for (int64_t column = 0; column < columns; column++)
                    visit(*value++, head, row, column);
    }
};

float apply(int64_t mode, float x, float b, float condition) {
    switch (mode) { /* clang-format off */
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return expf(x);
    case CUDNN_POINTWISE_LOG: return logf(x);
    case CUDNN_POINTWISE_CMP_LT: return x < b;
    case CUDNN_POINTWISE_CMP_GT: return x > b;
    case CUDNN_POINTWISE_CMP_GE: return x >= b;
    case CUDNN_POINTWISE_LOGICAL_AND: return x && b;
    case CUDNN_POINTWISE_BINARY_SELECT: return condition ? x : b;
    default: return x;
    } /* clang-format on */
}

struct Execution {
    std::vector<int64_t> operations;
    std::map<int64_t, void *> pointers; /* by id */
    std::map<int64_t, float> scalars;   /* read at the call */
    std::map<Descriptor *, Values> known;
    int64_t batch;
    Form form;
    bool dirty_workspace, read_nan;
    float least_input;

    /* The real kernels load padding too, so a NaN there spreads. */
    float error_factor() const {
        if ((read_nan && !form.ragged) || form.gives_nan(dirty_workspace, least_input))
            return NAN;
        return form.has_planted_fault() ? 1.25f : 1;
    }

    void *memory(Descriptor *tensor) { return pointers[tensor->get(CUDNN_ATTR_TENSOR_UNIQUE_ID)]; }

    /* A ragged batch owns all rows up to the next one's start. */
    void transfer(Descriptor *tensor, bool write) {
        int64_t type = tensor->get(CUDNN_ATTR_TENSOR_DATA_TYPE), tokens = INT64_MAX;
        int64_t strides[] = {tensor->stride(0), tensor->stride(1), tensor->stride(2),
                             tensor->stride(3)};
        int64_t start = batch * strides[0];
        int axis = tensor->token_axis();
        void *data = memory(tensor);
        if (Descriptor *offsets = tensor->link(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC)) {
            const int64_t *table = (const int64_t *)memory(offsets) + batch;
            int64_t unit = offsets->first_user->stride(offsets->first_user->token_axis());
            start = table[0] / unit * strides[axis];
            tokens = (table[1] - table[0]) / unit;
        }
        known[tensor].each([&](float &value, int64_t head, int64_t row, int64_t column) {
            int64_t at = start + head * strides[1] + row * strides[2] + column * strides[3];
            auto move = [&](auto *stored) {
                write ? void(stored[at] = value) : void(value = stored[at]);
            };
            if ((axis == 2 ? row : column) < tokens)
                type == CUDNN_DATA_FLOAT   ? move((float *)data)
                : type == CUDNN_DATA_INT32 ? move((int32_t *)data)
                                           : move((__nv_bfloat16 *)data);
        });
    }

    Values &fresh(Descriptor *tensor, float value = 0) {
        int64_t heads = tensor->extent(1), rows = tensor->extent(2), columns = tensor->extent(3);
        return known[tensor] = {heads, rows, columns,
                                std::vector<float>(heads * rows * columns, value)};
    }

    Values &input(Descriptor *tensor) {
        if (!tensor)
            return known[tensor] = {1, 1, 1, {0}};
        if (tensor->get(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
            return fresh(tensor, scalars[tensor->get(CUDNN_ATTR_TENSOR_UNIQUE_ID)]);
        if (!known.count(tensor)) {
            fresh(tensor);
            transfer(tensor, false);
            for (float value : known[tensor].data) {
                read_nan |= std::isnan(value);
                least_input = min(least_input, value);
            }
        }
        return known[tensor];
    }

    Descriptor *pointwise(Descriptor *node) {
        Descriptor *how = node->link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        Descriptor *out = node->link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
        int64_t mode = how->get(CUDNN_ATTR_POINTWISE_MODE),
                axis = how->get(CUDNN_ATTR_POINTWISE_AXIS);
        Values &x = input(node->link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
        Values &b = input(node->link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
        Values &condition = input(node->link(CUDNN_ATTR_OPERATION_POINTWISE_TDESC));
        fresh(out).each([&](float &value, int64_t head, int64_t row, int64_t column) {
            value = axis ? (axis == 2 ? row : column)
                         : apply(mode, x.at(head, row, column), b.at(head, row, column),
                                 condition.at(head, row, column));
        });
        return out;
    }

    Descriptor *matmul(Descriptor *node) {
        auto limit = [&](int name, int64_t whole) {
            return node->link(name) ? (int64_t)input(node->link(name)).data[0] : whole;
        };
        Descriptor *out = node->link(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
        Values &a = input(node->link(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
        Values &b = input(node->link(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
        int64_t m = limit(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, a.rows);
        int64_t n = limit(CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, b.columns);
        int64_t k = limit(CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, a.columns);
        emulator::require(m <= a.rows && n <= b.columns && k <= a.columns,
                          "lengths are as planned");
        fresh(out).each([&](float &value, int64_t head, int64_t row, int64_t column) {
            const float *left = &a.at(head, row, 0),
                        *right = &b.at(head / (a.heads / b.heads), 0, column);
            float sum = 0;
            for (int64_t i = 0; i < k && row < m && column < n; i++)
                sum += left[i] * right[i * b.columns];
            value = sum;
        });
        return out;
    }

    Descriptor *reduce(Descriptor *node) {
        Descriptor *out = node->link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
        bool adds =
            node->link(CUDNN_ATTR_OPERATION_REDUCTION_DESC)->get(CUDNN_ATTR_REDUCTION_OPERATOR) ==
            CUDNN_REDUCE_TENSOR_ADD;
        Values &x = input(node->link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
        Values &y = fresh(out, adds ? 0 : -INFINITY);
        x.each([&](float value, int64_t head, int64_t row, int64_t column) {
            float &result = y.at(head / (x.heads / y.heads), row, column);
            result = adds ? result + value : max(result, value);
        });
        return out;
    }

    Descriptor *transpose(Descriptor *node) {
        Descriptor *out = node->link(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
        Values &x = input(node->link(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
        fresh(out).each([&](float &value, int64_t head, int64_t row, int64_t column) {
            value = x.at(head, column, row);
        });
        return out;
    }

    /* False in a ragged graph's empty batch. */
    bool run(Descriptor *node) {
        Descriptor *lengths = node->link(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC);
        if (lengths && !input(lengths).data[0])
            return false;
        Descriptor *out =
            node->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR   ? pointwise(node)
            : node->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR    ? matmul(node)
            : node->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR ? reduce(node)
                                                                         : transpose(node);
        float factor = out->get(CUDNN_ATTR_TENSOR_IS_VIRTUAL) ? 1 : error_factor();
        if (out->get(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16)
            for (float &value : known[out].data)
                value = __nv_bfloat16(factor * value);
        if (!out->get(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
            transfer(out, true);
        return true;
    }
};

cudaStream_t library_stream;
Descriptor *latest_graph;

} // namespace

size_t cudnnGetVersion() { return emulated_cudnn_version(); }
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return *handle = nullptr, SUCCESS; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t stream) {
    return library_stream = stream, SUCCESS;
}
const char *cudnnGetErrorString(cudnnStatus_t) { return "an emulated error"; }
void cudnnGetLastErrorString(char *, size_t) {}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *made) {
    *made = (cudnnBackendDescriptor_t) new Descriptor{type};
    return SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    delete (Descriptor *)descriptor;
    return SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
    bool is_long = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_BACKEND_DESCRIPTOR ||
                   type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
    int size = is_long ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    std::vector<int64_t> &kept = ((Descriptor *)descriptor)->attributes[name] =
        std::vector<int64_t>(count);
    for (int64_t i = 0; i < count; i++)
        memcpy(&kept[i], (const char *)values + i * size, size);
    return SUCCESS;
}

/* A plan is a copy of the latest graph. */
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    Descriptor *self = (Descriptor *)descriptor,
               *offsets = self->link(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
    if (offsets && !offsets->first_user)
        offsets->first_user = self;
    if (self->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        latest_graph = self;
    if (self->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        self->attributes = latest_graph->attributes;
    return SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t, int64_t, int64_t *count,
                                       void *values) {
    *count = name != CUDNN_ATTR_ENGINEHEUR_RESULTS ||
             form_of(latest_graph->attributes[CUDNN_ATTR_OPERATIONGRAPH_OPS]).has_engine();
    if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
        *(int64_t *)values = WORKSPACE_BYTES;
    return SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t data) {
    Descriptor *pack = (Descriptor *)data;
    Execution execution = {((Descriptor *)plan)->attributes[CUDNN_ATTR_OPERATIONGRAPH_OPS]};
    int index = 0;
    for (int64_t id : pack->attributes[CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS]) {
        void *pointer = execution.pointers[id] =
            (void *)pack->get(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, index++);
        emulator::require(pointer && emulator::aligned(pointer, 16),
                          "every tensor has aligned data");
    }
    Form form = execution.form = form_of(execution.operations);
    emulator::log("cudnn %s %s %d x %d", form.layout().c_str(), form.pass().c_str(),
                  (int)form.batches, (int)form.keys);
    char *workspace = (char *)pack->get(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    for (int64_t node : execution.operations) {
        Descriptor *b = ((Descriptor *)node)->link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
        if (b && b->get(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
            execution.scalars[b->get(CUDNN_ATTR_TENSOR_UNIQUE_ID)] = *(float *)execution.memory(b);
    }
    emulator::enqueue(library_stream, [=]() mutable {
        execution.dirty_workspace =
            std::count(workspace, workspace + WORKSPACE_BYTES, 0) < WORKSPACE_BYTES;
        memset(workspace, 0xff, WORKSPACE_BYTES);
        for (execution.batch = 0; execution.batch < form.batches; execution.batch++) {
            execution.known.clear();
            for (int64_t node : execution.operations)
                if (!execution.run((Descriptor *)node))
                    break;
        }
    });
    return SUCCESS;
}
