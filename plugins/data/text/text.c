/* Text, as it is. */
#include "lib/dataset/corpus.h"
#include "lib/dataset/paths.h"

static ct_status find_shards(void *context, const char *pattern, token_stream *stream) {
    (void)context;
    file_list list = {0};
    ct_status status = file_list_add(&list, pattern);
    for (int64_t i = 0; status == CT_OK && i < list.count; i++) {
        shard opened;
        status = shard_open_bytes(token_stream_pool(stream), list.files[i].url, &opened);
        if (status == CT_OK)
            token_stream_add(stream, &opened);
    }
    file_list_free(&list);
    return status;
}

static ct_status open_text(const ct_options *options, const ct_data_setup *setup,
                           ct_data_info *info, void **self) {
    return corpus_open(options, setup, find_shards, NULL, NULL, info, self);
}

static const ct_option options[] = {
    {"path", CT_OPTION_TEXT, NULL,
     "Files, folders or globs, with commas between; a weight before each mixes them."},
    CORPUS_OPTIONS,
    {0},
};

static const ct_data_ops ops = {
    .size = sizeof ops, .open = open_text, .close = corpus_close, .read = corpus_read};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "text", .version = PACKAGE_VERSION,
          .summary = "Text and JSON Lines, tokenized on first use", .options = options, .ops = &ops)
