/* Text, JSON Lines and tables. They are tokenized into the cache and then read as `tokens` reads
 * them; plain files that are wanted as bytes are read where they lie. */
#include "lib/dataset/changes.h"
#include "lib/dataset/corpus.h"
#include "lib/ingest/cache.h"
#include "lib/ingest/choice.h"
#include "lib/ingest/documents.h"

#include <inttypes.h>

enum { CACHE_VERSION = 3, BYTE_VALUES = 256 };

typedef struct text_source {
    const ct_options *options;
    const ct_data_setup *setup;
    document_settings settings;
    bool shares_files;   /* it validates on a part of the training files */
    const char *pattern; /* the path's current entry */
    file_list files;     /* that it names */
    bool warned;         /* their warnings have been given */
} text_source;

static ct_status build(void *context, const char *prefix) {
    text_source *source = context;
    CT_SCOPED char *totals_url = ct_format("%s.json", prefix);
    document_totals totals;
    source->warned = true;
    CT_TRY(documents_tokenize(&source->files, &source->settings, prefix, totals_url, &totals));
    ct_note("tokenized %s of text into %s.bin", ct_figure_bytes((double)totals.bytes).text, prefix);
    return CT_OK;
}

static ct_status repeat_warnings(const text_source *source, const char *prefix) {
    CT_SCOPED char *url = ct_format("%s.json", prefix);
    document_totals totals;
    CT_TRY(totals_read(url, &source->files, &totals));
    totals_warn_of_files(&totals, &source->files);
    totals_warn_of_documents(&totals, &source->files, source->settings.field);
    return CT_OK;
}

static ct_status add_cached(text_source *source, token_stream *stream) {
    const document_settings *settings = &source->settings;
    CT_SCOPED char *choices = ct_format(
        "%" PRIx64 " %d %d %d %d %s",
        settings->tokenizer ? tokenizer_fingerprint(settings->tokenizer) : 0, settings->format,
        settings->eos, settings->plain, settings->repair, settings->field);
    /* The first release's words, so that its entry is replaced too. */
    CT_SCOPED char *key = ct_format("text 1 1.0.0 %s", choices);
    CT_SCOPED char *version = ct_format("%d %s", CACHE_VERSION, PACKAGE_VERSION);
    CT_SCOPED char *name = ct_format("text %s %s", choices, source->pattern);
    CT_SCOPED char *prefix = NULL;
    cache_request request = {.files = &source->files,
                             .settings = key,
                             .build = build,
                             .context = source,
                             .version = version,
                             .name = name};
    CT_TRY(cache_fetch(source->options, source->setup, &request, &prefix));
    shard opened;
    if ((!source->warned && repeat_warnings(source, prefix) != CT_OK) ||
        shard_open_megatron(token_stream_pool(stream), prefix, &opened) != CT_OK)
        return ct_fail_in(CT_INVALID, "remove the damaged cache %s.idx", prefix);
    token_stream_add(stream, &opened, source->files.count);
    return CT_OK;
}

/* Sets `*plain` if the file's bytes are its text, and `*skipped` if it has no text. */
static ct_status examine(const text_source *source, const found_file *file, bool *plain,
                         bool *skipped) {
    record_reader reader;
    CT_TRY(record_reader_open(file, source->settings.format, &reader));
    *skipped = reader.format == RECORDS_NONE;
    *plain = *skipped ||
             (reader.format == RECORDS_TEXT && !reader.source->inner && reader.source->start == 0);
    ct_status status = *skipped ? record_reader_refuse(&reader, file) : CT_OK;
    input_close(reader.source);
    return status;
}

/* Drops the files that are not text as it goes, so that each is reported once. */
static ct_status all_plain(text_source *source, bool *plain) {
    file_list *list = &source->files;
    *plain = true;
    for (int64_t i = 0; *plain && i < list->count;) {
        bool skipped;
        CT_TRY(examine(source, &list->files[i], plain, &skipped));
        if (skipped)
            file_list_remove(list, i);
        else
            i++;
    }
    return CT_OK;
}

static ct_status add_files(text_source *source, token_stream *stream) {
    bool plain = false;
    if (!source->settings.tokenizer && source->settings.eos == NO_TOKEN)
        CT_TRY(all_plain(source, &plain));
    if (!plain)
        return add_cached(source, stream);
    for (int64_t i = 0; i < source->files.count; i++) {
        shard opened;
        CT_TRY(shard_open_bytes(token_stream_pool(stream), source->files.files[i].url, &opened));
        token_stream_add(stream, &opened, 1);
    }
    return CT_OK;
}

static uint32_t changes_in(const text_source *source) {
    const file_list *files = &source->files;
    uint32_t changes = files->changes;
    for (int64_t i = 0; source->settings.format == RECORDS_AUTO && i < files->count; i++)
        if (files->files[i].named && name_is_csv(files->files[i].url))
            changes |= CHANGE_CSV;
    return changes & ~CHANGE_HUB_JSON;
}

