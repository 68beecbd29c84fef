/* The [parallel.*] sections, and their order in the mesh. */
#include "core/plan/spec.h"

#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 1 << 20 };

static const char axis_prefix[] = "parallel.";

static int64_t distance(const ct_axis_spec *axis) {
    return ((const ct_strategy_ops *)axis->plugin->ops)->distance;
}

static int compare_axes(const void *a, const void *b) {
    const ct_axis_spec *x = a, *y = b;
    if (distance(x) != distance(y))
        return distance(x) < distance(y) ? -1 : 1;
    return strcmp(x->name, y->name);
}

static ct_status add_axis(ct_spec *spec, ct_options *section) {
    const char *name = section->name + strlen(axis_prefix);
    if (!*name || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_-")])
        return ct_fail(CT_INVALID, "%s: [%s]: an axis's name is letters, digits, _ and -",
                       section->place, section->name);
    if (spec->axis_count == CT_MAX_AXES)
        return ct_fail(CT_INVALID, "%s: a mesh has at most %d axes", section->place, CT_MAX_AXES);
    const ct_entry *named = ct_options_entry(section, "plugin");
    if (!named || !*named->value)
        ct_options_put(section, "plugin", name, section->place, ".");
    CT_TRY(ct_options_bind(section, ct_axis_options));
    ct_axis_spec axis = {name, section, .ranks = (int32_t)ct_option_int(section, "size")};
    CT_TRY(ct_option_plugin(section, "plugin", CT_KIND_STRATEGY, &axis.plugin));
    if ((int64_t)spec->ranks * axis.ranks > MOST_RANKS)
        return ct_option_fail(section, "size", "takes the mesh past %d ranks", MOST_RANKS);
    spec->ranks *= axis.ranks;
    spec->axes[spec->axis_count++] = axis;

    /* A strategy may load plugins of its own, whose keys must be known before the check. */
    const ct_strategy_ops *ops = axis.plugin->ops;
    ct_axis trial = {sizeof trial, name, .ranks = axis.ranks, .stride = 1};
    void *self;
    CT_TRY(ops->open(section, &trial, &self));
    ops->close(self);
    return CT_OK;
}

/* Moves the axes that `run.mesh` names to the front, in its order. */
static ct_status order_axes(ct_spec *spec, char **names) {
    qsort(spec->axes, spec->axis_count, sizeof *spec->axes, compare_axes);
    for (int placed = 0; names[placed]; placed++) {
        int at = placed;
        while (at < spec->axis_count && strcasecmp(spec->axes[at].name, names[placed]) != 0)
            at++;
        if (at >= spec->axis_count)
            return ct_option_fail(spec->run, "mesh", "names \"%s\" twice, or with no [%s%s]",
                                  names[placed], axis_prefix, names[placed]);
        ct_axis_spec axis = spec->axes[at];
        memmove(spec->axes + placed + 1, spec->axes + placed, (at - placed) * sizeof axis);
        spec->axes[placed] = axis;
    }
    return CT_OK;
}

ct_status ct_spec_read_axes(ct_spec *spec) {
    spec->ranks = 1;
    for (int i = 0; i < spec->config->section_count; i++)
        if (text_starts_with(spec->config->sections[i]->name, axis_prefix))
            CT_TRY(add_axis(spec, spec->config->sections[i]));
    char **names = ct_split_list(ct_option_text(spec->run, "mesh"));
    ct_status status = order_axes(spec, names);
    text_list_free(names);
    return status;
}

char *ct_spec_axis_sizes(const ct_spec *spec) {
    char *layout = ct_format("%s", "");
    for (int i = 0; i < spec->axis_count; i++) {
        CT_SCOPED char *before = layout;
        layout =
            ct_format("%s%s%s=%d", before, i ? "," : "", spec->axes[i].name, spec->axes[i].ranks);
    }
    return layout;
}
