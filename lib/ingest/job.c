/* Each thread takes the next batch of records, converts it, and waits for its turn to write. */
#include "lib/ingest/records.h"

#include <pthread.h>
#include <sched.h>

enum { BATCH_BYTES = 1 << 18 };

typedef struct batch {
    int64_t number;
    text_buffer text; /* the records' texts, one after another */
    record *records;
    int64_t count, capacity;
    token_list output;
} batch;

typedef struct job_state {
    const record_job *job;

    pthread_mutex_t reading;
    record_reader reader;
    int64_t next_file, next_batch;
    int64_t finished_bytes, total_bytes;
    bool exhausted;

    pthread_mutex_t writing;
    pthread_cond_t turn_passed;
    int64_t turn;
    ct_status status;
    char *message;
} job_state;

static void close_file(job_state *state) {
    if (state->reader.source)
        state->finished_bytes += input_position(state->reader.source);
    input_close(state->reader.source);
    state->reader.source = NULL;
}

static ct_status open_next_file(job_state *state) {
    const record_job *job = state->job;
    const found_file *file = &job->files->files[state->next_file++];
    CT_TRY(record_reader_open(file, job->format, &state->reader));
    state->reader.cut = job->cut;
    state->reader.context = job->context;
    if (job->opened)
        job->opened(job->context, state->next_file - 1, state->reader.format);
    if (state->reader.format != RECORDS_NONE)
        return CT_OK;
    ct_status status = record_reader_refuse(&state->reader, file);
    close_file(state);
    return status;
}

static ct_status fill(job_state *state, batch *work) {
    while (!state->exhausted && work->text.length < BATCH_BYTES) {
        if (!state->reader.source) {
            state->exhausted = state->next_file == state->job->files->count;
            if (!state->exhausted)
                CT_TRY(open_next_file(state));
            continue;
        }
        record one;
        CT_TRY(record_reader_next(&state->reader, &one));
        if (!one.text) {
            close_file(state);
            continue;
        }
        text_append(&work->text, one.text, one.length);
        work->records =
            buffer_fit(work->records, work->count, work->count + 1, &work->capacity, sizeof one);
        work->records[work->count++] = one;
    }
    return CT_OK;
}

static ct_status take_batch(job_state *state, batch *work, bool *last) {
    work->count = work->text.length = work->output.count = 0;
    pthread_mutex_lock(&state->reading);
    work->number = state->next_batch++;
    ct_status status = fill(state, work);
    *last = state->exhausted = state->exhausted || status != CT_OK;
    if (state->reader.source) {
        int64_t done = state->finished_bytes + input_position(state->reader.source);
        if (done < state->total_bytes || state->total_bytes == 0)
            ct_progress(state->job->label, done, state->total_bytes);
    }
    pthread_mutex_unlock(&state->reading);
    return status;
}

static ct_status convert_batch(const record_job *job, void *worker, batch *work) {
    const char *text = work->text.bytes;
    for (int64_t i = 0; i < work->count; i++) {
        work->records[i].text = text;
        text += work->records[i].length;
        CT_TRY(job->convert(worker, &work->records[i], &work->output));
    }
    return CT_OK;
}

/* Returns whether the job goes on. */
static bool hand_in(job_state *state, const batch *work, ct_status status) {
    pthread_mutex_lock(&state->writing);
    while (state->turn != work->number)
        pthread_cond_wait(&state->turn_passed, &state->writing);
    if (state->status == CT_OK) {
        if (status == CT_OK && work->output.count > 0)
            status = state->job->write(state->job->context, &work->output);
        state->status = status;
        state->message = status == CT_OK ? NULL : ct_format("%s", ct_error());
    }
    bool healthy = state->status == CT_OK;
    state->turn++;
    pthread_cond_broadcast(&state->turn_passed);
    pthread_mutex_unlock(&state->writing);
    return healthy;
}

static void *work_until_done(void *argument) {
    job_state *state = argument;
    void *worker = state->job->start_worker(state->job->context);
    batch work = {0};
    for (bool last = false; !last;) {
        ct_status read = take_batch(state, &work, &last);
        /* A fault in reading comes after the records that were read, so theirs go first. */
        CT_SCOPED char *read_fault = read == CT_OK ? NULL : ct_format("%s", ct_error());
        ct_status status = convert_batch(state->job, worker, &work);
        if (status == CT_OK && read != CT_OK)
            status = ct_fail(read, "%s", read_fault);
        last = !hand_in(state, &work, status) || last;
    }
    state->job->end_worker(worker);
    free(work.text.bytes);
    free(work.records);
    free(work.output.ids);
    return NULL;
}

static int thread_count(const record_job *job, int64_t bytes) {
    cpu_set_t cores;
    int threads = job->threads;
    if (threads == 0)
        threads = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return bytes > 0 ? (int)ct_min(threads, ct_divide_up(bytes, BATCH_BYTES / 4)) : threads;
}

/* 0 if it cannot be known. */
static int64_t total_bytes(const file_list *files) {
    int64_t total = 0;
    for (int64_t i = 0; i < files->count; i++) {
        if (files->files[i].bytes == 0 && input_is_stream(files->files[i].url))
            return 0;
        total += files->files[i].bytes;
    }
    return total;
}

ct_status record_job_run(const record_job *job) {
    job_state state = {.job = job,
                       .reading = PTHREAD_MUTEX_INITIALIZER,
                       .total_bytes = total_bytes(job->files),
                       .writing = PTHREAD_MUTEX_INITIALIZER,
                       .turn_passed = PTHREAD_COND_INITIALIZER};
    int wanted = thread_count(job, state.total_bytes) - 1, started = 0;
    CT_SCOPED pthread_t *threads = ct_allocate(wanted + 1, sizeof *threads);
    while (started < wanted && !pthread_create(&threads[started], NULL, work_until_done, &state))
        started++;
    work_until_done(&state);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    close_file(&state);
    int64_t done = ct_max(state.total_bytes, state.finished_bytes);
    ct_progress(job->label, done, done);
    CT_SCOPED char *message = state.message;
    return state.status == CT_OK ? CT_OK : ct_fail(state.status, "%s", message);
}
