/* Which of the model's modules get a pair of matrices, and which train whole. */
#include "plugins/adapter/lora/lora.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <fnmatch.h>
#include <string.h>

char *lora_module_in(const char *name) {
    const char *dot = strrchr(name, '.');
    return ct_format("%.*s", (int)(dot ? (size_t)(dot - name) : strlen(name)), name);
}

char *lora_module_of(const ct_parameter *p) {
    return lora_module_in(p->stack && !p->expert ? p->stack->names[0] : p->name);
}

bool lora_is_tied(const ct_plan *plan, const ct_parameter *p) {
    int users = 0;
    for (int32_t u = 0; u < plan->unit_count && p->row_role == CT_ROLE_VOCABULARY; u++)
        for (int32_t i = 0; i < plan->units[u]->parameter_count; i++)
            users += plan->units[u]->parameters[i] == p;
    return users > 1;
}

/* ---- Names ---- */

/* The whole path, what follows a dot in it, or a shell pattern for it. */
static bool names_module(const char *name, const char *module) {
    CT_SCOPED char *ending = ct_format(".%s", name);
    return text_ends_with(module, ending) || fnmatch(name, module, 0) == 0;
}

static bool is_all(const char *name) { return !strcasecmp(name, "all-linear"); }

/* Here and below, `names` is a list of them, or an expression. */
static bool has_all(const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_all(json_string_value(json_array_get(names, i))))
            return true;
    return json_is_string(names) && is_all(json_string_value(names));
}

static bool selects(const json_t *names, const char *module) {
    if (has_all(names))
        return true;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (names_module(json_string_value(json_array_get(names, i)), module))
            return true;
    return json_is_string(names) && lora_expression_matches(json_string_value(names), module);
}

static bool is_in_layers(const json_t *layers, const char *module) {
    int64_t layer = strtoll(module + strcspn(module, "0123456789"), NULL, 10);
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (json_integer_value(json_array_get(layers, i)) == layer)
            return true;
    return json_is_integer(layers) ? json_integer_value(layers) == layer : !json_array_size(layers);
}

static bool has_path(const json_t *names, const char *module) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!strcmp(json_string_value(json_array_get(names, i)), module))
            return true;
    return false;
}

/* PEFT takes a module that is named by its whole path in any layer. */
static bool is_stored_target(const lora_settings *s, const char *module) {
    if (selects(json_object_get(s->stored, "exclude_modules"), module))
        return false;
    return has_path(s->targets, module) ||
           (selects(s->targets, module) &&
            is_in_layers(json_object_get(s->stored, "layers_to_transform"), module));
}

/* An adapter for a multimodal release may have been trained on its text-only class. */
static bool is_target(const lora_settings *s, const char *module) {
    static const char wrapped[] = "model.language_model.";
    if (!s->targets_stored)
        return selects(s->targets, module);
    bool is_wrapped = text_starts_with(module, wrapped);
    CT_SCOPED char *plain = is_wrapped ? ct_format("model.%s", module + strlen(wrapped)) : NULL;
    return is_stored_target(s, module) || (plain && is_stored_target(s, plain));
}

/* A module, or any that it lies in. PEFT takes any ending of its path. */
static bool names_whole(const lora_settings *s, const char *name, const char *module) {
    CT_SCOPED char *inside = ct_format(".%s.", name);
    CT_SCOPED char *dotted = ct_format(".%s", module);
    return names_module(name, module) || strstr(dotted, inside) ||
           (s->whole_stored && text_ends_with(module, name));
}

/* ---- Refusals ---- */

/* The last words of the modules, each once. The caller frees it. */
static char *list_modules(const lora *self, bool only_projections) {
    text_buffer list = {0};
    text_add(&list, " ");
    for (int32_t i = 0; i < self->model_parameters; i++) {
        const ct_parameter *p = self->plan->parameters[i];
        CT_SCOPED char *module = lora_module_of(p);
        const char *dot = strrchr(module, '.');
        CT_SCOPED char *item = ct_format(" %s, ", dot ? dot + 1 : module);
        if ((!only_projections || ct_parameter_is_projection(p)) && !strstr(list.bytes, item))
            text_add(&list, item + 1);
        if (!only_projections && lora_is_tied(self->plan, p))
            text_add(&list, LORA_HEAD ", ");
    }
    CT_SCOPED char *all = list.bytes;
    return ct_format("%.*s", (int)ct_max(0, list.length - 3), all + 1);
}

