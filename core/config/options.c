/* Option tables bound to a section, and the values that plugins read. */
#include "core/config/config.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const ct_value *find_value(const ct_options *options, const char *name) {
    for (int i = 0; i < options->value_count; i++)
        if (!strcmp(options->values[i].option->name, name))
            return &options->values[i];
    return NULL;
}

static const ct_entry *given_entry(const ct_options *options, const char *name) {
    const ct_entry *entry = ct_options_entry(options, name);
    return entry && *entry->value ? entry : NULL;
}

ct_status ct_options_bind(ct_options *options, const ct_option *table) {
    options->bound = true;
    for (const ct_option *option = table; option && option->name; option++) {
        if (find_value(options, option->name))
            continue;
        const ct_entry *entry = given_entry(options, option->name);
        const char *text = entry ? entry->value : option->fallback;
        ct_value value = {option};
        if (text && ct_value_parse(option, text, entry ? entry->folder : ".", &value) != CT_OK)
            return ct_option_fail(options, option->name, "%s", ct_error());
        CT_APPEND(options->values, options->value_count, value);
    }
    return CT_OK;
}

static const ct_value *declared(const ct_options *options, const char *name) {
    const ct_value *value = find_value(options, name);
    if (!value) {
        fprintf(stderr, "ctrain: a plugin read \"%s\" in [%s] without declaring it\n", name,
                options->name);
        abort();
    }
    return value;
}

bool ct_options_declare(const ct_options *options, const char *name) {
    return find_value(options, name) != NULL;
}

ct_status ct_options_change(ct_options *options, const char *name, const char *text,
                            const char *place) {
    ct_value *value = (ct_value *)declared(options, name), changed = {value->option};
    ct_options_put(options, name, text, place, ".");
    if (ct_value_parse(value->option, text, ".", &changed) != CT_OK)
        return ct_option_fail(options, name, "%s", ct_error());
    free(value->text);
    free(value->recorded);
    *value = changed;
    return CT_OK;
}

bool ct_option_given(const ct_options *options, const char *name) {
    return given_entry(options, declared(options, name)->option->name);
}

bool ct_option_bool(const ct_options *options, const char *name) {
    return declared(options, name)->integer;
}

int64_t ct_option_int(const ct_options *options, const char *name) {
    return declared(options, name)->integer;
}

double ct_option_real(const ct_options *options, const char *name) {
    return declared(options, name)->real;
}

const char *ct_option_text(const ct_options *options, const char *name) {
    return declared(options, name)->text;
}

bool ct_option_is(const ct_options *options, const char *name, const char *choice) {
    const char *text = ct_option_text(options, name);
    return text && !strcasecmp(text, choice);
}

ct_status ct_option_ranges(const ct_options *options, const char *name, ct_range **ranges,
                           int *count) {
    int64_t reached = 0;
    for (char *rest = (char *)ct_option_text(options, name); rest && *rest;) {
        int64_t first = strtoll(rest, &rest, 10), last = first;
        rest += strspn(rest, " ");
        if (*rest == '-')
            last = strtoll(rest + 1, &rest, 10);
        if (first <= reached || last < first || last > (int64_t)1e12)
            return ct_option_fail(options, name, "is not a rising list of steps, as in 3-5, 9");
        CT_APPEND(*ranges, *count, (ct_range){first - 1, last - first + 1});
        reached = last;
        rest += strspn(rest, ", ");
    }
    return CT_OK;
}

char *ct_option_resolve(const ct_options *options, const char *name, const char *path) {
    const ct_entry *entry = given_entry(options, name);
    return ct_path_resolve(entry ? entry->folder : ".", path);
}

void ct_option_record(const ct_options *options, const char *name, const char *text) {
    ct_value *value = (ct_value *)declared(options, name);
    /* Planning repeats it, perhaps while a save's thread reads the text. */
    if (value->recorded && !strcmp(value->recorded, text))
        return;
    free(value->recorded);
    value->recorded = ct_format("%s", text);
}

void ct_option_error(const ct_options *options, const char *name, const char *format, ...) {
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    const ct_entry *entry = given_entry(options, name);
    const ct_value *value = find_value(options, name);
    const char *shown = entry ? entry->value : value ? value->text : NULL;
    ct_error_set("[%s] %s%s%.300s %s", options->name, name, shown ? " = " : "", shown ? shown : "",
                 text);
    if (entry || options->place)
        ct_error_prefix("%s", entry ? entry->place : options->place);
}

ct_status ct_option_plugin(const ct_options *options, const char *name, ct_kind kind,
                           const ct_plugin **plugin) {
    if (ct_plugin_load(kind, ct_option_text(options, name), plugin) != CT_OK)
        return ct_option_fail(options, name, "cannot be used: %s", ct_error());
    return ct_options_bind((ct_options *)options, (*plugin)->options);
}

