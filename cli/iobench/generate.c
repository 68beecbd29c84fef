/* A data set of random tokens, as Megatron's files or DLIO's, through one buffer. */
#include "cli/iobench/iobench.h"

#include "lib/dataset/paths.h"
#include "lib/megatron/megatron.h"

#include <stdlib.h>
#include <string.h>

static const int64_t DEFAULT_MOST_BYTES = 1 << 30;

/* Each file has `records` documents of `length` tokens. */
typedef struct generator {
    bool dlio;
    token_type type;
    int64_t files, records, length, vocabulary;
    const char *folder;
    char *buffer;
    int64_t buffer_bytes;
} generator;

static int64_t wanted_samples(const trial *t, int64_t sample_bytes) {
    const ct_spec *spec = t->spec;
    if (ct_option_given(t->options, "data_samples"))
        return ct_option_int(t->options, "data_samples");
    int64_t samples = ct_max(1, DEFAULT_MOST_BYTES / sample_bytes);
    if (ct_option_given(spec->train, "steps"))
        samples = ct_min(samples, ct_option_int(spec->train, "steps") * spec->global_batch);
    if (ct_option_given(spec->train, "max_tokens"))
        samples =
            ct_min(samples, ct_divide_up(ct_option_int(spec->train, "max_tokens"), spec->sequence));
    return samples;
}

static generator choose_shape(const trial *t) {
    generator g = {ct_option_is(t->options, "data_format", "indexed_binary"),
                   .files = ct_option_int(t->options, "data_files"), .length = t->spec->sequence};
    g.vocabulary = g.dlio ? ct_min(t->rank->plan->vocabulary, 256) : t->rank->plan->vocabulary;
    g.type = g.dlio ? TOKEN_U8 : token_type_for(g.vocabulary);
    /* A sample ends with the next record's first token. */
    int64_t records = wanted_samples(t, g.length * token_type_size(g.type)) + 1;
    g.records = ct_divide_up(records, g.files);
    return g;
}

static int64_t token_bytes(const generator *g) {
    return g->records * g->length * token_type_size(g->type);
}

static int64_t index_bytes(const generator *g) {
    return g->dlio ? 16 * g->records : MEGATRON_HEADER_BYTES + 20 * g->records + 8;
}

/* Scales random numbers of `width` bytes into the vocabulary. */
static inline void scale(char *tokens, int64_t count, int64_t width, uint64_t vocabulary) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t token = 0;
        memcpy(&token, tokens + i * width, width);
        token = (uint32_t)(token * vocabulary >> 8 * width);
        memcpy(tokens + i * width, &token, width);
    }
}

static ct_status append_tokens(const generator *g, int64_t file, ct_writer *writer) {
    int64_t width = token_type_size(g->type), bytes = token_bytes(g);
    for (int64_t done = 0, now; done < bytes; done += now) {
        now = ct_min(g->buffer_bytes, bytes - done);
        noise_fill(noise_key("tokens", file), CT_U8, done, now, g->buffer);
        /* A constant width lets the compiler make each loop a fast one. */
        if (width == 1)
            scale(g->buffer, now, 1, g->vocabulary);
        else if (width == 2)
            scale(g->buffer, now / 2, 2, g->vocabulary);
        else
            scale(g->buffer, now / 4, 4, g->vocabulary);
        CT_TRY(ct_writer_append(writer, g->buffer, now));
        ct_progress("generating", done + now, bytes);
    }
    return CT_OK;
}

/* `count` integers of `width` bytes: value, value + stride, and so on. */
typedef struct series {
    int64_t count, width, value, stride;
} series;

static ct_status append_series(const generator *g, series s, ct_writer *writer) {
    for (int64_t now; s.count > 0; s.count -= now) {
        now = ct_min(s.count, g->buffer_bytes / s.width);
        for (int64_t i = 0; i < now; i++, s.value += s.stride)
            memcpy(g->buffer + i * s.width, &s.value, s.width);
        CT_TRY(ct_writer_append(writer, g->buffer, now * s.width));
    }
    return CT_OK;
}

static ct_status append_megatron_index(const generator *g, ct_writer *writer) {
    char header[MEGATRON_HEADER_BYTES];
    megatron_header_format(g->type, g->records, g->records, header);
    CT_TRY(ct_writer_append(writer, header, sizeof header));
    CT_TRY(append_series(g, (series){g->records, 4, g->length, 0}, writer));
    CT_TRY(append_series(g, (series){g->records, 8, 0, token_bytes(g) / g->records}, writer));
    return append_series(g, (series){g->records + 1, 8, 0, 1}, writer);
}

