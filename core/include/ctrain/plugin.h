/* How a shared object presents itself, and how it declares and reads its options. */
#ifndef CTRAIN_PLUGIN_H
#define CTRAIN_PLUGIN_H

#include <ctrain/base.h>

CT_BEGIN_DECLARATIONS

#define CT_ABI_VERSION 1

/* Each kind has a header with its vtable, a folder under the plugin directory, and an INI section
 * that holds its options. */
typedef enum ct_kind {
    CT_KIND_MODEL = 1,      /* model.h       [model] */
    CT_KIND_DEVICE = 2,     /* device.h      [device] */
    CT_KIND_COMM = 3,       /* comm.h        [comm] */
    CT_KIND_STRATEGY = 4,   /* strategy.h    [parallel.AXIS] */
    CT_KIND_SCHEDULE = 5,   /* schedule.h    the section of the strategy that loads it */
    CT_KIND_CHECKPOINT = 6, /* checkpoint.h  [checkpoint] */
    CT_KIND_DATA = 7,       /* data.h        [data] */
    CT_KIND_STORAGE = 8,    /* storage.h     [storage.SCHEME] */
    CT_KIND_LOG = 9,        /* log.h         [log] */
    CT_KIND_ADAPTER = 10,   /* adapter.h     [adapter] */
    CT_KIND_OPTIMIZER = 11, /* optimizer.h   [optimizer] */
    CT_KIND_OBJECTIVE = 12, /* objective.h   [objective] */
} ct_kind;

typedef enum ct_option_type {
    CT_OPTION_BOOL = 1,    /* true, yes, on, 1, and their opposites */
    CT_OPTION_INT = 2,     /* 10_000, 1e6, 2B (K, M, B or G, T) */
    CT_OPTION_REAL = 3,    /* 3e-4 */
    CT_OPTION_BYTES = 4,   /* 4096, 64MiB, 1.5GB; read with ct_option_int */
    CT_OPTION_SECONDS = 5, /* 90, 15m, 2h, 1:30:00; read with ct_option_real */
    CT_OPTION_TEXT = 6,
    CT_OPTION_CHOICE = 7, /* one of `choices`, in any letter case */
    CT_OPTION_PATH = 8,   /* a URL, or a path, which is made absolute */
    CT_OPTION_PLUGIN = 9, /* a name, or with a slash a path, which is made absolute */
} ct_option_type;

/* One INI key. A table ends with a row whose name is NULL. Frozen. */
typedef struct ct_option {
    const char *name;
    ct_option_type type;
    const char *fallback; /* the default as a user would type it, or NULL for none */
    const char *help;     /* one sentence */
    double low, high;     /* a number's limits, both included; both 0 for none */
    const char *choices;  /* "a|b|c" */
    uint64_t reserved;    /* 0 */
} ct_option;

typedef struct ct_plugin {
    size_t size;
    ct_kind kind;
    const char *name, *version, *summary;
    const ct_option *options; /* or NULL */
    const void *ops;          /* the kind's vtable, which starts with its size */
} ct_plugin;

/* Defines the one symbol that a plugin exports. Loading must have no side effects.
 *
 *     CT_PLUGIN(.kind = CT_KIND_LOG, .name = "csv", .version = "1.0", .summary = "...",
 *               .ops = &ops)
 */
#define CT_PLUGIN(...)                                                              \
    __attribute__((visibility("default"))) const ct_plugin *ctrain_plugin_v1(void); \
    const ct_plugin *ctrain_plugin_v1(void) {                                       \
        static const ct_plugin plugin = {.size = sizeof(ct_plugin), __VA_ARGS__};   \
        return &plugin;                                                             \
    }

/* Loads a plugin by path (a name with a slash), or as KIND/NAME.so or NAME.so from each folder of
 * CTRAIN_PLUGIN_PATH and then the plugin directory. The result lasts as long as the process, and
 * its vtable has this version's full length, with NULL in the slots that the plugin lacks. With a
 * path, `kind` may be 0 to accept any. CT_NOT_FOUND if there is no such file. */
ct_status ct_plugin_load(ct_kind kind, const char *name, const ct_plugin **plugin);

/* ---- Reading options. They are checked before a plugin sees them, and outlive it. ---- */

typedef struct ct_options ct_options;

/* Asking for a name that no table declares is a programming error, and aborts. An option with no
 * value and no default reads as 0, false or NULL. */
bool ct_option_given(const ct_options *options, const char *name);
bool ct_option_bool(const ct_options *options, const char *name);
int64_t ct_option_int(const ct_options *options, const char *name);
double ct_option_real(const ct_options *options, const char *name);
const char *ct_option_text(const ct_options *options, const char *name);
bool ct_option_is(const ct_options *options, const char *name, const char *choice);

/* For text options that list several paths: `path` made absolute as if it were the option's whole
 * value. The caller frees it. */
char *ct_option_resolve(const ct_options *options, const char *name, const char *path);

/* Gives the resolved configuration this in place of what was typed: such a list with its paths made
 * absolute, so that it means the same from any folder. */
void ct_option_record(const ct_options *options, const char *name, const char *text);

/* Yields CT_INVALID with "run.ini:14: [parallel.tp] size = 3 " before the text. */
#define ct_option_fail(...) (ct_option_error(__VA_ARGS__), CT_INVALID)
void ct_option_error(const ct_options *options, const char *name, const char *format, ...)
    CT_PRINTF(3, 4);

/* Loads the plugin that option `name` names, and adds its options to this section. */
ct_status ct_option_plugin(const ct_options *options, const char *name, ct_kind kind,
                           const ct_plugin **plugin);

/* Options with no INI, for tests and tools: `settings` is NULL, or "key=value" texts up to a NULL.
 */
ct_status ct_options_create(const ct_option *table, const char *const *settings,
                            ct_options **options);
void ct_options_destroy(ct_options *options);

CT_END_DECLARATIONS
#endif
