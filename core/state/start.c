#include "core/state/start.h"

#include "core/state/initial.h"
#include "core/state/match.h"
#include "lib/common/text.h"

#include <string.h>

/* Modules that it trained whole must go on training, or saves would leave them out. */
static ct_status check_trains_its_tensors(const ct_plan *plan, const ct_checkpoint *adapter) {
    for (int32_t i = 0; i < plan->parameter_count; i++) {
        const ct_parameter *p = plan->parameters[i];
        if (ct_parameter_is_of_base(p) && ct_checkpoint_find(adapter, p->name, CT_WEIGHT))
            return ct_fail(CT_INVALID, "%s has trained \"%s\" whole, and this run freezes it",
                           adapter->files.url, p->name);
    }
    return CT_OK;
}

/* Another program's adapter has no checksum of its base, and a copy of that may have any name. */
static void compare_base_names(const ct_start *start) {
    const json_t *base = start->adapter->base;
    const char *theirs = json_string_value(json_object_get(base, "weights"));
    const char *ours = start->weights->url;
    if (!theirs || !ours || json_object_get(base, "checksum"))
        return;
    size_t length = strcspn(text_base_name(ours), "@");
    if (strlen(text_base_name(theirs)) != length ||
        strncasecmp(text_base_name(theirs), text_base_name(ours), length) != 0)
        ct_warn("%s says that its base is %s, and the run's is %s; it fits only a copy of those "
                "same weights",
                start->adapter->files.url, theirs, ours);
}

ct_status ct_start_open(const ct_layout *layout, const char *url, ct_start *start) {
    const ct_spec *spec = layout->spec;
    *start = (ct_start){0};
    CT_TRY(ct_weights_open(layout, url, ct_option_int(spec->run, "seed"), NULL, &start->weights));
    if (spec->adapter.weights) {
        CT_TRY(ct_checkpoint_open_adapter(spec->adapter.weights, spec->format, &start->adapter));
        start->growth.checkpoint = start->adapter;
        CT_TRY(ct_weights_match(layout, start->adapter));
        CT_TRY(check_trains_its_tensors(&layout->plan, start->adapter));
        compare_base_names(start);
    }
    return ct_weights_check_whole(start->weights, start->adapter);
}

void ct_start_close(ct_start *start) {
    ct_growth_free(&start->growth);
    ct_checkpoint_close(start->adapter);
    ct_weights_close(start->weights);
    *start = (ct_start){0};
}

static ct_status read_start(void *context, const ct_piece *piece, void *to) {
    ct_start *start = context;
    const ct_layout *layout = start->weights->layout;
    if (start->adapter && ct_checkpoint_find(start->adapter, piece->name, CT_WEIGHT))
        return ct_growth_read(&start->growth, piece, to);
    bool added = ct_plan_find(&layout->plan, piece->name)->added;
    return ct_piece_read(added ? ct_initial_reader(layout) : ct_weights_reader(start->weights),
                         piece, to);
}

ct_piece_reader ct_start_reader(ct_start *start) { return (ct_piece_reader){read_start, start}; }

ct_status ct_start_hash_share(ct_start *start, int32_t index, int32_t shares, ct_start_hash *hash) {
    const ct_plan *plan = &start->weights->layout->plan;
    ct_hasher hasher = {.reader = ct_start_reader(start), .index = index, .shares = shares};
    for (int32_t i = 0; i < plan->parameter_count && start->adapter; i++)
        if (ct_checkpoint_find(start->adapter, plan->parameters[i]->name, CT_WEIGHT))
            CT_TRY(ct_hasher_add(&hasher, plan->parameters[i], plan->parameters[i]->rows));
    hash->adapter = hasher.hash;
    return ct_weights_hash_share(start->weights, index, shares, &hash->weights);
}

ct_status ct_start_name(const ct_start *start, ct_start_hash sum, ct_weights_name *name,
                        json_t **base) {
    ct_weights_name of_weights = ct_weights_name_of(start->weights, sum.weights);
    if (start->adapter)
        CT_TRY(ct_weights_check_record(start->weights, of_weights, start->adapter->base,
                                       start->adapter->files.url));
    for (int i = 0; i < CT_COUNT(sum.weights.halves); i++)
        sum.weights.halves[i] += sum.adapter.halves[i];
    *name = ct_weights_name_of(start->weights, sum.weights);
    *base = ct_weights_record(start->weights, of_weights);
    return CT_OK;
}
