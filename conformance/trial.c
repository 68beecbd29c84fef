#include "conformance/trial.h"

#include "core/base/loader.h"

#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEGATRON_I32 = 4, SHOWN_BYTES = 900 };

void trial_set(trial *run, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *setting;
    if (vasprintf(&setting, format, values) < 0)
        abort();
    va_end(values);
    CT_APPEND(run->settings, run->setting_count, setting);
}

void trial_set_all(trial *run, const char *settings) {
    while (*(settings += strspn(settings, " "))) {
        int length = (int)strcspn(settings, " ");
        trial_set(run, "%.*s", length, settings);
        settings += length;
    }
}

trial trial_of(const conformance_subject *subject, trial_data data, const char *settings) {
    const char *section = ct_kind_name(subject->plugin->kind);
    trial run = {.program = subject->program,
                 .folder = subject->scratch,
                 .data = data,
                 .vocabulary = 67,
                 .sequence = 27,
                 .samples = 7,
                 .seed = 1};
    trial_set(&run, "%s.plugin=%s", section, subject->path);
    for (const char *const *setting = subject->settings; setting && *setting; setting++)
        trial_set(&run, "%s.%s", section, *setting);
    trial_set_all(&run, settings);
    return run;
}

void trial_free_settings(trial *run) {
    while (run->setting_count)
        free(run->settings[--run->setting_count]);
    free(run->settings);
    run->settings = NULL;
}

/* SplitMix64. */
int32_t trial_draw(uint64_t *state, int32_t low, int32_t high) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return low + (int32_t)((bits ^ bits >> 31) % (uint64_t)(high - low + 1));
}

/* Weights far larger than usual, so that attention is far from uniform. */
static void write_config(const trial *run, FILE *file) {
    static const char *const data[] = {[TRIAL_STREAM] = "plugin = tokens\npath = corpus\n",
                                       [TRIAL_DOCUMENTS] =
                                           "plugin = tokens\npath = corpus\ndocument_mask = true\n",
                                       [TRIAL_PACKED] = "plugin = sft\npath = samples.jsonl\n",
                                       [TRIAL_PAIRS] = "plugin = preference\npath = pairs.jsonl\n"};
    fprintf(file,
            "[run]\ndevice = cpu\noutput = out\nseed = %u\n"
            "[model]\nvocab_size = %d\nhidden_size = 32\nintermediate_size = 44\n"
            "num_hidden_layers = 4\nnum_attention_heads = 8\nnum_key_value_heads = 4\n"
            "head_dim = 8\ninitializer_range = 0.15\n"
            "[data]\n%s"
            "[train]\nsteps = 1\nseq_len = %d\nglobal_batch = %d\nmicro_batch = 1\n",
            (unsigned)run->seed, run->vocabulary, data[run->data], run->sequence, run->samples);
}

static void write_samples(const trial *run, FILE *file) {
    uint64_t state = run->seed;
    for (int32_t i = 0; i < run->samples; i++) {
        trial_sample sample = {trial_draw(&state, 2, run->sequence)};
        sample.scored = trial_draw(&state, 1, sample.length - 1);
        if (run->listed)
            sample = run->listed[i];
        uint64_t start = state;
        for (int labels = 0; labels < 2; labels++) {
            fputs(labels ? "], \"labels\": [" : "{\"input_ids\": [", file);
            state = start;
            for (int32_t t = 0; t < sample.length; t++) {
                int32_t token = trial_draw(&state, 0, run->vocabulary - 1);
                fprintf(file, "%s%d", t ? ", " : "",
                        labels && t < sample.length - sample.scored ? -100 : token);
            }
        }
        fputs("]}\n", file);
    }
}

static void write_pairs(const trial *run, FILE *file) {
    static const char *const starts[] = {"{\"prompt_ids\": [", "], \"chosen_ids\": [",
                                         "], \"rejected_ids\": ["};
    uint64_t state = run->seed;
    for (int32_t i = 0; i < run->samples; i++) {
        int32_t prompt = trial_draw(&state, 1, run->sequence - 1);
        for (int part = 0; part < CT_COUNT(starts); part++) {
            int32_t length = part ? trial_draw(&state, 1, run->sequence - prompt) : prompt;
            fputs(starts[part], file);
            /* The replies start with tokens of their own, so they are never equal. */
            fprintf(file, "%d", part ? part : trial_draw(&state, 0, run->vocabulary - 1));
            for (int32_t t = 1; t < length; t++)
                fprintf(file, ", %d", trial_draw(&state, 0, run->vocabulary - 1));
        }
        fputs("]}\n", file);
    }
}

static int32_t corpus_tokens(const trial *run) { return run->samples * run->sequence + 1; }

static void write_tokens(const trial *run, FILE *file) {
    uint64_t state = run->seed;
    for (int32_t t = 0; t < corpus_tokens(run); t++)
        fwrite(&(int32_t){trial_draw(&state, 0, run->vocabulary - 1)}, sizeof(int32_t), 1, file);
}

