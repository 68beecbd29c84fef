#include "lib/ingest/records.h"

#include "lib/common/text.h"
#include "lib/ingest/tables.h"

#include <inttypes.h>

enum { TEXT_PART = 1 << 18, LONGEST_RECORD = 1 << 30, SNIFFED = 4096 };

#define CONVERT_UTF16 "convert UTF-16 with iconv -f UTF-16LE -t UTF-8 (or -f UTF-16BE)"

int64_t count_lines(const char *text, int64_t length) {
    int64_t lines = 0;
    for (const char *end = text + length; (text = memchr(text, '\n', end - text)); text++)
        lines++;
    return lines;
}

static void consume(record_reader *reader, int64_t bytes) {
    reader->line += count_lines(input_bytes(reader->source), bytes);
    reader->source->start += bytes;
}

/* Makes more than `bytes` available, unless the file ends first. */
static ct_status look_past(record_reader *reader, int64_t bytes) {
    if (bytes >= LONGEST_RECORD)
        return ct_fail(CT_INVALID, "%s:%" PRId64 ": over 1 GiB with no break; split it up",
                       reader->source->name, reader->line);
    return input_need(reader->source, bytes + 1);
}

/* The byte at `offset`, or EOF. */
static inline ct_status peek(record_reader *reader, int64_t offset, int *byte) {
    if (offset >= input_available(reader->source))
        CT_TRY(look_past(reader, offset));
    bool there = offset < input_available(reader->source);
    *byte = there ? (uint8_t)input_bytes(reader->source)[offset] : EOF;
    return CT_OK;
}

/* Moves `*offset` to the next byte that is not white space. */
static ct_status peek_past_spaces(record_reader *reader, int64_t *offset, int *byte) {
    for (;; ++*offset) {
        CT_TRY(peek(reader, *offset, byte));
        if (*byte != ' ' && *byte != '\t' && *byte != '\r' && *byte != '\n')
            return CT_OK;
    }
}

static ct_status skip_spaces(record_reader *reader, int *byte) {
    int64_t offset = 0;
    CT_TRY(peek_past_spaces(reader, &offset, byte));
    consume(reader, offset);
    return CT_OK;
}

/* Moves `*offset` to the next newline, or the file's end. */
static ct_status find_line_end(record_reader *reader, int64_t *offset) {
    for (;;) {
        const char *bytes = input_bytes(reader->source);
        int64_t available = input_available(reader->source);
        const char *end = memchr(bytes + *offset, '\n', available - *offset);
        *offset = end ? end - bytes : available;
        if (end || reader->source->ended)
            return CT_OK;
        CT_TRY(look_past(reader, available));
    }
}

