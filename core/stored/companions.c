#include "core/stored/companions.h"

#include "core/stored/files.h"
#include "lib/common/tokenizer_files.h"

#include <stdlib.h>
#include <string.h>

static const char *const companion_names[] = {TOKENIZER_FILE_NAMES, "generation_config.json"};

static ct_status add_companion(ct_companions *all, const char *name, const char *url) {
    struct ct_companion file = {name};
    CT_TRY(ct_storage_read(url, &file.data, &file.bytes));
    CT_APPEND(all->files, all->count, file);
    return CT_OK;
}

/* Takes those of companion_names, from `first` on, that the folder has. */
static ct_status add_companions(ct_companions *all, const char *folder, int first) {
    ct_source_files files;
    ct_status status = ct_files_list(folder, &files);
    for (int i = first; i < CT_COUNT(companion_names) && status == CT_OK; i++) {
        CT_SCOPED char *url = ct_format("%s/%s", files.url, companion_names[i]);
        if (ct_files_have(&files, companion_names[i]))
            status = add_companion(all, companion_names[i], url);
    }
    ct_files_free(&files);
    return status;
}

static ct_status add_tokenizer(ct_companions *all, const char *tokenizer) {
    ct_status status = add_companions(all, tokenizer, 0);
    if (status != CT_NOT_FOUND)
        return status;
    CT_TRY(add_companion(all, companion_names[0], tokenizer));
    const char *slash = strrchr(tokenizer, '/');
    CT_SCOPED char *folder = ct_format("%.*s", slash ? (int)(slash - tokenizer) : 0, tokenizer);
    return *folder ? add_companions(all, folder, 1) : CT_OK;
}

ct_status ct_companions_read(const char *tokenizer, const char *model, ct_companions *companions) {
    int generation = CT_COUNT(companion_names) - 1;
    *companions = (ct_companions){0};
    if (tokenizer)
        CT_TRY(add_tokenizer(companions, tokenizer));
    /* The generation settings name stop tokens, so those beside the tokenizer come first. */
    int count = companions->count;
    if (!model || (count && companions->files[count - 1].name == companion_names[generation]))
        return CT_OK;
    return add_companions(companions, model, tokenizer ? generation : 0);
}

void ct_companions_free(ct_companions *companions) {
    for (int i = 0; i < companions->count; i++)
        free(companions->files[i].data);
    free(companions->files);
    *companions = (ct_companions){0};
}
