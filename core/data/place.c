#include "core/data/place.h"

#include "core/data/record.h"
#include "core/data/unrecorded.h"
#include "core/stored/manifest.h"

#include <stdlib.h>
#include <string.h>

/* ---- Which of today's sources is which of the checkpoint's ---- */

typedef bool (*likeness)(const ct_dataset_source *now, const ct_recorded_source *old);

static bool same_name(const ct_dataset_source *now, const ct_recorded_source *old) {
    json_auto_t *name = ct_json_text(now->name);
    return !strcmp(json_string_value(name), old->name);
}

static bool same_contents(const ct_dataset_source *now, const ct_recorded_source *old) {
    return strtoull(old->fingerprint, NULL, 16) == now->fingerprint;
}

static bool same_in_both(const ct_dataset_source *now, const ct_recorded_source *old) {
    return same_contents(now, old) && same_name(now, old);
}

/* Paths without weights make one source, whose name lists them. */
static bool share_a_path(const ct_dataset_source *now, const ct_recorded_source *old) {
    CT_SCOPED char *listed = ct_format(", %s, ", old->name);
    for (const char *path = now->name; old->quota && *path;) {
        const char *end = strstr(path, ", ");
        int length = end ? (int)(end - path) : (int)strlen(path);
        CT_SCOPED char *wanted = ct_format(", %.*s, ", length, path);
        if (strstr(listed, wanted))
            return true;
        path += length + (end ? strlen(", ") : 0);
    }
    return false;
}

static void match_by(likeness alike, const ct_dataset *data, ct_recorded_place *old,
                     ct_recorded_source **matches) {
    for (int32_t i = 0; i < data->count; i++) {
        for (int j = 0; !matches[i] && j < old->source_count; j++) {
            if (old->sources[j].taken || !alike(&data->sources[i], &old->sources[j]))
                continue;
            matches[i] = &old->sources[j];
            matches[i]->taken = true;
        }
    }
}

static void match_sources(const ct_dataset *data, ct_recorded_place *old,
                          ct_recorded_source **matches) {
    match_by(same_in_both, data, old, matches);
    match_by(same_contents, data, old, matches);
    match_by(same_name, data, old, matches);
    if (data->count == 1 && old->active_count == 1)
        match_by(share_a_path, data, old, matches);
}

/* ---- Going on ---- */

static void tell_of_source(const ct_walk *walk, int32_t index, const ct_recorded_source *old,
                           bool rescaled) {
    const ct_dataset_source *now = &walk->data.sources[index];
    long long samples = walk->order.strands[index].samples;
    if (!same_contents(now, old))
        ct_warn("%s has changed since the checkpoint (it had %lld samples, and has %lld); its "
                "cursor stays where it was, so samples may be repeated or missed",
                now->name, (long long)old->samples, samples);
    else if (samples != old->samples && !rescaled)
        ct_warn("%s gave %lld samples at the checkpoint, and gives %lld; its cursor stays where it "
                "was, so samples may be repeated or missed",
                now->name, (long long)old->samples, samples);
}

/* True if some of its files were trained on, as part of another source. */
static bool tell_of_new_source(const ct_dataset_source *now, const ct_recorded_place *old) {
    for (const ct_recorded_source *s = old->sources; s < old->sources + old->source_count; s++) {
        if (s->taken || !share_a_path(now, s))
            continue;
        ct_warn("%s starts at its beginning, and will repeat samples: paths without weights have "
                "one cursor among them, and the checkpoint's was in %s",
                now->name, s->name);
        return true;
    }
    ct_note("changed since the checkpoint: %s is new, and starts at its beginning", now->name);
    return false;
}

/* A source that has left keeps its cursor, in case it comes back. */
static void rest_unmatched(ct_walk *walk, const ct_recorded_place *old, long double scale) {
    walk->resting = json_array();
    for (const ct_recorded_source *s = old->sources; s < old->sources + old->source_count; s++) {
        if (s->taken)
            continue;
        if (s->quota)
            ct_note("changed since the checkpoint: %s is no longer in the data", s->name);
        json_t *record = json_deep_copy(s->record);
        json_object_set_new(record, "quota", json_integer(0));
        json_object_set_new(record, "cursor", json_integer(ct_cursor_round_up(s->cursor * scale)));
        json_array_append_new(walk->resting, record);
    }
}

