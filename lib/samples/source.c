#include "lib/samples/source.h"

#include "lib/dataset/changes.h"
#include "lib/ingest/documents.h"
#include "lib/samples/kind.h"
#include "lib/samples/piped.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

/* A folder of data often has a README too. */
static ct_status keep_json_files(const source_request *request, file_list *files) {
    int64_t kept = 0, found = files->count;
    CT_SCOPED char *skipped = NULL;
    for (int64_t i = 0; i < found; i++) {
        const found_file *file = &files->files[i];
        if (file->named || name_is_json(file->url))
            files->files[kept++] = *file;
        else if (!skipped)
            skipped = file->url;
        else
            free(file->url);
    }
    files->count = kept;
    if (kept > 0 && skipped && !request->is_trial)
        ct_warn("skipped %" PRId64 " of %" PRId64 " files, such as %s: only .jsonl, .ndjson and "
                ".json files are read, unless each is named, or a folder has tables and no JSON",
                found - kept, found, skipped);
    return kept > 0 ? CT_OK
                    : ct_option_fail(request->options, request->chosen.key,
                                     "has no .jsonl or .json files, and no .parquet; name any "
                                     "others, as in FOLDER/*.csv");
}

static void list_samples(sample_source *self, const sample_kind *kind) {
    const int32_t *words = self->store.words;
    self->count = self->store.count;
    self->samples = ct_allocate(self->count, sizeof *self->samples);
    for (int64_t i = 0; i < self->count; i++) {
        const sample_header *header = &self->store.headers[i];
        self->samples[i] =
            (kept_sample){(const sample_header *)words, header->length, header->scored};
        words += kind->words(header);
    }
}

/* Numbers the samples in order, giving a repeat its original's number. Returns how many differ. */
static int64_t number_distinct(const sample_source *self, int64_t *numbers) {
    json_auto_t *seen = json_object();
    for (int64_t i = 0; i < self->count; i++) {
        const sample_header *sample = self->samples[i].stored;
        XXH64_hash_t hash = XXH3_64bits(sample_ids(sample), sample->length * sizeof(int32_t));
        char key[17];
        snprintf(key, sizeof key, "%016" PRIx64, (uint64_t)hash);
        const json_t *earlier = json_object_get(seen, key);
        numbers[i] = earlier ? json_integer_value(earlier) : (int64_t)json_object_size(seen);
        if (!earlier)
            json_object_set_new(seen, key, json_integer(numbers[i]));
    }
    return (int64_t)json_object_size(seen);
}

/* Held-out samples are spread over the files, which are often sorted by topic. A sample and its
 * repeats fall on one side, and on the same side at any seq_len. */
static ct_status split(sample_source *self, const ct_options *options, const selection *chosen) {
    if (chosen->split == 0)
        return CT_OK;
    CT_SCOPED int64_t *numbers = ct_allocate(self->count, sizeof *numbers);
    int64_t total = self->count, distinct = number_distinct(self, numbers), held_out;
    CT_TRY(selection_held_out(options, chosen, distinct, &held_out));
    self->count = 0;
    for (int64_t i = 0; i < total; i++)
        if (spread_has(numbers[i], held_out, distinct) == chosen->validation)
            self->samples[self->count++] = self->samples[i];
    return CT_OK;
}

/* Beside JSON files, Parquet is most often a copy of them. */
static void choose_tables(file_list *files, int64_t first, const char *pattern) {
    for (int64_t i = first; i < files->count; i++)
        if (name_is_json(files->files[i].url))
            return;
    for (found_file *file = files->files + first; file < files->files + files->count; file++) {
        file->named |= name_is_parquet(file->url);
        bool is_table = name_is_parquet(file->url) || name_is_csv(file->url);
        if (is_table && file->named && strcmp(file->url, pattern) != 0)
            files->changes |= CHANGE_TABLES;
    }
}

static ct_status add_files(const source_request *request, const char *pattern, file_list *files) {
    if (piped_is_named(pattern))
        return piped_add(request->options, request->setup, files);
    int64_t first = files->count;
    CT_TRY(file_list_find_data(files, pattern, request->setup->output));
    CT_TRY(documents_drop_tokenizers(files));
    choose_tables(files, first, pattern);
    return CT_OK;
}

