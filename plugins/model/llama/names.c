/* The other names that files give the model's tensors. */
#include "plugins/model/llama/llama.h"

#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

/* Appends the name under each other spelling of the model's body. */
static void add_bodies(const llama_shape *shape, const char *rest, char ***names, int64_t *count) {
    for (const char *const *body = body_names; *body; body++)
        if (strcmp(*body, shape->body) != 0)
            CT_APPEND(*names, *count, ct_format("%s%s", *body, rest));
}

/* A router may have been saved as transformers has it in memory. */
static void add_loaded_router(const expert_names *experts, const char *name, char ***names,
                              int64_t *count) {
    if (!experts || !experts->loaded_router)
        return;
    CT_SCOPED char *ending = ct_format(".%s.weight", experts->router);
    const char *found = strstr(name, ending);
    if (found)
        CT_APPEND(*names, *count,
                  ct_format("%.*s.%s.weight", (int)(found - name), name, experts->loaded_router));
}

char *llama_other_name(void *self, const char *name, int32_t index) {
    const llama *model = self;
    const llama_shape *shape = &model->shape;
    CT_SCOPED char **names = NULL;
    int64_t count = 0;
    if (text_starts_with(name, shape->body))
        add_bodies(shape, name + strlen(shape->body), &names, &count);
    add_loaded_router(shape->expert_names, name, &names, &count);
    /* A tied matrix may have been saved as the head. */
    bool is_head = !strcmp(name, model->head->name) && !shape->drops_head;
    for (const char *const *head = head_names; is_head && *head; head++)
        if (!text_starts_with(name, *head))
            CT_APPEND(names, count, ct_format("%s.weight", *head));
    char *chosen = NULL;
    for (int64_t i = 0; i < count; i++)
        if (i == index)
            chosen = names[i];
        else
            free(names[i]);
    return chosen;
}

/* A multimodal release's other tensors are no loss, whichever config.json stands beside them. */
bool llama_ignores(void *self, const char *name) {
    const llama *model = self;
    for (const wrapper *w = wrappers; w->name; w++)
        for (const char *const *start = w->carried; *start; start++)
            if (!strcmp(w->family, model->shape.family->name) && text_starts_with(name, *start))
                return true;
    return strstr(name, "rotary_emb.inv_freq");
}

const ct_stack *llama_add_stack(llama *model, ct_stack stack, const char *const *names) {
    named_stack *added = ct_allocate(1, sizeof *added);
    int64_t count = 0;
    for (; *names; names++) {
        CT_APPEND(added->names, count, ct_format("%s%s", model->shape.body, *names));
        add_bodies(&model->shape, *names, &added->names, &count);
    }
    CT_APPEND(added->names, count, (char *)NULL);
    added->stack = stack;
    added->stack.size = sizeof stack;
    added->stack.names = (const char *const *)added->names;
    added->next = model->stacks;
    model->stacks = added;
    return &added->stack;
}

void llama_free_stacks(llama *model) {
    while (model->stacks) {
        named_stack *first = model->stacks;
        model->stacks = first->next;
        text_list_free(first->names);
        free(first);
    }
}
