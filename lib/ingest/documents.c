#include "lib/ingest/documents.h"

#include "lib/common/text.h"
#include "lib/common/utf8.h"
#include "lib/megatron/megatron.h"
#include "lib/provenance/provenance.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

enum { DOCUMENT_END = -1 }; /* among a worker's tokens */

typedef struct document_job {
    const document_settings *settings;
    const file_list *files;
    odd_files skipped, not_json;
    megatron_writer *writer;
    int64_t documents, tokens;
    _Atomic int64_t bytes, empty;
    _Atomic int64_t doubled_starts, doubled_ends; /* documents that had their own BOS or end */
    pthread_mutex_t merged_lock;
    odd_files merged;
    int64_t first_merged_row;
} document_job;

typedef struct document_worker {
    document_job *job;
    token_encoder *encoder; /* NULL for bytes */
    text_buffer repaired;
} document_worker;

bool document_format_parse(const char *name, record_format *format) {
    static const char *const names[] = {[RECORDS_AUTO] = "auto",
                                        [RECORDS_TEXT] = "text",
                                        [RECORDS_LINES] = "lines",
                                        [RECORDS_JSON] = "jsonl"};
    for (*format = RECORDS_AUTO; *format < RECORDS_NONE; ++*format)
        if (strcasecmp(name, names[*format]) == 0)
            return true;
    return false;
}

ct_status document_eos(const text_tokenizer *tokenizer, const char *given, const char *setting,
                       int32_t *eos) {
    *eos = NO_TOKEN;
    if ((given && strcasecmp(given, "none") == 0) || (!given && !tokenizer))
        return CT_OK;
    if (!given) {
        *eos = tokenizer_eos(tokenizer);
        if (*eos == NO_TOKEN)
            return ct_fail(CT_INVALID,
                           "%s has no known token to end documents with; give one, or none, as %s",
                           tokenizer_file(tokenizer), setting);
        return CT_OK;
    }
    char *end;
    long long number = strtoll(given, &end, 10);
    if (end > given && !*end)
        *eos = number >= 0 && number < (tokenizer ? tokenizer_size(tokenizer) : 256)
                   ? (int32_t)number
                   : NO_TOKEN;
    else if (tokenizer)
        *eos = tokenizer_find(tokenizer, given);
    if (*eos == NO_TOKEN)
        return ct_fail(CT_INVALID, "%s: \"%s\" is not the text or number of a token of %s", setting,
                       given, tokenizer ? tokenizer_file(tokenizer) : "the 256 bytes");
    return CT_OK;
}

static bool lies_in_tokenizer(const found_file *file) {
    const char *slash = strrchr(file->url, '/');
    CT_SCOPED char *folder = ct_format("%.*s", slash ? (int)(slash - file->url) : 0, file->url);
    if (file->named || !text_ends_with_any_case(folder, PROVENANCE_SUFFIX))
        return false;
    CT_SCOPED char *tokenizer = ct_format("%s/tokenizer.json", folder);
    return file_exists(tokenizer, NULL) == CT_OK;
}

ct_status documents_drop_tokenizers(file_list *files) {
    for (int64_t i = files->count - 1; i >= 0; i--) {
        if (!lies_in_tokenizer(&files->files[i]))
            continue;
        if (files->count == 1)
            return ct_fail(CT_NOT_FOUND, "found no text, only a tokenizer: %s",
                           files->files[0].url);
        file_list_remove(files, i);
    }
    return CT_OK;
}

void documents_warn_of_csv(const file_list *files, record_format format) {
    for (int64_t i = 0; format == RECORDS_AUTO && i < files->count; i++) {
        if (!files->files[i].named && name_is_csv(files->files[i].url)) {
            ct_warn("%s lies among other text, so it is read as plain text; to read CSV files as "
                    "tables, give them a path of their own",
                    files->files[i].url);
            return;
        }
    }
}

