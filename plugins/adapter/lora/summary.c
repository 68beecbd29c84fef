/* What is stored of an adapter's settings: PEFT's adapter_config.json, and its identity. Both name
 * the modules that were chosen, however the INI spelt them. */
#include "plugins/adapter/lora/lora.h"

#include "lib/common/buffer.h"

#include <string.h>

static bool is_chosen(const lora *self, int32_t index, bool whole) {
    return whole ? self->whole[index] : self->pairs[index].a != NULL;
}

static void add_once(json_t *set, const char *name) { json_object_set_new(set, name, json_true()); }

/* Each module by its last word, if every one that PEFT would take that for is chosen; and otherwise
 * by its path. A new list. */
static json_t *list_chosen(const lora *self, bool whole) {
    json_auto_t *others = json_object(), *names = json_object();
    for (int32_t i = 0; i < self->model_parameters; i++) {
        CT_SCOPED char *module = lora_module_of(self->plan->parameters[i]);
        bool is_bias = self->plan->parameters[i]->dimensions == 1 && !whole;
        const char *dot = strrchr(module, '.');
        for (const char *ending = dot ? dot + 1 : module; *ending; ending++)
            if (!is_chosen(self, i, whole) && !is_bias)
                add_once(others, ending);
    }
    for (int32_t i = 0; i < self->model_parameters; i++) {
        const ct_parameter *p = self->plan->parameters[i];
        if (!is_chosen(self, i, whole))
            continue;
        CT_SCOPED char *module = lora_module_of(p);
        const char *dot = strrchr(module, '.');
        add_once(names, dot && !json_object_get(others, dot + 1) ? dot + 1 : module);
        if (lora_is_tied(self->plan, p))
            add_once(names, LORA_HEAD);
    }
    json_t *list = json_array(), *unused;
    const char *name;
    json_object_foreach (names, name, unused) {
        json_array_append_new(list, json_string(name));
    }
    return list;
}

static bool trains_tied_matrix(const lora *self) {
    for (int32_t i = 0; i < self->model_parameters; i++)
        if (self->whole[i] && lora_is_tied(self->plan, self->plan->parameters[i]))
            return true;
    return false;
}

/* A vision tower may have a q_proj too, which PEFT would look for in the adapter. */
static json_t *expression_for_carried(const ct_plan *plan) {
    text_buffer expression = {0};
    for (const char *const *start = plan->carried; *start; start++) {
        text_add(&expression, start == plan->carried ? "(" : "|");
        for (const char *c = *start; *c; c++) {
            text_add(&expression, *c == '.' ? "\\" : "");
            text_append(&expression, c, 1);
        }
    }
    text_add(&expression, ").*");
    CT_SCOPED char *text = expression.bytes;
    return json_string(text);
}

/* The resolved configuration has what a stored adapter supplied, in place of the defaults. */
static void record_supplied(const lora_settings *s, const char *target_names) {
    CT_SCOPED char *rank = ct_format("%lld", (long long)s->rank);
    ct_option_record(s->options, "rank", rank);
    ct_option_record(s->options, "rslora", s->rslora ? "true" : "false");
    ct_option_record(s->options, "targets", target_names);
}

void lora_summarize(lora *self) {
    const lora_settings *s = &self->settings;
    json_auto_t *targets = list_chosen(self, false), *whole = list_chosen(self, true);
    json_int_t whole_alpha = (json_int_t)s->alpha;
    json_auto_t *config = json_pack(
        "{ss ss sI so sf ss sb sb sO sO?}", "peft_type", "LORA", "task_type", "CAUSAL_LM", "r",
        (json_int_t)s->rank, "lora_alpha",
        (double)whole_alpha == s->alpha ? json_integer(whole_alpha) : json_real(s->alpha),
        "lora_dropout", 0.0, "bias", "none", "use_rslora", s->rslora, "inference_mode", true,
        "target_modules", targets, "modules_to_save", json_array_size(whole) ? whole : NULL);
    if (trains_tied_matrix(self))
        json_object_set_new(config, "ensure_weight_tying", json_true());
    if (self->plan->carried)
        json_object_set_new(config, "exclude_modules", expression_for_carried(self->plan));
    self->config = json_dumps(config, JSON_INDENT(2));

    CT_SCOPED char *target_names = json_dumps(targets, 0);
    CT_SCOPED char *whole_names = json_dumps(whole, 0);
    if (s->stored)
        record_supplied(s, target_names);
    self->identity = ct_format("rank = %lld\nalpha = %.15g\nrslora = %s\ntargets = %s\ntrain = %s\n"
                               "base = %s\n",
                               (long long)s->rank, s->alpha, s->rslora ? "true" : "false",
                               target_names, whole_names, s->nf4 ? "nf4" : "auto");
}
