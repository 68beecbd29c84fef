#include "core/data/unrecorded.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

ct_status ct_unrecorded_skips(const ct_walk *walk, const char *config, ct_skips *skips) {
    CT_SCOPED char *text = ct_config_recorded(config, "data", "skip");
    CT_SCOPED char *setting = ct_format("skip=%s", text ? text : "");
    static const ct_option table[] = {{"skip", CT_OPTION_TEXT}, {0}};
    int64_t batch = ct_config_recorded_int(config, "train", "global_batch");
    ct_options *options;
    CT_TRY(ct_options_create(table, (const char *[]){setting, NULL}, &options));
    ct_status status = ct_skips_read(skips, options, batch > 0 ? batch : walk->spec->global_batch);
    ct_options_destroy(options);
    return status;
}

typedef struct entry {
    const char *path;
    double share;
} entry;

/* Cuts up a recorded `data.path`: entries of the form [WEIGHT ]PATH, with ", " between them, and
 * quotes around a path that has a comma or a space. Without weights, each gets an equal share. */
static entry *split_path(char *text, int *count, bool *weighted) {
    entry *entries = NULL;
    double sum = 0;
    *count = 0;
    while (*text) {
        char *path = text;
        double weight = strtod(text, &path);
        *weighted = weight > 0 && isfinite(weight) && *path == ' ';
        path = *weighted ? path + 1 : text;
        char *quote = *path == '"' || *path == '\'' ? strchr(path + 1, *path) : NULL;
        char *end = quote ? quote : path + strcspn(path, ",");
        text = end + (quote != NULL);
        text += strspn(text, ", ");
        *end = 0;
        CT_APPEND(entries, *count, (entry){path + (quote != NULL), *weighted ? weight : 1});
        sum += entries[*count - 1].share;
    }
    for (int i = 0; i < *count; i++)
        entries[i].share /= sum;
    return entries;
}

static bool has_same_weights(const ct_dataset *data, const entry *entries, int count) {
    double sum = 0;
    for (int32_t i = 0; i < data->count; i++)
        sum += data->sources[i].weight;
    bool same = count == data->count;
    for (int i = 0; same && i < count; i++)
        same = fabs(data->sources[i].weight / sum / entries[i].share - 1) < 1e-12;
    return same;
}

/* A new mix begins. A source that was there before is as far on as its share says. */
static void begin_mix(ct_walk *walk, const entry *entries, int count, int64_t cursor) {
    walk->order.anchor = cursor;
    for (int32_t i = 0; i < walk->order.count; i++) {
        ct_strand *strand = &walk->order.strands[i];
        strand->salt = i + 1;
        for (int j = 0; j < count; j++) {
            if (strcmp(entries[j].path, walk->data.sources[i].name) != 0)
                continue;
            strand->start = count == 1 ? cursor : llround(entries[j].share * (double)cursor);
            strand->salt = count == 1 ? 0 : strand->salt;
        }
    }
}

static bool has_source(const ct_dataset *data, const char *name) {
    for (int32_t i = 0; i < data->count; i++)
        if (!strcmp(data->sources[i].name, name))
            return true;
    return false;
}

void ct_unrecorded_restore(ct_walk *walk, const char *config, int64_t cursor) {
    CT_SCOPED char *path = ct_config_recorded(config, "data", "path");
    CT_SCOPED char *own_config = ct_config_text(walk->spec->config);
    CT_SCOPED char *own_path = ct_config_recorded(own_config, "data", "path");
    if (cursor > 0 && walk->data.info.unlike_release_1)
        ct_warn("release 1 wrote the checkpoint, and read this data otherwise, so the run goes on "
                "with other samples: %s",
                walk->data.info.unlike_release_1);
    if (!path || cursor == 0)
        return;
    bool changed = own_path && strcmp(path, own_path) != 0, weighted = false;
    int count;
    CT_SCOPED entry *entries = split_path(path, &count, &weighted);
    bool was_mix = weighted && count > 1;
    if (was_mix && has_same_weights(&walk->data, entries, count) && !walk->data.ops->measure)
        walk->order.kind = CT_ORDER_RELEASE_1;
    else if (was_mix || walk->order.count > 1)
        begin_mix(walk, entries, weighted || count == 1 ? count : 0, cursor);
    if (changed && !(count == 1 && has_source(&walk->data, entries[0].path)))
        ct_warn(
            "data.path has changed, and release 1 knew the data only by that and one cursor, so "
            "samples may be repeated or missed");
}
