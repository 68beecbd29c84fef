/* Finds, opens and checks plugins. */
#include "core/base/loader.h"

#include "lib/common/text.h"

#include <ctrain/adapter.h>
#include <ctrain/checkpoint.h>
#include <ctrain/data.h>
#include <ctrain/log.h>
#include <ctrain/model.h>
#include <ctrain/objective.h>
#include <ctrain/optimizer.h>
#include <ctrain/strategy.h>

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SLOT(kind, name) \
    { #name, offsetof(ct_##kind##_ops, name) }
#define KIND(kind, ...)                                 \
    {                                                   \
#kind, sizeof(ct_##kind##_ops), { __VA_ARGS__ } \
    }

static const struct kind {
    const char *name;
    size_t size;
    struct slot {
        const char *name;
        size_t offset;
    } required[32];
} kinds[CT_KIND_COUNT] = {
    [CT_KIND_MODEL] = KIND(model, SLOT(model, open), SLOT(model, close), SLOT(model, config),
                           SLOT(model, identity), SLOT(model, declare), SLOT(model, reserve),
                           SLOT(model, forward), SLOT(model, backward)),
    [CT_KIND_DEVICE] = KIND(
        device, SLOT(device, precision), SLOT(device, open), SLOT(device, close),
        SLOT(device, allocate), SLOT(device, release), SLOT(device, stream_create),
        SLOT(device, stream_destroy), SLOT(device, stream_poll), SLOT(device, stream_finish),
        SLOT(device, event_create), SLOT(device, event_destroy), SLOT(device, event_record),
        SLOT(device, event_wait), SLOT(device, event_seconds), SLOT(device, copy),
        SLOT(device, zero), SLOT(device, gemm), SLOT(device, combine), SLOT(device, column_sum),
        SLOT(device, embed), SLOT(device, embed_backward), SLOT(device, norm),
        SLOT(device, norm_backward), SLOT(device, rope), SLOT(device, swiglu),
        SLOT(device, swiglu_backward), SLOT(device, attention), SLOT(device, attention_backward),
        SLOT(device, loss), SLOT(device, sum_squares), SLOT(device, adamw)),
    [CT_KIND_COMM] = KIND(comm, SLOT(comm, open), SLOT(comm, close), SLOT(comm, split),
                          SLOT(comm, transfer), SLOT(comm, abort)),
    [CT_KIND_STRATEGY] =
        KIND(strategy, SLOT(strategy, open), SLOT(strategy, close), SLOT(strategy, edit)),
    [CT_KIND_SCHEDULE] = KIND(schedule, SLOT(schedule, order)),
    [CT_KIND_CHECKPOINT] =
        KIND(checkpoint, SLOT(checkpoint, open), SLOT(checkpoint, read), SLOT(checkpoint, close)),
    [CT_KIND_DATA] = KIND(data, SLOT(data, open), SLOT(data, close), SLOT(data, read)),
    [CT_KIND_STORAGE] =
        KIND(storage, SLOT(storage, open), SLOT(storage, close), SLOT(storage, open_reader),
             SLOT(storage, read), SLOT(storage, close_reader), SLOT(storage, list)),
    [CT_KIND_LOG] = KIND(log, SLOT(log, open), SLOT(log, write), SLOT(log, close)),
    [CT_KIND_ADAPTER] =
        KIND(adapter, SLOT(adapter, open), SLOT(adapter, close), SLOT(adapter, declare),
             SLOT(adapter, config), SLOT(adapter, identity)),
    [CT_KIND_OPTIMIZER] = KIND(optimizer, SLOT(optimizer, open), SLOT(optimizer, close),
                               SLOT(optimizer, declare), SLOT(optimizer, update)),
    [CT_KIND_OBJECTIVE] = KIND(objective, SLOT(objective, open), SLOT(objective, close)),
};

/* A plugin's descriptor and vtable, copied out to this version's lengths. */
typedef struct loaded {
    struct loaded *next;
    void *library;
    ct_plugin plugin;
    max_align_t ops[];
} loaded;

static loaded *all_loaded;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const char *ct_kind_name(ct_kind kind) { return kinds[kind].name; }

/* Copies a sized struct into a zeroed one. False if it uses fields that this version lacks. */
static bool copy_sized(void *to, size_t size, const void *from) {
    size_t theirs = *(const size_t *)from;
    for (size_t i = size; i < theirs; i++)
        if (((const char *)from)[i])
            return false;
    memcpy(to, from, theirs < size ? theirs : size);
    memcpy(to, &size, sizeof size);
    return true;
}

static ct_status find_descriptor(void *library, const char *path, const ct_plugin **found) {
    const ct_plugin *(*entry)(void) =
        (const ct_plugin *(*)(void))dlsym(library, "ctrain_plugin_v1");
    *found = entry ? entry() : NULL;
    if (*found)
        return CT_OK;
    for (int version = 0; version < 100 && !entry; version++) {
        CT_SCOPED char *symbol = ct_format("ctrain_plugin_v%d", version);
        if (dlsym(library, symbol))
            return ct_fail(CT_INVALID,
                           "%s is built for plugin ABI version %d, and this ctrain has "
                           "version %d; rebuild it",
                           path, version, CT_ABI_VERSION);
    }
    return ct_fail(CT_INVALID, "%s is not a ctrain plugin: it has no ctrain_plugin_v1", path);
}

/* The slots that a format needs are all for reading. */
static bool only_exports(const ct_plugin *plugin) {
    const ct_checkpoint_ops *ops = plugin->ops;
    return plugin->kind == CT_KIND_CHECKPOINT && ops->write && !ops->open && !ops->read;
}

static ct_status check_slots(const ct_plugin *plugin, const char *path) {
    const struct kind *kind = &kinds[plugin->kind];
    int slots = only_exports(plugin) ? 0 : CT_COUNT(kind->required);
    for (int i = 0; i < slots && kind->required[i].name; i++)
        if (!*(void *const *)((const char *)plugin->ops + kind->required[i].offset))
            return ct_fail(CT_INVALID, "%s lacks the required %s slot \"%s\"", path, kind->name,
                           kind->required[i].name);
    for (const ct_option *option = plugin->options; option && option->name; option++)
        if (option->reserved || (option->type == CT_OPTION_CHOICE && !option->choices))
            return ct_fail(CT_INVALID, "%s declares its option \"%s\" wrongly", path, option->name);
    return CT_OK;
}

static ct_status adopt(void *library, const char *path, const ct_plugin **result) {
    const ct_plugin *theirs;
    CT_TRY(find_descriptor(library, path, &theirs));
    ct_plugin plugin = {0};
    if (!copy_sized(&plugin, sizeof plugin, theirs) || plugin.kind < 1 ||
        (int)plugin.kind >= CT_KIND_COUNT)
        return ct_fail(CT_INVALID, "%s needs a newer ctrain than " PACKAGE_VERSION, path);
    if (!plugin.name || !plugin.ops)
        return ct_fail(CT_INVALID, "%s has no name or no vtable", path);
    plugin.version = plugin.version ? plugin.version : "";
    plugin.summary = plugin.summary ? plugin.summary : "";

    loaded *entry = ct_allocate(1, sizeof *entry + kinds[plugin.kind].size);
    bool known = copy_sized(entry->ops, kinds[plugin.kind].size, plugin.ops);
    plugin.ops = entry->ops;
    ct_status status = known
                           ? check_slots(&plugin, path)
                           : ct_fail(CT_INVALID,
                                     "%s has slots that ctrain " PACKAGE_VERSION " does not know; "
                                     "it needs a newer ctrain",
                                     path);
    if (status != CT_OK) {
        free(entry);
        return status;
    }
    *entry = (loaded){all_loaded, library, plugin};
    all_loaded = entry;
    *result = &entry->plugin;
    return CT_OK;
}

static ct_status load_file(ct_kind kind, const char *path, const ct_plugin **plugin) {
    if (access(path, F_OK) != 0)
        return ct_fail_errno(CT_NOT_FOUND, "%s", path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ct_fail(CT_INVALID, "%s does not load: %s", path, dlerror());
    pthread_mutex_lock(&lock);
    const loaded *entry = all_loaded;
    while (entry && entry->library != library)
        entry = entry->next;
    *plugin = entry ? &entry->plugin : NULL;
    ct_status status = entry ? CT_OK : adopt(library, path, plugin);
    pthread_mutex_unlock(&lock);
    CT_TRY(status);
    if (kind && (*plugin)->kind != kind)
        return ct_fail(CT_INVALID, "%s is a %s plugin, not a %s plugin", path,
                       ct_kind_name((*plugin)->kind), ct_kind_name(kind));
    return CT_OK;
}

/* Those of CTRAIN_PLUGIN_PATH and then the plugin directory, up to a NULL. Each may hold plugins of
 * any kind, and a subfolder for each kind. */
static char **search_roots(void) {
    Dl_info self;
    dladdr(kinds, &self);
    const char *slash = strrchr(self.dli_fname, '/'), *extra = getenv("CTRAIN_PLUGIN_PATH");
    CT_SCOPED char *list = ct_format("%s:%.*s/ctrain", extra ? extra : "",
                                     slash ? (int)(slash - self.dli_fname) : 0, self.dli_fname);
    char **roots = NULL, *rest;
    int count = 0;
    for (char *root = strtok_r(list, ":", &rest); root; root = strtok_r(NULL, ":", &rest))
        CT_APPEND(roots, count, ct_format("%s", root));
    CT_APPEND(roots, count, NULL);
    return roots;
}

static bool is_of_other_kind(const char *path, ct_kind kind) {
    const ct_plugin *plugin;
    return load_file(0, path, &plugin) == CT_OK && plugin->kind != kind;
}

/* The file of a named plugin, or NULL. */
static char *find_file(ct_kind kind, const char *name) {
    char **roots = search_roots(), *found = NULL;
    for (char **root = roots; *root && !found; root++) {
        CT_SCOPED char *by_kind = ct_format("%s/%s/%s.so", *root, ct_kind_name(kind), name);
        CT_SCOPED char *loose = ct_format("%s/%s.so", *root, name);
        if (access(by_kind, F_OK) == 0)
            found = ct_format("%s", by_kind);
        else if (access(loose, F_OK) == 0 && !is_of_other_kind(loose, kind))
            found = ct_format("%s", loose);
    }
    text_list_free(roots);
    return found;
}

ct_status ct_plugin_load(ct_kind kind, const char *name, const ct_plugin **plugin) {
    if (strchr(name, '/'))
        return load_file(kind, name, plugin);
    CT_SCOPED char *path = find_file(kind, name);
    if (path)
        return load_file(kind, path, plugin);
    char **names = ct_plugin_names(kind);
    ct_error_set("there is no %s plugin \"%s\" (installed:", ct_kind_name(kind), name);
    for (int i = 0; names[i]; i++)
        ct_error_set("%s%s %s", ct_error(), i ? "," : "", names[i]);
    ct_error_set("%s%s%s)", ct_error(), names[0] ? "" : " none",
                 strstr(name, ".so") ? "; a path needs a slash, as in ./name.so" : "");
    text_list_free(names);
    return CT_NOT_FOUND;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Adds the folder's plugins that a search by name would find there. */
static void add_names(ct_kind kind, const char *folder, char ***names, int *count) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (struct dirent *file; (file = readdir(listing));) {
        const char *dot = strrchr(file->d_name, '.');
        if (!dot || strcmp(dot, ".so") != 0)
            continue;
        CT_SCOPED char *name = ct_format("%.*s", (int)(dot - file->d_name), file->d_name);
        CT_SCOPED char *path = find_file(kind, name);
        CT_SCOPED char *here = ct_format("%s/%s", folder, file->d_name);
        if (path && !strcmp(path, here))
            CT_APPEND(*names, *count, ct_format("%s", name));
    }
    closedir(listing);
}

char **ct_plugin_names(ct_kind kind) {
    char **roots = search_roots(), **names = NULL;
    int count = 0;
    for (char **root = roots; *root; root++) {
        CT_SCOPED char *by_kind = ct_format("%s/%s", *root, ct_kind_name(kind));
        add_names(kind, by_kind, &names, &count);
        add_names(kind, *root, &names, &count);
    }
    text_list_free(roots);
    CT_APPEND(names, count, NULL);
    qsort(names, count - 1, sizeof *names, by_name);
    return names;
}
