/* Text that is already tokens. Several formats end in .bin, so a file's companions and first bytes
 * say which one it has. */
#include "lib/common/text.h"
#include "lib/dataset/corpus.h"
#include "lib/dataset/paths.h"
#include "plugins/data/tokens/formats.h"
#include "plugins/data/tokens/makers.h"

#include <stdlib.h>
#include <string.h>

static char *without(const char *url, const char *suffix) {
    size_t length = strlen(url) - (text_ends_with_any_case(url, suffix) ? strlen(suffix) : 0);
    return ct_format("%.*s", (int)length, url);
}

/* The file with the tokens, given it or an index; NULL for other files in a folder. */
static char *token_file_of(const found_file *file) {
    if (text_ends_with_any_case(file->url, ".off.idx"))
        return without(file->url, ".off.idx");
    if (text_ends_with_any_case(file->url, ".sz.idx"))
        return without(file->url, ".sz.idx");
    if (text_ends_with_any_case(file->url, ".idx")) {
        CT_SCOPED char *prefix = without(file->url, ".idx");
        return ct_format("%s.bin", prefix);
    }
    return file->named || text_ends_with_any_case(file->url, ".bin") ? ct_format("%s", file->url)
                                                                     : NULL;
}

static ct_status find_token_files(const char *pattern, file_list *list) {
    CT_SCOPED char *as_prefix = ct_format("%s.bin", pattern);
    file_list found = {0};
    ct_status status =
        text_ends_with_any_case(pattern, "**") ? CT_NOT_FOUND : file_list_add(&found, as_prefix);
    if (status == CT_NOT_FOUND)
        status = file_list_add(&found, pattern);
    for (int64_t i = 0; i < found.count; i++) {
        char *url = token_file_of(&found.files[i]);
        if (url)
            CT_APPEND(list->files, list->count, (found_file){.url = url});
    }
    file_list_free(&found);
    file_list_sort(list, 0);
    if (status == CT_NOT_FOUND)
        return ct_fail(status, "found neither %s nor %s", as_prefix, pattern);
    if (status == CT_OK && list->count == 0)
        return ct_fail(CT_INVALID, "%s has no .bin files; for text, set [data] plugin = text",
                       pattern);
    return status;
}

static ct_status open_shard(const ct_options *options, file_pool *pool, const char *url,
                            shard *opened) {
    CT_SCOPED char *prefix = without(url, ".bin");
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    CT_SCOPED char *offsets = ct_format("%s.off.idx", url);
    ct_status status =
        text_ends_with_any_case(url, ".bin") ? file_exists(index, NULL) : CT_NOT_FOUND;
    if (status != CT_NOT_FOUND)
        return status == CT_OK ? shard_open_megatron(pool, prefix, opened) : status;
    status = file_exists(offsets, NULL);
    if (status != CT_NOT_FOUND)
        return status == CT_OK ? shard_open_dlio(pool, url, opened) : status;
    bool delimited = ct_option_given(options, "document_start");
    status = shard_open_llmc(pool, url, delimited ? ct_option_int(options, "document_start") : -1,
                             opened);
    if (status != CT_NOT_FOUND)
        return status;
    if (text_ends_with_any_case(url, ".bin"))
        return ct_fail(CT_INVALID, "%s is not an llm.c shard, and Megatron's %s is missing", url,
                       index);
    return ct_fail(CT_INVALID,
                   "%s is not a token file; set [data] plugin = text for text, or sft for chats",
                   url);
}

static ct_status find_shards(void *options, const char *pattern, token_stream *stream) {
    file_list list = {0};
    ct_status status = find_token_files(pattern, &list);
    for (int64_t i = 0; status == CT_OK && i < list.count; i++) {
        shard opened;
        status = open_shard(options, token_stream_pool(stream), list.files[i].url, &opened);
        if (status == CT_OK)
            token_stream_add(stream, &opened, 1);
    }
    file_list_free(&list);
    return status;
}

/* What is wrong with a pattern is reported when its files are opened. */
static ct_status survey_pattern(const char *pattern, makers *seen) {
    file_list list = {0};
    bool found = find_token_files(pattern, &list) == CT_OK;
    ct_status status = CT_OK;
    for (int64_t i = 0; found && status == CT_OK && i < list.count; i++) {
        CT_SCOPED char *prefix = without(list.files[i].url, ".bin");
        status = makers_add(seen, prefix);
    }
    file_list_free(&list);
    return status;
}

static ct_status survey(const ct_options *options, const char *key, makers *seen) {
    path_list paths;
    CT_TRY(path_list_read(options, key, &paths));
    ct_status status = CT_OK;
    for (int i = 0; status == CT_OK && i < paths.count; i++)
        status = survey_pattern(paths.entries[i].pattern, seen);
    path_list_free(&paths);
    return status;
}

/* The validation files count too, as they must have the same tokenizer. */
static ct_status find_tokenizer(const ct_options *options, const ct_data_setup *setup,
                                char **tokenizer) {
    selection chosen;
    CT_TRY(selection_read(options, setup, &chosen));
    makers seen = {0};
    ct_status status = survey(options, "path", &seen);
    if (status == CT_OK && chosen.separate)
        status = survey(options, "validation", &seen);
    if (status == CT_OK)
        status =
            makers_choose(&seen, ct_option_text(options, "tokenizer"), setup->model, tokenizer);
    makers_free(&seen);
    return status;
}

static ct_status open_tokens(const ct_options *options, const ct_data_setup *setup,
                             ct_data_info *info, void **self) {
    CT_SCOPED char *tokenizer = NULL;
    if (!setup->validation)
        CT_TRY(find_tokenizer(options, setup, &tokenizer));
    selection chosen;
    CT_TRY(selection_read(options, setup, &chosen));
    chosen.token_files = true;
    selection_warn_of_overlap(options, &chosen);
    return corpus_open(options, setup, find_shards, (void *)options, tokenizer, info, self);
}

static const ct_option options[] = {
    {"path", CT_OPTION_TEXT, NULL,
     "Prefixes, files, folders or globs, with commas between; a weight before each mixes them."},
    CORPUS_OPTIONS,
    {"tokenizer", CT_OPTION_PATH, NULL,
     "The tokenizer to save with the model (default: the one recorded beside the files, else the "
     "model's)."},
    {"document_start", CT_OPTION_INT, NULL,
     "The token that starts a document in llm.c shards (default: GPT-2's or Llama 3's).", 0,
     INT32_MAX},
    {0},
};

static const ct_data_ops ops = {
    .size = sizeof ops, .open = open_tokens, .close = corpus_close, .read = corpus_read};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "tokens", .version = PACKAGE_VERSION,
          .summary = "Token files from Megatron, llm.c or DLIO", .options = options, .ops = &ops)
