/* An export is first described in memory, which is where it may be refused, and then written. */
#ifndef GGUF_H
#define GGUF_H

#include "plugins/ckpt/gguf/header.h"

#include <ctrain/checkpoint.h>
#include <jansson.h>

/* How an architecture of llama.cpp wants its tensors. */
typedef struct gguf_layout {
    bool interleaves;    /* its RoPE turns neighbours in a head, and not the two halves */
    bool shifts_norms;   /* the model's norms multiply by 1 + weight, and its own by the weight */
    bool has_post_norms; /* it calls post_attention_layernorm by that name, and not ffn_norm */
} gguf_layout;

/* A tensor of what divides each of RoPE's frequencies. */
typedef struct gguf_factors {
    const char *name;
    float *values;
    int64_t count;
} gguf_factors;

typedef struct gguf_export {
    const ct_save *save;
    gguf_header header;
    gguf_layout layout;
    gguf_factors factors[2];
    int factor_count;
    text_buffer modelfile;
    json_t *warnings; /* texts */
} gguf_export;

#define gguf_warn(export, ...) json_array_append_new((export)->warnings, json_sprintf(__VA_ARGS__))

/* ---- model.c: the architecture and its keys ---- */

ct_status gguf_describe_model(gguf_export *export);

/* ---- tokenizer.c: the tokenizer's keys, and the Modelfile ---- */

ct_status gguf_describe_tokenizer(gguf_export *export);

/* ---- names.c: what becomes of each parameter ---- */

typedef enum gguf_change {
    GGUF_UNCHANGED,
    GGUF_ROTATED,       /* its rows are heads that RoPE turns */
    GGUF_NORM,          /* 1 is added, if the layout shifts norms */
    GGUF_VALUE_ROWS,    /* its rows are the delta rule's value heads */
    GGUF_VALUE_COLUMNS, /* its columns are */
    GGUF_DECAYS,        /* one for each value head; llama.cpp has -exp(A_log) */
} gguf_change;

/* The caller frees the tensor's name. Parameters that make one tensor have the same. */
ct_status gguf_name_tensor(gguf_layout layout, const char *parameter, char **name,
                           gguf_change *change);

/* ---- tensors.c ---- */

/* After gguf_describe_model. */
ct_status gguf_describe_tensors(gguf_export *export);
ct_status gguf_assign(const ct_save *save, ct_piece_sink emit, void *context);
/* Appends all that follows the header, of which `written` bytes are there. */
ct_status gguf_write_tensors(const gguf_export *export, int64_t written, ct_writer *writer);

#endif
