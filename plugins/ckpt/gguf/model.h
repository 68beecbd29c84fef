/* The model's side of an export. The model plugin has already written every default into
 * config.json, so each part here reads that, and either finds llama.cpp's keys for it or refuses.
 */
#ifndef GGUF_MODEL_H
#define GGUF_MODEL_H

#include "plugins/ckpt/gguf/gguf.h"

typedef struct gguf_model {
    gguf_export *export;
    const ct_plan *plan;
    json_t *config; /* the text model's */
    const char *type;
} gguf_model;

static inline double gguf_number(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static inline const char *gguf_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* The rest of the message follows "with". */
#define gguf_refuse(model, format, ...) \
    ct_fail(CT_INVALID, "llama.cpp cannot run a %s model with " format, (model)->type, __VA_ARGS__)

/* ---- rope.c ---- */

/* RoPE's parameters; in Gemma, those of the layers that have no window. */
const json_t *gguf_rope(const gguf_model *model);
/* How many of a head's dimensions RoPE turns. */
int64_t gguf_rotated(const gguf_model *model);
/* What multiplies YaRN's cosines and sines, over what llama.cpp takes by itself; else 1. */
double gguf_yarn_correction(const gguf_model *model);
ct_status gguf_put_rope_scaling(const gguf_model *model);

/* ---- layers.c: for each family, what sets its layers apart ---- */

ct_status gguf_check_window(const gguf_model *model);        /* which every layer has */
ct_status gguf_check_listed_window(const gguf_model *model); /* which layer_types may limit */
ct_status gguf_check_qwen3_moe(const gguf_model *model);
ct_status gguf_check_smollm3(const gguf_model *model);
ct_status gguf_put_gemma3(const gguf_model *model);
ct_status gguf_put_qwen35(const gguf_model *model);

#endif
