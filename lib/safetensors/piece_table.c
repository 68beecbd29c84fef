#include "lib/safetensors/piece_table.h"

#include "lib/common/text.h"

#include <string.h>

static json_t *range_json(ct_range range) {
    return json_pack("[II]", (json_int_t)range.first, (json_int_t)range.count);
}

static json_t *piece_json(const ct_piece *piece, const char *tensor, json_int_t offset) {
    json_t *shape = json_pack("[I]", (json_int_t)piece->rows);
    if (piece->dimensions == 2)
        json_array_append_new(shape, json_integer(piece->columns));
    return json_pack("{ss ss so so so so ss sI}", "name", piece->name, "state",
                     ct_state_name(piece->state), "shape", shape, "rows",
                     range_json(piece->box.rows), "columns", range_json(piece->box.columns),
                     "range", range_json(piece->range), "tensor", tensor, "offset", offset);
}

ct_status piece_table_write(const ct_save *save, const char *name, const safetensors_entry *entries,
                            int64_t count, json_t *more) {
    json_t *pieces = json_array();
    for (const safetensors_entry *entry = entries; entry < entries + count; entry++) {
        int64_t offset = 0;
        for (int64_t i = 0; i < entry->pieces.count; i++) {
            const ct_piece *piece = &save->pieces[entry->pieces.first + i];
            json_array_append_new(pieces, piece_json(piece, entry->name, offset));
            offset += piece->range.count;
        }
    }
    json_auto_t *table = json_pack("{si so}", "version", PIECE_TABLE_VERSION, "pieces", pieces);
    if (more)
        json_object_update(table, more);
    CT_SCOPED char *text = json_dumps(table, JSON_COMPACT);
    json_auto_t *metadata = json_pack("{ss}", "ctrain", text);
    return safetensors_write(save, name, entries, count, metadata);
}

/* Whether `value` is [first, count] within [0, limit). */
static bool parse_range(const json_t *value, int64_t limit, ct_range *range) {
    const json_t *first = json_array_get(value, 0), *count = json_array_get(value, 1);
    *range = (ct_range){json_integer_value(first), json_integer_value(count)};
    return json_array_size(value) == 2 && json_is_integer(first) && json_is_integer(count) &&
           range->first >= 0 && range->count >= 0 && range->count <= limit - range->first;
}

static bool parse_shape(const json_t *shape, ct_piece *piece) {
    size_t dimensions = json_array_size(shape);
    if (dimensions < 1 || dimensions > 2)
        return false;
    piece->dimensions = (int32_t)dimensions;
    piece->rows = json_integer_value(json_array_get(shape, 0));
    piece->columns = dimensions == 2 ? json_integer_value(json_array_get(shape, 1)) : 1;
    return piece->rows > 0 && piece->columns > 0 && piece->rows <= INT64_MAX / 8 / piece->columns;
}

static bool parse_state(const json_t *value, ct_piece *piece) {
    const char *name = json_string_value(value);
    for (piece->state = CT_WEIGHT; name && piece->state <= CT_SECOND_MOMENT; piece->state++)
        if (strcmp(name, ct_state_name(piece->state)) == 0)
            return true;
    return false;
}

/* Returns the member that is wrong, or NULL. */
static const char *parse_piece(const json_t *entry, const safetensors_file *header, ct_piece *piece,
                               int64_t *file_offset) {
    piece->name = json_string_value(json_object_get(entry, "name"));
    if (!piece->name)
        return "name";
    if (!parse_state(json_object_get(entry, "state"), piece))
        return "state";
    if (!parse_shape(json_object_get(entry, "shape"), piece))
        return "shape";
    if (!parse_range(json_object_get(entry, "rows"), piece->rows, &piece->box.rows))
        return "rows";
    if (!parse_range(json_object_get(entry, "columns"), piece->columns, &piece->box.columns))
        return "columns";
    if (!parse_range(json_object_get(entry, "range"), ct_box_count(piece->box), &piece->range))
        return "range";

    const char *key = json_string_value(json_object_get(entry, "tensor"));
    const safetensors_tensor *tensor = key ? safetensors_find(header, key) : NULL;
    if (!tensor || !tensor->real)
        return "tensor";
    const json_t *value = json_object_get(entry, "offset");
    int64_t offset = json_integer_value(value);
    if (!json_is_integer(value) || offset < 0 || offset > tensor->count - piece->range.count)
        return "offset";
    piece->dtype = tensor->dtype;
    *file_offset = tensor->offset + offset * ct_dtype_size(tensor->dtype);
    return NULL;
}

static ct_status list_pieces(const catalog_file *file, const void *context) {
    (void)context;
    const char *url = ct_reader_url(file->reader);
    const char *text = safetensors_metadata(&file->header, "ctrain");
    json_auto_t *table = text ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : NULL;
    json_int_t version = json_integer_value(json_object_get(table, "version"));
    if (version > PIECE_TABLE_VERSION)
        return ct_fail(CT_INVALID,
                       "%s has version %lld, and this reads up to %d; use a newer ctrain", url,
                       version, PIECE_TABLE_VERSION);
    const json_t *pieces = json_object_get(table, "pieces");
    if (version < 1 || !json_is_array(pieces))
        return ct_fail(CT_INVALID, "%s has no table of pieces in its metadata", url);

    for (size_t i = 0; i < json_array_size(pieces); i++) {
        ct_piece piece = {0};
        int64_t offset;
        const char *wrong = parse_piece(json_array_get(pieces, i), &file->header, &piece, &offset);
        if (wrong)
            return ct_fail(CT_INVALID, "%s: piece %zu has a wrong or missing \"%s\"", url, i,
                           wrong);
        CT_TRY(catalog_add(file, &piece, offset));
    }
    return CT_OK;
}

ct_status piece_table_open(ct_source_files *files, ct_foreign_info *info, ct_stored_sink report,
                           void *context, void **self) {
    (void)info;
    catalog *found = catalog_create(files, report, context);
    ct_status status = CT_OK;
    for (int32_t i = 0; i < ct_files_count(files) && status == CT_OK; i++)
        if (text_ends_with(ct_files_name(files, i), ".safetensors"))
            status = catalog_scan(found, ct_files_name(files, i), list_pieces, NULL);
    return catalog_finish(found, status, self);
}