static ct_status read_files(sample_source *self, const source_request *request,
                            const path_list *paths) {
    const selection *chosen = &request->chosen;
    file_list *files = &self->files;
    for (int i = 0; i < paths->count; i++)
        CT_TRY(add_files(request, paths->entries[i].pattern, files));
    CT_TRY(keep_json_files(request, files));
    CT_TRY(sample_store_open(request->options, request->setup, request->rules, self->name, files,
                             &self->store));
    /* The training side speaks for both sides of a split. */
    if (request->is_trial || (chosen->validation && chosen->split > 0))
        return CT_OK;
    const store_summary *summary = &self->store.summary;
    /* A small set of held-out lines may well have only nulls in a column. */
    if (columns_check(request->rules->columns, summary->findings, self->name) != CT_OK) {
        if (!chosen->validation)
            return CT_INVALID;
        ct_warn("%s", ct_error());
    }
    file_list_warn_of_twins(files, 0);
    findings_warn(summary->findings, summary->records, files, request->rules->chat);
    self->dropped = summary->dropped;
    self->changes = (files->changes & ~CHANGE_HUB_FILES) | summary->changes;
    return CT_OK;
}

static ct_status refuse_empty(const sample_source *self, const char *shown) {
    CT_SCOPED char *nulls =
        json_dumps(findings_keys(self->store.summary.findings, LINE_NULL_COLUMN), 0);
    if (nulls)
        return ct_fail(
            CT_INVALID,
            "%s has no samples: every line was dropped, with nulls in %.*s; name another "
            "column with [data] columns",
            shown, (int)strlen(nulls) - 2, nulls + 1);
    return ct_fail(CT_INVALID, "%s has no samples: every line was dropped", shown);
}

static char *name_of(const path_list *paths) {
    text_buffer name = {0};
    for (int i = 0; i < paths->count; i++) {
        const char *pattern = paths->entries[i].pattern;
        text_add(&name, i > 0 ? ", " : "");
        text_add(&name, piped_is_named(pattern) ? PIPED_NAME : pattern);
    }
    return name.bytes;
}

static void sum_up(sample_source *self, double weight, const selection *chosen) {
    self->listed = (ct_data_source){
        .name = self->name, .weight = weight > 0 ? weight : 1, .samples = self->count};
    for (int64_t i = 0; i < self->count; i++) {
        self->listed.tokens += self->samples[i].length;
        self->scored += self->samples[i].scored;
    }
    /* The files, and what decides which of their samples are here. */
    double choice[] = {(double)self->count, chosen->split, chosen->split > 0 && chosen->validation};
    self->listed.fingerprint =
        XXH3_64bits_withSeed(choice, sizeof choice, self->store.summary.hash) | 1;
}

ct_status source_open(const source_request *request, const path_list *paths, sample_source *self) {
    const ct_options *options = request->options;
    const selection *chosen = &request->chosen;
    double weight = paths->entries[0].weight;
    self->name = name_of(paths);
    const char *shown = weight > 0 || piped_is_named(paths->entries[0].pattern)
                            ? self->name
                            : ct_option_text(options, chosen->key);
    CT_TRY(selection_blame(options, chosen->key, read_files(self, request, paths)));
    if (request->is_trial)
        return CT_OK;
    if (self->store.count == 0)
        return refuse_empty(self, shown);
    list_samples(self, request->rules->kind);
    ct_status status = split(self, options, chosen);
    if (status != CT_OK)
        return weight > 0 ? ct_fail_in(status, "%s", shown) : status;
    CT_TRY(request->rules->kind->fit_lengths(self, request, shown));
    sum_up(self, weight, chosen);
    if (self->scored == 0)
        return ct_fail(CT_INVALID, "%s has no token to score: all labels are -100, or masked",
                       shown);
    return CT_OK;
}

void source_close(sample_source *self) {
    sample_store_close(&self->store);
    file_list_free(&self->files);
    free(self->samples);
    free(self->name);
}
