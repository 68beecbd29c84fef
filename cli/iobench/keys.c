/* The [iobench] keys, and a trial's configuration. */
#include "cli/iobench/iobench.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const ct_option iobench_options[] = {
    {"compute_time", CT_OPTION_SECONDS, "0", "The wait in place of each step's compute.", 0, 1e6},
    {"ranks", CT_OPTION_TEXT, NULL,
     "The ranks to play, as 0-7, 64. By default all; with fewer, the checkpoints are partial."},
    {"copy_rate", CT_OPTION_BYTES, "20GB",
     "Bytes a second from a rank's device to its host, which an asynchronous save waits for.", 1,
     1e15},
    {"read_back", CT_OPTION_BOOL, "true", "Reads the last checkpoint again, past the page cache."},
    {"data_format", CT_OPTION_CHOICE, "megatron",
     "Of the data that is generated when there is none; indexed_binary is DLIO's.",
     .choices = "megatron|indexed_binary"},
    {"data_directory", CT_OPTION_PATH, NULL,
     "Where generated data goes; it may be a URL. By default OUTPUT/iobench-data."},
    {"data_samples", CT_OPTION_INT, NULL,
     "Samples to generate. By default those that the run reads, up to 1 GiB.", 1, 1e11},
    {"data_files", CT_OPTION_INT, "1", "Files to spread the generated samples over.", 1, 1e6},
    {"generation_buffer_size", CT_OPTION_BYTES, "64MiB",
     "A rank's memory for generating data, and the most that one write holds.", 8, 16 * 0x1p30},
    {"model_size", CT_OPTION_BYTES, NULL,
     "By hand, as in DLIO: the bytes of each rank's model file.", 0, 1e12},
    {"optimization_groups", CT_OPTION_TEXT, NULL,
     "By hand: sizes in bytes. Each rank's optimizer file is three times their sum."},
    {"num_layers", CT_OPTION_INT, "1", "By hand: each rank's number of layer files.", 1, 1e4},
    {"layer_parameters", CT_OPTION_TEXT, NULL,
     "By hand: sizes in bytes. Each layer file is their sum."},
    {0}};

static bool has_sizes(const ct_options *section) {
    static const char *const keys[] = {"model_size", "optimization_groups", "layer_parameters"};
    for (int i = 0; i < CT_COUNT(keys); i++) {
        const ct_entry *entry = ct_options_entry(section, keys[i]);
        if (entry && *entry->value)
            return true;
    }
    return false;
}

bool trial_by_hand(const trial *t) { return has_sizes(t->options); }
bool trial_is_whole(const trial *t) { return !trial_by_hand(t) && t->players == t->spec->ranks; }

ct_status trial_sizes(const trial *t, const char *name, int64_t **sizes, int *count) {
    static const ct_option size = {"size", CT_OPTION_BYTES, .high = 1e12};
    const char *given = ct_option_text(t->options, name);
    CT_SCOPED char *list = ct_format("%s", given ? given : "");
    char *rest;
    /* DLIO's own files put brackets around a list. */
    for (char *item = strtok_r(list, ",[]", &rest); item; item = strtok_r(NULL, ",[]", &rest)) {
        ct_value value = {0};
        item += strspn(item, " \t");
        for (char *end = item + strlen(item); end > item && isspace((unsigned char)end[-1]);)
            *--end = 0;
        ct_status status = *item ? ct_value_parse(&size, item, ".", &value) : CT_OK;
        free(value.text);
        if (status != CT_OK)
            return ct_option_fail(t->options, name, "has \"%s\", which %s", item, ct_error());
        CT_APPEND(*sizes, *count, value.integer);
    }
    return CT_OK;
}

static ct_status read_played(trial *t) {
    CT_SCOPED char *all = ct_format("0-%d", t->spec->ranks - 1);
    char *rest = (char *)ct_option_text(t->options, "ranks");
    if (!rest || !strcasecmp(rest, "all"))
        rest = all;
    for (int64_t next = 0; *rest || !t->players; rest += strspn(rest, ", ")) {
        int64_t first = isdigit((unsigned char)*rest) ? strtoll(rest, &rest, 10) : -1, last = first;
        rest += strspn(rest, " ");
        if (*rest == '-')
            last = strtoll(rest + 1, &rest, 10);
        if (first < next || last < first || last >= t->spec->ranks)
            return ct_option_fail(t->options, "ranks",
                                  "is not a rising list of the layout's ranks, which are %s", all);
        for (next = first; next <= last; next++)
            CT_APPEND(t->played, t->players, (int32_t)next);
    }
    return CT_OK;
}

/* Sizes by hand need no model, but a plan does. This one divides among most layouts. */
static ct_status add_stand_in_model(ct_config *config) {
    static const char model[] = "[model]\nvocab_size = 262144\nhidden_size = 4096\n"
                                "intermediate_size = 4096\nnum_hidden_layers = 128\n"
                                "num_attention_heads = 64\nmax_position_embeddings = 16777216\n";
    if (!has_sizes(ct_config_section(config, "iobench")) ||
        ct_config_section(config, "model")->entry_count)
        return CT_OK;
    return ct_config_parse(config, model, "iobench's stand-in model", ".");
}

ct_status trial_open(ct_config *config, trial *t) {
    const ct_plugin *device;
    ct_options *options = ct_config_section(config, "iobench");
    *t = (trial){.options = options};
    for (int i = 0; i < FIGURE_COUNT; i++)
        t->mine[i] = t->job[i] = NAN;
    ct_status status = add_stand_in_model(config);
    if (status != CT_OK) {
        ct_config_destroy(config);
        return status;
    }
    CT_TRY(cli_open_spec(config, CT_FOR_TRAINING, &t->spec));
    CT_TRY(ct_options_bind(options, iobench_options));
    /* The device is not opened. Without its plugin, the plan is a typical accelerator's. */
    if (ct_plugin_load(CT_KIND_DEVICE, ct_option_text(t->spec->run, "device"), &device) == CT_OK)
        CT_TRY(ct_spec_use_device(t->spec, device));
    if (ct_option_given(options, "num_layers") && !ct_option_given(options, "layer_parameters"))
        return ct_option_fail(options, "num_layers", "needs layer_parameters");
    return read_played(t);
}

void trial_close(trial *t) {
    ct_feed_close(t->feed);
    ct_rank_close(t->rank);
    ct_spec_close(t->spec);
    json_decref(t->written);
    free(t->played);
    free(t->directory);
    free(t->newest);
    *t = (trial){0};
}
