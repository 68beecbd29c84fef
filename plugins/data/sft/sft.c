/* Supervised fine-tuning: one sample for each line, of any length up to seq_len. */
#include "lib/chat/chat.h"
#include "lib/dataset/selection.h"
#include "lib/ingest/cache.h"
#include "plugins/data/sft/samples.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

typedef struct kept_sample {
    const sample_header *stored;
    int32_t length, scored; /* after any cut */
} kept_sample;

typedef struct sft {
    sample_store store;
    kept_sample *samples;
    int64_t count;
    char *description;
} sft;

static ct_status find_files(const ct_options *options, const char *key, const char *output,
                            file_list *files) {
    path_list paths;
    CT_TRY(path_list_read(options, key, &paths));
    ct_status status = CT_OK;
    if (paths.entries[0].weight > 0)
        status =
            ct_option_fail(options, key, "has weights; with sft, name a file twice to repeat it");
    for (int i = 0; status == CT_OK && i < paths.count; i++)
        status = selection_blame(options, key,
                                 file_list_add_data(files, paths.entries[i].pattern, output));
    path_list_free(&paths);
    return status;
}

/* A folder of data often has a README too. */
static ct_status keep_json_files(const ct_options *options, const char *key, file_list *files) {
    int64_t kept = 0, found = files->count;
    CT_SCOPED char *skipped = NULL;
    for (int64_t i = 0; i < found; i++) {
        const found_file *file = &files->files[i];
        if (file->named || record_name_is_json(file->url))
            files->files[kept++] = *file;
        else if (!skipped)
            skipped = file->url;
        else
            free(file->url);
    }
    files->count = kept;
    if (kept > 0 && skipped)
        ct_warn("skipped %" PRId64 " of %" PRId64 " files, such as %s: only .jsonl, .ndjson and "
                ".json files are read, unless each is named",
                found - kept, found, skipped);
    return kept > 0 ? CT_OK : ct_option_fail(options, key, "has no .jsonl or .json files");
}

static void list_samples(sft *self) {
    const int32_t *words = self->store.words;
    self->count = self->store.count;
    self->samples = ct_allocate(self->count, sizeof *self->samples);
    for (int64_t i = 0; i < self->count; i++) {
        const sample_header *header = &self->store.headers[i];
        self->samples[i] =
            (kept_sample){(const sample_header *)words, header->length, header->scored};
        words += sample_words(header);
    }
}

typedef struct length_tally {
    int64_t total, overlong, dropped, longest;
} length_tally;

/* A sample that is cut before its first scored token would teach nothing, so it is dropped. */
static length_tally keep_fitting(sft *self, int64_t sequence, bool cut) {
    length_tally tally = {self->count};
    self->count = 0;
    for (int64_t i = 0; i < tally.total; i++) {
        kept_sample sample = self->samples[i];
        tally.longest = ct_max(tally.longest, sample.length);
        if (sample.length > sequence) {
            tally.overlong++;
            sample.length = (int32_t)sequence;
            sample.scored = cut ? sample_scored(sample.stored, sequence) : 0;
            if (sample.scored == 0)
                continue;
        }
        self->samples[self->count++] = sample;
    }
    tally.dropped = tally.total - self->count;
    return tally;
}

static ct_status fit_lengths(sft *self, const ct_options *options, const ct_data_setup *setup,
                             const selection *chosen) {
    bool cut = ct_option_is(options, "overlong", "cut");
    length_tally tally = keep_fitting(self, setup->sequence, cut);
    if (tally.overlong == 0)
        return CT_OK;
    CT_SCOPED char *finding = ct_format(
        "%s: %" PRId64 " of %" PRId64 " %ssamples are longer than seq_len = %" PRId64
        " (the longest has %" PRId64 " tokens)",
        ct_option_text(options, chosen->key), tally.overlong, tally.total,
        chosen->validation && chosen->split > 0 ? "held-out " : "", setup->sequence, tally.longest);
    if (self->count == 0 || ct_option_is(options, "overlong", "error"))
        return ct_fail(CT_INVALID, "%s; raise seq_len%s", finding,
                       cut ? "" : ", or set [data] overlong = cut");
    if (cut)
        ct_warn("%s; cut %" PRId64 ", and dropped %" PRId64 " with no scored token left", finding,
                tally.overlong - tally.dropped, tally.dropped);
    else
        ct_warn("%s and were dropped; raise seq_len, or set [data] overlong = cut", finding);
    return CT_OK;
}

