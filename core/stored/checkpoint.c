/* Opens a checkpoint through its format, checks its pieces, and assembles any other piece. */
#include "core/stored/checkpoint.h"

#include "core/base/loader.h"
#include "core/stored/locate.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

static bool within(ct_range range, int64_t limit) {
    return range.first >= 0 && range.count >= 0 && range.first <= limit &&
           range.count <= limit - range.first;
}

static ct_status add_stored(void *context, const ct_piece *piece, const char *file,
                            int64_t handle) {
    ct_checkpoint *checkpoint = context;
    CT_SCOPED char *url = ct_format("%s/%s", checkpoint->files.url, text_base_name(file));
    bool sound = (unsigned)piece->state <= CT_SECOND_MOMENT && (unsigned)piece->dtype <= CT_F64 &&
                 within((ct_range){0, piece->rows}, INT32_MAX) &&
                 within((ct_range){0, piece->columns}, 1 << 24) &&
                 within(piece->box.rows, piece->rows) &&
                 within(piece->box.columns, piece->columns) &&
                 within(piece->range, ct_box_count(piece->box));
    if (!sound)
        return ct_fail(CT_INVALID, "%s: a piece of \"%.200s\" lies outside its tensor", url,
                       piece->name);
    if (!piece->range.count)
        return CT_OK;
    ct_stored_piece stored = {.piece = *piece,
                              .file = ct_format("%s", url),
                              .handle = handle,
                              .first_row = piece->box.rows.first +
                                           piece->range.first / piece->box.columns.count};
    stored.piece.name = ct_format("%s", piece->name);
    CT_APPEND(checkpoint->stored, checkpoint->stored_count, stored);
    return CT_OK;
}

static int compare_tensors(const ct_piece *a, const ct_piece *b) {
    return a->state != b->state ? (int)a->state - (int)b->state : strcmp(a->name, b->name);
}

static int compare_places(const ct_piece *a, const ct_piece *b) {
    int order = memcmp(&a->box, &b->box, sizeof a->box);
    return order ? order : memcmp(&a->range, &b->range, sizeof a->range);
}

static int compare_stored(const void *first, const void *second) {
    const ct_stored_piece *a = first, *b = second;
    int order = compare_tensors(&a->piece, &b->piece);
    if (order)
        return order;
    if (a->first_row != b->first_row)
        return a->first_row < b->first_row ? -1 : 1;
    order = compare_places(&a->piece, &b->piece);
    return order ? order : strcmp(a->file, b->file);
}

/* Pieces that do not overlap, and add up to the tensor, cover it. */
static ct_status check_cover(ct_stored_piece *pieces, int64_t count) {
    const ct_piece *whole = &pieces[0].piece;
    int64_t covered = 0;
    for (ct_stored_piece *s = pieces; s < pieces + count; s++) {
        const ct_piece *p = &s->piece;
        if (p->rows != whole->rows || p->columns != whole->columns)
            return ct_fail(CT_INVALID, "%s and %s disagree on the shape of \"%.200s\"",
                           pieces->file, s->file, p->name);
        s->repeat = s > pieces && !compare_places(p, &s[-1].piece);
        if (s->repeat)
            continue;
        covered += p->range.count;
        int64_t last_row =
            p->box.rows.first + (p->range.first + p->range.count - 1) / p->box.columns.count;
        ct_box overlaps[CT_MOST_OVERLAPS];
        for (const ct_stored_piece *t = s + 1; t < pieces + count && t->first_row <= last_row; t++)
            if (compare_places(p, &t->piece) && ct_piece_overlaps(p, &t->piece, overlaps))
                return ct_fail(CT_INVALID, "%s and %s have pieces of \"%.200s\" that overlap",
                               s->file, t->file, p->name);
    }
    if (covered != whole->rows * whole->columns)
        return ct_fail(CT_INVALID,
                       "%s: \"%.200s\" (%s) has a gap: its pieces hold %lld of its %lld "
                       "elements",
                       pieces->file, whole->name, ct_state_name(whole->state), (long long)covered,
                       (long long)whole->rows * whole->columns);
    return CT_OK;
}

ct_status ct_checkpoint_index(ct_checkpoint *c) {
    free(c->tensors);
    c->tensors = NULL;
    c->tensor_count = 0;
    if (!c->stored_count)
        return ct_fail(CT_INVALID, "%s holds no tensors", c->files.url);
    qsort(c->stored, c->stored_count, sizeof *c->stored, compare_stored);
    for (int64_t first = 0, end = 0; first < c->stored_count; first = end) {
        while (end < c->stored_count &&
               !compare_tensors(&c->stored[first].piece, &c->stored[end].piece))
            end++;
        CT_TRY(check_cover(c->stored + first, end - first));
        CT_APPEND(c->tensors, c->tensor_count, (ct_stored_tensor){c->stored + first, end - first});
    }
    return CT_OK;
}

