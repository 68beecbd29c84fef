/* Llama and its relatives: an embedding, blocks, and a head. */
#ifndef LLAMA_LLAMA_H
#define LLAMA_LLAMA_H

#include "plugins/model/llama/shape.h"

#include <ctrain/model.h>

/* The first of the parameters that lie side by side for one GEMM, and the last. */
typedef struct projection {
    const ct_parameter *weight, *last, *bias; /* bias may be NULL */
    int64_t rows;                             /* local, of them all */
    bool needs_weight_part;                   /* one of them trains, or is adapted */
} projection;

/* A ct_stack, with the names that it owns. */
typedef struct named_stack {
    ct_stack stack;
    char **names;
    struct named_stack *next; /* of the model's */
} named_stack;

/* One kind of matrix of all a layer's experts, side by side for a grouped GEMM. */
typedef struct bank {
    const ct_parameter *first; /* of those that are here */
    const ct_stack *stack;
} bank;

typedef struct layer_experts {
    const ct_parameter *router; /* NULL in a layer without */
    bank gate_up, down;
    ct_range held;
    int64_t wave_rows;
} layer_experts;

typedef enum norm_place {
    BEFORE_MIXER,
    AFTER_MIXER,
    BEFORE_FEED,
    AFTER_FEED,
    Q_NORM,
    K_NORM,
    DELTA_NORM,
    NORMS
} norm_place;

/* A mixer, which is attention or the delta rule; and a feed-forward, which is an MLP, experts, or
 * both. A part that the block lacks has NULL parameters. */
typedef struct block {
    layer_setting setting;
    const ct_parameter *norms[NORMS];
    projection in, out; /* the mixer's */
    const ct_parameter *taps[CT_DELTA_CONVOLVED], *a_log, *dt_bias;
    projection gate_up, down;
    projection shared_gate; /* of an MLP that runs beside experts */
    layer_experts experts;
    /* All that belong to no projection and no expert: the norms, and the delta rule's own. */
    const ct_parameter *small[NORMS + CT_DELTA_CONVOLVED + 2];
    int small_count;
} block;

typedef struct llama {
    llama_shape shape;
    const ct_plan *plan;
    const ct_parameter *embedding, *final_norm, *head;
    block *blocks;
    named_stack *stacks;
    int64_t q_width, kv_width, ffn; /* local, like the next */
    ct_delta_shape delta;
    bool direct; /* projections go past the seams */

    /* Device memory. The two scratch buffers hold nothing from one call to the next. */
    void *rope_tables[ROPES];
    void *hidden_scratch; /* [residual rows, hidden] */
    void *inner_scratch;  /* [token rows, the widest input of a fan-in] */
    void *largest;        /* for FP8: of what the last norm or SwiGLU wrote */

    /* For FP8, where the device can find them: a float for each `gradient`. */
    void *gradient_maxima;
    bool measures_gradients;
    /* The pass whose d_input was measured last. */
    const ct_batch *measured_batch;
    int32_t measured_unit;
} llama;

/* ---- The maxima that FP8 scales gradients by, found by the kernels that write them ---- */

typedef enum gradient { D_INPUT, D_MIDDLE, D_PROJECTED, GRADIENTS } gradient;

/* For kernels to raise; NULL where nothing is measured. */
static inline float *largest_in(const llama *model, gradient which) {
    return model->measures_gradients ? (float *)model->gradient_maxima + which : NULL;
}

static inline ct_status clear_gradient_maxima(const llama *model) {
    int64_t bytes = model->measures_gradients ? GRADIENTS * sizeof(float) : 0;
    return ct_zero(model->plan->stream, model->gradient_maxima, bytes);
}

/* It is the d_input of the unit above, which may have run on another rank, or not just now. */
static inline const float *largest_in_d_output(const llama *model, const ct_pass *pass) {
    bool known =
        model->measured_batch == pass->batch && model->measured_unit == pass->unit->index + 1;
    return known ? largest_in(model, D_INPUT) : NULL;
}

/* ---- names.c ---- */

char *llama_other_name(void *self, const char *name, int32_t index);
bool llama_ignores(void *self, const char *name);
/* A stack for the model to keep. `names` are its names within the model's body, up to a NULL. */
const ct_stack *llama_add_stack(llama *model, ct_stack stack, const char *const *names);
void llama_free_stacks(llama *model);

/* ---- The rest ---- */

ct_status llama_declare(void *self, ct_plan *plan);
void llama_read_local_shape(llama *model);
/* Finds the experts that are here, and sizes their waves. */
ct_status experts_reserve(const llama *model, const ct_unit *unit, layer_experts *experts);

void block_reserve(llama *model, ct_unit *unit);
ct_status block_forward(const llama *model, const ct_pass *pass);
ct_status block_backward(const llama *model, const ct_pass *pass, ct_parts parts);

ct_status embedding_forward(const llama *model, const ct_pass *pass);
ct_status embedding_backward(const llama *model, const ct_pass *pass);
void head_reserve(const llama *model, ct_unit *unit);
ct_status head_forward(const llama *model, const ct_pass *pass);
ct_status head_backward(const llama *model, const ct_pass *pass);

/* The family's kind of RMSNorm, or with `plain` the usual one. `largest` is for d_x, or NULL. */
ct_status llama_norm(const llama *model, bool plain, const ct_norm_args *args);
ct_status llama_norm_backward(const llama *model, bool plain, const ct_norm_backward_args *args,
                              float *largest);

/* Cuts matrices from one buffer, each aligned. With no buffer it only measures. */
typedef struct cutter {
    char *buffer;
    int64_t bytes;
} cutter;

static inline ct_matrix cut(cutter *from, int64_t rows, int64_t columns, ct_dtype dtype) {
    ct_matrix matrix =
        ct_matrix_of(from->buffer ? from->buffer + from->bytes : NULL, rows, columns, dtype);
    from->bytes += ct_round_up(rows * columns * ct_dtype_size(dtype), 256);
    return matrix;
}

/* A parameter's weight or gradient as kernels take it: a vector is one row. */
static inline ct_matrix matrix_of(const ct_parameter *p, void *data, ct_dtype dtype) {
    return p->dimensions == 1 ? ct_matrix_of(data, 1, p->box.rows.count, dtype)
                              : ct_matrix_of(data, p->box.rows.count, p->box.columns.count, dtype);
}

static inline ct_matrix weight_of(const llama *model, const ct_parameter *p) {
    return matrix_of(p, p->weight, model->plan->dtype);
}

static inline ct_matrix gradient_of(const llama *model, const ct_parameter *p) {
    return matrix_of(p, p->gradient, model->plan->state_dtype);
}

#endif