/* Whether a key that `home` has means the same where it was written. `format` in [data] is not the
 * checkpoint's, and `steps` in [log] is not the run's length. */
static bool means_the_same(const char *key, const char *written_in, const char *home) {
    static const struct {
        const char *keys, *sections;
    } misplaced[] = {
        {" lr min_lr warmup_steps warmup_ratio schedule decay_steps beta1 beta2 weight_decay clip ",
         " run train "},
        {" resume keep_every export export_dtype shuffle skip max_samples ", " run train "},
        {" steps max_tokens epochs stop_at_step time_limit ", " run optimizer "},
        {" seq_len global_batch micro_batch validate_every validation_samples epochs ",
         " run model data optimizer "},
        {" recompute ", " run model "},
        {" seed ", " train model data "},
        {" precision device output deterministic max_restarts ", " train "}};
    CT_SCOPED char *word = ct_format(" %s ", key);
    CT_SCOPED char *section = ct_format(" %s ", written_in);
    bool listed = false;
    for (int i = 0; i < CT_COUNT(misplaced); i++) {
        if (strstr(misplaced[i].keys, word) && strstr(misplaced[i].sections, section))
            return true;
        listed |= strstr(misplaced[i].keys, word) != NULL;
    }
    /* The model's and the data's longer names, such as hidden_size, explain themselves. */
    return !listed && strchr(key, '_') && (!strcmp(home, "model") || !strcmp(home, "data")) &&
           strstr(" run train model data ", section);
}

/* The only section that has the key, or NULL. */
static const ct_options *home_of(const char *key, const ct_config *config) {
    const ct_options *home = NULL;
    for (int i = 0; config && i < config->section_count; i++) {
        if (!find_value(config->sections[i], key))
            continue;
        if (home)
            return NULL;
        home = config->sections[i];
    }
    return home;
}

static ct_status unknown_key(const ct_options *options, const ct_entry *entry,
                             const ct_config *others) {
    ct_error_set("%s: unknown key \"%s\" in [%s]", entry->place, entry->key, options->name);
    const ct_options *home = home_of(entry->key, others);
    if (home && means_the_same(entry->key, options->name, home->name))
        return ct_fail(CT_INVALID, "%s (it belongs in [%s])", ct_error(), home->name);
    const char *best = NULL;
    int score = 0;
    for (int i = 0; i < options->value_count; i++)
        ct_spelling_consider(entry->key, options->values[i].option->name, &best, &score);
    return best ? ct_fail(CT_INVALID, "%s (did you mean \"%s\"?)", ct_error(), best)
                : ct_fail(CT_INVALID, "%s (`ctrain options` lists them all)", ct_error());
}

ct_status ct_options_check(const ct_options *options, const ct_config *others) {
    for (int i = 0; i < options->entry_count; i++)
        if (!find_value(options, options->entries[i].key) && !options->entries[i].withdraws)
            return unknown_key(options, &options->entries[i], others);
    return CT_OK;
}

static bool has_most_keys(const ct_options *known, const ct_options *written) {
    int count = 0;
    for (int i = 0; i < written->entry_count; i++)
        count += find_value(known, written->entries[i].key) != NULL;
    return 2 * count >= written->entry_count;
}

static ct_status unknown_section(const ct_config *config, const ct_options *section) {
    const char *best = NULL, *dot = strrchr(section->name, '.');
    const char *axis = dot ? dot + 1 : section->name;
    const ct_plugin *strategy;
    bool is_axis = !strchr(axis, '/') && ct_plugin_load(CT_KIND_STRATEGY, axis, &strategy) == CT_OK;
    int score = 0;
    for (int i = 0; i < config->section_count; i++)
        if (config->sections[i]->bound && has_most_keys(config->sections[i], section))
            ct_spelling_consider(section->name, config->sections[i]->name, &best, &score);
    ct_error_set("%s: unknown section [%s]", section->place, section->name);
    if (is_axis)
        return ct_fail(CT_INVALID, "%s (did you mean [parallel.%s]?)", ct_error(), axis);
    if (best)
        return ct_fail(CT_INVALID, "%s (did you mean [%s]?)", ct_error(), best);
    return ct_fail(CT_INVALID, "%s (`ctrain options` lists them all)", ct_error());
}

ct_status ct_config_check(const ct_config *config) {
    for (int i = 0; i < config->section_count; i++) {
        const ct_options *section = config->sections[i];
        if (section->deferred)
            continue;
        if (!section->bound && section->place)
            return unknown_section(config, section);
        CT_TRY(ct_options_check(section, config));
    }
    return CT_OK;
}
