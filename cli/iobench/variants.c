/* --compare: the configuration, with one key at a time changed. */
#include "cli/iobench/iobench.h"

#include "core/base/loader.h"
#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *values;
} switches[] = {{"format", "checkpoint.format=sharded,flat,hf"},
                {"writers", "checkpoint.writers=all,rank0"},
                {"async", "checkpoint.async=true,false"},
                {"files", "checkpoint.files=rank,layer"},
                {"reader", "data.reader=mmap,pread"}};

static void add_values(const char *text, char ***settings, int *count) {
    const char *equals = strchr(text, '=');
    char **values = ct_split_list(equals + 1);
    for (char **value = values; *value; value++)
        CT_APPEND(*settings, *count, ct_format("%.*s=%s", (int)(equals - text), text, *value));
    text_list_free(values);
}

static ct_status add_comparison(const char *text, char ***settings, int *count) {
    int before = *count;
    const char *equals = strchr(text, '=');
    if (!strncasecmp(text, "storage.", strlen("storage.")))
        return ct_fail(CT_INVALID,
                       "--compare %s: storage is set up once in a process; run iobench for each "
                       "value, with --set",
                       text);
    if (equals && memchr(text, '.', equals - text))
        add_values(text, settings, count);
    for (int i = 0; i < CT_COUNT(switches); i++)
        if (!strcasecmp(text, switches[i].name) || !strcasecmp(text, "all"))
            add_values(switches[i].values, settings, count);
    if (*count > before)
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "--compare %s: write format, writers, async, files, reader, all, or "
                   "section.key=value,value",
                   text);
}

ct_status variants_list(const cli_arguments *arguments, char ***settings) {
    ct_status status = CT_OK;
    int count = 0;
    *settings = NULL;
    for (int i = 0; i < arguments->given_count && status == CT_OK; i++)
        if (!strcmp(arguments->given[i].name, "compare"))
            status = add_comparison(arguments->given[i].value, settings, &count);
    if (!count)
        CT_APPEND(*settings, count, ct_format("%s", ""));
    CT_APPEND(*settings, count, NULL);
    return status;
}

static bool lists(const ct_option *table, const char *key) {
    while (table && table->name && strcmp(table->name, key) != 0)
        table++;
    return table && table->name;
}

void config_keep_keys(ct_config *config, const char *section, const ct_option *some,
                      const ct_option *others) {
    ct_config *before = ct_config_copy(config);
    const ct_options *old = ct_config_section(before, section);
    ct_config_drop(config, section);
    for (int i = 0; i < old->entry_count; i++) {
        const ct_entry *e = &old->entries[i];
        if (lists(some, e->key) || lists(others, e->key))
            ct_options_put(ct_config_section(config, section), e->key, e->value, e->place,
                           e->folder);
    }
    ct_config_destroy(before);
}

/* The keys of the configuration's own format would be unknown to another. */
static ct_status switch_format(ct_config *config, const char *name) {
    const ct_core_section *core = ct_core_sections;
    const ct_plugin *format = NULL;
    while (strcmp(core->name, "checkpoint") != 0)
        core++;
    if (strcasecmp(name, "none") != 0)
        CT_TRY(ct_plugin_load(CT_KIND_CHECKPOINT, name, &format));
    config_keep_keys(config, "checkpoint", core->options, format ? format->options : NULL);
    return ct_config_set(config, "checkpoint.format=%s", name);
}

static ct_status apply(ct_config *config, const char *setting) {
    static const char format[] = "checkpoint.format=", files[] = "checkpoint.files=";
    if (!strncasecmp(setting, format, strlen(format)))
        return switch_format(config, setting + strlen(format));
    if (!strncasecmp(setting, files, strlen(files)))
        CT_TRY(switch_format(config, "sharded"));
    return *setting ? ct_config_set(config, "%s", setting) : CT_OK;
}

ct_status variant_config(const cli_arguments *arguments, const char *setting, ct_config **config) {
    CT_TRY(cli_read_config(arguments, config));
    ct_status status = apply(*config, setting);
    if (status != CT_OK)
        ct_config_destroy(*config);
    return status;
}
