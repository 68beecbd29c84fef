/* Builds and runs an operation graph through cuDNN's backend API. A failure while building is kept
 * and makes later calls do nothing, so that only graph_compile needs checking. */
#ifndef CUDA_GRAPH_H
#define CUDA_GRAPH_H

#include <ctrain/base.h>
#include <cudnn.h>

typedef struct graph graph;

/* A tensor's data is pointers[slot] in graph_run, unless it is VIRTUAL: inside the graph. */
enum { VIRTUAL = -1 };

typedef struct tensor {
    cudnnDataType_t type;
    int64_t extents[4], strides[4];
    int slot;
    bool on_host;                     /* a scalar passed by value */
    cudnnBackendDescriptor_t offsets; /* where each batch starts, if ragged */
    cudnnBackendDescriptor_t handle;  /* set by graph_tensor */
} tensor;

/* The true sizes in each batch, for those of a product's extents that are ragged. */
typedef struct overrides {
    cudnnBackendDescriptor_t m, n, k;
} overrides;

graph *graph_create(void);
void graph_destroy(graph *self); /* takes NULL */

tensor graph_tensor(graph *self, tensor described);

/* An operation of up to three inputs; those not given are absent. */
typedef struct pointwise {
    cudnnPointwiseMode_t mode;
    tensor x, b, condition;
    cudnnDataType_t arithmetic; /* float unless given */
    int64_t axis;               /* for GEN_INDEX */
} pointwise;

/* Each adds an operation that writes `out`, and returns that. */
tensor graph_pointwise(graph *self, pointwise operation, tensor out);
tensor graph_matmul(graph *self, tensor a, tensor b, overrides sizes, tensor out);
tensor graph_reduce(graph *self, cudnnReduceTensorOp_t operation, tensor x, tensor out);
tensor graph_reshape(graph *self, tensor x, tensor out);

/* Takes the first engine that the heuristics offer and that compiles: seconds, for a new shape. */
ct_status graph_compile(graph *self, cudnnHandle_t library, int64_t *workspace_bytes);
/* Needs no card and compiles nothing: the workspace of the first engine that the heuristics offer
 * for a card with these CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR properties. */
ct_status graph_probe(graph *self, cudnnBackendDescriptor_t card, int64_t *workspace_bytes);
ct_status graph_run(graph *self, cudnnHandle_t library, void *const *pointers, void *workspace);

#endif