static char *file_url(const generator *g, int64_t file, const char *suffix) {
    CT_SCOPED char *count = ct_format("%lld", (long long)g->files);
    return ct_format("%s/%s_%0*lld_of_%s%s%s", g->folder, g->dlio ? "img" : "tokens",
                     (int)strlen(count), (long long)file, count, g->dlio ? ".indexed_binary" : "",
                     suffix);
}

static ct_status create(const generator *g, int64_t file, const char *suffix, int64_t bytes,
                        ct_writer **writer) {
    CT_SCOPED char *url = file_url(g, file, suffix);
    return ct_writer_create(url, bytes, writer);
}

/* The index that is_there looks for comes last. */
static ct_status write_file(const generator *g, int64_t file) {
    ct_writer *writer;
    CT_TRY(create(g, file, g->dlio ? "" : ".bin", token_bytes(g), &writer));
    CT_TRY(ct_writer_finish(writer, append_tokens(g, file, writer)));
    if (!g->dlio) {
        CT_TRY(create(g, file, ".idx", index_bytes(g), &writer));
        return ct_writer_finish(writer, append_megatron_index(g, writer));
    }
    CT_TRY(create(g, file, ".off.idx", 8 * g->records, &writer));
    CT_TRY(
        ct_writer_finish(writer, append_series(g, (series){g->records, 8, 0, g->length}, writer)));
    CT_TRY(create(g, file, ".sz.idx", 8 * g->records, &writer));
    return ct_writer_finish(writer,
                            append_series(g, (series){g->records, 8, g->length, 0}, writer));
}

static bool is_there(const generator *g, int64_t file) {
    CT_SCOPED char *tokens = file_url(g, file, g->dlio ? "" : ".bin");
    CT_SCOPED char *index = file_url(g, file, g->dlio ? ".sz.idx" : ".idx");
    return file_exists(tokens, NULL) == CT_OK && file_exists(index, NULL) == CT_OK;
}

static ct_status announce(const generator *g, int64_t files) {
    int64_t bytes;
    if (__builtin_mul_overflow(files, token_bytes(g) + index_bytes(g), &bytes))
        bytes = INT64_MAX;
    CT_TRY(folder_check_room(g->folder, bytes, "the data to generate takes",
                             "lower iobench.data_samples, or set iobench.data_directory"));
    ct_note("generating %s of data in %s", ct_figure_bytes((double)bytes).text, g->folder);
    return CT_OK;
}

ct_status dataset_generate(const trial *t, char **folder) {
    generator g = choose_shape(t);
    const char *given = ct_option_text(t->options, "data_directory");
    /* The name says all that decides the contents, so what is there can be used again. */
    g.folder = *folder = ct_format(
        "%s%s/%s-%lldx%lldx%lld-of-%lld", given ? given : ct_option_text(t->spec->run, "output"),
        given ? "" : "/iobench-data", g.dlio ? "indexed_binary" : "megatron", (long long)g.files,
        (long long)g.records, (long long)g.length, (long long)g.vocabulary);
    CT_SCOPED int64_t *missing = NULL;
    int64_t count = 0;
    for (int64_t file = t->comm->world.rank; file < g.files; file += t->players)
        if (!is_there(&g, file))
            CT_APPEND(missing, count, file);
    int64_t all = count;
    CT_TRY(ct_host_reduce(t->comm, &all, 1, CT_SUM));
    CT_TRY(ct_comm_agree(t->comm, all && trial_leads(t) ? announce(&g, all) : CT_OK));

    g.buffer_bytes = ct_option_int(t->options, "generation_buffer_size") / 8 * 8;
    g.buffer_bytes = ct_min(g.buffer_bytes, ct_round_up(token_bytes(&g), 8));
    CT_SCOPED char *buffer = g.buffer = count ? malloc(g.buffer_bytes) : NULL;
    ct_status status = count && !buffer ? ct_option_fail(t->options, "generation_buffer_size",
                                                         "is more memory than there is")
                                        : CT_OK;
    for (int64_t i = 0; i < count && status == CT_OK; i++)
        status = write_file(&g, missing[i]);
    return ct_comm_agree(t->comm, status);
}
