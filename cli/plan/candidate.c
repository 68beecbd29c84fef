#include "cli/plan/candidate.h"

#include "cli/plan/estimate.h"

#include <stdio.h>
#include <string.h>

bool candidate_same_mesh(const candidate *a, const candidate *b) {
    return a->tp == b->tp && a->cp == b->cp && a->dp == b->dp && a->pp == b->pp;
}

bool candidate_same(const candidate *a, const candidate *b) {
    return candidate_same_mesh(a, b) && a->zero == b->zero && a->shard_size == b->shard_size &&
           !strcmp(a->schedule, b->schedule) && a->chunks == b->chunks &&
           a->micro_batch == b->micro_batch && a->recompute == b->recompute;
}

/* ---- The layout, as sections and entries ---- */

static void set_own_keys(ct_config *layout, const candidate *c) {
    ct_config_set(layout, "train.micro_batch=%d", c->micro_batch);
    ct_config_set(layout, "train.recompute=%s", ct_recompute_name(c->recompute));
    if (c->tp > 1)
        ct_config_set(layout, "parallel.tp.size=%d", c->tp);
    if (c->cp > 1)
        ct_config_set(layout, "parallel.cp.size=%d", c->cp);
    if (c->dp > 1 || c->zero) {
        ct_config_set(layout, "parallel.dp.size=%d", c->dp);
        ct_config_set(layout, "parallel.dp.zero=%d", c->zero);
    }
    if (c->shard_size)
        ct_config_set(layout, "parallel.dp.shard_size=%d", c->shard_size);
    if (c->pp > 1) {
        ct_config_set(layout, "parallel.pp.size=%d", c->pp);
        ct_config_set(layout, "parallel.pp.schedule=%s", c->schedule);
    }
    if (c->chunks > 1)
        ct_config_set(layout, "parallel.pp.chunks=%d", c->chunks);
}

/* Asks for the default of a key that the user gave, unless the layout sets it. */
static void reset(ct_config *layout, const ct_options *given, const char *key) {
    const ct_entry *entry = ct_options_entry(given, key);
    if (entry && *entry->value && !ct_options_entry(ct_config_section(layout, given->name), key))
        ct_config_set(layout, "%s.%s=", given->name, key);
}

/* Undoes what the user's section says of the layout. Its other keys, such as bucket_mb, stay. */
static void override_axis(ct_config *layout, const ct_axis_spec *axis) {
    static const char *const searched[] = {"zero", "shard_size", "chunks", "split"};
    const ct_options *given = axis->options;
    if (!ct_config_find(layout, given->name))
        ct_config_set(layout, "%s.size=1", given->name);
    else if (!ct_option_is(given, "plugin", axis->name))
        reset(layout, given, "plugin");
    for (int i = 0; i < CT_COUNT(searched); i++)
        reset(layout, given, searched[i]);
}

static ct_config *layout_of(const candidate *c, const ct_spec *base) {
    ct_config *layout = ct_config_create();
    reset(layout, base->run, "mesh");
    set_own_keys(layout, c);
    for (int i = 0; i < base->axis_count; i++)
        override_axis(layout, &base->axes[i]);
    return layout;
}

/* ---- Keys that a later file cannot take back ---- */

static bool declares(const ct_option *table, const char *key) {
    for (; table && table->name; table++)
        if (!strcmp(table->name, key))
            return true;
    return false;
}

/* Whether the key belongs to a plugin, a strategy or a schedule, that the layout replaces. */
static bool is_orphaned(const ct_config *layout, const ct_axis_spec *axis, const char *key) {
    const ct_options *own = ct_config_find(layout, axis->options->name);
    const ct_plugin *shipped;
    if (!ct_options_entry(own, "plugin") && !ct_options_entry(own, "schedule"))
        return false;
    return ct_plugin_load(CT_KIND_STRATEGY, axis->name, &shipped) == CT_OK &&
           !declares(ct_axis_options, key) && !declares(shipped->options, key);
}

static void write_orphans(FILE *out, const ct_config *layout, const ct_axis_spec *axis) {
    for (int i = 0; i < axis->options->entry_count; i++) {
        const char *key = axis->options->entries[i].key;
        if (is_orphaned(layout, axis, key))
            fprintf(out, "; First remove \"%s\" from [%s]: this layout replaces its plugin.\n", key,
                    axis->options->name);
    }
}

static void copy_without_orphans(ct_config *config, const ct_config *layout,
                                 const ct_axis_spec *axis) {
    ct_options *section = ct_config_section(config, axis->options->name);
    for (int i = 0; i < axis->options->entry_count; i++) {
        const ct_entry *e = &axis->options->entries[i];
        if (!is_orphaned(layout, axis, e->key))
            ct_options_put(section, e->key, e->value, e->place, e->folder);
    }
}

/* ---- As text, and as a spec ---- */

char *candidate_ini(const candidate *c, const ct_spec *base) {
    ct_config *layout = layout_of(c, base);
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    for (int i = 0; i < base->axis_count; i++)
        write_orphans(out, layout, &base->axes[i]);
    for (int i = 0; i < layout->section_count; i++) {
        const ct_options *section = layout->sections[i];
        fprintf(out, "%s[%s]\n", i ? "\n" : "", section->name);
        for (const ct_entry *e = section->entries; e < section->entries + section->entry_count; e++)
            fprintf(out, "%s =%s%s\n", e->key, *e->value ? " " : "", e->value);
    }
    fclose(out);
    ct_config_destroy(layout);
    return text;
}

ct_status candidate_open(const candidate *c, const ct_spec *base, ct_spec **spec) {
    ct_config *config = ct_config_copy(base->config), *layout = layout_of(c, base);
    ct_config_drop(config, "parallel.");
    for (int i = 0; i < base->axis_count; i++)
        copy_without_orphans(config, layout, &base->axes[i]);
    ct_config_merge(config, layout);
    ct_config_destroy(layout);
    /* The model's shape is not read again. */
    ct_config_set(config, "model.config=");
    ct_config_set(config, "model.weights=");
    CT_TRY(cli_open_spec(config, CT_FOR_TRAINING, spec));
    if (base->model_config)
        ct_spec_set_model(*spec, base->model_config, base->model_origin);
    return plan_for_accelerator(*spec);
}
