/* Any bytes as a data file, packed or not. The first byte chooses its name and how it is read. */
#include "lib/ingest/records.h"
#include "lib/ingest/duckdb.h"
#include "lib/ingest/tables.h"
#include "tests/fuzz/rig.h"

enum { MOST_RECORDS = 1000 };

/* In place of DuckDB, a CSV file's bytes are also what is made of them. */
input *input_duckdb(input *inner, const duckdb_query *query) { return inner; }
bool input_starts_as_parquet(const input *self) { return false; }
ct_status input_add_parquet(input **self) { abort(); }

static int64_t cut_anywhere(const void *context, const char *text, int64_t length) {
    return length - 1;
}

static void parse(const record *one, bool repair) {
    json_auto_t *object = NULL;
    if (record_parse(one, repair, &object) != CT_OK)
        return;
    free(record_keys(object));
    record_may_hold_rows(one, object);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char *const names[] = {"records.jsonl", "records.csv", "records.txt", "records.data"};
    if (size < 1)
        return 0;
    found_file file = {names[data[0] % 4], (int64_t)size - 1, .named = true};
    fuzz_write(file.url, data + 1, size - 1);
    record_reader reader;
    if (record_reader_open(&file, data[0] / 4 % RECORDS_NONE, &reader) != CT_OK)
        return 0;
    reader.cut = cut_anywhere;
    record one;
    for (int i = 0; i < MOST_RECORDS && reader.format != RECORDS_NONE; i++) {
        if (record_reader_next(&reader, &one) != CT_OK || !one.text)
            break;
        if (one.json)
            parse(&one, i % 2 == 0);
    }
    input_close(reader.source);
    return 0;
}