static bool is_same_mix(const ct_order *order, const ct_recorded_place *old,
                        ct_recorded_source *const *matches) {
    bool same = old->active_count == order->count && old->epoch == order->epoch;
    for (int32_t i = 0; same && i < order->count; i++)
        same = matches[i] == &old->sources[i] && matches[i]->quota == order->strands[i].quota;
    return same;
}

/* The same mix goes on as if it had never stopped. Another begins at `cursor`, with each source
 * where it had come to. */
static void restore_order(ct_walk *walk, ct_recorded_place *old, long double scale,
                          int64_t cursor) {
    ct_order *order = &walk->order;
    CT_SCOPED ct_recorded_source **matches =
        ct_allocate(order->count, sizeof(ct_recorded_source *));
    match_sources(&walk->data, old, matches);
    bool same = scale == 1 && is_same_mix(order, old, matches), any = false;
    order->anchor = same ? old->anchor : cursor;
    if (same && !walk->data.ops->measure)
        order->kind = old->kind;
    int64_t last_salt = 0;
    for (int i = 0; i < old->source_count; i++)
        last_salt = ct_max(last_salt, old->sources[i].salt);
    for (int32_t i = 0; i < order->count; i++) {
        const ct_recorded_source *match = matches[i];
        order->strands[i].salt = match ? match->salt : ++last_salt;
        if (!match) {
            any |= tell_of_new_source(&walk->data.sources[i], old);
            continue;
        }
        tell_of_source(walk, i, match, scale != 1);
        order->strands[i].start = same ? match->start : ct_cursor_round_up(match->cursor * scale);
        any = true;
    }
    rest_unmatched(walk, old, scale);
    if (!any)
        ct_warn("the checkpoint was trained on other data, so this data starts at its beginning");
    if (!same && old->kind == CT_ORDER_RELEASE_1)
        ct_warn("the mix has changed, and release 1 kept no cursor for each source, so samples may "
                "be repeated or missed");
    if (!same && order->count + old->active_count > 2 && ct_skips_next(&walk->skips, cursor))
        ct_warn("the mix has changed, so the batches that data.skip names hold other samples");
}

/* A cursor counts samples, and in a stream of tokens their length is seq_len. */
static long double cursor_scale(const ct_walk *walk, const char *config) {
    int64_t was = ct_config_recorded_int(config, "train", "seq_len");
    return was < 1 || walk->data.ops->measure ? 1 : (long double)was / walk->spec->sequence;
}

static void warn_of_new_shuffle(const ct_walk *walk, const char *config, long double scale) {
    CT_SCOPED char *seed = ct_config_recorded(config, "run", "seed");
    CT_SCOPED char *shuffle = ct_config_recorded(config, "data", "shuffle");
    const char *cause = NULL;
    if (shuffle && !ct_option_is(walk->spec->data, "shuffle", shuffle))
        cause = "data.shuffle";
    else if (walk->order.shuffle && scale != 1)
        cause = "seq_len";
    else if (walk->order.shuffle && seed &&
             (uint64_t)ct_config_recorded_int(config, "run", "seed") != walk->order.seed)
        cause = "run.seed";
    if (cause)
        ct_warn("%s has changed, so the rest of this epoch is shuffled anew, and may repeat data",
                cause);
}

ct_status ct_place_restore(ct_walk *walk, json_t *record, const char *config, int64_t *cursor) {
    ct_recorded_place old = {0};
    ct_status status = CT_OK;
    if (!record)
        status = ct_unrecorded_skips(walk, config, &old.skips);
    else if (!ct_record_read(record, *cursor, &old))
        status =
            ct_fail(CT_INVALID, "the checkpoint's record of its place in the data is malformed");
    if (status == CT_OK) {
        long double scale = cursor_scale(walk, config);
        ct_skips_resume(&walk->skips, &old.skips, scale, *cursor);
        *cursor = ct_cursor_round_up(*cursor * scale);
        if (record)
            restore_order(walk, &old, scale, *cursor);
        else
            ct_unrecorded_restore(walk, config, *cursor);
        if (*cursor > 0)
            warn_of_new_shuffle(walk, config, scale);
    }
    ct_record_free(&old);
    return status;
}
