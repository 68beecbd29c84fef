#include "core/stored/companions.h"

#include "core/stored/files.h"
#include "lib/common/tokenizer_files.h"

#include <stdlib.h>
#include <string.h>

static const char *const tokenizer_names[] = {TOKENIZER_FILE_NAMES};
static const char generation_name[] = "generation_config.json";

static bool has_companion(const ct_companions *all, const char *name) {
    for (int i = 0; i < all->count; i++)
        if (!strcmp(all->files[i].name, name))
            return true;
    return false;
}

static ct_status add_companion(ct_companions *all, const char *name, const char *url) {
    struct ct_companion file = {name};
    CT_TRY(ct_storage_read(url, &file.data, &file.bytes));
    CT_APPEND(all->files, all->count, file);
    return CT_OK;
}

/* If the folder has it, and it was not found before. */
static ct_status add_if_new(ct_companions *all, const ct_source_files *folder, const char *name) {
    if (!ct_files_have(folder, name) || has_companion(all, name))
        return CT_OK;
    CT_SCOPED char *url = ct_format("%s/%s", folder->url, name);
    return add_companion(all, name, url);
}

static ct_status add_from_folder(ct_companions *all, const char *url, bool with_tokenizer) {
    ct_source_files folder;
    ct_status status = ct_files_list(url, &folder);
    if (with_tokenizer)
        for (int i = 0; i < CT_COUNT(tokenizer_names) && status == CT_OK; i++)
            status = add_if_new(all, &folder, tokenizer_names[i]);
    if (status == CT_OK)
        status = add_if_new(all, &folder, generation_name);
    ct_files_free(&folder);
    return status;
}

/* A file of any name stands for tokenizer.json, and brings the others from beside it. */
static ct_status add_tokenizer(ct_companions *all, const char *tokenizer) {
    ct_status status = add_from_folder(all, tokenizer, true);
    if (status != CT_NOT_FOUND)
        return status;
    CT_TRY(add_companion(all, tokenizer_names[0], tokenizer));
    const char *slash = strrchr(tokenizer, '/');
    CT_SCOPED char *folder = ct_format("%.*s", slash ? (int)(slash - tokenizer) : 0, tokenizer);
    return *folder ? add_from_folder(all, folder, true) : CT_OK;
}

ct_status ct_companions_read(const char *tokenizer, const char *model, ct_companions *companions) {
    *companions = (ct_companions){0};
    if (tokenizer)
        CT_TRY(add_tokenizer(companions, tokenizer));
    /* The generation settings name stop tokens, so those beside the tokenizer come first. */
    if (!model || has_companion(companions, generation_name))
        return CT_OK;
    return add_from_folder(companions, model, !tokenizer);
}

void ct_companions_free(ct_companions *companions) {
    for (int i = 0; i < companions->count; i++)
        free(companions->files[i].data);
    free(companions->files);
    *companions = (ct_companions){0};
}