/* Moves `*offset` from an array's element to the comma or bracket after it, or the file's end. */
static ct_status find_element_end(record_reader *reader, int64_t *offset) {
    bool quoted = false, escaped = false;
    for (int64_t depth = 0;; ++*offset) {
        int byte;
        CT_TRY(peek(reader, *offset, &byte));
        if (byte == EOF || (!quoted && depth <= 0 && (byte == ',' || byte == ']')))
            return CT_OK;
        if (byte == '"' && !escaped)
            quoted = !quoted;
        escaped = quoted && !escaped && byte == '\\';
        if (!quoted)
            depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
}

static void take(record_reader *reader, int64_t length, record *one) {
    *one = (record){.file = reader->source->name,
                    .line = reader->line,
                    .text = input_bytes(reader->source),
                    .length = length,
                    .json = reader->format == RECORDS_JSON,
                    .is_row = reader->table,
                    .has_tabs = reader->separator == '\t'};
    consume(reader, length);
    reader->started = true;
}

static ct_status next_line(record_reader *reader, record *one) {
    int64_t end = 0;
    int byte;
    CT_TRY(peek_past_spaces(reader, &end, &byte));
    if (byte == EOF)
        return CT_OK;
    const char *bytes = input_bytes(reader->source), *blank = memrchr(bytes, '\n', end);
    consume(reader, blank ? blank + 1 - bytes : 0);
    end = 0;
    CT_TRY(find_line_end(reader, &end));
    take(reader, end - (input_bytes(reader->source)[end - 1] == '\r'), one);
    return CT_OK;
}

static ct_status next_element(record_reader *reader, record *one) {
    int byte;
    CT_TRY(skip_spaces(reader, &byte));
    if (byte == (reader->started ? ',' : '[')) {
        consume(reader, 1);
        CT_TRY(skip_spaces(reader, &byte));
    }
    if (byte == EOF)
        return ct_fail(CT_INVALID, "%s:%" PRId64 ": the JSON array has no closing ]",
                       reader->source->name, reader->line);
    if (byte == ']') {
        consume(reader, 1);
        CT_TRY(skip_spaces(reader, &byte));
        if (byte == EOF)
            return CT_OK;
        return ct_fail(CT_INVALID,
                       "%s:%" PRId64 ": text follows the JSON array; write one array of objects, "
                       "or one object on each line",
                       reader->source->name, reader->line);
    }
    int64_t end = 0;
    CT_TRY(find_element_end(reader, &end));
    take(reader, end, one);
    return CT_OK;
}

static ct_status next_part(record_reader *reader, record *one) {
    int64_t length = 0;
    for (int64_t window = TEXT_PART; length == 0 && !reader->finished; window *= 2) {
        CT_TRY(look_past(reader, window));
        reader->finished = input_available(reader->source) <= window;
        length = reader->finished
                     ? input_available(reader->source)
                     : reader->cut(reader->context, input_bytes(reader->source), window);
    }
    if (length == 0)
        return CT_OK;
    bool continues = reader->started;
    take(reader, length, one);
    one->continues = continues;
    one->continued = !reader->finished;
    return CT_OK;
}

ct_status record_reader_next(record_reader *reader, record *one) {
    *one = (record){0};
    if (reader->format == RECORDS_TEXT)
        return next_part(reader, one);
    return reader->array ? next_element(reader, one) : next_line(reader, one);
}

/* Whether the first record is a JSON object, or was meant to be one. */
static ct_status starts_with_object(record_reader *reader, bool *found) {
    int64_t start = 0;
    int byte;
    CT_TRY(peek_past_spaces(reader, &start, &byte));
    bool array = byte == '[';
    start += array;
    CT_TRY(peek_past_spaces(reader, &start, &byte));
    *found = false;
    if (byte != '{')
        return CT_OK;
    int64_t end = start;
    CT_TRY(array ? find_element_end(reader, &end) : find_line_end(reader, &end));
    record first = {.text = input_bytes(reader->source) + start, .length = end - start};
    json_t *object = NULL;
    *found =
        (first.length > 1 && first.text[1] == '"') || record_parse(&first, true, &object) == CT_OK;
    json_decref(object);
    return CT_OK;
}

static bool is_binary(const input *source) {
    return memchr(input_bytes(source), 0, ct_min(SNIFFED, input_available(source))) != NULL;
}

static ct_status detect_format(record_reader *reader, const found_file *file) {
    if (is_binary(reader->source)) {
        reader->format = RECORDS_NONE;
    } else if (reader->format == RECORDS_AUTO) {
        bool json = has_extension(file->url, ".jsonl") || has_extension(file->url, ".ndjson") ||
                    (file->named && has_extension(file->url, ".json"));
        if (!json && !has_extension(file->url, ".txt"))
            CT_TRY(starts_with_object(reader, &json));
        if (!json && has_extension(file->url, ".json"))
            ct_warn("%s is not JSON Lines, and is read as plain text", file->url);
        reader->format = json ? RECORDS_JSON : RECORDS_TEXT;
    }
    if (reader->format == RECORDS_JSON) {
        int byte;
        CT_TRY(skip_spaces(reader, &byte));
        reader->array = byte == '[';
    }
    return CT_OK;
}

/* A file that is said to be plain text may hold zero bytes, so UTF-16 would pass. In UTF-16, spaces
 * and newlines have a zero byte beside them; unlike a binary file, it has no unit of two zeros. */
static ct_status refuse_unmarked_utf16(input *source) {
    CT_TRY(input_need(source, SNIFFED));
    const char *bytes = input_bytes(source);
    int64_t length = ct_min(SNIFFED, input_available(source)) / 2 * 2, spaces = 0, beside_zero = 0;
    for (int64_t i = 0; i < length; i++) {
        char partner = bytes[i ^ 1]; /* the unit's other byte */
        if (bytes[i] == 0 && partner == 0)
            return CT_OK;
        if (bytes[i] != ' ' && bytes[i] != '\n')
            continue;
        spaces++;
        if (partner == 0)
            beside_zero++;
    }
    if (2 * beside_zero > spaces)
        return ct_fail(CT_INVALID, "%s looks like UTF-16 with no byte order mark; " CONVERT_UTF16,
                       source->name);
    return CT_OK;
}

static ct_status choose_reading(record_reader *reader, const found_file *file) {
    bool parquet = name_is_parquet(file->url) || input_starts_as_parquet(reader->source);
    if (!parquet && reader->format == RECORDS_TEXT && file->named)
        return refuse_unmarked_utf16(reader->source);
    bool csv = file->named && name_is_csv(file->url) && reader->format != RECORDS_LINES;
    CT_TRY(input_need(reader->source, SNIFFED));
    if (!parquet && (!csv || is_binary(reader->source)))
        return detect_format(reader, file);
    reader->format = RECORDS_JSON;
    reader->table = true;
    return parquet ? input_add_parquet(&reader->source)
                   : input_add_csv(&reader->source, &reader->separator);
}

ct_status record_reader_open(const found_file *file, record_format format, record_reader *reader) {
    *reader = (record_reader){.format = format, .line = 1};
    CT_TRY(input_open(file, &reader->source));
    ct_status status = choose_reading(reader, file);
    if (status != CT_OK) {
        input_close(reader->source);
        reader->source = NULL;
    }
    return status;
}

ct_status record_reader_refuse(const record_reader *reader, const found_file *file) {
    const char *name = reader->source->name;
    if (text_ends_with_any_case(name, ".arrow"))
        return ct_fail(CT_INVALID,
                       "%s is an Arrow table; write it as Parquet or JSON Lines, with "
                       "the datasets library's to_parquet for example",
                       name);
    if (file->named)
        return ct_fail(CT_INVALID,
                       "%s is not text, or is UTF-16 with no byte order mark; unpack an archive "
                       "first (gzip and zstd are read as they are), give token files to the tokens "
                       "plugin, and " CONVERT_UTF16,
                       name);
    ct_warn("skipped %s, which is not text, or is UTF-16 with no byte order mark; " CONVERT_UTF16,
            name);
    return CT_OK;
}
