/* ctrain plugins: the list, one plugin's options, and its kind's conformance suite. */
#include "cli/cli.h"
#include "cli/commands/options.h"

#include "conformance/suite.h"
#include "core/base/loader.h"
#include "lib/common/text.h"

#include <ctrain/storage.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const conformance_case *const suites[CT_KIND_COUNT] = {
    [CT_KIND_MODEL] = conformance_model,
    [CT_KIND_DEVICE] = conformance_device,
    [CT_KIND_COMM] = conformance_comm,
    [CT_KIND_STRATEGY] = conformance_strategy,
    [CT_KIND_SCHEDULE] = conformance_schedule,
    [CT_KIND_CHECKPOINT] = conformance_checkpoint,
    [CT_KIND_DATA] = conformance_data,
    [CT_KIND_STORAGE] = conformance_storage,
    [CT_KIND_LOG] = conformance_log,
    [CT_KIND_ADAPTER] = conformance_adapter,
    [CT_KIND_OPTIMIZER] = conformance_optimizer,
    [CT_KIND_OBJECTIVE] = conformance_objective};

static void list(void) {
    for (int kind = 1; kind < CT_KIND_COUNT; kind++) {
        char **names = ct_plugin_names(kind);
        for (char **name = names; *name; name++) {
            const ct_plugin *plugin;
            bool loads = ct_plugin_load(kind, *name, &plugin) == CT_OK;
            printf("%-11s %-12s %-7s %s\n", ct_kind_name(kind), *name,
                   loads ? plugin->version : "-", loads ? plugin->summary : ct_error());
        }
        text_list_free(names);
    }
}

/* The plugins of that name or path, up to a NULL; one name may serve several kinds. */
static ct_status find(const char *name, const ct_plugin *found[CT_KIND_COUNT]) {
    if (strchr(name, '/'))
        return ct_plugin_load(0, name, found);
    int count = 0;
    for (int kind = 1; kind < CT_KIND_COUNT; kind++) {
        ct_status status = ct_plugin_load(kind, name, &found[count]);
        if (status != CT_NOT_FOUND)
            CT_TRY(status);
        count += status == CT_OK;
    }
    found[count] = NULL;
    return count ? CT_OK
                 : ct_fail(CT_INVALID,
                           "there is no plugin \"%s\" (`ctrain plugins` lists them, and a "
                           "path needs a slash)",
                           name);
}

static void describe(const ct_plugin *plugin) {
    CT_SCOPED char *section = cli_plugin_section(plugin);
    printf("%s %s, a %s plugin: %s\n", plugin->name, plugin->version, ct_kind_name(plugin->kind),
           plugin->summary);
    if (plugin->options && plugin->options->name)
        printf("\n[%s]\n", section);
    cli_print_options(plugin->options, false);
}

typedef struct tally {
    int passed, failed, skipped, not_applicable;
} tally;

static void report_case(const char *name, ct_status status, tally *counts) {
    if (status == CT_OK) {
        counts->passed++;
        printf("ok       %s\n", name);
    } else if (status == CONFORMANCE_SKIPPED) {
        counts->skipped++;
        printf("skipped  %s: %s\n", name, ct_error());
    } else if (status == CONFORMANCE_NOT_APPLICABLE) {
        counts->not_applicable++;
        printf("n/a      %s: %s\n", name, ct_error());
    } else {
        counts->failed++;
        printf("FAILED   %s: %s\n", name, ct_error());
    }
    fflush(stdout);
}

static ct_status run_case(const conformance_case *one, conformance_subject subject, tally *counts) {
    const char *temporary = getenv("TMPDIR");
    CT_SCOPED char *scratch = ct_format("%s/ctrain-check-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(scratch))
        return ct_fail_errno(CT_FAILED, "%s", scratch);
    subject.scratch = scratch;
    report_case(one->name, one->run(&subject), counts);
    return ct_storage_remove(scratch);
}

static ct_status conclude(const char *name, tally counts) {
    printf("%d passed, %d failed, %d skipped", counts.passed, counts.failed, counts.skipped);
    if (counts.not_applicable)
        printf(", %d not applicable", counts.not_applicable);
    printf("\n");
    fflush(stdout);
    if (counts.failed)
        return ct_fail(CT_FAILED, "%s does not conform", name);
    if (counts.skipped > counts.passed)
        return ct_fail(CT_INVALID,
                       "%s does not pass: most of its checks were skipped (%d of %d), for the "
                       "reasons given above",
                       name, counts.skipped, counts.skipped + counts.passed);
    return CT_OK;
}

static ct_status check(const cli_arguments *arguments, const char *name, const ct_plugin *plugin) {
    CT_SCOPED const char **settings = ct_allocate(arguments->given_count + 1, sizeof *settings);
    CT_SCOPED char *program = realpath("/proc/self/exe", NULL);
    CT_SCOPED char *path = strchr(name, '/') ? realpath(name, NULL) : NULL;
    int count = 0;
    for (int i = 0; i < arguments->given_count; i++)
        if (!strcmp(arguments->given[i].name, "set"))
            settings[count++] = arguments->given[i].value;
    conformance_subject subject = {plugin, path ? path : name, settings,
                                   .url = cli_value(arguments, "url"), .program = program};
    printf("Checking the %s plugin %s\n", ct_kind_name(plugin->kind), plugin->name);
    tally counts = {0};
    for (const conformance_case *one = suites[plugin->kind]; one->name; one++)
        CT_TRY(run_case(one, subject, &counts));
    return conclude(name, counts);
}

static ct_status run(cli_arguments *arguments) {
    const char *checked = cli_value(arguments, "check");
    const char *name = checked ? checked : arguments->operand_count ? arguments->operands[0] : NULL;
    const ct_plugin *found[CT_KIND_COUNT] = {0};
    if (name)
        CT_TRY(find(name, found));
    else
        list();
    for (int i = 0; found[i]; i++) {
        printf("%s", i ? "\n" : "");
        if (checked)
            CT_TRY(check(arguments, name, found[i]));
        else
            describe(found[i]);
    }
    return CT_OK;
}

static const cli_flag flags[] = {
    {"check", "PATH", "run the conformance suite of this plugin's kind"},
    {"set", "KEY=VALUE", "an option of the plugin being checked; may be repeated"},
    {"url", "URL", "for storage: a folder that the check may fill"},
    {0}};

const cli_command cli_plugins_command = {
    .name = "plugins",
    .operands = "[NAME]",
    .summary =
        "List the installed plugins, show one's options, or check one.\n"
        "A check exits with status 1 if a case fails, and with 2 if most are skipped. Cases\n"
        "about an optional part that the plugin lacks, such as writing, do not count.",
    .most_operands = 1,
    .flags = flags,
    .run = run};
