#include "graph.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ENGINES = 16 };

typedef cudnnBackendDescriptor_t descriptor;

struct graph {
    descriptor *owned, *operations, plan;
    int owned_count, operation_count;
    int64_t last_id;
    int64_t *ids; /* of the tensors that have data */
    int *slots;   /* and theirs */
    int id_count, slot_count;
    char *failure;
};

graph *graph_create(void) { return ct_allocate(1, sizeof(graph)); }

static void destroy_from(graph *self, int first) {
    while (self->owned_count > first)
        cudnnBackendDestroyDescriptor(self->owned[--self->owned_count]);
}

void graph_destroy(graph *self) {
    if (!self)
        return;
    destroy_from(self, 0);
    free(self->owned);
    free(self->operations);
    free(self->ids);
    free(self->slots);
    free(self->failure);
    free(self);
}

static void check(graph *self, cudnnStatus_t status) {
    if (status == CUDNN_STATUS_SUCCESS || self->failure)
        return;
    char detail[256] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    self->failure = ct_format("%s%s%.*s", cudnnGetErrorString(status), *detail ? ": " : "",
                              (int)strcspn(detail, "\n"), detail);
}

static ct_status status_of(const graph *self) {
    return self->failure ? ct_fail(CT_FAILED, "%s", self->failure) : CT_OK;
}

static descriptor create(graph *self, cudnnBackendDescriptorType_t type) {
    descriptor created = NULL;
    if (!self->failure)
        check(self, cudnnBackendCreateDescriptor(type, &created));
    if (!self->failure)
        CT_APPEND(self->owned, self->owned_count, created);
    return created;
}

static void set(graph *self, descriptor target, cudnnBackendAttributeName_t name,
                cudnnBackendAttributeType_t type, int64_t count, const void *values) {
    if (!self->failure)
        check(self, cudnnBackendSetAttribute(target, name, type, count, values));
}

/* Unless `other` is absent. */
static void refer(graph *self, descriptor target, cudnnBackendAttributeName_t name,
                  descriptor other) {
    if (other)
        set(self, target, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
}

static descriptor finish(graph *self, descriptor target) {
    if (!self->failure)
        check(self, cudnnBackendFinalize(target));
    return target;
}

static tensor add_operation(graph *self, descriptor operation, tensor out) {
    CT_APPEND(self->operations, self->operation_count, finish(self, operation));
    return out;
}

tensor graph_tensor(graph *self, tensor described) {
    descriptor handle = create(self, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    int64_t id = ++self->last_id, alignment = 16;
    bool is_virtual = described.slot == VIRTUAL;
    set(self, handle, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &described.type);
    set(self, handle, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4, described.extents);
    set(self, handle, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4, described.strides);
    set(self, handle, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(self, handle, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    set(self, handle, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    set(self, handle, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &described.on_host);
    refer(self, handle, CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, described.offsets);
    described.handle = finish(self, handle);
    if (!is_virtual) {
        CT_APPEND(self->ids, self->id_count, id);
        CT_APPEND(self->slots, self->slot_count, described.slot);
    }
    return described;
}

tensor graph_pointwise(graph *self, pointwise operation, tensor out) {
    descriptor how = create(self, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(self, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &operation.mode);
    set(self, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &operation.arithmetic);
    if (operation.mode == CUDNN_POINTWISE_GEN_INDEX)
        set(self, how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &operation.axis);
    descriptor node = create(self, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    refer(self, node, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, finish(self, how));
    refer(self, node, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, operation.x.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, operation.b.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, operation.condition.handle);
    return add_operation(self, node, out);
}

static const cudnnDataType_t in_float = CUDNN_DATA_FLOAT;

tensor graph_matmul(graph *self, tensor a, tensor b, overrides sizes, tensor out) {
    descriptor how = create(self, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set(self, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &in_float);
    descriptor node = create(self, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_DESC, finish(self, how));
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_CDESC, out.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, sizes.m);
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, sizes.n);
    refer(self, node, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, sizes.k);
    return add_operation(self, node, out);
}

tensor graph_reduce(graph *self, cudnnReduceTensorOp_t operation, tensor x, tensor out) {
    descriptor how = create(self, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set(self, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &in_float);
    set(self, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1,
        &operation);
    descriptor node = create(self, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    refer(self, node, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finish(self, how));
    refer(self, node, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out.handle);
    return add_operation(self, node, out);
}

tensor graph_reshape(graph *self, tensor x, tensor out) {
    descriptor node = create(self, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    refer(self, node, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.handle);
    refer(self, node, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, out.handle);
    return add_operation(self, node, out);
}

/* For the library's own card, unless `card` describes one. */
static int64_t find_engines(graph *self, cudnnHandle_t library, descriptor card,
                            descriptor engines[MOST_ENGINES]) {
    descriptor whole = create(self, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    if (!card)
        set(self, whole, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &library);
    set(self, whole, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
        self->operation_count, self->operations);
    descriptor heuristics = create(self, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    refer(self, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finish(self, whole));
    set(self, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    refer(self, heuristics, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, card);
    finish(self, heuristics);
    for (int i = 0; i < MOST_ENGINES; i++)
        engines[i] = create(self, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = 0;
    if (!self->failure)
        check(self, cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                             CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_ENGINES, &count,
                                             engines));
    if (!self->failure && !count)
        self->failure = ct_format("no engine takes the graph");
    return self->failure ? 0 : ct_min(count, MOST_ENGINES);
}

ct_status graph_probe(graph *self, descriptor card, int64_t *workspace_bytes) {
    descriptor engines[MOST_ENGINES];
    int64_t answers;
    if (find_engines(self, NULL, card, engines))
        check(self, cudnnBackendGetAttribute(engines[0], CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE,
                                             CUDNN_TYPE_INT64, 1, &answers, workspace_bytes));
    return status_of(self);
}

ct_status graph_compile(graph *self, cudnnHandle_t library, int64_t *workspace_bytes) {
    descriptor engines[MOST_ENGINES];
    int64_t count = find_engines(self, library, NULL, engines), answers;
    for (int64_t i = 0; i < count && (i == 0 || self->failure); i++) {
        free(self->failure);
        self->failure = NULL;
        self->plan = create(self, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        set(self, self->plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &library);
        refer(self, self->plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines[i]);
        finish(self, self->plan);
    }
    CT_TRY(status_of(self));
    check(self, cudnnBackendGetAttribute(self->plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         CUDNN_TYPE_INT64, 1, &answers, workspace_bytes));
    return status_of(self);
}

ct_status graph_run(graph *self, cudnnHandle_t library, void *const *pointers, void *workspace) {
    CT_SCOPED void **data = ct_allocate(self->slot_count, sizeof *data);
    for (int i = 0; i < self->slot_count; i++)
        data[i] = pointers[self->slots[i]];
    int lasting = self->owned_count;
    descriptor pack = create(self, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(self, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, self->id_count,
        self->ids);
    set(self, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, self->slot_count,
        data);
    set(self, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finish(self, pack);
    if (!self->failure)
        check(self, cudnnBackendExecute(library, self->plan, pack));
    destroy_from(self, lasting);
    return status_of(self);
}
