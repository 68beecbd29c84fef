/* Conformance suites: what any plugin of a kind must do. `ctrain plugins --check` and the tests run
 * the same cases. */
#ifndef CONFORMANCE_SUITE_H
#define CONFORMANCE_SUITE_H

#include <ctrain/plugin.h>

typedef struct conformance_subject {
    const ct_plugin *plugin;
    const char *path;            /* the name or path that loads it */
    const char *const *settings; /* its options as "key=value", up to a NULL */
    const char *scratch;         /* an empty local folder for this case */
    const char *url;             /* for storage: a folder that the case may fill; or NULL */
    const char *program;         /* the ctrain program, for cases that need ranks or a whole run */
} conformance_subject;

/* A case that is left out returns one of these, through ct_fail. They are none of ct_status's
 * values, so no status from a plugin or from the core can pass for one. */

/* The case was not tried: the plugin refuses it, or something that it needs is missing. A plugin
 * that skips most of its cases does not pass. */
#define CONFORMANCE_SKIPPED ((ct_status)101)
/* The case is about an optional part, which the plugin declares that it lacks. That does not count
 * against it. */
#define CONFORMANCE_NOT_APPLICABLE ((ct_status)102)

static inline bool conformance_left_out(ct_status status) {
    return status == CONFORMANCE_SKIPPED || status == CONFORMANCE_NOT_APPLICABLE;
}

/* CT_OK passes, the two above leave the case out, and any other status fails. The message says
 * why. */
typedef struct conformance_case {
    const char *name;
    ct_status (*run)(const conformance_subject *subject);
} conformance_case;

/* Each ends with a case whose name is NULL. */
extern const conformance_case conformance_model[], conformance_device[], conformance_comm[],
    conformance_strategy[], conformance_schedule[], conformance_checkpoint[], conformance_data[],
    conformance_storage[], conformance_log[], conformance_adapter[], conformance_optimizer[],
    conformance_objective[];

#define REQUIRE(condition, ...)                     \
    do {                                            \
        if (!(condition))                           \
            return ct_fail(CT_FAILED, __VA_ARGS__); \
    } while (0)

#endif
