#include "lib/ingest/choice.h"

#include "lib/dataset/paths.h"
#include "lib/dataset/selection.h"

#include <ctrain/storage.h>

/* An empty file, written first, that tells ctrain's folders in an output from the user's. */
#define MARK_NAME ".made-by-ctrain"

ct_status tokenizer_choose(const ct_options *options, const ct_data_setup *setup,
                           text_tokenizer **tokenizer) {
    const char *given = ct_option_text(options, "tokenizer");
    *tokenizer = NULL;
    if (given)
        return selection_blame(options, "tokenizer", tokenizer_open(given, tokenizer));
    ct_status status = setup->model ? tokenizer_open(setup->model, tokenizer) : CT_OK;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

static ct_status count_entry(void *count, const char *name, int64_t bytes) {
    (void)name, (void)bytes;
    ++*(int64_t *)count;
    return CT_OK;
}

/* Marks the folder if it is empty or missing. `*ours` is whether it then has the mark. */
static ct_status claim(const char *folder, bool *ours) {
    CT_SCOPED char *mark = ct_format("%s/" MARK_NAME, folder);
    int64_t entries = 0;
    ct_status status = ct_storage_list(folder, count_entry, &entries);
    if (status != CT_OK && status != CT_NOT_FOUND)
        return status;
    if (entries == 0 && file_exists(folder, NULL) != CT_OK)
        CT_TRY(ct_storage_write(mark, "", 0));
    *ours = file_exists(mark, NULL) == CT_OK;
    return CT_OK;
}

/* `*saved` stays false if that would change the user's files, or the tokenizer's own. */
static ct_status save_if_free(const text_tokenizer *tokenizer, const chat_habits *chat,
                              const char *folder, bool *saved) {
    CT_TRY(tokenizer_is_saved(tokenizer, chat, folder, saved));
    if (*saved || tokenizer_came_from(tokenizer, folder))
        return CT_OK;
    CT_TRY(claim(folder, saved));
    return *saved ? tokenizer_save(tokenizer, chat, folder) : CT_OK;
}

ct_status tokenizer_publish(const text_tokenizer *tokenizer, const chat_habits *chat,
                            const ct_data_setup *setup, char **folder) {
    if (tokenizer_folder_will_do(tokenizer, chat)) {
        *folder = ct_format("%s", tokenizer_folder(tokenizer));
        return CT_OK;
    }
    if (CT_HAS(setup, saves_no_model) && setup->saves_no_model) {
        *folder = ct_format("%s", tokenizer_file(tokenizer));
        return CT_OK;
    }
    *folder = ct_format("%s/tokenizer", setup->output);
    for (int next = 2;; next++) {
        bool saved;
        CT_TRY(save_if_free(tokenizer, chat, *folder, &saved));
        if (saved)
            return CT_OK;
        free(*folder);
        *folder = ct_format("%s/tokenizer-%d", setup->output, next);
    }
}