static void *start_worker(void *context) {
    document_worker *worker = ct_allocate(1, sizeof *worker);
    worker->job = context;
    if (worker->job->settings->tokenizer)
        worker->encoder = token_encoder_create(worker->job->settings->tokenizer);
    return worker;
}

static void end_worker(void *handle) {
    document_worker *worker = handle;
    token_encoder_destroy(worker->encoder);
    free(worker->repaired.bytes);
    free(worker);
}

/* Whether the token `at` comes twice in a row, in the text that starts at `first`. */
static bool is_doubled(const token_list *tokens, int64_t first, int64_t at) {
    return at >= first && at + 1 < tokens->count && tokens->ids[at] == tokens->ids[at + 1];
}

static ct_status encode(document_worker *worker, const record *part, token_list *output) {
    const document_settings *settings = worker->job->settings;
    int flags = part->continues ? ENCODE_CONTINUES : 0;
    if (!settings->plain)
        flags |= (part->continues ? 0 : ENCODE_PREFIX) | (part->continued ? 0 : ENCODE_SUFFIX);
    int64_t first = output->count;
    if (worker->encoder)
        CT_TRY(token_encoder_run(worker->encoder, part->text, part->length, flags, output));
    for (int64_t i = 0; !worker->encoder && i < part->length; i++)
        token_list_add(output, (uint8_t)part->text[i]);
    worker->job->bytes += part->length;
    if (worker->encoder && (flags & ENCODE_PREFIX) && is_doubled(output, first, first) &&
        tokenizer_prepends(settings->tokenizer, output->ids[first]))
        worker->job->doubled_starts++;
    if (part->continued)
        return CT_OK;
    bool has_own = worker->encoder && !settings->plain &&
                   tokenizer_appends(settings->tokenizer, settings->eos);
    if (settings->eos != NO_TOKEN && !has_own)
        token_list_add(output, settings->eos);
    if (is_doubled(output, first, output->count - 2) &&
        output->ids[output->count - 1] == settings->eos)
        worker->job->doubled_ends++;
    if (output->count > first || part->continues)
        token_list_add(output, DOCUMENT_END);
    return CT_OK;
}

static ct_status convert_object(document_worker *worker, json_t *object, token_list *output) {
    const char *field = worker->job->settings->field;
    const json_t *value = json_object_get(object, field);
    if (!value) {
        CT_SCOPED char *keys = record_keys(object);
        bool chat = json_object_get(object, "messages") || json_object_get(object, "conversations");
        return ct_fail(CT_INVALID, "no field \"%s\" among %s; %s", field, keys,
                       chat ? "train on chats with [data] plugin = sft"
                            : "choose one with the field option, or set format to text");
    }
    if (!json_is_string(value) && !json_is_null(value))
        return ct_fail(CT_INVALID, "the field \"%s\" is not a string", field);
    record document = {.text = json_string_value(value),
                       .length = (int64_t)json_string_length(value)};
    if (document.length > 0)
        return encode(worker, &document, output);
    worker->job->empty++;
    return CT_OK;
}

static ct_status convert_text(document_worker *worker, record part, token_list *output) {
    int64_t valid = worker->encoder ? utf8_valid_length(part.text, part.length) : part.length;
    if (valid < part.length && !worker->job->settings->repair)
        return ct_fail(CT_INVALID,
                       "%s:%" PRId64 ": byte 0x%02X is not UTF-8; convert the file with iconv, or "
                       "have such bytes replaced with the repair option",
                       part.file, part.line + count_lines(part.text, valid),
                       (uint8_t)part.text[valid]);
    if (valid < part.length) {
        worker->repaired.length = 0;
        utf8_append_repaired(&worker->repaired, part.text, part.length);
        part.text = worker->repaired.bytes;
        part.length = worker->repaired.length;
    }
    return encode(worker, &part, output) == CT_OK ? CT_OK : record_blame(&part);
}

