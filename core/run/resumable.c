#include "core/run/resumable.h"

#include "core/state/view.h"
#include "lib/common/json.h"

#include <stdio.h>
#include <string.h>

/* An identity without the lines that the model lets change. The caller frees it. */
static char *fixed_identity(ct_model model, const char *identity) {
    char *fixed = ct_allocate((int64_t)strlen(identity) + 2, 1), *end = fixed;
    for (const char *line = identity; *line;) {
        int length = (int)strcspn(line, "\n");
        CT_SCOPED char *key = ct_format("%.*s", (int)strcspn(line, " =\n"), line);
        if (!model.ops->may_change || !model.ops->may_change(model.self, key))
            end += sprintf(end, "%.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
    return fixed;
}

/* As lines, like a model's identity. The caller frees it. */
static char *describe_adapter(const char *plugin, const char *identity) {
    return plugin ? ct_format("the %s adapter\n%s", plugin, identity) : ct_format("no adapter\n");
}

/* A change would lose what a newly frozen parameter had learned, as saves leave it out. */
static ct_status check_same_training(const ct_layout *layout, const char *url,
                                     const ct_manifest *manifest) {
    static const char way_out[] = "choose another run.output, and to start from its weights name "
                                  "it in model.weights";
    const ct_adapter *adapter = &layout->adapter;
    const ct_spec *spec = layout->spec;
    CT_SCOPED char *stored = describe_adapter(member_text(manifest->adapter, "plugin"),
                                              member_text(manifest->adapter, "identity"));
    CT_SCOPED char *own = adapter->opened ? describe_adapter(spec->adapter.plugin->name,
                                                             adapter->ops->identity(adapter->self))
                                          : describe_adapter(NULL, NULL);
    CT_SCOPED char *theirs = ct_first_other_line(stored, own);
    CT_SCOPED char *ours = ct_first_other_line(own, stored);
    if (theirs || ours)
        return ct_fail(CT_INVALID, "%s was trained with %s, and this run has %s; %s", url,
                       theirs ? theirs : "less", ours ? ours : "not", way_out);
    const char *trained = member_text(manifest->base, "trained");
    const char *frozen = member_text(manifest->base, "freeze");
    if (trained ? !strcmp(trained, ct_saved_names_hash(&layout->plan).text) : !spec->freeze)
        return CT_OK;
    return ct_fail(CT_INVALID, "%s was trained with %s frozen, and this run has %s; %s", url,
                   frozen ? frozen : "nothing", spec->freeze ? spec->freeze : "nothing", way_out);
}

static const char *optimizer_of(const ct_manifest *manifest) {
    return manifest->optimizer ? manifest->optimizer : CT_DEFAULT_OPTIMIZER;
}

static bool has_other_optimizer(const ct_layout *layout, const ct_manifest *manifest) {
    return layout->plan.training &&
           strcmp(optimizer_of(manifest), layout->spec->optimizer_plugin->name) != 0;
}

ct_status ct_check_same_optimizer(const ct_layout *layout, const ct_checkpoint *checkpoint) {
    const ct_manifest *manifest = &checkpoint->files.manifest;
    if (!has_other_optimizer(layout, manifest) || !ct_checkpoint_has_optimizer(checkpoint))
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "%s has the state of the %.40s optimizer, and this run has %s; to keep only its "
                   "weights, name it in model.weights and choose another run.output",
                   checkpoint->files.url, optimizer_of(manifest),
                   layout->spec->optimizer_plugin->name);
}

/* The manifest does not say whether there are moments. Damage is left for loading to find. */
static ct_status check_stored_optimizer(const ct_layout *layout, const char *url) {
    ct_checkpoint *checkpoint;
    if (ct_checkpoint_open(url, NULL, layout->spec->format, &checkpoint) != CT_OK)
        return CT_OK;
    ct_status status = ct_check_same_optimizer(layout, checkpoint);
    ct_checkpoint_close(checkpoint);
    return status;
}

ct_status ct_check_resumable(const ct_layout *layout, const char *url,
                             const ct_manifest *manifest) {
    const ct_plugin *format;
    CT_TRY(ct_manifest_format(manifest, url, layout->spec->format, &format));
    CT_SCOPED char *own = fixed_identity(layout->model, ct_model_identity(layout->model));
    CT_SCOPED char *stored = fixed_identity(layout->model, manifest->identity);
    CT_SCOPED char *theirs = ct_first_other_line(stored, own);
    CT_SCOPED char *ours = ct_first_other_line(own, stored);
    if (theirs || ours)
        return ct_fail(CT_INVALID,
                       "%s is another model's: it has %s, and this run %s; choose another "
                       "run.output, or set checkpoint.resume = never",
                       url, theirs ? theirs : "less", ours ? ours : "does not");
    CT_TRY(check_same_training(layout, url, manifest));
    return has_other_optimizer(layout, manifest) ? check_stored_optimizer(layout, url) : CT_OK;
}
