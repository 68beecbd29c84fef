/* LoRA, as PEFT has it: a projection y = x W^T gains scale * (x A^T) B^T, with A [rank, in] and
 * B [out, rank]. A "module" is a parameter's name without its last word, as model.norm. */
#ifndef PLUGINS_LORA_H
#define PLUGINS_LORA_H

#include <ctrain/adapter.h>

#include <jansson.h>

/* From the INI, or else from the stored adapter's adapter_config.json. */
typedef struct lora_settings {
    const ct_options *options;
    const char *origin; /* of the stored adapter, or NULL */
    json_t *stored;     /* its configuration, or NULL */
    int64_t rank;
    double alpha;
    bool rslora, nf4;
    json_t *targets, *whole; /* lists of names; but a stored `targets` may be one expression */
    bool targets_stored, whole_stored;
} lora_settings;

typedef struct lora_pair {
    const ct_parameter *a, *b; /* NULL unless the parameter is adapted */
    /* The sections of a fused layer share the first one's A. Their Bs are a stack, which the first
     * one has. */
    ct_stack stack;
    char **stack_names;
} lora_pair;

typedef struct lora {
    lora_settings settings;
    float scale;
    const ct_plan *plan;
    int32_t model_parameters; /* the first that many of the plan's */
    lora_pair *pairs;         /* for each of those */
    bool *whole;              /* likewise: it trains as it is */
    int64_t widest;           /* the most ranks that one GEMM's pairs have together */
    void *low, *d_low;        /* scratch: [token rows, widest] */
    char *config, *identity;
} lora;

/* ---- settings.c ---- */

extern const ct_option lora_options[];
/* Free them even after a failure. */
ct_status lora_settings_read(const ct_options *options, const char *config, const char *origin,
                             lora_settings *settings);
ct_status lora_settings_check_training(const lora_settings *settings);
void lora_settings_free(lora_settings *settings);

/* ---- expression.c: Python's regular expressions, over a module's whole path ---- */

bool lora_expression_is_understood(const char *python);
bool lora_expression_matches(const char *python, const char *module);

/* ---- modules.c ---- */

ct_status lora_choose_modules(lora *self, ct_plan *plan);
char *lora_module_of(const ct_parameter *p); /* the caller frees it, and the next */
char *lora_module_in(const char *name);
/* Whether it is the head as well as the embedding. */
bool lora_is_tied(const ct_plan *plan, const ct_parameter *p);
#define LORA_HEAD "lm_head"

/* A fused layer is one module, though the model has a parameter for each of its sections. */
static inline bool lora_is_section(const ct_parameter *p) { return p->stack && p->stack->fused; }

/* ---- summary.c ---- */

/* Sets `config` and `identity`. */
void lora_summarize(lora *self);

/* ---- seams.c ---- */

extern const ct_seam_ops lora_seams;

#endif
