#include "lib/dataset/corpus.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"
#include "lib/dataset/changes.h"
#include "lib/dataset/paths.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* Opening reads about this many tokens, from the starts of the files, so that a wrong tokenizer
 * shows before training. The rest are checked as they are read. */
enum { CHECKED_TOKENS = 1 << 22, CHECKED_IN_EACH_FILE = 1 << 10 };

/* A fingerprint takes in those, and this many windows from all over the stream. */
enum { WINDOWS = 16, WINDOW_TOKENS = 64 };

struct token_stream {
    file_pool *pool;
    struct placed_shard {
        int64_t first; /* token of the stream */
        shard shard;
    } * shards;
    int64_t shard_count, tokens, files;
    ct_range samples;    /* on this side of the validation split */
    int64_t first_index; /* of those, among the corpus's */
    uint64_t fingerprint;
    uint32_t changes;
};

typedef struct corpus {
    file_pool *pool;
    token_stream *streams;
    ct_data_source *sources; /* one for each stream */
    int stream_count;
    int64_t sequence, vocabulary, samples;
    int32_t *tokens; /* [sequence + 1] */
    bool *starts;    /* [sequence + 1], or NULL without a document mask */
    char *description, *tokenizer, *changes;
} corpus;

file_pool *token_stream_pool(const token_stream *stream) { return stream->pool; }

void token_stream_add(token_stream *stream, const shard *added, int64_t files) {
    CT_APPEND(stream->shards, stream->shard_count, (struct placed_shard){stream->tokens, *added});
    stream->tokens += added->tokens;
    stream->files += files;
}

void token_stream_note_changes(token_stream *stream, uint32_t changes) {
    stream->changes |= changes;
}

/* The last shard that starts at or before `token`. */
static const struct placed_shard *shard_holding(const token_stream *stream, int64_t token) {
    int64_t low = 0, high = stream->shard_count - 1;
    while (low < high) {
        int64_t middle = high - (high - low) / 2;
        if (stream->shards[middle].first <= token)
            low = middle;
        else
            high = middle - 1;
    }
    return &stream->shards[low];
}

static ct_status read_stream(corpus *self, const token_stream *stream, ct_range range) {
    for (int64_t done = 0; done < range.count;) {
        const struct placed_shard *placed = shard_holding(stream, range.first + done);
        ct_range part = {.first = range.first + done - placed->first};
        part.count = ct_min(range.count - done, placed->shard.tokens - part.first);
        CT_TRY(shard_read(&placed->shard, part, self->vocabulary, self->tokens + done,
                          self->starts ? self->starts + done : NULL));
        done += part.count;
    }
    return CT_OK;
}

static const token_stream *stream_holding(const corpus *self, int64_t index) {
    const token_stream *stream = self->streams;
    while (index >= stream->first_index + stream->samples.count)
        stream++;
    return stream;
}

ct_status corpus_read(void *handle, int64_t index, const ct_sample *sample) {
    corpus *self = handle;
    int64_t length = self->sequence;
    const token_stream *stream = stream_holding(self, index);
    int64_t first = (stream->samples.first + index - stream->first_index) * length;
    if (self->starts)
        memset(self->starts, 0, length + 1);
    CT_TRY(read_stream(self, stream, (ct_range){first, length + 1}));
    memcpy(sample->inputs, self->tokens, length * sizeof *self->tokens);
    memcpy(sample->targets, self->tokens + 1, length * sizeof *self->tokens);
    if (self->starts)
        memcpy(sample->restarts, self->starts, length);
    return CT_OK;
}

static ct_status check_vocabulary(const corpus *self, token_stream *stream) {
    int64_t each = ct_max(CHECKED_TOKENS / stream->shard_count, CHECKED_IN_EACH_FILE);
    CT_SCOPED int32_t *tokens = ct_allocate(ct_min(each, stream->tokens), sizeof *tokens);
    for (int64_t i = 0; i < stream->shard_count; i++) {
        const shard *one = &stream->shards[i].shard;
        ct_range range = {0, ct_min(each, one->tokens)};
        /* Scattered tokens cost a request for each record. */
        if (one->fetch)
            range.count = ct_min(range.count, CHECKED_IN_EACH_FILE);
        CT_TRY(shard_read(one, range, self->vocabulary, tokens, NULL));
        stream->fingerprint = XXH3_64bits_withSeed(tokens, range.count * sizeof *tokens,
                                                   stream->fingerprint + one->tokens);
    }
    return CT_OK;
}

/* The last window ends with the stream. What cannot be read is told if training comes to it. */
static void hash_windows(token_stream *stream) {
    for (int64_t i = 1; i <= WINDOWS; i++) {
        int64_t last = ct_max(0, spread_before(i, stream->tokens, WINDOWS) - 1);
        const struct placed_shard *placed = shard_holding(stream, last);
        int64_t end = last + 1 - placed->first, count = ct_min(end, WINDOW_TOKENS);
        int32_t tokens[WINDOW_TOKENS];
        if (shard_read(&placed->shard, (ct_range){end - count, count}, INT32_MAX, tokens, NULL) ==
            CT_OK)
            stream->fingerprint =
                XXH3_64bits_withSeed(tokens, count * sizeof *tokens, stream->fingerprint);
    }
}

