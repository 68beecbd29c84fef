/* The FSDP style. A "part" is a place on the axes that split the model, and a "shard" a place on
 * those that split the tokens. A part's boxes of one unit are joined into a vector, which is padded
 * and cut evenly over the shards, wherever the parameters begin and end. */
#include "lib/safetensors/piece_table.h"

#include <stdlib.h>

typedef struct place {
    int32_t index, count;
} place;

static place place_on(const ct_plan *plan, bool token_axes) {
    place found = {0, 1};
    for (int32_t i = 0; i < plan->axis_count; i++) {
        if (plan->axes[i]->splits_tokens != token_axes)
            continue;
        found.index += plan->axes[i]->place * found.count;
        found.count *= plan->axes[i]->ranks;
    }
    return found;
}

/* A box that several parts hold goes in the first of them, and a tied one in its first unit. */
static bool is_member(const ct_plan *plan, const ct_unit *unit, const ct_parameter *parameter) {
    if (!parameter->local || parameter->home != unit->index)
        return false;
    for (int32_t i = 0; i < plan->axis_count; i++)
        if (!plan->axes[i]->splits_tokens &&
            parameter->duplicated.axes[i].first != plan->axes[i]->place)
            return false;
    return true;
}

/* A moment's vector leaves out the parameters that lack it. */
static int64_t flat_length(const ct_save *save, const ct_unit *unit, ct_state state) {
    int64_t length = 0;
    for (int32_t i = 0; i < unit->parameter_count; i++)
        if (is_member(save->plan, unit, unit->parameters[i]) &&
            ct_save_has(save, unit->parameters[i], state))
            length += ct_box_count(unit->parameters[i]->box);
    return length;
}

static void assign_unit(const ct_save *save, const ct_unit *unit, ct_state state,
                        ct_piece_sink emit, void *context) {
    place shard = place_on(save->plan, true);
    ct_range share = ct_share(flat_length(save, unit, state), shard.count, shard.index);
    int64_t start = 0;
    for (int32_t i = 0; i < unit->parameter_count; i++) {
        const ct_parameter *parameter = unit->parameters[i];
        if (!is_member(save->plan, unit, parameter) || !ct_save_has(save, parameter, state))
            continue;
        ct_range range = ct_range_overlap(share, (ct_range){start, ct_box_count(parameter->box)});
        range.first -= start;
        start += ct_box_count(parameter->box);
        if (range.count == 0)
            continue;
        ct_piece piece = ct_save_piece(save, parameter, state, parameter->box, range);
        emit(context, &piece);
    }
}

static ct_status flat_assign(const ct_save *save, ct_piece_sink emit, void *context) {
    for (int32_t i = 0; i < save->plan->unit_count; i++)
        for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++)
            assign_unit(save, save->plan->units[i], state, emit, context);
    return CT_OK;
}

static void count_piece(void *count, const ct_piece *piece) {
    (void)piece;
    ++*(int64_t *)count;
}

/* This shard of a unit's vector, whose pieces start at `first_piece`. The caller frees the name. */
static safetensors_entry unit_entry(const ct_save *save, const ct_unit *unit, ct_state state,
                                    int64_t first_piece) {
    safetensors_entry entry = {
        .name = ct_format("%s/%s", unit->name, ct_state_name(state)),
        .dtype = state == CT_WEIGHT ? save->weight_dtype : save->moment_dtype,
        .dimensions = 1,
        .shape = {ct_divide_up(flat_length(save, unit, state), place_on(save->plan, true).count)},
        .pieces = {first_piece, 0}};
    assign_unit(save, unit, state, count_piece, &entry.pieces.count);
    return entry;
}

/* What FSDP's shard metadata holds: enough to undo the weights' cut without the table of pieces. */
static json_t *unit_json(const ct_save *save, const ct_unit *unit) {
    const ct_plan *plan = save->plan;
    json_t *parameters = json_array();
    for (int32_t i = 0; i < unit->parameter_count; i++) {
        const ct_parameter *parameter = unit->parameters[i];
        if (!is_member(plan, unit, parameter))
            continue;
        ct_range rows = parameter->box.rows, columns = parameter->box.columns;
        json_array_append_new(parameters,
                              json_pack("{ss s[II] s[II]}", "name", parameter->name, "rows",
                                        (json_int_t)rows.first, (json_int_t)rows.count, "columns",
                                        (json_int_t)columns.first, (json_int_t)columns.count));
    }
    place shard = place_on(plan, true);
    int64_t length = flat_length(save, unit, CT_WEIGHT);
    json_int_t padding =
        ct_divide_up(length, shard.count) - ct_share(length, shard.count, shard.index).count;
    return json_pack("{ss so sI}", "name", unit->name, "parameters", parameters, "padding",
                     padding);
}

static ct_status flat_write(const ct_save *save) {
    const ct_plan *plan = save->plan;
    CT_SCOPED safetensors_entry *entries = NULL;
    int64_t count = 0, next_piece = 0;
    json_t *units = json_array();
    for (int32_t i = 0; i < plan->unit_count; i++) {
        if (flat_length(save, plan->units[i], CT_WEIGHT) == 0)
            continue;
        json_array_append_new(units, unit_json(save, plan->units[i]));
        for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++) {
            if (flat_length(save, plan->units[i], state) == 0)
                continue;
            CT_APPEND(entries, count, unit_entry(save, plan->units[i], state, next_piece));
            next_piece += entries[count - 1].pieces.count;
        }
    }

    place part = place_on(plan, false), shard = place_on(plan, true);
    json_auto_t *more = json_pack("{s[ii] s[ii] so}", "part", part.index, part.count, "shard",
                                  shard.index, shard.count, "units", units);
    CT_SCOPED char *name = ct_format("part-%05d-shard-%05d.safetensors", part.index, shard.index);
    ct_status status = count ? piece_table_write(save, name, entries, count, more) : CT_OK;
    for (int64_t i = 0; i < count; i++)
        free((char *)entries[i].name);
    return status;
}

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = PIECE_TABLE_VERSION,
    .open = piece_table_open,
    .read = catalog_read,
    .close = catalog_close,
    .assign = flat_assign,
    .write = flat_write,
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "flat", .version = PACKAGE_VERSION,
          .summary = "Each layer flattened, padded and cut evenly over the data ranks, as in FSDP",
          .ops = &ops)
