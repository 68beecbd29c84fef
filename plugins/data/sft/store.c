/* In the cache, PREFIX.bin holds the samples and PREFIX.idx their headers. */
#include "lib/ingest/cache.h"
#include "plugins/data/sft/rules.h"
#include "plugins/data/sft/samples.h"

#include <ctrain/storage.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LARGEST_UNCACHED = 1 << 22, CACHE_VERSION = 1 };

typedef struct conversion {
    const file_list *files;
    const sample_rules *rules;
    ct_writer *writer; /* NULL to keep the samples in `words` */
    token_list words;
    sample_header *headers;
    int64_t count;
} conversion;

static void *start_worker(void *context) {
    return sample_worker_create(((const conversion *)context)->rules);
}

static ct_status keep_samples(void *context, const token_list *output) {
    conversion *work = context;
    for (int64_t at = 0; at < output->count; at += sample_words(&work->headers[work->count - 1]))
        CT_APPEND(work->headers, work->count, *(const sample_header *)(output->ids + at));
    if (work->writer)
        return ct_writer_append(work->writer, output->ids, output->count * 4);
    token_list_append(&work->words, output->ids, output->count);
    return CT_OK;
}

static ct_status convert(conversion *work) {
    CT_TRY(record_job_run(&(record_job){.files = work->files,
                                        .format = RECORDS_JSON,
                                        .label = "reading samples",
                                        .context = work,
                                        .start_worker = start_worker,
                                        .end_worker = sample_worker_destroy,
                                        .convert = sample_convert,
                                        .write = keep_samples}));
    if (work->count == 0)
        return ct_fail(CT_INVALID, "%s has no samples", work->files->files[0].url);
    return CT_OK;
}

static ct_status build(void *context, const char *prefix) {
    conversion *work = context;
    CT_SCOPED char *samples = ct_format("%s.bin", prefix);
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    CT_TRY(ct_writer_create(samples, -1, &work->writer));
    CT_TRY(ct_writer_finish(work->writer, convert(work)));
    ct_note("cached the samples as %s", samples);
    return ct_storage_write(index, work->headers, work->count * (int64_t)sizeof *work->headers);
}

static ct_status map_cached(const char *prefix, sample_store *store) {
    CT_SCOPED char *samples = ct_format("%s.bin", prefix);
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    char *headers;
    int64_t bytes;
    CT_TRY(ct_storage_read(index, &headers, &bytes));
    store->headers = (sample_header *)headers;
    store->count = bytes / (int64_t)sizeof *store->headers;
    for (int64_t i = 0; i < store->count; i++)
        store->word_count += sample_words(&store->headers[i]);
    if (file_exists(samples, &bytes) != CT_OK || bytes != store->word_count * 4)
        return ct_fail(CT_INVALID, "the cached %s is damaged; remove %s", samples, index);
    int descriptor = open(samples, O_RDONLY | O_CLOEXEC);
    void *mapping = mmap(NULL, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
    ct_status status =
        mapping == MAP_FAILED ? ct_fail_errno(CT_FAILED, "cannot map %s", samples) : CT_OK;
    if (descriptor >= 0)
        close(descriptor);
    store->mapped = status == CT_OK;
    store->words = store->mapped ? mapping : NULL;
    return status;
}

static ct_status open_cached(const ct_options *options, const ct_data_setup *setup,
                             conversion *work, sample_store *store) {
    CT_SCOPED char *settings =
        ct_format("sft %d %s %s", CACHE_VERSION, PACKAGE_VERSION, work->rules->summary);
    CT_SCOPED char *prefix = NULL;
    ct_status status = cache_fetch(
        options, setup, &(cache_request){work->files, settings, build, work, work->rules->sample},
        &prefix);
    free(work->headers);
    return status == CT_OK ? map_cached(prefix, store) : status;
}

static ct_status open_in_memory(conversion *work, sample_store *store) {
    ct_status status = convert(work);
    *store = (sample_store){work->words.ids, work->headers, work->words.count, work->count};
    return status;
}

ct_status sample_store_open(const ct_options *options, const ct_data_setup *setup,
                            const file_list *files, sample_store *store) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < files->count; i++)
        bytes += files->files[i].bytes;
    sample_rules rules;
    conversion work = {.files = files, .rules = &rules};
    ct_status status = sample_rules_open(options, setup, &rules);
    if (status == CT_OK)
        status = bytes > LARGEST_UNCACHED ? open_cached(options, setup, &work, store)
                                          : open_in_memory(&work, store);
    if (rules.tokenizer_folder)
        store->tokenizer = ct_format("%s", rules.tokenizer_folder);
    sample_rules_close(&rules);
    return status;
}

void sample_store_close(sample_store *store) {
    if (store->mapped)
        munmap((void *)store->words, store->word_count * 4);
    else
        free((void *)store->words);
    free(store->headers);
    free(store->tokenizer);
}
