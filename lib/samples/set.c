#include "lib/samples/set.h"

#include "lib/dataset/changes.h"
#include "lib/samples/piped.h"

/* With weights each entry is a source, and without them all are one. */
static ct_status open_sources(sample_set *self, const source_request *request,
                              const path_list *paths) {
    int count = paths->entries[0].weight > 0 ? paths->count : 1, each = paths->count / count;
    self->sources = ct_allocate(count, sizeof *self->sources);
    self->listed = ct_allocate(count, sizeof *self->listed);
    for (int i = 0; i < count; i++) {
        self->source_count++;
        CT_TRY(source_open(request, &(path_list){&paths->entries[i], each}, &self->sources[i]));
        self->listed[i] = self->sources[i].listed;
    }
    return CT_OK;
}

static void gather(sample_set *self) {
    int64_t total = 0, tokens = 0, scored = 0;
    uint32_t changes = 0;
    for (int i = 0; i < self->source_count; i++)
        total += self->sources[i].count;
    self->samples = ct_allocate(total, sizeof *self->samples);
    for (int i = 0; i < self->source_count; i++) {
        sample_source *source = &self->sources[i];
        memcpy(self->samples + self->count, source->samples, source->count * sizeof *self->samples);
        free(source->samples);
        source->samples = NULL;
        self->count += source->count;
        tokens += source->listed.tokens;
        scored += source->scored;
        changes |= source->changes;
    }
    self->changes = changes_describe(changes);
    self->description =
        ct_format("%s tokens, %.0f%% of them scored", ct_figure_count((double)tokens).text,
                  100.0 * (double)scored / (double)tokens);
}

static ct_status load_paths(sample_set *self, source_request *request, const path_list *paths) {
    sample_rules rules;
    request->rules = &rules;
    ct_status status = sample_rules_open(self->kind, request->options, request->setup, &rules);
    if (status == CT_OK)
        status = tokenizer_check_rows(rules.tokenizer, request->setup);
    if (status == CT_OK)
        status = sample_rules_publish(&rules, request->setup, &self->tokenizer);
    status = selection_blame(request->options, request->chosen.key, status);
    if (status == CT_OK)
        status = open_sources(self, request, paths);
    sample_rules_close(&rules);
    request->rules = NULL;
    return status;
}

static int count_piped(const ct_options *options, const char *key) {
    path_list paths;
    int count = 0;
    path_list_read(options, key, &paths);
    for (int i = 0; i < paths.count; i++)
        count += piped_is_named(paths.entries[i].pattern);
    path_list_free(&paths);
    return count;
}

static ct_status load(sample_set *self, const ct_options *options, const ct_data_setup *setup,
                      bool can_mix) {
    source_request request = {.options = options, .setup = setup};
    CT_TRY(selection_read(options, setup, &request.chosen));
    if (request.chosen.separate && count_piped(options, "validation") &&
        count_piped(options, "path"))
        return ct_option_fail(options, "validation",
                              "is " PIPED_NAME ", as path is; use validation_split");
    selection_warn_of_overlap(options, &request.chosen);
    path_list paths;
    CT_TRY(path_list_read(options, request.chosen.key, &paths));
    ct_status status = paths.entries[0].weight > 0 && !can_mix
                           ? ct_option_fail(options, request.chosen.key,
                                            "has weights, which need a later release of ctrain")
                           : load_paths(self, &request, &paths);
    path_list_free(&paths);
    return status;
}

void sample_set_close(void *handle) {
    sample_set *self = handle;
    for (int i = 0; i < self->source_count; i++)
        source_close(&self->sources[i]);
    free(self->sources);
    free(self->listed);
    free(self->tokenizer);
    free(self->samples);
    free(self->description);
    free(self->changes);
    free(self);
}

ct_status sample_set_open(const sample_kind *kind, const ct_options *options,
                          const ct_data_setup *setup, ct_data_info *info, void **handle) {
    sample_set *self = ct_allocate(1, sizeof *self);
    self->kind = kind;
    self->sequence = setup->sequence;
    ct_status status = load(self, options, setup, CT_HAS(info, dropped));
    if (status != CT_OK) {
        sample_set_close(self);
        return status;
    }
    gather(self);
    info->samples = self->count;
    info->description = self->description;
    info->tokenizer = self->tokenizer;
    if (CT_HAS(info, dropped)) {
        info->sources = self->listed;
        info->source_count = self->source_count;
        info->dropped = 0;
        for (int i = 0; i < self->source_count; i++)
            info->dropped += self->sources[i].dropped;
    }
    if (CT_HAS(info, unlike_release_1))
        info->unlike_release_1 = self->changes;
    *handle = self;
    return CT_OK;
}

/* Converts the lines as `open` will, which then finds large inputs in the cache, and reports any
 * fault that this meets. */
static void try_converting(source_request *request, const char *key) {
    request->chosen = (selection){.key = key};
    path_list paths;
    if (path_list_read(request->options, key, &paths) != CT_OK)
        return;
    sample_set *trial = ct_allocate(1, sizeof *trial);
    open_sources(trial, request, &paths);
    sample_set_close(trial);
    path_list_free(&paths);
}

/* Many tokenizers have tokens that their model lacks. That alone must not change a model's shape.
 */
static bool outgrows_model(const ct_options *options, const ct_data_setup *setup,
                           sample_rules *rules) {
    if (!rules->tokenizer || tokenizer_size(rules->tokenizer) <= setup->vocabulary)
        return false;
    atomic_bool met = tokenizer_extra_size(rules->tokenizer) > setup->vocabulary;
    rules->met_larger_token = &met;
    source_request request = {.options = options, .setup = setup, .rules = rules, .is_trial = true};
    if (!met)
        try_converting(&request, "path");
    if (!met)
        try_converting(&request, "validation");
    rules->met_larger_token = NULL;
    return met;
}

ct_status sample_set_vocabulary(const sample_kind *kind, const ct_options *options,
                                const ct_data_setup *setup, int64_t *needed) {
    sample_rules rules;
    ct_status status =
        selection_blame(options, "path", sample_rules_open(kind, options, setup, &rules));
    if (status == CT_OK && outgrows_model(options, setup, &rules))
        *needed = ct_max(*needed, tokenizer_size(rules.tokenizer));
    sample_rules_close(&rules);
    return status;
}

void sample_set_measure(void *handle, int64_t index, int64_t *length, int64_t *scored) {
    const kept_sample *kept = &((sample_set *)handle)->samples[index];
    *length = kept->length;
    *scored = kept->scored;
}
