#include "core/data/dataset.h"

#include "lib/common/error.h"
#include "lib/common/spread.h"
#include "lib/common/utf8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { PROBED_SAMPLES = 8, MEASURED_SAMPLES = 1 << 16 };

int64_t ct_dataset_measure(const ct_dataset *data, int64_t index, int64_t *scored) {
    int64_t length = data->sequence, count = data->sequence;
    if (data->ops->measure)
        data->ops->measure(data->self, index, &length, &count);
    if (scored)
        *scored = count;
    return length;
}

ct_status ct_dataset_length(const ct_dataset *data, int64_t index, int64_t *length,
                            int64_t *scored) {
    *length = ct_dataset_measure(data, index, scored);
    if (*length < 1 || *length > data->sequence * ct_max(1, data->ops->documents))
        return ct_fail(CT_INVALID, "sample %lld has %lld positions, and seq_len is %lld",
                       (long long)index, (long long)*length, (long long)data->sequence);
    return CT_OK;
}

static ct_status check_documents(const ct_dataset *data, int64_t index, int64_t length,
                                 const bool *restarts) {
    int64_t count = 0, longest = 0;
    for (int64_t t = 0, start = 0; t < length; t++) {
        if (t == 0 || restarts[t]) {
            count++;
            start = t;
        }
        longest = ct_max(longest, t - start + 1);
    }
    if (count == data->ops->documents && longest <= data->sequence)
        return CT_OK;
    return ct_fail(CT_INVALID,
                   "sample %lld has %lld documents of up to %lld positions, and must have %lld of "
                   "up to %lld",
                   (long long)index, (long long)count, (long long)longest,
                   (long long)data->ops->documents, (long long)data->sequence);
}

ct_status ct_dataset_read(const ct_dataset *data, int64_t index, int64_t length,
                          const ct_sample *sample) {
    CT_TRY(data->ops->read(data->self, index, sample));
    for (int64_t t = 0; t < length; t++)
        if (sample->inputs[t] < 0 ||
            ct_max(sample->inputs[t], sample->targets[t]) >= data->vocabulary)
            return ct_fail(CT_INVALID, "sample %lld has a token outside the vocabulary of %lld",
                           (long long)index, (long long)data->vocabulary);
    return data->ops->documents > 1 ? check_documents(data, index, length, sample->restarts)
                                    : CT_OK;
}

/* A sample that cannot be read adds nothing: its fault is reported if training reaches it. */
static uint64_t hash_sample(const ct_dataset *data, int64_t index, uint64_t hash) {
    KEEP_ERROR_MESSAGE;
    int64_t length;
    if (ct_dataset_length(data, index, &length, NULL) != CT_OK)
        return hash;
    CT_SCOPED int32_t *tokens = ct_allocate(2 * length, sizeof *tokens);
    CT_SCOPED bool *restarts = ct_allocate(length, sizeof *restarts);
    ct_sample sample = {sizeof sample, tokens, tokens + length, restarts};
    if (ct_dataset_read(data, index, length, &sample) != CT_OK)
        return hash;
    hash = XXH3_64bits_withSeed(tokens, 2 * length * sizeof *tokens, hash);
    return XXH3_64bits_withSeed(restarts, length, hash);
}

uint64_t ct_dataset_probe(const ct_dataset *data, ct_range samples) {
    uint64_t hash = samples.count;
    int64_t count = ct_min(samples.count, PROBED_SAMPLES);
    for (int64_t i = 0; i < count; i++)
        hash = hash_sample(data, samples.first + spread_before(i, samples.count, count), hash);
    return hash;
}

static int64_t estimate_tokens(const ct_dataset *data) {
    int64_t samples = data->info.samples, count = ct_min(samples, MEASURED_SAMPLES);
    double tokens = 0;
    for (int64_t i = 0; i < count; i++)
        tokens += (double)ct_dataset_measure(data, spread_before(i, samples, count), NULL);
    return llround(fmin(tokens * (double)samples / (double)count, 0x1p62));
}