/* Megatron's index. Half of the documents are so short that some ranks get none of them. */
static void write_index(const trial *run, FILE *file) {
    CT_SCOPED int32_t *lengths = NULL;
    int64_t count = 0;
    uint64_t state = run->seed;
    for (int32_t left = corpus_tokens(run); left; left -= lengths[count - 1]) {
        int32_t longest = trial_draw(&state, 0, 1) ? 4 : run->sequence;
        CT_APPEND(lengths, count, (int32_t)ct_min(left, trial_draw(&state, 1, longest)));
    }
    fwrite("MMIDIDX\0", 1, 9, file);
    fwrite(&(int64_t){1}, sizeof(int64_t), 1, file);
    fputc(MEGATRON_I32, file);
    fwrite((int64_t[]){count, count + 1}, sizeof(int64_t), 2, file);
    fwrite(lengths, sizeof *lengths, (size_t)count, file);
    for (int64_t d = 0, start = 0; d < count; start += lengths[d++] * (int64_t)sizeof(int32_t))
        fwrite(&start, sizeof start, 1, file);
    for (int64_t d = 0; d <= count; d++)
        fwrite(&d, sizeof d, 1, file);
}

static ct_status write_file(const trial *run, const char *name,
                            void (*fill)(const trial *run, FILE *file)) {
    CT_SCOPED char *path = ct_format("%s/%s", run->folder, name);
    FILE *file = fopen(path, "wbe");
    if (file)
        fill(run, file);
    return file && fclose(file) == 0 ? CT_OK : ct_fail_errno(CT_FAILED, "cannot write %s", path);
}

ct_status trial_write(const trial *run) {
    CT_TRY(write_file(run, "run.ini", write_config));
    if (run->data == TRIAL_PACKED)
        return write_file(run, "samples.jsonl", write_samples);
    if (run->data == TRIAL_PAIRS)
        return write_file(run, "pairs.jsonl", write_pairs);
    CT_TRY(write_file(run, "corpus.bin", write_tokens));
    return write_file(run, "corpus.idx", write_index);
}

/* Returns the program's exit status, or -1. All that it prints goes to `log`. */
static int spawn(const trial *run, const char *command, int log) {
    CT_SCOPED char *config = ct_format("%s/run.ini", run->folder);
    CT_SCOPED const char **words = ct_allocate(5 + 2 * run->setting_count, sizeof *words);
    memcpy(words, (const char *[]){run->program, command, "-c", config}, 4 * sizeof *words);
    for (int i = 0; i < run->setting_count; i++) {
        words[4 + 2 * i] = "--set";
        words[5 + 2 * i] = run->settings[i];
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    pid_t child;
    int status = 0;
    bool ran = posix_spawnp(&child, run->program, &actions, NULL, (char **)words, environ) == 0 &&
               waitpid(child, &status, 0) == child;
    posix_spawn_file_actions_destroy(&actions);
    return ran && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* Writes the trial and runs a command on it, which must succeed. `output`, unless it is NULL, gets
 * the end of what that printed, for the caller to free. */
static ct_status trial_command(const trial *run, const char *command, char **output) {
    CT_TRY(trial_write(run));
    CT_SCOPED char *path = ct_format("%s/%s.log", run->folder, command);
    int log = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (log < 0)
        return ct_fail_errno(CT_FAILED, "cannot write %s", path);
    int status = spawn(run, command, log);
    char ending[SHOWN_BYTES + 1] = "";
    ssize_t got = pread(log, ending, SHOWN_BYTES, ct_max(0, lseek(log, 0, SEEK_END) - SHOWN_BYTES));
    close(log);
    if (got > 0 && ending[got - 1] == '\n')
        ending[got - 1] = '\0';
    if (status != 0)
        return ct_fail(CT_FAILED, "%s ended with status %d:\n%s", command, status, ending);
    if (output)
        *output = ct_format("%s", ending);
    return CT_OK;
}

ct_status trial_verify(trial *run) {
    ct_status status = trial_command(run, "verify", NULL);
    trial_free_settings(run);
    return status;
}

ct_status trial_loss(trial run, const char *command, double *loss) {
    CT_SCOPED char *output = NULL;
    ct_status status = trial_command(&run, command, &output);
    trial_free_settings(&run);
    CT_TRY(status);
    *loss = NAN;
    for (const char *at = output; (at = strstr(at, "loss ")); at++)
        if (at == output || at[-1] == ' ' || at[-1] == '\n')
            *loss = strtod(at + strlen("loss "), NULL);
    return CT_OK;
}

ct_status trial_learns_and_resumes(const conformance_subject *subject, trial_data data) {
    static const char straight[] = "train.steps=3 optimizer.lr=0.003";
    static const char *const legs[] = {
        "train.stop_at_step=1 parallel.tp.size=2 checkpoint.format=flat",
        "train.stop_at_step=2 parallel.dp.size=2 parallel.dp.zero=1 checkpoint.format=hf", ""};
    double fresh, trained, resumed, unused;
    CT_SCOPED char *unbroken = ct_format("%s run.output=%s/straight", straight, subject->scratch);
    CT_TRY(trial_loss(trial_of(subject, data, unbroken), "eval", &fresh));
    CT_TRY(trial_loss(trial_of(subject, data, unbroken), "train", &unused));
    CT_TRY(trial_loss(trial_of(subject, data, unbroken), "eval", &trained));
    REQUIRE(trained < fresh, "three steps took the loss from %g to %g", fresh, trained);
    for (int i = 0; i < CT_COUNT(legs); i++) {
        CT_SCOPED char *leg = ct_format("%s %s", straight, legs[i]);
        CT_TRY(trial_loss(trial_of(subject, data, leg), "train", &unused));
    }
    CT_TRY(trial_loss(trial_of(subject, data, straight), "eval", &resumed));
    REQUIRE(fabs(resumed - trained) < 1e-3 * (fresh - trained) + 2e-6,
            "three steps took the loss from %.6f to %.6f, and with resumes to %.6f", fresh, trained,
            resumed);
    return CT_OK;
}
