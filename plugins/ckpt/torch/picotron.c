/* picotron's checkpoints: a file for each tensor-parallel rank of each stage, with that rank's
 * slices and AdamW state under picotron's own names. */
#include "plugins/ckpt/torch/torch.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define NAME_START "weights_tp_rank_world_size="
#define NAME_MIDDLE "_pp_rank_world_size="

enum { MOST_RANKS = 1 << 16 };

typedef struct place {
    int32_t tp, tp_size, pp, pp_size;
} place;

typedef enum split { COPIED, BY_ROWS, BY_COLUMNS } split;

typedef struct renaming {
    const char *theirs, *ours;
    split split;
} renaming;

static const renaming outside_layers[] = {
    {"embedding.weight", "model.embed_tokens.weight", BY_ROWS},
    {"final_norm.weight", "model.norm.weight", COPIED},
    {"final_proj.weight", "lm_head.weight", BY_ROWS},
    {NULL},
};

static const renaming inside_layers[] = {
    {".input_layernorm.weight", "input_layernorm.weight", COPIED},
    {".post_attention_layernorm.weight", "post_attention_layernorm.weight", COPIED},
    {".attention.q_proj.weight", "self_attn.q_proj.weight", BY_ROWS},
    {".attention.k_proj.weight", "self_attn.k_proj.weight", BY_ROWS},
    {".attention.v_proj.weight", "self_attn.v_proj.weight", BY_ROWS},
    {".attention.out_proj.weight", "self_attn.o_proj.weight", BY_COLUMNS},
    {".mlp.gate_proj.weight", "mlp.gate_proj.weight", BY_ROWS},
    {".mlp.up_proj.weight", "mlp.up_proj.weight", BY_ROWS},
    {".mlp.down_proj.weight", "mlp.down_proj.weight", BY_COLUMNS},
    {NULL},
};

/* Reads `prefix` and a number after it, and moves past both. */
static bool take_number(const char **text, const char *prefix, int32_t *number) {
    size_t length = strlen(prefix);
    if (strncmp(*text, prefix, length) != 0 || strspn(*text + length, "0123456789") == 0)
        return false;
    char *end;
    long value = strtol(*text + length, &end, 10);
    *number = (int32_t)value;
    *text = end;
    return value <= MOST_RANKS;
}

static bool parse_place(const char *name, place *at) {
    return take_number(&name, NAME_START, &at->tp) && take_number(&name, "_", &at->tp_size) &&
           take_number(&name, NAME_MIDDLE, &at->pp) && take_number(&name, "_", &at->pp_size) &&
           strcmp(name, ".pth") == 0 && at->tp < at->tp_size && at->pp < at->pp_size;
}

/* Hugging Face's name for one of picotron's, or NULL. The caller frees it. */
static char *translate(const char *name, split *how) {
    int32_t layer;
    const char *rest = name;
    bool inside = take_number(&rest, "decoder_layers.", &layer);
    for (const renaming *row = inside ? inside_layers : outside_layers; row->theirs; row++) {
        if (strcmp(inside ? rest : name, row->theirs) != 0)
            continue;
        *how = row->split;
        return inside ? ct_format("model.layers.%d.%s", layer, row->ours)
                      : ct_format("%s", row->ours);
    }
    return NULL;
}

/* A copied tensor is reported from every file that has it, so that the copies can be compared. */
static ct_status add_tensor(const torch_file *file, const place *at, const pickle_value *key,
                            ct_state state, const pickle_value *tensor) {
    const char *theirs = pickle_text(key) ? pickle_text(key) : "";
    split how = COPIED;
    CT_SCOPED char *ours = translate(theirs, &how);
    if (!ours)
        return ct_fail(CT_INVALID, "%s: \"%.200s\" is not a parameter of picotron's Llama",
                       file->url, theirs);
    torch_slice slice = {at->tp, at->tp_size, how == BY_COLUMNS};
    return torch_add(file, tensor, ours, state, how == COPIED ? TORCH_WHOLE : slice);
}

