/* Writes a safetensors file front to back: the header, which follows from the shapes alone, and
 * then each piece as the core supplies it. */
#include "lib/safetensors/safetensors.h"

#include <stdlib.h>
#include <string.h>

static const char *type_name(ct_dtype dtype) {
    const safetensors_type *type = safetensors_types;
    while (type->real && type->dtype != dtype)
        type++;
    return type->name;
}

safetensors_entry safetensors_entry_at(const ct_save *save, int32_t first, ct_state state) {
    const ct_plan *plan = save->plan;
    const ct_parameter *p = plan->parameters[first];
    const ct_stack *stack = p->stack;
    safetensors_entry entry = {.name = stack ? p->name : ct_parameter_stored_name(p),
                               .dtype =
                                   state == CT_WEIGHT ? save->weight_dtype : save->moment_dtype,
                               .dimensions = p->dimensions,
                               .shape = {p->rows, p->columns},
                               .pieces = {first, 1}};
    int64_t rows = 0, end = first;
    while (stack && stack->required && end < plan->parameter_count &&
           plan->parameters[end]->stack == stack && ct_save_has(save, plan->parameters[end], state))
        rows += plan->parameters[end++]->rows;
    if (!rows || rows != stack->count * stack->rows)
        return entry;
    entry.name = stack->names[0];
    entry.pieces.count = end - first;
    entry.dimensions = stack->fused ? 2 : 3;
    const int64_t shape[] = {stack->count, stack->rows, p->columns};
    memcpy(entry.shape, shape + stack->fused, (size_t)entry.dimensions * sizeof *shape);
    return entry;
}

int64_t safetensors_entry_count(const safetensors_entry *entry) {
    int64_t count = entry->original ? entry->original->count : 1;
    for (int32_t i = 0; i < entry->dimensions; i++)
        count *= entry->shape[i];
    return count;
}

/* No padding is allowed between tensors, so only this order keeps each aligned to its type. */
static safetensors_entry *widest_first(const safetensors_entry *entries, int64_t count) {
    safetensors_entry *ordered = ct_allocate(count + 1, sizeof *ordered), *next = ordered;
    for (int64_t width = 8; width > 0; width /= 2)
        for (int64_t i = 0; i < count; i++)
            if (ct_dtype_size(entries[i].dtype) == width)
                *next++ = entries[i];
    return ordered;
}

static char *header_text(const safetensors_entry *entries, int64_t count, json_t *metadata,
                         int64_t *data_bytes) {
    json_t *header = json_pack("{sO}", "__metadata__", metadata);
    json_int_t begin = 0;
    for (const safetensors_entry *entry = entries; entry < entries + count; entry++) {
        json_int_t end = begin + safetensors_entry_count(entry) * ct_dtype_size(entry->dtype);
        json_t *shape = entry->original ? json_deep_copy(entry->original->extents) : json_array();
        for (int32_t i = 0; i < entry->dimensions; i++)
            json_array_append_new(shape, json_integer(entry->shape[i]));
        json_object_set_new(header, entry->name,
                            json_pack("{ss so s[II]}", "dtype", type_name(entry->dtype), "shape",
                                      shape, "data_offsets", begin, end));
        begin = end;
    }
    bool complete = (int64_t)json_object_size(header) == count + 1;
    char *text = complete ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    *data_bytes = begin;
    return text;
}

static ct_status append_header(ct_writer *writer, const char *text, int64_t padded_bytes) {
    unsigned char length[8];
    for (int i = 0; i < 8; i++)
        length[i] = (unsigned char)(padded_bytes >> (8 * i));
    int64_t bytes = (int64_t)strlen(text);
    CT_TRY(ct_writer_append(writer, length, sizeof length));
    CT_TRY(ct_writer_append(writer, text, bytes));
    return ct_writer_append(writer, "       ", padded_bytes - bytes);
}

static ct_status append_copy(const safetensors_entry *entry, ct_writer *writer) {
    enum { AT_ONCE = 8 << 20 };
    const safetensors_tensor *from = entry->original;
    CT_SCOPED char *buffer = ct_allocate(ct_min(from->bytes, AT_ONCE) + 1, 1);
    for (int64_t done = 0; done < from->bytes; done += AT_ONCE) {
        int64_t bytes = ct_min(AT_ONCE, from->bytes - done);
        CT_TRY(ct_reader_read(entry->reader, from->offset + done, buffer, bytes));
        CT_TRY(ct_writer_append(writer, buffer, bytes));
    }
    return CT_OK;
}

static ct_status append_entry(const ct_save *save, const safetensors_entry *entry,
                              ct_writer *writer) {
    int64_t padding = safetensors_entry_count(entry);
    for (int64_t i = entry->pieces.first; i < entry->pieces.first + entry->pieces.count; i++) {
        CT_TRY(ct_save_append(save, i, writer));
        padding -= save->pieces[i].range.count;
    }
    if (padding == 0)
        return CT_OK;
    CT_SCOPED void *zeros = ct_allocate(padding, (size_t)ct_dtype_size(entry->dtype));
    return ct_writer_append(writer, zeros, padding * ct_dtype_size(entry->dtype));
}

ct_status safetensors_write(const ct_save *save, const char *name, const safetensors_entry *entries,
                            int64_t count, json_t *metadata) {
    CT_SCOPED safetensors_entry *ordered = widest_first(entries, count);
    int64_t data_bytes;
    CT_SCOPED char *text = header_text(ordered, count, metadata, &data_bytes);
    if (!text)
        return ct_fail(CT_FAILED, "%s: the tensors' names must be UTF-8 and distinct", name);
    int64_t header_bytes = ct_round_up((int64_t)strlen(text), 8);

    ct_writer *writer;
    CT_TRY(ct_save_create(save, name, 8 + header_bytes + data_bytes, &writer));
    ct_status status = append_header(writer, text, header_bytes);
    for (int64_t i = 0; i < count && status == CT_OK; i++)
        status = ordered[i].original ? append_copy(&ordered[i], writer)
                                     : append_entry(save, &ordered[i], writer);
    return ct_writer_finish(writer, status);
}
