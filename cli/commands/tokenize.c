/* ctrain tokenize: text to Megatron's .bin and .idx. */
#include "cli/cli.h"
#include "lib/common/text.h"
#include "lib/ingest/documents.h"
#include "lib/ingest/saving.h"
#include "lib/provenance/provenance.h"

#include <inttypes.h>
#include <stdio.h>

static ct_status find_inputs(const cli_arguments *arguments, file_list *files) {
    for (int i = 0; i < arguments->operand_count; i++) {
        const char *operand = arguments->operands[i];
        if (input_is_stream(operand))
            CT_APPEND(files->files, files->count,
                      (found_file){.url = ct_format("%s", operand), .named = true});
        else
            CT_TRY(file_list_add_data(files, operand, NULL));
    }
    return documents_drop_tokenizers(files);
}

static ct_status read_settings(const cli_arguments *arguments, document_settings *settings) {
    const char *format = cli_value(arguments, "format"), *field = cli_value(arguments, "field");
    double threads = 0;
    CT_TRY(cli_number(arguments, "threads", CT_OPTION_INT, 1, 4096, &threads));
    settings->threads = (int)threads;
    settings->field = field ? field : "text";
    settings->plain = cli_value(arguments, "no-bos");
    settings->repair = cli_value(arguments, "repair");
    if (!document_format_parse(format ? format : "auto", &settings->format))
        return ct_fail(CT_INVALID, "--format %s is not one of " DOCUMENT_FORMATS, format);
    return document_eos(settings->tokenizer, cli_value(arguments, "eos"), "--eos", &settings->eos);
}

/* PREFIX.tokenizer is replaced only if ctrain made it. */
static ct_status check_folder(const text_tokenizer *tokenizer, const char *prefix, bool *records) {
    CT_SCOPED char *folder = ct_format("%s" PROVENANCE_SUFFIX, prefix);
    bool foreign;
    CT_TRY(provenance_is_foreign(prefix, &foreign));
    *records = !foreign;
    if (!foreign)
        return CT_OK;
    if (!tokenizer_came_from(tokenizer, folder))
        return ct_fail(CT_INVALID,
                       "%s is in the way of the tokenizer's copy, and ctrain did not make it; move "
                       "it, or choose another --output",
                       folder);
    ct_warn("%s is the tokenizer itself and stays as it is, so the token files get no record of "
            "it; to train on them, set [data] tokenizer",
            folder);
    return CT_OK;
}

static ct_status record_tokenizer(const document_settings *settings, const char *prefix) {
    const text_tokenizer *tokenizer = settings->tokenizer;
    CT_SCOPED char *folder = ct_format("%s" PROVENANCE_SUFFIX, prefix);
    provenance made = {.fingerprint = tokenizer_fingerprint(tokenizer),
                       .end = settings->eos,
                       .own_end =
                           settings->eos != NO_TOKEN && settings->eos != tokenizer_eos(tokenizer)};
    CT_TRY(provenance_void(prefix));
    CT_TRY(tokenizer_save(tokenizer, &(chat_habits){.own = true, .stop = settings->eos}, folder));
    return provenance_write(prefix, &made);
}

static ct_status tokenize(const cli_arguments *arguments, const text_tokenizer *tokenizer,
                          const file_list *files, const char *prefix) {
    document_settings settings = {.tokenizer = tokenizer};
    document_totals totals;
    CT_TRY(read_settings(arguments, &settings));
    documents_warn_of_csv(files, settings.format);
    bool records;
    CT_TRY(check_folder(tokenizer, prefix, &records));
    double start = ct_now();
    CT_TRY(documents_tokenize(files, &settings, prefix, NULL, &totals));
    double seconds = ct_now() - start;
    ct_status status = records ? record_tokenizer(&settings, prefix) : CT_OK;
    if (status != CT_OK)
        return ct_fail_in(
            status, "%s.bin and .idx are complete, but their tokenizer was not recorded", prefix);
    printf("%s.bin and .idx: %" PRId64 " tokens in %" PRId64 " document%s\n", prefix, totals.tokens,
           totals.documents, totals.documents == 1 ? "" : "s");
    ct_note("tokenized %s of text in %.1f s (%s/s)", ct_figure_bytes((double)totals.bytes).text,
            seconds, ct_figure_bytes((double)totals.bytes / seconds).text);
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    const char *url = cli_value(arguments, "tokenizer"), *output = cli_value(arguments, "output");
    if (!url)
        return ct_fail(CT_INVALID, "tokenize needs --tokenizer: a tokenizer.json, its folder, "
                                   "or hf://owner/name");
    if (!output || !*output || text_ends_with(output, "/"))
        return ct_fail(CT_INVALID, "tokenize needs --output PREFIX: data/corpus, for example, "
                                   "writes data/corpus.bin and data/corpus.idx");
    size_t length = strlen(output);
    if (text_ends_with_any_case(output, ".bin") || text_ends_with_any_case(output, ".idx"))
        length -= strlen(".bin");
    CT_SCOPED char *prefix = ct_format("%.*s", (int)length, output);
    file_list files = {0};
    text_tokenizer *tokenizer = NULL;
    ct_status status = find_inputs(arguments, &files);
    if (status == CT_OK)
        status = tokenizer_open(url, &tokenizer);
    if (status == CT_OK)
        status = tokenize(arguments, tokenizer, &files, prefix);
    tokenizer_close(tokenizer);
    file_list_free(&files);
    return status;
}

static const cli_flag flags[] = {
    {"tokenizer", "T", "a tokenizer.json, its folder, or hf://owner/name", 't'},
    {"output", "PREFIX", "write PREFIX.bin, PREFIX.idx and the folder PREFIX.tokenizer", 'o'},
    {"field", "NAME", "the JSON field, or the column, that holds the text (default: text)"},
    {"format", "FORMAT", "a document is a file (text), a line (lines) or an object (jsonl)"},
    {"eos", "TOKEN", "end documents with this token's text or number, or with none"},
    {"no-bos", NULL, "leave out the tokens that the tokenizer adds to each document"},
    {"repair", NULL, "replace what is not Unicode with U+FFFD, and go on"},
    {"threads", "N", "(default: every core)"},
    {0},
};

const cli_command cli_tokenize_command = {
    .name = "tokenize",
    .operands = "INPUT...",
    .summary = "Turn text, JSON Lines or tables into token files; - is standard input.",
    .least_operands = 1,
    .most_operands = -1,
    .flags = flags,
    .run = run,
};
