#include "core/state/weights.h"

#include "core/state/initial.h"
#include "core/state/match.h"
#include "core/state/merge.h"
#include "core/stored/locate.h"

#include <stdlib.h>
#include <string.h>

/* Ends a cycle, as when a checkpoint has been moved to where its own base was. */
enum { MOST_BASES = 16 };

static const char name_it[] = "if that has moved, name it in model.weights, or with --model";
static const char put_it_back[] =
    "if that has moved, put it back, or use in this checkpoint's place "
    "a `ctrain export` of it, with --model and --dtype fp32";

/* ---- Opening ---- */

static ct_status open_layer(const ct_layout *layout, const char *url, int64_t seed,
                            ct_weights **opened) {
    ct_weights *weights = *opened = ct_allocate(1, sizeof *weights);
    *weights = (ct_weights){.layout = layout, .seed = seed};
    if (!url)
        return CT_OK;
    weights->url = ct_is_url(url) ? ct_format("%s", url) : ct_path_resolve(".", url);
    CT_TRY(ct_checkpoint_open(url, ct_model_config(layout->model), layout->spec->format,
                              &weights->checkpoint));
    weights->growth.checkpoint = weights->checkpoint;
    if (!weights->checkpoint->adapter)
        return ct_weights_match(layout, weights->checkpoint);
    return ct_merger_open(layout->spec, weights->checkpoint, &weights->merger);
}

static ct_status open_base_layer(const ct_layout *layout, const json_t *base, const char *moved,
                                 const char *url, const char *advice, ct_weights **opened) {
    const char *named = moved ? moved : json_string_value(json_object_get(base, "weights"));
    const json_t *seed = json_object_get(base, "seed");
    if (!named && !seed)
        return ct_fail(CT_INVALID, "%s does not say which base model it is for; name that too",
                       url);
    CT_SCOPED char *found = NULL;
    ct_status status = named ? ct_checkpoint_locate_best(named, &found) : CT_OK;
    if (status == CT_OK)
        status = open_layer(layout, found, json_integer_value(seed), opened);
    if (status == CT_OK)
        return CT_OK;
    return ct_fail(status == CT_NOT_FOUND ? CT_INVALID : status,
                   "%s holds only what was trained, and its base cannot be used: %s; %s", url,
                   ct_error(), advice);
}

static ct_status check_base(const ct_weights *weights, const ct_checkpoint *checkpoint) {
    ct_weights_hash hash;
    if (weights->layout->plan.rank > 0 || !json_object_get(checkpoint->base, "checksum"))
        return CT_OK;
    CT_TRY(ct_weights_hash_share(weights->base, 0, 1, &hash));
    return ct_weights_check_record(weights->base, ct_weights_name_of(weights->base, hash),
                                   checkpoint->base, checkpoint->files.url);
}

/* Opens the base of `top`, that one's base, and so on. The user `can_name` the first of these,
 * unless `top` is itself a base. */
static ct_status open_bases(ct_weights *top, const char *moved, bool can_name) {
    int depth = 0;
    for (ct_weights *w = top; w->checkpoint && w->checkpoint->base; w = w->base) {
        const char *url = w->checkpoint->files.url;
        if (++depth > MOST_BASES)
            return ct_fail(CT_INVALID, "%s is its own base, or lies on more than %d others", url,
                           MOST_BASES);
        CT_TRY(open_base_layer(w->layout, w->checkpoint->base, w == top ? moved : NULL, url,
                               w == top && can_name ? name_it : put_it_back, &w->base));
    }
    for (const ct_weights *w = top; w->checkpoint && w->base; w = w->base)
        CT_TRY(check_base(w, w->checkpoint));
    return CT_OK;
}

ct_status ct_weights_open(const ct_layout *layout, const char *url, int64_t seed,
                          const char *moved_base, ct_weights **weights) {
    CT_TRY(open_layer(layout, url, seed, weights));
    return open_bases(*weights, moved_base, layout->spec->weights == NULL);
}

