#include "conformance/comm_job.h"

#include "lib/common/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LIMIT_SECONDS = 240, STATUS_REFUSED = 2, STATUS_NO_PROGRAM = 127 };
/* Twice what <ctrain/comm.h>'s "within seconds" can mean, from the first rank's end to the last. */
enum { STRAGGLER_SECONDS = 20 };

/* Around each rank: keeps its messages and status, and keeps mpirun from acting on that status. The
 * exercises come last, split into words. */
static const char WRAPPER[] =
    "out=$1/${CTRAIN_RANK:-$OMPI_COMM_WORLD_RANK} exercises=$2; shift 2; "
    "\"$@\" $exercises 2>\"$out.log\"; echo $? >\"$out.new\"; mv \"$out.new\" \"$out.status\"";

typedef struct way {
    const char *device;
    bool mpirun;
} way;

typedef struct words {
    const char **all;
    int count;
} words;

static void add(words *command, const char *const *more) {
    for (; *more; more++)
        CT_APPEND(command->all, command->count, *more);
}
#define ADD(command, ...) add(command, (const char *const[]){__VA_ARGS__, NULL})

__attribute__((noreturn)) static void execute(const conformance_subject *subject,
                                              const comm_job *job, way how, int rank) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    int nothing = open("/dev/null", O_RDWR);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        dup2(nothing, stream);
    words command = {0};
    const char *ranks = ct_format("%d", job->ranks);
    if (how.mpirun) {
        ADD(&command, "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none");
        ADD(&command, "--mca", "orte_allowed_exit_without_sync", "1", "-n", ranks);
    } else {
        setenv("CTRAIN_RANK", ct_format("%d", rank), 1);
        setenv("CTRAIN_RANKS", ranks, 1);
        setenv("CTRAIN_JOB", ct_format("%d-%s-%s", getppid(), how.device, subject->scratch), 1);
    }
    ADD(&command, "sh", "-c", WRAPPER, "sh", subject->scratch, job->exercises, subject->program,
        "check-comm", "--share-gpu", "--device", how.device, "--comm", subject->path);
    for (const char *const *setting = subject->settings; setting && *setting; setting++)
        ADD(&command, "--option", *setting);
    CT_APPEND(command.all, command.count, NULL);
    execvp(command.all[0], (char **)command.all);
    _exit(STATUS_NO_PROGRAM);
}

/* Finds a line that starts with `prefix` in one of a rank's files, and removes the file. */
static bool take_line(const char *folder, int rank, const char *ending, const char *prefix,
                      char *line, int size) {
    CT_SCOPED char *path = ct_format("%s/%d.%s", folder, rank, ending);
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, size, file))
        found = text_starts_with(line, prefix);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    if (file) {
        fclose(file);
        unlink(path);
    }
    return found;
}

/* Returns how many ranks are still to end. */
static int collect(const char *folder, comm_job *job, bool *any_failed) {
    int awaited = 0;
    bool refused = false;
    for (int rank = 0; rank < job->ranks; rank++) {
        comm_end *end = &job->ends[rank];
        char number[16];
        if (end->status < 0 && take_line(folder, rank, "status", "", number, sizeof number)) {
            end->status = (int)strtol(number, NULL, 10);
            take_line(folder, rank, "log", "ctrain: ", end->error, sizeof end->error);
            *any_failed |= end->status != 0;
        }
        refused |= end->status == STATUS_REFUSED;
        awaited += end->status < 0;
    }
    /* Ranks that were refused never came to the fault, so the victim will end too. */
    return awaited - (job->silenced && !refused && job->ends[job->victim].status < 0);
}

static bool has_ended(pid_t child) {
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid;
}

static void run_ranks(const conformance_subject *subject, comm_job *job, way how) {
    pid_t children[COMM_MOST_RANKS];
    int count = 0;
    for (int rank = 0; rank < job->ranks; rank++)
        job->ends[rank] = (comm_end){.status = -1};
    while (count < (how.mpirun ? 1 : job->ranks) && (children[count] = fork()) >= 0) {
        if (children[count] == 0)
            execute(subject, job, how, count);
        count++;
    }
    bool any_failed = false, gone = count == 0;
    double deadline = ct_now() + LIMIT_SECONDS;
    while (collect(subject->scratch, job, &any_failed) > 0 && !gone && ct_now() < deadline) {
        if (any_failed && deadline > ct_now() + STRAGGLER_SECONDS)
            deadline = ct_now() + STRAGGLER_SECONDS;
        gone = how.mpirun && has_ended(children[0]);
        poll(NULL, 0, 10);
    }
    bool whole = true;
    for (int rank = 0; rank < job->ranks; rank++)
        whole &= job->ends[rank].status >= 0;
    for (int i = 0; i < count; i++) {
        if (!whole)
            kill(-children[i], how.mpirun ? SIGTERM : SIGKILL);
        waitpid(children[i], NULL, 0);
    }
    collect(subject->scratch, job, &any_failed);
}

/* Only opening the device or the plugin ends a rank with this status; no exercise does. */
static bool all_refused(const comm_job *job) {
    for (int rank = 0; rank < job->ranks; rank++)
        if (job->ends[rank].status != STATUS_REFUSED)
            return false;
    return true;
}

ct_status comm_job_run(const conformance_subject *subject, comm_job *job) {
    static const way ways[] = {
        {"cpu"}, {"cpu", .mpirun = true}, {"cuda"}, {"cuda", .mpirun = true}};
    /* The ranks would refuse a wrong setting too. */
    ct_options *options;
    CT_TRY(ct_options_create(subject->plugin->options, subject->settings, &options));
    ct_options_destroy(options);
    char refusal[sizeof job->ends->error] = "";
    for (int i = 0; i < CT_COUNT(ways); i++) {
        /* A plugin that needs mpirun says so when it refuses to start without. */
        if (ways[i].mpirun && !strstr(refusal, "mpirun"))
            continue;
        run_ranks(subject, job, ways[i]);
        if (!all_refused(job))
            return CT_OK;
        memcpy(refusal, job->ends[0].error, sizeof refusal);
    }
    return ct_fail(CONFORMANCE_SKIPPED, "it runs on no device here (%s)", refusal);
}