/* The optimizer knows a parameter only by its position in the model. */
static ct_status add_moments(const torch_file *file, const place *at, const pickle_value *model) {
    const pickle_value *states = pickle_get(pickle_get(file->root, "optimizer"), "state");
    for (int64_t i = 0; i < pickle_pair_count(states); i++) {
        int64_t position;
        if (!pickle_count(states->items[2 * i], &position) || position >= pickle_pair_count(model))
            return ct_fail(CT_INVALID, "%s: the optimizer has state for an unknown parameter",
                           file->url);
        for (ct_state state = CT_FIRST_MOMENT; state <= CT_SECOND_MOMENT; state++)
            CT_TRY(add_tensor(file, at, model->items[2 * position], state,
                              pickle_get(states->items[2 * i + 1], ct_state_name(state))));
    }
    return CT_OK;
}

static ct_status list_rank(const torch_file *file, void *context) {
    ct_foreign_info *info = context;
    place at = {0};
    const pickle_value *model = pickle_get(file->root, "model");
    int64_t step;
    if (!parse_place(file->name, &at) || pickle_pair_count(model) == 0 ||
        !pickle_count(pickle_get(file->root, "trained_steps"), &step) ||
        !pickle_count(pickle_get(file->root, "trained_tokens"), &info->tokens))
        return ct_fail(CT_INVALID, "%s lacks picotron's model, trained_steps or trained_tokens",
                       file->url);
    if ((at.tp || at.pp) && step != info->step)
        return ct_fail(CT_INVALID,
                       "%s is from step %" PRId64 ", but the first file is from %" PRId64,
                       file->url, step, info->step);
    info->step = step;
    for (int64_t i = 0; i < pickle_pair_count(model); i++)
        CT_TRY(add_tensor(file, &at, model->items[2 * i], CT_WEIGHT, model->items[2 * i + 1]));
    return add_moments(file, &at, model);
}

bool picotron_probe(const ct_source_files *files) {
    place at;
    for (int32_t i = 0; i < ct_files_count(files); i++)
        if (parse_place(ct_files_name(files, i), &at))
            return true;
    return false;
}

static ct_status find_grid(const ct_source_files *files, place *grid) {
    *grid = (place){0};
    for (int32_t i = 0; i < ct_files_count(files); i++) {
        place at;
        if (!parse_place(ct_files_name(files, i), &at))
            continue;
        if (grid->tp_size && (at.tp_size != grid->tp_size || at.pp_size != grid->pp_size))
            return ct_fail(
                CT_INVALID, "%s has files of both tp=%d,pp=%d and tp=%d,pp=%d; move one set away",
                ct_files_url(files), grid->tp_size, grid->pp_size, at.tp_size, at.pp_size);
        *grid = at;
    }
    return CT_OK;
}

/* picotron always trains a separate head. A model that ties its own would silently drop it. */
static ct_status refuse_tied_model(const ct_source_files *files) {
    const char *text = ct_files_model_config(files);
    json_auto_t *config = text ? json_loads(text, 0, NULL) : NULL;
    if (json_is_true(json_object_get(config, "tie_word_embeddings")))
        return ct_fail(CT_INVALID,
                       "%s: picotron trained a separate output head, but the model ties its head; "
                       "set tie_word_embeddings to false",
                       ct_files_url(files));
    return CT_OK;
}

ct_status picotron_open(torch_checkpoint *self, ct_foreign_info *info) {
    place grid;
    CT_TRY(find_grid(self->files, &grid));
    CT_TRY(refuse_tied_model(self->files));
    for (int32_t pp = 0; pp < grid.pp_size; pp++) {
        for (int32_t tp = 0; tp < grid.tp_size; tp++) {
            CT_SCOPED char *name = ct_format(NAME_START "%d_%d" NAME_MIDDLE "%d_%d.pth", tp,
                                             grid.tp_size, pp, grid.pp_size);
            if (!ct_files_have(self->files, name))
                return ct_fail(CT_INVALID,
                               "%s: %s is missing; give a folder with every rank's file",
                               ct_files_url(self->files), name);
            CT_TRY(torch_scan(self, name, list_rank, info));
        }
    }
    info->layout = self->layout = ct_format("tp=%d,pp=%d", grid.tp_size, grid.pp_size);
    return CT_OK;
}