static bool names_a_projection(const lora *self, const char *name) {
    for (int32_t i = 0; i < self->model_parameters; i++) {
        CT_SCOPED char *module = lora_module_of(self->plan->parameters[i]);
        if (ct_parameter_is_projection(self->plan->parameters[i]) && names_module(name, module))
            return true;
    }
    return is_all(name);
}

static ct_status check_stored_targets(const lora *self) {
    const lora_settings *s = &self->settings;
    CT_SCOPED char *embedding = lora_module_of(self->plan->parameters[0]);
    const char *ends[] = {embedding, LORA_HEAD};
    for (int i = 0; i < CT_COUNT(ends); i++)
        if (is_target(s, ends[i]) && !has_all(s->targets) && !selects(s->whole, ends[i]))
            return ct_fail(CT_INVALID,
                           "the adapter in %s has %s in target_modules, which is not implemented: "
                           "only the blocks' projections get a pair",
                           s->origin, ends[i]);
    return CT_OK;
}

static ct_status check_targets(const lora *self) {
    const lora_settings *s = &self->settings;
    for (size_t i = 0; i < json_array_size(s->targets); i++) {
        const char *name = json_string_value(json_array_get(s->targets, i));
        bool is_end = text_ends_with(name, LORA_HEAD) || text_ends_with(name, "embed_tokens");
        if (names_a_projection(self, name))
            continue;
        CT_SCOPED char *names = list_modules(self, true);
        return ct_option_fail(
            s->options, "targets", "has \"%s\", which is none of the blocks' projections: %s%s",
            name, names,
            is_end || self->plan->experts ? "; to train it whole, name it in `train`" : "");
    }
    return CT_OK;
}

/* ---- Choosing ---- */

/* Marks what the name stands for, and notes under which of its names a tied matrix was meant. */
static bool mark_whole(lora *self, const char *name, bool *as_embedding, bool *as_head) {
    bool found = false;
    for (int32_t i = 0; i < self->model_parameters; i++) {
        const ct_parameter *p = self->plan->parameters[i];
        CT_SCOPED char *module = lora_module_of(p);
        bool tied = lora_is_tied(self->plan, p), own = names_whole(&self->settings, name, module);
        bool head = tied && names_whole(&self->settings, name, LORA_HEAD);
        *as_embedding |= tied && own;
        *as_head |= head;
        self->whole[i] |= own || head;
        found |= own || head;
    }
    return found;
}

static ct_status choose_whole(lora *self) {
    const lora_settings *s = &self->settings;
    bool as_embedding = false, as_head = false;
    for (size_t i = 0; i < json_array_size(s->whole); i++) {
        const char *name = json_string_value(json_array_get(s->whole, i));
        if (mark_whole(self, name, &as_embedding, &as_head) || s->whole_stored)
            continue;
        CT_SCOPED char *names = list_modules(self, false);
        return ct_option_fail(s->options, "train", "has \"%s\", which is none of the modules: %s",
                              name, names);
    }
    if (s->whole_stored && as_embedding != as_head &&
        !json_is_true(json_object_get(s->stored, "ensure_weight_tying")))
        return ct_fail(CT_INVALID,
                       "the adapter in %s trained the %s apart from the %s, and the model ties "
                       "them; %s",
                       s->origin, as_head ? "head" : "embedding", as_head ? "embedding" : "head",
                       as_head ? "set tie_word_embeddings = false in [model]"
                               : "merge it with PEFT, and start from that model");
    return CT_OK;
}

ct_status lora_choose_modules(lora *self, ct_plan *plan) {
    const lora_settings *s = &self->settings;
    CT_TRY(s->targets_stored ? check_stored_targets(self) : check_targets(self));
    CT_TRY(choose_whole(self));
    bool any = false;
    for (int32_t i = 0; i < self->model_parameters; i++) {
        ct_parameter *p = plan->parameters[i];
        CT_SCOPED char *module = lora_module_of(p);
        p->frozen = !self->whole[i];
        p->adapted = p->frozen && ct_parameter_is_projection(p) && is_target(s, module);
        any |= p->adapted;
    }
    if (any)
        return CT_OK;
    CT_SCOPED char *names = list_modules(self, true);
    if (s->targets_stored)
        return ct_fail(CT_INVALID,
                       "the adapter in %s is for another base model: its target_modules are none "
                       "of %s",
                       s->origin, names);
    return ct_option_fail(s->options, "targets",
                          "leaves no projection to adapt; they are %s, less those in `train`",
                          names);
}
