/* Starts a job's ranks on this host and sees them all to their end. */
#include "cli/launch/launch.h"
#include "cli/cli.h"
#include "cli/launch/internal.h"
#include "lib/common/text.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* After one rank has failed, how long the others have to report and leave by themselves. */
static const double GRACE_SECONDS = 5;
/* Programs such as `timeout` signal both a process and its group, so two interrupts this close
 * together count as one. */
static const double SAME_INTERRUPT_SECONDS = 0.05;
enum { EXIT_CANNOT_START = 127 };

typedef struct job {
    const launch_request *request;
    sigset_t awaited, original_mask;
    pid_t *ranks; /* 0 once a rank is gone */
    int running;
    int status;
    bool killed;     /* the launcher ended the ranks, so their deaths are not reported */
    double deadline; /* for the last ranks to leave; 0 for none */
    bool stopping;   /* a signal asked the job to stop, so it must not start again */
    double first_interrupt;
} job;

static void say(const char *format, ...) CT_PRINTF(1, 2);
static void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_printable(text, '?');
    /* Rank 0 may have left a line of progress unfinished. */
    fprintf(stderr, "%sctrain: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", text);
}

static void set_number(const char *name, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

/* Each rank leads a process group, so a terminal's signals reach it only through the launcher. */
__attribute__((noreturn)) static void become_rank(const job *self, pid_t launcher,
                                                  const cpu_set_t *cpus) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(EXIT_FAILED);
    signal(SIGTTOU, SIG_IGN); /* it may still write to the terminal */
    signal(SIGINT, SIG_DFL);  /* a shell ignores it for a job in the background */
    if (cpus)
        sched_setaffinity(0, sizeof *cpus, cpus);
    sigprocmask(SIG_SETMASK, &self->original_mask, NULL);
    execv("/proc/self/exe", self->request->command);
    _exit(EXIT_CANNOT_START);
}

static void signal_ranks(const job *self, int number, bool with_children) {
    for (int rank = 0; rank < self->request->ranks; rank++)
        if (self->ranks[rank])
            kill(with_children ? -self->ranks[rank] : self->ranks[rank], number);
}

static void kill_ranks(job *self) {
    signal_ranks(self, SIGKILL, true);
    self->killed = true;
    self->deadline = 0;
}

static ct_status start_ranks(job *self, int restarts) {
    int ranks = self->request->ranks;
    CT_SCOPED cpu_set_t *cpus = launch_divide_cpus(ranks);
    /* With more ranks than CPUs, the kernel places them better than a fixed share would. */
    if (!cpus)
        setenv("OMP_NUM_THREADS", "1", 0);
    char name[64];
    CT_TRY(launch_name_job(name, sizeof name));
    setenv("CTRAIN_JOB", name, 1);
    setenv("CTRAIN_LAUNCH_ID", name, 1);
    unsetenv("CTRAIN_LOCAL_RANKS");
    set_number("CTRAIN_RANKS", ranks);
    set_number("CTRAIN_PORT", launch_free_port(name));
    unsetenv("CTRAIN_RESTARTS");
    if (restarts > 0)
        set_number("CTRAIN_RESTARTS", restarts);
    pid_t launcher = getpid();
    for (int rank = 0; rank < ranks; rank++) {
        set_number("CTRAIN_RANK", rank);
        pid_t child = fork();
        if (child == 0)
            become_rank(self, launcher, cpus ? &cpus[rank] : NULL);
        if (child < 0)
            return ct_fail_errno(CT_FAILED, "cannot start rank %d of %d", rank, ranks);
        setpgid(child, child);
        self->ranks[rank] = child;
        self->running++;
    }
    return CT_OK;
}

/* The job takes the most severe of its ranks' statuses. A wrong input comes first, as it causes the
 * other ranks to fail; then a failure; then a stop on request. */
static void record_status(job *self, int status) {
    static const int severity[] = {[EXIT_REQUEUE] = 1, [EXIT_FAILED] = 2, [EXIT_INVALID] = 3};
    if (severity[status] > severity[self->status])
        self->status = status;
    if ((status == EXIT_FAILED || status == EXIT_INVALID) && !self->killed && self->deadline == 0)
        self->deadline = ct_now() + GRACE_SECONDS;
}

static void report_death(int rank, int wait_status) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    if (WIFEXITED(wait_status))
        say("rank %d on %s died with exit status %d", rank, host, WEXITSTATUS(wait_status));
    else
        say("rank %d on %s died of signal %d (%s)%s", rank, host, WTERMSIG(wait_status),
            strsignal(WTERMSIG(wait_status)),
            WTERMSIG(wait_status) == SIGKILL ? "; is the host out of memory?" : "");
}

