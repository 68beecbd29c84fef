/* In the cache, PREFIX.bin holds the samples, PREFIX.idx their headers, and PREFIX.json the
 * summary. */
#include "lib/ingest/cache.h"
#include "lib/samples/kind.h"

#include <ctrain/storage.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

enum { LARGEST_UNCACHED = 1 << 22, CACHE_VERSION = 3 };
/* Raise it when the same lines give other samples or findings. */
enum { READING_VERSION = 3 };

typedef struct conversion {
    const char *name;
    const file_list *files;
    const sample_rules *rules;
    ct_writer *writer; /* NULL to keep the samples in `words` */
    token_list words;
    sample_header *headers;
    int64_t count;
    store_summary summary;
} conversion;

static void *start_worker(void *context) {
    const conversion *work = context;
    return sample_worker_create(work->rules, work->files);
}

static void add_report(store_summary *summary, const record_report *report) {
    summary->records++;
    summary->changes |= report->changes;
    if (report->words == 0)
        summary->dropped++;
    else
        summary->hash = XXH3_64bits_withSeed(&report->hash, sizeof report->hash, summary->hash);
    findings_add(summary->findings, report->findings, report->place.file, report->place.line);
}

static ct_status keep_samples(void *context, const token_list *output) {
    conversion *work = context;
    const sample_kind *kind = work->rules->kind;
    for (int64_t at = 0; at < output->count;) {
        record_report report;
        memcpy(&report, output->ids + at, sizeof report);
        add_report(&work->summary, &report);
        const int32_t *samples = output->ids + at + REPORT_WORDS;
        for (int64_t i = 0; i < report.words; i += kind->words(&work->headers[work->count - 1]))
            CT_APPEND(work->headers, work->count, *(const sample_header *)(samples + i));
        token_list_append(&work->words, samples, report.words);
        at += REPORT_WORDS + report.words;
        for (int64_t i = 0; i < report.key_count; i++, at += KEY_WORDS) {
            chat_key key;
            memcpy(&key, output->ids + at, sizeof key);
            findings_add_key(work->summary.findings, &key);
        }
    }
    if (!work->writer)
        return CT_OK;
    int64_t bytes = work->words.count * 4;
    work->words.count = 0;
    return bytes > 0 ? ct_writer_append(work->writer, work->words.ids, bytes) : CT_OK;
}

static ct_status convert(conversion *work) {
    work->summary.findings = json_object();
    CT_TRY(record_job_run(&(record_job){.files = work->files,
                                        .format = RECORDS_JSON,
                                        .label = "reading samples",
                                        .context = work,
                                        .start_worker = start_worker,
                                        .end_worker = sample_worker_destroy,
                                        .convert = sample_convert,
                                        .write = keep_samples}));
    if (work->summary.records == 0)
        return ct_fail(CT_INVALID, "%s has no samples", input_name(&work->files->files[0]));
    return CT_OK;
}

static ct_status write_summary(const char *prefix, const store_summary *summary) {
    CT_SCOPED char *url = ct_format("%s.json", prefix);
    json_auto_t *json = json_pack(
        "{sisIsIsIsOsI}", "version", CACHE_VERSION, "records", (json_int_t)summary->records,
        "dropped", (json_int_t)summary->dropped, "hash", (json_int_t)summary->hash, "findings",
        summary->findings, "changes", (json_int_t)summary->changes);
    CT_SCOPED char *text = json_dumps(json, 0);
    return ct_storage_write(url, text, (int64_t)strlen(text));
}

static ct_status read_summary(const char *prefix, store_summary *summary) {
    CT_SCOPED char *path = ct_format("%s.json", prefix);
    json_auto_t *json = json_load_file(path, 0, NULL);
    json_int_t version, records, dropped, hash, changes = 0;
    json_t *findings;
    if (json_unpack(json, "{sIsIsIsIsos?I}", "version", &version, "records", &records, "dropped",
                    &dropped, "hash", &hash, "findings", &findings, "changes", &changes) != 0 ||
        version != CACHE_VERSION)
        return ct_fail(CT_INVALID, "the cached %s is damaged; remove %s.idx", path, prefix);
    *summary = (store_summary){.records = records,
                               .dropped = dropped,
                               .hash = (uint64_t)hash,
                               .findings = json_incref(findings),
                               .changes = (uint32_t)changes};
    return CT_OK;
}

static ct_status build(void *context, const char *prefix) {
    conversion *work = context;
    CT_SCOPED char *samples = ct_format("%s.bin", prefix);
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    CT_TRY(ct_writer_create(samples, -1, &work->writer));
    CT_TRY(ct_writer_finish(work->writer, convert(work)));
    CT_TRY(write_summary(prefix, &work->summary));
    ct_note("cached the samples as %s", samples);
    return ct_storage_write(index, work->headers, work->count * (int64_t)sizeof *work->headers);
}

static ct_status map_cached(const sample_kind *kind, const char *prefix, sample_store *store) {
    CT_SCOPED char *samples = ct_format("%s.bin", prefix);
    CT_SCOPED char *index = ct_format("%s.idx", prefix);
    char *headers;
    int64_t bytes;
    CT_TRY(ct_storage_read(index, &headers, &bytes));
    store->headers = (sample_header *)headers;
    store->count = bytes / (int64_t)sizeof *store->headers;
    for (int64_t i = 0; i < store->count; i++)
        store->word_count += kind->words(&store->headers[i]);
    if (file_exists(samples, &bytes) != CT_OK || bytes != store->word_count * 4)
        return ct_fail(CT_INVALID, "the cached %s is damaged; remove %s", samples, index);
    if (bytes == 0)
        return CT_OK;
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
    const sample_kind *kind = work->rules->kind;
    /* The settings keep the first release's words, and the true versions go into `version`. So an
     * entry replaces that of any other release, where it would otherwise lie beside it for good. */
    CT_SCOPED char *settings = ct_format("%s 1 1.0.0 %s", kind->name, work->rules->summary);
    CT_SCOPED char *version = ct_format("%d.%d %s %s", CACHE_VERSION, READING_VERSION,
                                        PACKAGE_VERSION, work->rules->details);
    CT_SCOPED char *name = ct_format("%s %s %s", kind->name, work->rules->summary, work->name);
    CT_SCOPED char *prefix = NULL;
    cache_request request = {.files = work->files,
                             .settings = settings,
                             .build = build,
                             .context = work,
                             .version = version,
                             .name = name};
    ct_status status = cache_fetch(options, setup, &request, &prefix);
    free(work->headers);
    free(work->words.ids);
    json_decref(work->summary.findings);
    CT_TRY(status);
    CT_TRY(read_summary(prefix, &store->summary));
    return map_cached(kind, prefix, store);
}

static ct_status open_in_memory(conversion *work, sample_store *store) {
    ct_status status = convert(work);
    *store = (sample_store){.words = work->words.ids,
                            .headers = work->headers,
                            .word_count = work->words.count,
                            .count = work->count,
                            .summary = work->summary};
    return status;
}

ct_status sample_store_open(const ct_options *options, const ct_data_setup *setup,
                            const sample_rules *rules, const char *name, const file_list *files,
                            sample_store *store) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < files->count; i++)
        bytes += files->files[i].bytes;
    conversion work = {.name = name, .files = files, .rules = rules};
    return bytes > LARGEST_UNCACHED ? open_cached(options, setup, &work, store)
                                    : open_in_memory(&work, store);
}

void sample_store_close(sample_store *store) {
    if (store->mapped)
        munmap((void *)store->words, store->word_count * 4);
    else
        free((void *)store->words);
    free(store->headers);
    json_decref(store->summary.findings);
}
