/* The configuration: sections of text entries, which become typed as option tables are bound. */
#ifndef CORE_CONFIG_H
#define CORE_CONFIG_H

#include <ctrain/log.h>

typedef struct ct_config ct_config;

typedef struct ct_entry {
    char *key, *value; /* an empty value asks for the default */
    char *place;       /* "run.ini:14" or "--set" */
    char *folder;      /* what a relative path starts from */
    bool withdraws;    /* it is empty, and took the place of an earlier one */
} ct_entry;

typedef struct ct_value {
    const ct_option *option;
    char *text;     /* NULL with no value and no default */
    char *recorded; /* see ct_option_record */
    int64_t integer;
    double real;
} ct_value;

/* A section. */
struct ct_options {
    char *name, *place; /* place is NULL if the user never named the section */
    ct_entry *entries;
    ct_value *values;
    int entry_count, value_count;
    bool bound;
    bool deferred; /* ct_config_check leaves it to a later ct_options_check */
};

struct ct_config {
    ct_options **sections;
    int section_count;
};

ct_config *ct_config_create(void);
ct_config *ct_config_copy(const ct_config *config); /* the entries, with no tables bound */
void ct_config_destroy(ct_config *config);

/* Gives `to` the sections and entries that the user gave `from`, in place of any that it has. */
void ct_config_merge(ct_config *to, const ct_config *from);

/* Reading and overriding come before binding. A file overrides the keys that were read before. */
ct_status ct_config_read(ct_config *config, const char *path);
ct_status ct_config_parse(ct_config *config, const char *text, const char *origin,
                          const char *folder);
ct_status ct_config_set(ct_config *config, const char *format, ...) CT_PRINTF(2, 3);
void ct_config_drop(ct_config *config, const char *section_prefix);

ct_options *ct_config_find(const ct_config *config, const char *name); /* a section, or NULL */
ct_options *ct_config_section(ct_config *config, const char *name);    /* adds it if need be */
ct_entry *ct_options_entry(const ct_options *options, const char *key);
/* Adds or replaces an entry. */
void ct_options_put(ct_options *options, const char *key, const char *value, const char *place,
                    const char *folder);

/* Checks and converts the entries that the table names. Binding a name again changes nothing. */
ct_status ct_options_bind(ct_options *options, const ct_option *table);
/* Gives an option that is bound another value, as if `place` had. */
ct_status ct_options_change(ct_options *options, const char *name, const char *text,
                            const char *place);
bool ct_options_declare(const ct_options *options, const char *name);
/* Fails on a section or key that no bound table has. */
ct_status ct_config_check(const ct_config *config);
ct_status ct_options_check(const ct_options *options, const ct_config *others);

/* Reads "3-5, 9" as ranges that count from 0, in order. The caller frees them. */
ct_status ct_option_ranges(const ct_options *options, const char *name, ct_range **ranges,
                           int *count);

/* Every value that is in force. The caller frees the array, or the text, which reads back as INI.
 */
ct_setting *ct_config_settings(const ct_config *config, int32_t *count);
char *ct_config_text(const ct_config *config);

/* A key whose value is not what an earlier ct_config_text recorded. */
typedef struct ct_change {
    const char *section, *key;
    const char *was, *now; /* NULL where it has no value */
    bool whole_section;    /* the section is on one side only */
} ct_change;

/* Counts the changes for which `counts` is true or NULL, or gives -1 if the text is not INI. A key
 * that the text lacks and that has its default now is no change: a later version has added it. */
int ct_config_changes(const ct_config *config, const char *recorded,
                      bool (*counts)(const ct_change *change));

/* A value in such a text, for the caller to free; or NULL. */
char *ct_config_recorded(const char *recorded, const char *section, const char *key);
/* A whole number in such a text, or 0 if it is not there. */
int64_t ct_config_recorded_int(const char *recorded, const char *section, const char *key);

/* Converts text to an option's type. The message starts with a verb: "is not a number". */
ct_status ct_value_parse(const ct_option *option, const char *text, const char *folder,
                         ct_value *value);
char *ct_path_resolve(const char *folder, const char *path);

/* The candidate that `word` most likely stands for, kept in `*best` with its score in `*score`,
 * which starts at 0. */
void ct_spelling_consider(const char *word, const char *candidate, const char **best, int *score);

#endif