static ct_status find_shards(void *context, const char *pattern, token_stream *stream) {
    text_source *source = context;
    ct_status status = file_list_add_data(&source->files, pattern, source->setup->output);
    source->pattern = pattern;
    source->warned = source->shares_files;
    if (status == CT_OK)
        status = documents_drop_tokenizers(&source->files);
    if (status == CT_OK && !source->shares_files)
        documents_warn_of_csv(&source->files, source->settings.format);
    token_stream_note_changes(stream, changes_in(source));
    if (status == CT_OK)
        status = add_files(source, stream);
    file_list_free(&source->files);
    return status;
}

/* A model's own tokenizer may end with special tokens that the model lacks, as Gemma 3 1B's does.
 */
static int64_t rows_needed(const ct_options *options, const text_tokenizer *tokenizer) {
    if (!tokenizer)
        return 0;
    return ct_option_given(options, "tokenizer") ? tokenizer_least_size(tokenizer)
                                                 : tokenizer_text_size(tokenizer);
}

static ct_status read_settings(text_source *source) {
    const ct_options *options = source->options;
    document_settings *settings = &source->settings;
    int64_t vocabulary = source->setup->vocabulary;
    CT_TRY(tokenizer_check_rows(settings->tokenizer, source->setup));
    if (rows_needed(options, settings->tokenizer) > vocabulary)
        return ct_fail(CT_INVALID,
                       "%s has %" PRId64 " tokens, and the model's vocabulary only %" PRId64
                       "; use the model's tokenizer, or raise vocab_size",
                       tokenizer_file(settings->tokenizer),
                       tokenizer_least_size(settings->tokenizer), vocabulary);
    /* INT32_MAX stands for any vocabulary. */
    bool wasteful = vocabulary > 4 * BYTE_VALUES && vocabulary < INT32_MAX;
    if (!settings->tokenizer && wasteful && !source->setup->validation)
        ct_warn("no tokenizer, so text is read as bytes, which use %d of the model's %" PRId64
                " tokens; set [data] tokenizer",
                BYTE_VALUES, vocabulary);
    document_format_parse(ct_option_text(options, "format"), &settings->format);
    settings->field = ct_option_text(options, "field");
    settings->plain = !ct_option_bool(options, "bos");
    settings->repair = ct_option_bool(options, "repair");
    return document_eos(settings->tokenizer, ct_option_text(options, "eos"), "[data] eos",
                        &settings->eos);
}

static ct_status open_text(const ct_options *options, const ct_data_setup *setup,
                           ct_data_info *info, void **self) {
    text_tokenizer *tokenizer;
    selection chosen;
    /* With no validation data, this fails before the tokenizer is loaded for nothing. */
    CT_TRY(selection_read(options, setup, &chosen));
    selection_warn_of_overlap(options, &chosen);
    CT_TRY(tokenizer_choose(options, setup, &tokenizer));
    text_source source = {options,
                          setup,
                          {.tokenizer = tokenizer},
                          .shares_files = chosen.validation && !chosen.separate};
    CT_SCOPED char *folder = NULL;
    ct_status status = read_settings(&source);
    if (status == CT_OK && tokenizer)
        status = tokenizer_publish(
            tokenizer, &(chat_habits){.own = true, .stop = source.settings.eos}, setup, &folder);
    if (status == CT_OK)
        status = corpus_open(options, setup, find_shards, &source, folder, info, self);
    tokenizer_close(tokenizer);
    return status;
}

static ct_status fit_vocabulary(const ct_options *options, const ct_data_setup *setup,
                                int64_t *needed) {
    text_tokenizer *tokenizer;
    CT_TRY(tokenizer_choose(options, setup, &tokenizer));
    if (rows_needed(options, tokenizer) > *needed)
        *needed = tokenizer_size(tokenizer);
    tokenizer_close(tokenizer);
    return CT_OK;
}

static const ct_option options[] = {
    {"path", CT_OPTION_TEXT, NULL,
     "Files, folders, globs or Hub data sets, with commas between; a weight before each mixes "
     "them."},
    CORPUS_OPTIONS,
    {"tokenizer", CT_OPTION_PATH, NULL,
     "A tokenizer.json, its folder or hf://owner/name (default: the model's, else bytes)."},
    ADDED_TOKENS_OPTIONS,
    {"format", CT_OPTION_CHOICE, "auto",
     "What a document is: a whole file (text), a line (lines) or a JSON object (jsonl).",
     .choices = DOCUMENT_FORMATS},
    {"field", CT_OPTION_TEXT, "text", "The JSON field, or the column, that holds the text."},
    {"eos", CT_OPTION_TEXT, NULL,
     "The text or number of the token after each document, or none (default: the tokenizer's)."},
    {"bos", CT_OPTION_BOOL, "true", "Keep the tokens that the tokenizer adds to each document."},
    {"repair", CT_OPTION_BOOL, "false", "Replace what is not Unicode with U+FFFD, and go on."},
    CACHE_OPTION,
    {0},
};

static const ct_data_ops ops = {.size = sizeof ops,
                                .open = open_text,
                                .close = corpus_close,
                                .read = corpus_read,
                                .vocabulary = fit_vocabulary};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "text", .version = PACKAGE_VERSION,
          .summary = "Text, JSON Lines, Parquet and CSV, tokenized on first use",
          .options = options, .ops = &ops)