/* A plugin that wraps another may pass on sources that no longer describe its own samples. */
static bool lists_its_samples(const ct_data_info *info) {
    int64_t left = info->samples;
    for (int64_t i = 0; info->sources && i < info->source_count; i++) {
        const ct_data_source *source = &info->sources[i];
        if (!source->name || !(source->weight > 0) || source->samples < 1 || source->samples > left)
            return false;
        left -= source->samples;
    }
    return left == 0;
}

static void list_sources(ct_dataset *data, const char *plugin) {
    ct_data_source whole = {.name = plugin, .weight = 1, .samples = data->info.samples};
    bool listed = lists_its_samples(&data->info);
    if (!listed)
        whole.tokens = estimate_tokens(data);
    int64_t first = 0;
    for (int64_t i = 0; i < (listed ? data->info.source_count : 1); i++) {
        const ct_data_source *given = listed ? &data->info.sources[i] : &whole;
        ct_dataset_source source = {.name = given->name,
                                    .weight = given->weight,
                                    .first = first,
                                    .samples = given->samples,
                                    .tokens = given->tokens,
                                    .fingerprint = given->fingerprint};
        if (!source.fingerprint)
            source.fingerprint = ct_dataset_probe(data, (ct_range){first, source.samples});
        CT_APPEND(data->sources, data->count, source);
        first += source.samples;
    }
}

/* How many bytes at their ends two texts share. */
static size_t common_ending(const char *a, const char *b) {
    size_t a_length = strlen(a), b_length = strlen(b), count = 0;
    while (count < a_length && count < b_length &&
           a[a_length - count - 1] == b[b_length - count - 1])
        count++;
    return count;
}

static char *label_of(const ct_dataset *data, int32_t source) {
    /* A lone source may be a list of paths. */
    const char *whole = data->sources[source].name;
    const char *more = data->count == 1 ? strstr(whole, ", /") : NULL;
    CT_SCOPED char *name =
        ct_format("%.*s", (int)(more ? (size_t)(more - whole) : strlen(whole)), whole);
    size_t shared = 0;
    int repeats = 0;
    for (int32_t i = 0; i < data->count; i++) {
        const char *other = data->sources[i].name;
        if (!strcmp(other, whole))
            repeats += i < source;
        else
            shared = ct_max((int64_t)shared, (int64_t)common_ending(name, other));
    }
    const char *start = name + strlen(name) - shared;
    /* Back to the file or folder in which the names first differ, or the last before a wildcard. */
    start -= start > name;
    const char *wildcard = strpbrk(name, "*?[");
    const char *folder_end = wildcard ? memrchr(name, '/', wildcard - name) : NULL;
    if (folder_end && folder_end < start)
        start = folder_end;
    while (start > name && start[-1] != '/')
        start--;
    /* It names a metric, so it must be UTF-8. */
    text_buffer label = {0};
    utf8_append_repaired(&label, start, (int64_t)strlen(start));
    CT_SCOPED char *number = ct_format("#%d", repeats + 1);
    text_add(&label, repeats ? number : "");
    text_add(&label, more ? " and others" : "");
    return label.bytes;
}

ct_status ct_dataset_open(ct_dataset *data, const ct_spec *spec, int64_t vocabulary,
                          bool validation) {
    const ct_data_ops *ops = spec->data_plugin->ops;
    ct_data_setup setup = ct_spec_data_setup(spec, vocabulary, validation);
    *data = (ct_dataset){.info = {.size = sizeof(ct_data_info), .description = ""},
                         .sequence = spec->sequence,
                         .vocabulary = vocabulary};
    CT_TRY(ops->open(spec->data, &setup, &data->info, &data->self));
    data->ops = ops;
    if (data->info.samples < 1)
        return ct_fail(CT_INVALID, "the data has no samples");
    list_sources(data, spec->data_plugin->name);
    for (int32_t i = 0; i < data->count; i++)
        data->sources[i].label = label_of(data, i);
    return CT_OK;
}

void ct_dataset_close(ct_dataset *data) {
    if (data->ops)
        data->ops->close(data->self);
    for (int32_t i = 0; i < data->count; i++)
        free(data->sources[i].label);
    free(data->sources);
    *data = (ct_dataset){0};
}
