/* The FSDP style. A "part" is a place on the axes that split the model, and a "shard" a place on
 * those that split the tokens. A part's boxes of one unit are joined into a vector, which is padded
 * and cut evenly over the shards, wherever the parameters begin and end.
 *
 * Where an axis splits a unit's experts, they make a second vector, for which it counts as an axis
 * that splits the model. */
#include "lib/safetensors/piece_table.h"

#include <stdlib.h>

typedef struct place {
    int32_t index, count;
} place;

typedef struct vector {
    const ct_unit *unit;
    bool of_experts;
} vector;

/* Each unit has two, of which the second is often empty. */
static vector vector_at(const ct_plan *plan, int32_t index) {
    return (vector){plan->units[index / 2], index % 2};
}

static bool makes_shards(const ct_axis *axis, bool of_experts) {
    return axis->splits_tokens && !(of_experts && axis->splits_experts);
}

static place place_on(const ct_plan *plan, bool shard_axes, bool of_experts) {
    place found = {0, 1};
    for (int32_t i = 0; i < plan->axis_count; i++) {
        if (makes_shards(plan->axes[i], of_experts) != shard_axes)
            continue;
        found.index += plan->axes[i]->place * found.count;
        found.count *= plan->axes[i]->ranks;
    }
    return found;
}

/* A box that several parts hold goes in the first of them, and a tied one in its first unit. */
static bool is_member(const ct_plan *plan, vector v, const ct_parameter *parameter) {
    if (!parameter->local || parameter->home != v.unit->index)
        return false;
    bool is_split_expert = false;
    for (int32_t i = 0; i < plan->axis_count; i++) {
        const ct_axis *axis = plan->axes[i];
        if (!axis->splits_tokens && parameter->duplicated.axes[i].first != axis->place)
            return false;
        is_split_expert |= axis->splits_experts && parameter->expert;
    }
    return is_split_expert == v.of_experts;
}

/* A moment's vector leaves out the parameters that lack it. */
static int64_t flat_length(const ct_save *save, vector v, ct_state state) {
    int64_t length = 0;
    for (int32_t i = 0; i < v.unit->parameter_count; i++)
        if (is_member(save->plan, v, v.unit->parameters[i]) &&
            ct_save_has(save, v.unit->parameters[i], state))
            length += ct_box_count(v.unit->parameters[i]->box);
    return length;
}

static void assign_vector(const ct_save *save, vector v, ct_state state, ct_piece_sink emit,
                          void *context) {
    place shard = place_on(save->plan, true, v.of_experts);
    ct_range share = ct_share(flat_length(save, v, state), shard.count, shard.index);
    int64_t start = 0;
    for (int32_t i = 0; i < v.unit->parameter_count; i++) {
        const ct_parameter *parameter = v.unit->parameters[i];
        if (!is_member(save->plan, v, parameter) || !ct_save_has(save, parameter, state))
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
    for (int32_t i = 0; i < 2 * save->plan->unit_count; i++)
        for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++)
            assign_vector(save, vector_at(save->plan, i), state, emit, context);
    return CT_OK;
}

static char *name_of(vector v) {
    return ct_format("%s%s", v.unit->name, v.of_experts ? " experts" : "");
}

static void count_piece(void *count, const ct_piece *piece) {
    (void)piece;
    ++*(int64_t *)count;
}

/* This shard of a vector, whose pieces start at `first_piece`. The caller frees the name. */
static safetensors_entry vector_entry(const ct_save *save, vector v, ct_state state,
                                      int64_t first_piece) {
    CT_SCOPED char *name = name_of(v);
    int32_t shards = place_on(save->plan, true, v.of_experts).count;
    safetensors_entry entry = {.name = ct_format("%s/%s", name, ct_state_name(state)),
                               .dtype =
                                   state == CT_WEIGHT ? save->weight_dtype : save->moment_dtype,
                               .dimensions = 1,
                               .shape = {ct_divide_up(flat_length(save, v, state), shards)},
                               .pieces = {first_piece, 0}};
    assign_vector(save, v, state, count_piece, &entry.pieces.count);
    return entry;
}

/* What FSDP's shard metadata holds: enough to undo the weights' cut without the table of pieces. */
static json_t *vector_json(const ct_save *save, vector v) {
    const ct_plan *plan = save->plan;
    json_t *parameters = json_array();
    for (int32_t i = 0; i < v.unit->parameter_count; i++) {
        const ct_parameter *parameter = v.unit->parameters[i];
        if (!is_member(plan, v, parameter))
            continue;
        ct_range rows = parameter->box.rows, columns = parameter->box.columns;
        json_array_append_new(parameters,
                              json_pack("{ss s[II] s[II]}", "name", parameter->name, "rows",
                                        (json_int_t)rows.first, (json_int_t)rows.count, "columns",
                                        (json_int_t)columns.first, (json_int_t)columns.count));
    }
    CT_SCOPED char *name = name_of(v);
    place shard = place_on(plan, true, v.of_experts);
    int64_t length = flat_length(save, v, CT_WEIGHT);
    json_int_t padding =
        ct_divide_up(length, shard.count) - ct_share(length, shard.count, shard.index).count;
    return json_pack("{ss so sI}", "name", name, "parameters", parameters, "padding", padding);
}

static ct_status flat_write(const ct_save *save) {
    const ct_plan *plan = save->plan;
    CT_SCOPED safetensors_entry *entries = NULL;
    int64_t count = 0, next_piece = 0;
    json_t *units = json_array();
    for (int32_t i = 0; i < 2 * plan->unit_count; i++) {
        vector v = vector_at(plan, i);
        if (flat_length(save, v, CT_WEIGHT) == 0)
            continue;
        json_array_append_new(units, vector_json(save, v));
        for (ct_state state = CT_WEIGHT; (int32_t)state < save->states; state++) {
            if (flat_length(save, v, state) == 0)
                continue;
            CT_APPEND(entries, count, vector_entry(save, v, state, next_piece));
            next_piece += entries[count - 1].pieces.count;
        }
    }

    place part = place_on(plan, false, false), shard = place_on(plan, true, false);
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