ct_status ct_weights_open_base(const ct_layout *layout, const json_t *base, const char *moved_base,
                               const char *url, ct_weights **weights) {
    *weights = NULL;
    CT_TRY(open_base_layer(layout, base, moved_base, url, name_it, weights));
    return open_bases(*weights, NULL, false);
}

void ct_weights_close(ct_weights *weights) {
    for (ct_weights *base; weights; weights = base) {
        base = weights->base;
        ct_merger_close(weights->merger);
        ct_growth_free(&weights->growth);
        ct_checkpoint_close(weights->checkpoint);
        free(weights->url);
        free(weights);
    }
}

/* ---- Reading ---- */

int64_t ct_weights_rows(const ct_weights *weights, const ct_parameter *p) {
    for (const ct_weights *w = weights; w; w = w->base) {
        if (!w->checkpoint)
            return p->rows;
        const ct_stored_tensor *tensor = ct_checkpoint_find(w->checkpoint, p->name, CT_WEIGHT);
        if (tensor)
            return tensor->pieces->piece.rows;
    }
    return 0;
}

ct_status ct_weights_check_whole(const ct_weights *weights, const ct_checkpoint *other) {
    const ct_plan *plan = &weights->layout->plan;
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!p->added && !ct_weights_rows(weights, p) &&
            !(other && ct_checkpoint_find(other, p->name, CT_WEIGHT)))
            return ct_refuse_absent(weights->checkpoint->files.url, ct_parameter_stored_name(p),
                                    CT_WEIGHT);
    }
    return CT_OK;
}

static ct_status read_unmerged(void *context, const ct_piece *piece, void *to) {
    ct_weights *weights = context;
    if (!weights->checkpoint)
        return ct_initial_read(&weights->layout->plan, weights->seed, piece, to);
    if (weights->base && !ct_checkpoint_find(weights->checkpoint, piece->name, CT_WEIGHT))
        return ct_piece_read(ct_weights_reader(weights->base), piece, to);
    return ct_growth_read(&weights->growth, piece, to);
}

static ct_status read_merged(void *context, const ct_piece *piece, void *to) {
    ct_weights *weights = context;
    return ct_merger_read(weights->merger, (ct_piece_reader){read_unmerged, weights}, piece, to);
}

ct_piece_reader ct_weights_reader(ct_weights *weights) {
    return (ct_piece_reader){weights->merger ? read_merged : read_unmerged, weights};
}

/* ---- Names ---- */

ct_status ct_weights_hash_share(ct_weights *weights, int32_t index, int32_t shares,
                                ct_weights_hash *hash) {
    const ct_plan *plan = &weights->layout->plan;
    ct_hasher hasher = {.reader = ct_weights_reader(weights), .index = index, .shares = shares};
    for (int32_t i = 0; i < plan->parameter_count && weights->checkpoint; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (!p->added)
            CT_TRY(ct_hasher_add(&hasher, p, ct_weights_rows(weights, p)));
    }
    *hash = hasher.hash;
    return CT_OK;
}

ct_weights_name ct_weights_name_of(const ct_weights *weights, ct_weights_hash hash) {
    return weights->checkpoint ? ct_weights_name_of_hash(hash)
                               : ct_weights_name_of_seed(weights->seed);
}

json_t *ct_weights_record(const ct_weights *weights, ct_weights_name name) {
    if (!weights->checkpoint)
        return json_pack("{sI ss}", "seed", (json_int_t)weights->seed, "checksum", name.text);
    return json_pack("{so ss}", "weights", ct_json_text(weights->url), "checksum", name.text);
}

ct_status ct_weights_check_record(const ct_weights *weights, ct_weights_name name,
                                  const json_t *base, const char *url) {
    const char *checksum = json_string_value(json_object_get(base, "checksum"));
    const char *was = json_string_value(json_object_get(base, "weights"));
    if (!checksum || !strcmp(checksum, name.text))
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "%s is for another base: it was trained over %s (%s), and %s is %s; name that "
                   "base, as it was then",
                   url, was ? was : "fresh weights", checksum,
                   weights->checkpoint ? weights->url : "this run's start", name.text);
}
