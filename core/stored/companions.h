/* Files that go beside the tensors, such as the tokenizer's. */
#ifndef CORE_STORED_COMPANIONS_H
#define CORE_STORED_COMPANIONS_H

#include <ctrain/base.h>

typedef struct ct_companions {
    struct ct_companion {
        const char *name;
        char *data;
        int64_t bytes;
    } * files;
    int count;
} ct_companions;

/* `tokenizer` is a tokenizer's folder or file, and `model` the model's folder; either may be NULL.
 */
ct_status ct_companions_read(const char *tokenizer, const char *model, ct_companions *companions);
void ct_companions_free(ct_companions *companions);

#endif