/* Validation takes the end of each stream, so that at most one document lies on both sides. */
static ct_status cut_samples(const corpus *self, const ct_options *options, const selection *chosen,
                             const char *name, token_stream *stream) {
    if (stream->tokens <= self->sequence)
        return ct_fail(CT_INVALID,
                       "%s has %" PRId64 " tokens, and a sample needs seq_len + 1 = %" PRId64
                       "; add data or lower seq_len",
                       name, stream->tokens, self->sequence + 1);
    int64_t samples = (stream->tokens - 1) / self->sequence, held_out;
    CT_TRY(selection_held_out(options, chosen, samples, &held_out));
    stream->samples = chosen->validation && held_out > 0 ? (ct_range){samples - held_out, held_out}
                                                         : (ct_range){0, samples - held_out};
    CT_TRY(check_vocabulary(self, stream));
    hash_windows(stream);
    return CT_OK;
}

static char *join_patterns(const path_list *paths) {
    text_buffer names = {0};
    for (int i = 0; i < paths->count; i++) {
        text_add(&names, i ? ", " : "");
        text_add(&names, paths->entries[i].pattern);
    }
    return names.bytes;
}

static void list_sources(corpus *self, const path_list *paths) {
    bool weighted = paths->entries[0].weight > 0;
    for (int i = 0; i < self->stream_count; i++) {
        token_stream *stream = &self->streams[i];
        stream->first_index = self->samples;
        self->samples += stream->samples.count;
        self->sources[i] = (ct_data_source){
            .name = weighted ? ct_format("%s", paths->entries[i].pattern) : join_patterns(paths),
            .weight = weighted ? paths->entries[i].weight : 1,
            .samples = stream->samples.count,
            .tokens = stream->samples.count * self->sequence,
            .fingerprint = stream->fingerprint};
    }
}

static char *describe(const corpus *self, const selection *chosen) {
    int64_t tokens = 0, files = 0;
    for (int i = 0; i < self->stream_count; i++) {
        const token_stream *stream = &self->streams[i];
        tokens += chosen->split > 0 ? stream->samples.count * self->sequence : stream->tokens;
        files += stream->files;
    }
    CT_SCOPED char *mix = ct_format(", mixed from %d sources", self->stream_count);
    return ct_format("%s tokens in %" PRId64 " file%s%s", ct_figure_count((double)tokens).text,
                     files, files == 1 ? "" : "s", self->stream_count > 1 ? mix : "");
}

static char *describe_changes(const corpus *self) {
    uint32_t changes = 0;
    for (int i = 0; i < self->stream_count; i++)
        changes |= self->streams[i].changes;
    return changes_describe(changes);
}

/* Paths without weights join into one stream. */
static ct_status open_streams(corpus *self, const ct_options *options, const selection *chosen,
                              const path_list *paths, shard_finder find, void *context) {
    bool weighted = paths->entries[0].weight > 0;
    self->stream_count = weighted ? paths->count : 1;
    self->streams = ct_allocate(self->stream_count, sizeof *self->streams);
    self->sources = ct_allocate(self->stream_count, sizeof *self->sources);
    for (int i = 0; i < paths->count; i++) {
        token_stream *stream = &self->streams[weighted ? i : 0];
        stream->pool = self->pool;
        CT_TRY(selection_blame(options, chosen->key,
                               find(context, paths->entries[i].pattern, stream)));
    }
    for (int i = 0; i < self->stream_count; i++) {
        const char *name = weighted || paths->count == 1 ? paths->entries[i].pattern
                                                         : ct_option_text(options, chosen->key);
        CT_TRY(cut_samples(self, options, chosen, name, &self->streams[i]));
    }
    list_sources(self, paths);
    return CT_OK;
}

ct_status corpus_open(const ct_options *options, const ct_data_setup *setup, shard_finder find,
                      void *context, const char *tokenizer, ct_data_info *info, void **handle) {
    selection chosen;
    path_list paths;
    CT_TRY(selection_read(options, setup, &chosen));
    CT_TRY(path_list_read(options, chosen.key, &paths));
    corpus *self = ct_allocate(1, sizeof *self);
    self->pool = file_pool_create(ct_option_is(options, "reader", "mmap"));
    self->sequence = setup->sequence;
    self->vocabulary = setup->vocabulary;
    ct_status status = open_streams(self, options, &chosen, &paths, find, context);
    path_list_free(&paths);
    if (status == CT_OK && self->stream_count > 1 && !CT_HAS(info, source_count))
        status = ct_option_fail(options, chosen.key, "has weights, which need a newer ctrain");
    if (status != CT_OK) {
        corpus_close(self);
        return status;
    }
    self->tokens = ct_allocate(self->sequence + 1, sizeof *self->tokens);
    if (ct_option_bool(options, "document_mask"))
        self->starts = ct_allocate(self->sequence + 1, sizeof *self->starts);
    info->samples = self->samples;
    info->description = self->description = describe(self, &chosen);
    info->tokenizer = self->tokenizer = text_copy(tokenizer);
    if (CT_HAS(info, source_count)) {
        info->sources = self->sources;
        info->source_count = self->stream_count;
    }
    if (CT_HAS(info, unlike_release_1))
        info->unlike_release_1 = self->changes = describe_changes(self);
    *handle = self;
    return CT_OK;
}

void corpus_close(void *handle) {
    corpus *self = handle;
    for (int i = 0; i < self->stream_count; i++) {
        free(self->streams[i].shards);
        free((char *)self->sources[i].name);
    }
    file_pool_destroy(self->pool);
    free(self->streams);
    free(self->sources);
    free(self->tokens);
    free(self->starts);
    free(self->description);
    free(self->tokenizer);
    free(self->changes);
    free(self);
}
