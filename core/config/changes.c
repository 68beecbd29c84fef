/* Compares a configuration with the one that a checkpoint recorded. */
#include "core/config/config.h"

#include "lib/common/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct comparison {
    const ct_config *given;  /* as the user wrote it */
    ct_config *before, *now; /* both read back from their texts, defaults included */
    bool (*counts)(const ct_change *change);
    int count;
} comparison;

static const char *value_in(const ct_config *config, const char *section, const char *key) {
    const ct_options *options = ct_config_find(config, section);
    const ct_entry *entry = options ? ct_options_entry(options, key) : NULL;
    return entry && *entry->value ? entry->value : NULL;
}

static void compare_key(comparison *c, const char *section, const char *key) {
    ct_change change = {.section = section,
                        .key = key,
                        .was = value_in(c->before, section, key),
                        .now = value_in(c->now, section, key),
                        .whole_section = !ct_config_find(c->before, section) ||
                                         !ct_config_find(c->now, section)};
    bool same = change.was && change.now && !strcmp(change.was, change.now);
    bool new_default = !change.was && !value_in(c->given, section, key);
    if (same || new_default)
        return;
    c->count += !c->counts || c->counts(&change);
}

static void compare_present_keys(comparison *c) {
    for (int i = 0; i < c->now->section_count; i++) {
        const ct_options *section = c->now->sections[i];
        for (int j = 0; j < section->entry_count; j++)
            compare_key(c, section->name, section->entries[j].key);
    }
}

static void compare_dropped_keys(comparison *c) {
    for (int i = 0; i < c->before->section_count; i++) {
        const ct_options *section = c->before->sections[i];
        for (int j = 0; j < section->entry_count; j++)
            if (!value_in(c->now, section->name, section->entries[j].key))
                compare_key(c, section->name, section->entries[j].key);
    }
}

int ct_config_changes(const ct_config *config, const char *recorded,
                      bool (*counts)(const ct_change *change)) {
    CT_SCOPED char *text = ct_config_text(config);
    if (!strcmp(text, recorded))
        return 0;
    comparison c = {
        .given = config, .before = ct_config_create(), .now = ct_config_create(), .counts = counts};
    bool readable = *recorded && ct_config_parse(c.before, recorded, "", ".") == CT_OK &&
                    ct_config_parse(c.now, text, "", ".") == CT_OK;
    if (readable) {
        compare_present_keys(&c);
        compare_dropped_keys(&c);
    }
    ct_config_destroy(c.before);
    ct_config_destroy(c.now);
    return readable ? c.count : -1;
}

char *ct_config_recorded(const char *recorded, const char *section, const char *key) {
    ct_config *config = ct_config_create();
    bool readable = ct_config_parse(config, recorded, "", ".") == CT_OK;
    char *value = readable ? text_copy(value_in(config, section, key)) : NULL;
    ct_config_destroy(config);
    return value;
}

int64_t ct_config_recorded_int(const char *recorded, const char *section, const char *key) {
    CT_SCOPED char *value = ct_config_recorded(recorded, section, key);
    return value ? strtoll(value, NULL, 10) : 0;
}
