#include "cli/plan/candidate.h"

#include "cli/plan/estimate.h"

#include <stdio.h>
#include <string.h>

bool candidate_same_mesh(const candidate *a, const candidate *b) {
    for (int i = 0; i < a->axis_count; i++)
        if (a->axes[i].ranks != b->axes[i].ranks)
            return false;
    return true;
}

static const char *settings_of(const candidate_axis *axis) {
    return axis->offer ? axis->offer->settings : "";
}

bool candidate_same(const candidate *a, const candidate *b) {
    for (int i = 0; i < a->axis_count; i++)
        if (strcmp(settings_of(&a->axes[i]), settings_of(&b->axes[i])) != 0)
            return false;
    return candidate_same_mesh(a, b) && a->micro_batch == b->micro_batch &&
           a->recompute == b->recompute;
}

/* ---- The layout, as sections and entries ---- */

static void set_own_keys(ct_config *layout, const candidate *c) {
    ct_config_set(layout, "train.micro_batch=%d", c->micro_batch);
    ct_config_set(layout, "train.recompute=%s", ct_recompute_name(c->recompute));
    for (const candidate_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++) {
        if (!axis->offer)
            continue;
        ct_config_set(layout, "parallel.%s.size=%d", axis->name, axis->ranks);
        CT_SCOPED char *settings = ct_format("%s", axis->offer->settings);
        char *rest;
        for (char *one = strtok_r(settings, " ", &rest); one; one = strtok_r(NULL, " ", &rest))
            ct_config_set(layout, "parallel.%s.%s", axis->name, one);
    }
}

/* Asks for the default of a key that the user gave, unless the layout sets it. */
static void reset(ct_config *layout, const ct_options *given, const char *key) {
    const ct_entry *entry = ct_options_entry(given, key);
    if (entry && *entry->value && !ct_options_entry(ct_config_section(layout, given->name), key))
        ct_config_set(layout, "%s.%s=", given->name, key);
}

/* Undoes what the user's section says of the layout. Its other keys, such as bucket_mb, stay. */
static void override_axis(ct_config *layout, const ct_axis_spec *axis) {
    const ct_strategy_ops *ops = axis->plugin->ops;
    const ct_options *given = axis->options;
    if (!ct_config_find(layout, given->name))
        ct_config_set(layout, "%s.size=1", given->name);
    else if (!ct_option_is(given, "plugin", axis->name))
        reset(layout, given, "plugin");
    for (const char *const *key = ops->layout_keys; key && *key; key++)
        reset(layout, given, *key);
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

static bool names_a_plugin(const ct_options *section, const ct_option *table) {
    for (; table && table->name; table++)
        if (table->type == CT_OPTION_PLUGIN && ct_options_entry(section, table->name))
            return true;
    return false;
}

/* Whether the key belongs to a plugin that the layout replaces: the strategy, or one of its own. */
static bool is_orphaned(const ct_config *layout, const ct_axis_spec *axis, const char *key) {
    const ct_options *own = ct_config_find(layout, axis->options->name);
    const ct_plugin *searched = axis->plugin;
    bool replaced = ct_options_entry(own, "plugin");
    if (replaced && ct_plugin_load(CT_KIND_STRATEGY, axis->name, &searched) != CT_OK)
        return false;
    return (replaced || names_a_plugin(own, searched->options)) &&
           !declares(ct_axis_options, key) && !declares(searched->options, key);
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