/* Numbers the samples in order, giving a repeat its original's number. Returns how many differ. */
static int64_t number_distinct(const sft *self, int64_t *numbers) {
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
static ct_status split(sft *self, const ct_options *options, const selection *chosen) {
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

static ct_status describe(sft *self, const ct_options *options, const selection *chosen) {
    int64_t tokens = 0, scored = 0;
    for (int64_t i = 0; i < self->count; i++) {
        tokens += self->samples[i].length;
        scored += self->samples[i].scored;
    }
    if (scored == 0)
        return ct_option_fail(options, chosen->key, "has no token to score: all labels are -100");
    self->description =
        ct_format("%s tokens, %.0f%% of them scored", ct_figure_count((double)tokens).text,
                  100.0 * (double)scored / (double)tokens);
    return CT_OK;
}

static ct_status load(sft *self, const ct_options *options, const ct_data_setup *setup) {
    selection chosen;
    CT_TRY(selection_read(options, setup, &chosen));
    selection_warn_of_overlap(options, &chosen);
    file_list files = {0};
    ct_status status = find_files(options, chosen.key, setup->output, &files);
    if (status == CT_OK)
        status = keep_json_files(options, chosen.key, &files);
    if (status == CT_OK)
        status = sample_store_open(options, setup, &files, &self->store);
    file_list_free(&files);
    CT_TRY(selection_blame(options, chosen.key, status));
    list_samples(self);
    CT_TRY(split(self, options, &chosen));
    CT_TRY(fit_lengths(self, options, setup, &chosen));
    return describe(self, options, &chosen);
}

static void close_sft(void *handle) {
    sft *self = handle;
    sample_store_close(&self->store);
    free(self->samples);
    free(self->description);
    free(self);
}

static ct_status open_sft(const ct_options *options, const ct_data_setup *setup, ct_data_info *info,
                          void **handle) {
    sft *self = ct_allocate(1, sizeof *self);
    ct_status status = load(self, options, setup);
    if (status != CT_OK) {
        close_sft(self);
        return status;
    }
    info->samples = self->count;
    info->description = self->description;
    info->tokenizer = self->store.tokenizer;
    *handle = self;
    return CT_OK;
}

static ct_status read_sft(void *handle, int64_t index, const ct_sample *sample) {
    const kept_sample *kept = &((sft *)handle)->samples[index];
    memcpy(sample->inputs, sample_ids(kept->stored), kept->length * sizeof(int32_t));
    memcpy(sample->targets, sample_labels(kept->stored) + 1, (kept->length - 1) * sizeof(int32_t));
    sample->targets[kept->length - 1] = CT_NO_TARGET;
    return CT_OK;
}

static void measure_sft(void *handle, int64_t index, int64_t *length, int64_t *scored) {
    const kept_sample *kept = &((sft *)handle)->samples[index];
    *length = kept->length;
    *scored = kept->scored;
}

static const ct_option options[] = {
    {"path", CT_OPTION_TEXT, NULL, "JSON Lines files, folders or globs, with commas between."},
    SELECTION_OPTIONS,
    {"overlong", CT_OPTION_CHOICE, "drop", "What becomes of a sample that is longer than seq_len.",
     .choices = "drop|cut|error"},
    {"loss", CT_OPTION_CHOICE, "replies", "Which tokens of a chat are scored.",
     .choices = "replies|last_reply|all"},
    {"field", CT_OPTION_TEXT, NULL,
     "The field that holds a chat (default: messages or conversations)."},
    {"tokenizer", CT_OPTION_PATH, NULL,
     "A tokenizer.json, its folder or hf://owner/name (default: the model's)."},
    {"chat_template", CT_OPTION_TEXT, NULL,
     "A Jinja file, or one of " CHAT_BUILT_INS " (default: the tokenizer's)."},
    {"user_start", CT_OPTION_TEXT, NULL,
     "In place of a template, what precedes a user's message; \\n is a newline."},
    {"user_end", CT_OPTION_TEXT, NULL, "What follows a user's message."},
    {"assistant_start", CT_OPTION_TEXT, NULL, "What precedes a reply."},
    {"assistant_end", CT_OPTION_TEXT, NULL,
     "What follows a reply (default: the end-of-text token)."},
    {"system_start", CT_OPTION_TEXT, NULL, "What precedes a system message."},
    {"system_end", CT_OPTION_TEXT, NULL, "What follows a system message."},
    CACHE_OPTION,
    {0},
};

static const ct_data_ops ops = {.size = sizeof ops,
                                .open = open_sft,
                                .close = close_sft,
                                .read = read_sft,
                                .measure = measure_sft};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "sft", .version = PACKAGE_VERSION,
          .summary = "Chats, or tokens with labels, for fine-tuning", .options = options,
          .ops = &ops)