static bool recognises(const ct_plugin *format, const ct_source_files *files, bool as_adapter) {
    const ct_checkpoint_ops *ops = format ? format->ops : NULL;
    return ops && ops->probe && !ops->holds_adapter == !as_adapter && ops->probe(files);
}

/* Installed formats are asked in the order of their names. NULL if none knows the files. */
static const ct_plugin *find_format(const ct_source_files *files, const ct_plugin *preferred,
                                    bool as_adapter) {
    const ct_plugin *found = recognises(preferred, files, as_adapter) ? preferred : NULL;
    char **names = ct_plugin_names(CT_KIND_CHECKPOINT);
    for (char **name = names; *name && !found; name++) {
        const ct_plugin *format;
        if (ct_plugin_load(CT_KIND_CHECKPOINT, *name, &format) == CT_OK &&
            recognises(format, files, as_adapter))
            found = format;
    }
    text_list_free(names);
    return found;
}

static ct_status probe_formats(ct_checkpoint *c, const ct_plugin *preferred, bool adapter_first) {
    const ct_plugin *model = find_format(&c->files, preferred, false);
    const ct_plugin *adapter = find_format(&c->files, preferred, true);
    c->format = adapter && (adapter_first || !model) ? adapter : model;
    /* With PEFT installed, transformers would apply it. */
    if (adapter && c->format != adapter)
        ct_warn("%s also holds an adapter, which is left out; to train on from it, name the folder "
                "in [adapter] weights too",
                c->files.url);
    if (c->format)
        return CT_OK;
    const char *step = ct_files_highest_step(&c->files);
    if (step)
        return ct_fail(CT_INVALID, "%s is not a checkpoint (did you mean %s/%s?)", c->files.url,
                       c->files.url, step);
    return ct_fail(CT_INVALID,
                   "%s is not a checkpoint: it has no %s, and no installed "
                   "format knows its files",
                   c->files.url, CT_MANIFEST_NAME);
}

ct_status ct_manifest_format(const ct_manifest *manifest, const char *folder,
                             const ct_plugin *preferred, const ct_plugin **format) {
    *format = preferred;
    if ((!preferred || strcmp(preferred->name, manifest->format) != 0) &&
        ct_plugin_load(CT_KIND_CHECKPOINT, manifest->format, format) != CT_OK)
        return ct_fail(CT_INVALID, "%s/%s: %s; add its folder to CTRAIN_PLUGIN_PATH", folder,
                       CT_MANIFEST_NAME, ct_error());
    int64_t known = ((const ct_checkpoint_ops *)(*format)->ops)->version;
    if (manifest->format_version > known)
        return ct_fail(CT_INVALID,
                       "%s/%s: the %s format has version %lld there, and this plugin "
                       "reads up to %lld; use a newer one",
                       folder, CT_MANIFEST_NAME, manifest->format,
                       (long long)manifest->format_version, (long long)known);
    return CT_OK;
}

static void take_foreign_info(ct_checkpoint *c, const ct_foreign_info *info) {
    c->position = (ct_position){
        .step = info->step, .tokens = info->tokens, .samples = -1, .updates = info->step};
    c->layout = ct_axis_sizes_parse(info->layout);
    if (!info->adapter)
        return;
    c->adapter = json_pack("{ss so s{}}", "plugin", info->adapter, "config",
                           ct_json_text(info->adapter_config), "options");
    c->base = json_pack("{so*}", "weights", info->base ? ct_json_text(info->base) : NULL);
}

static ct_status open_checkpoint(ct_checkpoint *c, const char *url, const char *model_config,
                                 const ct_plugin *preferred, bool adapter_first) {
    c->location = ct_format("%s", url);
    CT_TRY(ct_files_find(url, model_config, &c->files));
    const ct_manifest *manifest = &c->files.manifest;
    if (!manifest->json && !adapter_first)
        CT_TRY(ct_files_keep_named_weights(&c->files));
    CT_TRY(manifest->json ? ct_manifest_format(manifest, c->files.url, preferred, &c->format)
                          : probe_formats(c, preferred, adapter_first));
    const ct_checkpoint_ops *ops = c->format->ops;
    if (!ops->open)
        return ct_fail(CT_INVALID, "%s is in the %s format, which ctrain writes and does not read",
                       c->files.url, c->format->name);
    ct_foreign_info info = {sizeof info};
    CT_TRY(ops->open(&c->files, &info, add_stored, c, &c->self));
    c->opened = true;
    if (manifest->json) {
        c->position = manifest->position;
        c->layout = json_incref(manifest->layout);
        c->base = json_incref(manifest->base);
        c->adapter = json_incref(manifest->adapter);
    } else {
        take_foreign_info(c, &info);
    }
    return ct_checkpoint_index(c);
}