static void note_end(job *self, int rank, int wait_status) {
    int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
    if (self->killed)
        return;
    if (status == EXIT_DONE || status == EXIT_FAILED || status == EXIT_INVALID ||
        status == EXIT_REQUEUE) {
        record_status(self, status);
        return;
    }
    if (self->stopping && WIFSIGNALED(wait_status) &&
        sigismember(&self->awaited, WTERMSIG(wait_status))) {
        /* The signal came before the rank could catch it, and so before there was work to save. */
        say("stopped during start-up");
        record_status(self, EXIT_REQUEUE);
    } else {
        report_death(rank, wait_status);
        record_status(self, EXIT_FAILED);
    }
    /* The other ranks cannot save without this one, and would only report its loss again. */
    kill_ranks(self);
}

/* Whether the child is in `state`, WEXITED or WSTOPPED. This does not reap it. */
static bool is_in_state(pid_t child, int state) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child, &info, state | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid == child;
}

static void reap_ranks(job *self) {
    for (int rank = 0; rank < self->request->ranks; rank++) {
        pid_t child = self->ranks[rank];
        if (!child || !is_in_state(child, WEXITED))
            continue;
        /* Kill the rank's children before reaping it, as its id may be reused afterwards. */
        kill(-child, SIGKILL);
        int wait_status = 0;
        waitpid(child, &wait_status, 0);
        self->ranks[rank] = 0;
        self->running--;
        note_end(self, rank, wait_status);
    }
}

/* Ctrl-Z. */
static void suspend(job *self) {
    signal_ranks(self, SIGSTOP, true);
    raise(SIGSTOP);
    signal_ranks(self, SIGCONT, true);
}

/* The first Ctrl-C asks the ranks to save and stop, and the second kills them. */
static void interrupt(job *self) {
    if (self->first_interrupt == 0) {
        self->first_interrupt = ct_now();
        signal_ranks(self, SIGINT, false);
    } else if (ct_now() - self->first_interrupt > SAME_INTERRUPT_SECONDS && !self->killed) {
        say("interrupted again: stopping without a save");
        record_status(self, EXIT_FAILED);
        kill_ranks(self);
    }
}

static void pass_on(job *self, int number) {
    self->stopping = true;
    if (number == SIGINT)
        interrupt(self);
    else
        signal_ranks(self, number, false);
}

/* Ranks that SIGSTOP has frozen cannot leave by themselves, so there is no use in waiting. */
static bool all_are_frozen(const job *self) {
    for (int rank = 0; rank < self->request->ranks; rank++)
        if (self->ranks[rank] && !is_in_state(self->ranks[rank], WSTOPPED))
            return false;
    return true;
}

static void await_ranks(job *self) {
    while (self->running > 0) {
        struct timespec tick = {.tv_nsec = 100000000};
        int number = sigtimedwait(&self->awaited, NULL, self->deadline > 0 ? &tick : NULL);
        if (number == SIGCHLD)
            reap_ranks(self);
        else if (number == SIGTSTP)
            suspend(self);
        else if (number > 0)
            pass_on(self, number);
        if (self->deadline > 0 && (ct_now() > self->deadline || all_are_frozen(self)))
            kill_ranks(self);
    }
}

static ct_status run_once(job *self, int restarts) {
    self->status = EXIT_DONE;
    self->killed = false;
    self->deadline = 0;
    ct_status status = start_ranks(self, restarts);
    unsetenv("CTRAIN_RANK");
    if (status != CT_OK)
        kill_ranks(self);
    await_ranks(self);
    return status;
}

ct_status launch_ranks(const launch_request *request, int *exit_status) {
    job self = {.request = request, .ranks = ct_allocate(request->ranks, sizeof(pid_t))};
    static const int signals[] = {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGTSTP};
    sigemptyset(&self.awaited);
    for (int i = 0; i < CT_COUNT(signals); i++)
        sigaddset(&self.awaited, signals[i]);
    if (launch_heeds_hangup())
        sigaddset(&self.awaited, SIGHUP);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &self.awaited, &self.original_mask);
    ct_status status = run_once(&self, 0);
    for (int restart = 1; restart <= request->max_restarts; restart++) {
        if (status != CT_OK || self.status != EXIT_FAILED || self.stopping)
            break;
        say("starting again from the last checkpoint (restart %d of %d)", restart,
            request->max_restarts);
        status = run_once(&self, restart);
    }
    /* A signal that came too late to pass on must not replace the job's exit status. */
    while (sigtimedwait(&self.awaited, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &self.original_mask, NULL);
    free(self.ranks);
    *exit_status = self.status;
    return status;
}
