#include "core/data/record.h"

#include "core/stored/manifest.h"

#include <stdlib.h>
#include <string.h>

static const char *const order_names[] = {
    [CT_ORDER_MIXED] = "mixed", [CT_ORDER_RELEASE_1] = "release 1"};

/* ---- Recording ---- */

static json_t *fingerprint_of(const ct_dataset_source *source) {
    return json_sprintf("%016llx", (unsigned long long)source->fingerprint);
}

static json_t *record_sources(const ct_walk *walk, int64_t cursor) {
    CT_SCOPED int64_t *cursors = ct_order_cursors(&walk->order, cursor);
    json_t *sources = json_array();
    for (int32_t i = 0; i < walk->order.count; i++) {
        const ct_dataset_source *source = &walk->data.sources[i];
        const ct_strand *strand = &walk->order.strands[i];
        json_array_append_new(
            sources,
            json_pack("{so so sI sI sI sI sI}", "name", ct_json_text(source->name), "fingerprint",
                      fingerprint_of(source), "samples", (json_int_t)strand->samples, "quota",
                      (json_int_t)strand->quota, "start", (json_int_t)strand->start, "cursor",
                      (json_int_t)cursors[i], "salt", (json_int_t)strand->salt));
    }
    json_auto_t *resting = json_deep_copy(walk->resting);
    json_array_extend(sources, resting);
    return sources;
}

json_t *ct_record_write(const ct_walk *walk, int64_t cursor) {
    const ct_order *order = &walk->order;
    ct_numbering batches = walk->skips.numbering;
    json_t *skips = json_array();
    for (int i = 0; i < walk->skips.named_count; i++) {
        ct_skip skip = walk->skips.named[i];
        json_array_append_new(
            skips, json_pack("{s[II] s[II]}", "batches", (json_int_t)skip.batches.first,
                             (json_int_t)skip.batches.count, "cursors",
                             (json_int_t)skip.cursors.first, (json_int_t)skip.cursors.count));
    }
    return json_pack("{ss sI sI so s{sI sI sI} so}", "order", order_names[order->kind], "anchor",
                     (json_int_t)order->anchor, "epoch", (json_int_t)order->epoch, "sources",
                     record_sources(walk, cursor), "batches", "number", (json_int_t)batches.number,
                     "cursor", (json_int_t)batches.cursor, "size", (json_int_t)batches.size,
                     "skips", skips);
}

/* ---- Reading a record ---- */

/* Two of them can be added. */
static bool is_count(json_int_t value) { return value >= 0 && value < CT_NO_END; }

static bool is_range(json_int_t first, json_int_t count) {
    return first >= 0 && count >= 0 && count <= CT_NO_END - first;
}

static bool read_source(json_t *record, ct_recorded_place *old) {
    ct_recorded_source s = {record};
    if (json_unpack(record, "{ss ss sI sI sI sI sI}", "name", &s.name, "fingerprint",
                    &s.fingerprint, "samples", &s.samples, "quota", &s.quota, "start", &s.start,
                    "cursor", &s.cursor, "salt", &s.salt))
        return false;
    CT_APPEND(old->sources, old->source_count, s);
    old->active_count += s.quota > 0;
    return is_count(s.start) && is_count(s.cursor) && is_count(s.salt);
}

static bool read_skip(json_t *record, ct_recorded_place *old) {
    json_int_t n[4];
    if (json_unpack(record, "{s[II] s[II]}", "batches", &n[0], &n[1], "cursors", &n[2], &n[3]))
        return false;
    CT_APPEND(old->skips.named, old->skips.named_count, (ct_skip){{n[0], n[1]}, {n[2], n[3]}});
    return is_range(n[0], n[1]) && n[1] > 0 && is_range(n[2], n[3]);
}

bool ct_record_read(json_t *record, int64_t cursor, ct_recorded_place *old) {
    const char *order;
    json_t *sources, *skips;
    json_int_t number, first, size;
    if (json_unpack(record, "{ss sI sI so s{sI sI sI} so}", "order", &order, "anchor", &old->anchor,
                    "epoch", &old->epoch, "sources", &sources, "batches", "number", &number,
                    "cursor", &first, "size", &size, "skips", &skips))
        return false;
    old->kind =
        !strcmp(order, order_names[CT_ORDER_RELEASE_1]) ? CT_ORDER_RELEASE_1 : CT_ORDER_MIXED;
    old->skips.numbering = (ct_numbering){number, first, size};
    bool sound = !strcmp(order, order_names[old->kind]) && old->anchor >= 0 &&
                 old->anchor <= cursor && is_count(number) && is_count(first) && size > 0 &&
                 json_array_size(sources) > 0;
    for (size_t i = 0; sound && i < json_array_size(sources); i++)
        sound = read_source(json_array_get(sources, i), old);
    for (size_t i = 0; sound && i < json_array_size(skips); i++)
        sound = read_skip(json_array_get(skips, i), old);
    return sound;
}

void ct_record_free(ct_recorded_place *place) {
    ct_skips_free(&place->skips);
    free(place->sources);
}