static ct_status hand_over(ct_status status, ct_checkpoint **checkpoint) {
    if (status != CT_OK) {
        ct_checkpoint_close(*checkpoint);
        *checkpoint = NULL;
    }
    return status == CT_NOT_FOUND ? CT_INVALID : status;
}

ct_status ct_checkpoint_open(const char *url, const char *model_config, const ct_plugin *preferred,
                             ct_checkpoint **checkpoint) {
    *checkpoint = ct_allocate(1, sizeof **checkpoint);
    return hand_over(open_checkpoint(*checkpoint, url, model_config, preferred, false), checkpoint);
}

ct_status ct_checkpoint_open_adapter(const char *url, const ct_plugin *preferred,
                                     ct_checkpoint **checkpoint) {
    *checkpoint = ct_allocate(1, sizeof **checkpoint);
    ct_status status = open_checkpoint(*checkpoint, url, NULL, preferred, true);
    if (status == CT_OK && !(*checkpoint)->adapter)
        status = ct_fail(CT_INVALID, "%s holds no adapter; name it in [model] weights", url);
    return hand_over(status, checkpoint);
}

void ct_checkpoint_close(ct_checkpoint *c) {
    if (!c)
        return;
    if (c->opened && c->format)
        ((const ct_checkpoint_ops *)c->format->ops)->close(c->self);
    for (int64_t i = 0; i < c->stored_count; i++) {
        free((char *)c->stored[i].piece.name);
        free(c->stored[i].file);
    }
    ct_files_free(&c->files);
    json_decref(c->layout);
    json_decref(c->base);
    json_decref(c->adapter);
    json_decref(c->stored_names);
    free(c->location);
    free(c->stored);
    free(c->tensors);
    free(c);
}

static int compare_with_tensor(const void *key, const void *tensor) {
    return compare_tensors(key, &((const ct_stored_tensor *)tensor)->pieces->piece);
}

const ct_stored_tensor *ct_checkpoint_find(const ct_checkpoint *c, const char *name,
                                           ct_state state) {
    const char *stored_name = json_string_value(json_object_get(c->stored_names, name));
    return bsearch(&(ct_piece){stored_name ? stored_name : name, state}, c->tensors,
                   c->tensor_count, sizeof *c->tensors, compare_with_tensor);
}

void ct_checkpoint_alias(ct_checkpoint *c, const char *name, const char *stored_name) {
    if (!c->stored_names)
        c->stored_names = json_object();
    json_object_set_new(c->stored_names, name, json_string(stored_name));
}

bool ct_checkpoint_has_optimizer(const ct_checkpoint *c) {
    return c->tensors[c->tensor_count - 1].pieces->piece.state != CT_WEIGHT;
}

typedef struct reading {
    const ct_checkpoint *checkpoint;
    const ct_stored_piece *stored;
} reading;

static ct_status read_elements(void *context, ct_range elements, void *to) {
    const reading *r = context;
    const ct_checkpoint_ops *ops = r->checkpoint->format->ops;
    elements.first += r->stored->skip;
    return ops->read(r->checkpoint->self, r->stored->handle, elements, to);
}

ct_status ct_stored_piece_read(const ct_checkpoint *checkpoint, const ct_stored_piece *stored,
                               const ct_piece *piece, void *to) {
    return ct_piece_copy(piece, to, &stored->piece, read_elements, &(reading){checkpoint, stored});
}

ct_status ct_checkpoint_read(const ct_checkpoint *c, const ct_piece *piece, void *to) {
    const ct_stored_tensor *tensor = ct_checkpoint_find(c, piece->name, piece->state);
    if (!tensor)
        return ct_fail(CT_INVALID, "%s lacks \"%s\" (%s)", c->files.url, piece->name,
                       ct_state_name(piece->state));
    for (int64_t i = 0; i < tensor->count; i++)
        if (!tensor->pieces[i].repeat)
            CT_TRY(ct_stored_piece_read(c, &tensor->pieces[i], piece, to));
    return CT_OK;
}

static ct_status read_piece(void *checkpoint, const ct_piece *piece, void *to) {
    return ct_checkpoint_read(checkpoint, piece, to);
}

ct_piece_reader ct_checkpoint_reader(const ct_checkpoint *c) {
    return (ct_piece_reader){read_piece, (void *)c};
}
