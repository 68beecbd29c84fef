/* The default format. Each rank writes the pieces that it answers for, so no data moves. */
#include "lib/safetensors/piece_table.h"

#include <stdlib.h>

/* A piece's group is the unit whose file it goes in, or one of these. */
enum { GROUP_EVERYTHING = -2, GROUP_OPTIMIZER = -1 };

static int32_t group_of(const ct_save *save, const ct_piece *piece) {
    if (ct_option_is(save->options, "files", "rank"))
        return GROUP_EVERYTHING;
    if (piece->state != CT_WEIGHT)
        return GROUP_OPTIMIZER;
    return ct_plan_find(save->plan, piece->name)->home;
}

static char *file_name(int32_t rank, int32_t group) {
    if (group == GROUP_EVERYTHING)
        return ct_format("rank-%05d.safetensors", rank);
    if (group == GROUP_OPTIMIZER)
        return ct_format("optimizer-rank-%05d.safetensors", rank);
    return ct_format("layer-%03d-rank-%05d.safetensors", group, rank);
}

/* A whole box keeps its shape, and part of one is a vector. The caller frees the name. */
static safetensors_entry piece_entry(const ct_piece *piece, int64_t index) {
    bool matrix = piece->dimensions == 2 && piece->range.count == ct_box_count(piece->box);
    return (safetensors_entry){
        .name = ct_format("%s/%s", piece->name, ct_state_name(piece->state)),
        .dtype = piece->dtype,
        .dimensions = matrix ? 2 : 1,
        .shape = {matrix ? piece->box.rows.count : piece->range.count, piece->box.columns.count},
        .pieces = {index, 1}};
}

static ct_status write_group(const ct_save *save, const int32_t *groups, int32_t group) {
    CT_SCOPED safetensors_entry *entries = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < save->piece_count; i++)
        if (groups[i] == group)
            CT_APPEND(entries, count, piece_entry(&save->pieces[i], i));
    if (count == 0)
        return CT_OK;
    CT_SCOPED char *name = file_name(save->plan->rank, group);
    ct_status status = piece_table_write(save, name, entries, count, NULL);
    for (int64_t i = 0; i < count; i++)
        free((char *)entries[i].name);
    return status;
}

static ct_status sharded_write(const ct_save *save) {
    CT_SCOPED int32_t *groups = ct_allocate(save->piece_count + 1, sizeof *groups);
    for (int64_t i = 0; i < save->piece_count; i++)
        groups[i] = group_of(save, &save->pieces[i]);
    for (int32_t group = GROUP_EVERYTHING; group < save->plan->unit_count; group++)
        CT_TRY(write_group(save, groups, group));
    return CT_OK;
}

static const ct_option options[] = {
    {"files", CT_OPTION_CHOICE, "rank",
     "Whether a rank writes one file, or one for each layer and another for the optimizer.",
     .choices = "rank|layer"},
    {NULL},
};

static const ct_checkpoint_ops ops = {
    .size = sizeof ops,
    .version = PIECE_TABLE_VERSION,
    .open = piece_table_open,
    .read = catalog_read,
    .close = catalog_close,
    .write = sharded_write,
};

CT_PLUGIN(.kind = CT_KIND_CHECKPOINT, .name = "sharded", .version = PACKAGE_VERSION,
          .summary = "Each rank writes its own pieces as safetensors; the fastest to save",
          .options = options, .ops = &ops)
