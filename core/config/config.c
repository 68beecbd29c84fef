/* Sections and their entries. */
#include "core/config/config.h"

#include "lib/common/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A copy of the first `length` bytes, without the spaces around them. */
static char *trimmed(const char *text, size_t length) {
    for (; length && isspace((unsigned char)*text); length--)
        text++;
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    return ct_format("%.*s", (int)length, text);
}

static char *normal_name(const char *text, size_t length) {
    char *name = trimmed(text, length);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return name;
}

ct_config *ct_config_create(void) { return ct_allocate(1, sizeof(ct_config)); }

ct_options *ct_config_find(const ct_config *config, const char *name) {
    CT_SCOPED char *wanted = normal_name(name, strlen(name));
    for (int i = 0; i < config->section_count; i++)
        if (!strcmp(config->sections[i]->name, wanted))
            return config->sections[i];
    return NULL;
}

ct_options *ct_config_section(ct_config *config, const char *name) {
    ct_options *section = ct_config_find(config, name);
    if (section)
        return section;
    section = ct_allocate(1, sizeof *section);
    section->name = normal_name(name, strlen(name));
    CT_APPEND(config->sections, config->section_count, section);
    return section;
}

ct_entry *ct_options_entry(const ct_options *options, const char *key) {
    for (int i = 0; i < options->entry_count; i++)
        if (!strcasecmp(options->entries[i].key, key))
            return &options->entries[i];
    return NULL;
}

static void free_entry(ct_entry *entry) {
    free(entry->key);
    free(entry->value);
    free(entry->place);
    free(entry->folder);
}

void ct_options_put(ct_options *options, const char *key, const char *value, const char *place,
                    const char *folder) {
    ct_entry entry = {normal_name(key, strlen(key)), ct_format("%s", value), ct_format("%s", place),
                      ct_format("%s", folder)};
    ct_entry *old = ct_options_entry(options, entry.key);
    if (old) {
        entry.withdraws = !*value;
        free_entry(old);
        *old = entry;
    } else {
        CT_APPEND(options->entries, options->entry_count, entry);
    }
    if (!options->place)
        options->place = ct_format("%s", place);
}

static void put_assignment(ct_options *options, const char *key, const char *equals,
                           const char *place) {
    CT_SCOPED char *name = trimmed(key, equals - key);
    CT_SCOPED char *value = trimmed(equals + 1, strlen(equals + 1));
    ct_options_put(options, name, value, place, ".");
}

ct_status ct_config_set(ct_config *config, const char *format, ...) {
    CT_SCOPED char *setting = NULL;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&setting, format, values);
    va_end(values);
    if (length < 0)
        return ct_fail(CT_FAILED, "out of host memory");
    const char *equals = strchr(setting, '=');
    const char *dot = equals ? memrchr(setting, '.', equals - setting) : NULL;
    if (!dot || dot == setting || dot + 1 == equals)
        return ct_fail(CT_INVALID, "--set %s: write section.key=value, as in train.steps=100",
                       setting);
    CT_SCOPED char *section = trimmed(setting, dot - setting);
    put_assignment(ct_config_section(config, section), dot + 1, equals, "--set");
    return CT_OK;
}

void ct_config_merge(ct_config *to, const ct_config *from) {
    for (int i = 0; i < from->section_count; i++) {
        const ct_options *given = from->sections[i];
        if (!given->place)
            continue;
        ct_options *section = ct_config_section(to, given->name);
        if (!section->place)
            section->place = ct_format("%s", given->place);
        for (int j = 0; j < given->entry_count; j++) {
            const ct_entry *e = &given->entries[j];
            ct_options_put(section, e->key, e->value, e->place, e->folder);
            ct_options_entry(section, e->key)->withdraws |= e->withdraws;
        }
    }
}

ct_config *ct_config_copy(const ct_config *config) {
    ct_config *copy = ct_config_create();
    ct_config_merge(copy, config);
    return copy;
}

void ct_options_destroy(ct_options *options) {
    if (!options)
        return;
    for (int i = 0; i < options->entry_count; i++)
        free_entry(&options->entries[i]);
    for (int i = 0; i < options->value_count; i++) {
        free(options->values[i].text);
        free(options->values[i].recorded);
    }
    free(options->entries);
    free(options->values);
    free(options->name);
    free(options->place);
    free(options);
}

void ct_config_drop(ct_config *config, const char *section_prefix) {
    int kept = 0;
    for (int i = 0; i < config->section_count; i++) {
        ct_options *section = config->sections[i];
        if (!text_starts_with(section->name, section_prefix))
            config->sections[kept++] = section;
        else
            ct_options_destroy(section);
    }
    config->section_count = kept;
}

void ct_config_destroy(ct_config *config) {
    if (!config)
        return;
    ct_config_drop(config, "");
    free(config->sections);
    free(config);
}

static ct_status fill_options(ct_options *options, const ct_option *table,
                              const char *const *settings) {
    for (; settings && *settings; settings++) {
        const char *equals = strchr(*settings, '=');
        if (!equals)
            return ct_fail(CT_INVALID, "\"%s\" is not key=value", *settings);
        put_assignment(options, *settings, equals, "settings");
    }
    CT_TRY(ct_options_bind(options, table));
    return ct_options_check(options, NULL);
}

ct_status ct_options_create(const ct_option *table, const char *const *settings,
                            ct_options **options) {
    *options = ct_allocate(1, sizeof **options);
    (*options)->name = ct_format("options");
    ct_status status = fill_options(*options, table, settings);
    if (status != CT_OK) {
        ct_options_destroy(*options);
        *options = NULL;
    }
    return status;
}

ct_setting *ct_config_settings(const ct_config *config, int32_t *count) {
    ct_setting *settings = NULL;
    *count = 0;
    for (int i = 0; i < config->section_count; i++) {
        const ct_options *section = config->sections[i];
        for (int j = 0; j < section->value_count; j++) {
            const ct_value *value = &section->values[j];
            if (value->text)
                CT_APPEND(settings, *count,
                          (ct_setting){section->name, value->option->name,
                                       value->recorded ? value->recorded : value->text});
        }
    }
    return settings;
}
