/* Files that go beside the tensors, such as the tokenizer's. */
#ifndef CORE_STORED_COMPANIONS_H
#define CORE_STORED_COMPANIONS_H

#include <ctrain/base.h>
#include <jansson.h>

typedef struct ct_companion {
    const char *name;
    char *data;
    int64_t bytes;
} ct_companion;

typedef struct ct_companions {
    ct_companion *files;
    int count;
    /* Of the tokenizer; NULL where it has none. */
    json_t *added;      /* the added tokens' numbers, by their texts */
    json_t *bos, *eos;  /* numbers */
    bool made_the_data; /* the data named the tokenizer */
} ct_companions;

/* `tokenizer` is the folder or file of the tokenizer that made the data, and `model` the model's
 * folder; either may be NULL. Warns if the model has another tokenizer. */
ct_status ct_companions_read(const char *tokenizer, const char *model, ct_companions *companions);
void ct_companions_free(ct_companions *companions);

/* NULL if there is no such file. */
ct_companion *ct_companion_find(const ct_companions *all, const char *name);
/* NULL if there is no such file, or it is not JSON. The caller releases it. */
json_t *ct_companion_parse(const ct_companions *all, const char *name);
/* Adds or replaces a file. `name` must outlive the companions. */
void ct_companion_put(ct_companions *all, const char *name, const json_t *json);

#endif