/* Workers come to the rows in any order. */
static void count_merged_row(document_job *job, const record *row) {
    int64_t file = 0;
    while (strcmp(input_name(&job->files->files[file]), row->file) != 0)
        file++;
    pthread_mutex_lock(&job->merged_lock);
    if (job->merged.count++ == 0 || file < job->merged.first ||
        (file == job->merged.first && row->line < job->first_merged_row)) {
        job->merged.first = file;
        job->first_merged_row = row->line;
    }
    pthread_mutex_unlock(&job->merged_lock);
}

static ct_status convert(void *handle, const record *one, token_list *output) {
    document_worker *worker = handle;
    if (!one->json)
        return convert_text(worker, *one, output);
    json_auto_t *object = NULL;
    if (record_parse(one, worker->job->settings->repair, &object) != CT_OK ||
        convert_object(worker, object, output) != CT_OK)
        return record_blame(one);
    if (record_may_hold_rows(one, object))
        count_merged_row(worker->job, one);
    return CT_OK;
}

static ct_status write_tokens(void *context, const token_list *output) {
    document_job *job = context;
    for (int64_t start = 0, end = 0; start < output->count; start = ++end) {
        while (end < output->count && output->ids[end] != DOCUMENT_END)
            end++;
        CT_TRY(megatron_writer_append(job->writer, output->ids + start, end - start));
        job->tokens += end - start;
        if (end < output->count) {
            megatron_writer_end_document(job->writer);
            job->documents++;
        }
    }
    return CT_OK;
}

static int64_t cut(const void *context, const char *text, int64_t length) {
    const text_tokenizer *tokenizer = ((const document_job *)context)->settings->tokenizer;
    return tokenizer ? tokenizer_cut(tokenizer, text, length) : length - 1;
}

static void count_odd_file(odd_files *odd, int64_t file) {
    if (odd->count++ == 0)
        odd->first = file;
}

static void note_file(void *context, int64_t file, record_format format) {
    document_job *job = context;
    if (format == RECORDS_NONE)
        count_odd_file(&job->skipped, file);
    if (format == RECORDS_TEXT && job->settings->format == RECORDS_AUTO &&
        name_is_json(job->files->files[file].url))
        count_odd_file(&job->not_json, file);
}

ct_status documents_tokenize(const file_list *files, const document_settings *settings,
                             const char *prefix, const char *totals_url, document_totals *totals) {
    document_job job = {
        .settings = settings, .files = files, .merged_lock = PTHREAD_MUTEX_INITIALIZER};
    token_type type =
        settings->tokenizer ? token_type_for(tokenizer_size(settings->tokenizer)) : TOKEN_U8;
    CT_TRY(megatron_writer_create(prefix, type, &job.writer));
    ct_status status = record_job_run(&(record_job){.files = files,
                                                    .format = settings->format,
                                                    .label = "tokenizing",
                                                    .threads = settings->threads,
                                                    .context = &job,
                                                    .cut = cut,
                                                    .opened = note_file,
                                                    .start_worker = start_worker,
                                                    .end_worker = end_worker,
                                                    .convert = convert,
                                                    .write = write_tokens});
    if (status == CT_OK && job.tokens == 0)
        status = ct_fail(CT_INVALID, "found no text in %s%s", input_name(&files->files[0]),
                         files->count > 1 ? " or the other files" : "");
    *totals = (document_totals){.documents = job.documents,
                                .tokens = job.tokens,
                                .bytes = job.bytes,
                                .empty = job.empty,
                                .doubled_starts = job.doubled_starts,
                                .doubled_ends = job.doubled_ends,
                                .skipped = job.skipped,
                                .not_json = job.not_json,
                                .merged = job.merged,
                                .first_merged_row = job.first_merged_row};
    if (status == CT_OK)
        totals_warn_of_documents(totals, files, settings->field);
    if (status == CT_OK && totals_url)
        status = totals_write(totals_url, totals);
    return megatron_writer_finish(job.writer, status);
}
