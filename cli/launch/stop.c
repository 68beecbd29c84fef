/* The signals that ask a run to stop. */
#include "cli/cli.h"
#include "cli/launch/internal.h"
#include "cli/launch/launch.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

bool launch_heeds_hangup(void) {
    struct sigaction current;
    return sigaction(SIGHUP, NULL, &current) == 0 && current.sa_handler != SIG_IGN;
}

void launch_on_stop_signals(void (*handler)(int)) {
    static const int signals[] = {SIGINT, SIGTERM, SIGUSR1};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    for (int i = 0; i < CT_COUNT(signals); i++)
        sigaction(signals[i], &action, NULL);
    if (launch_heeds_hangup())
        sigaction(SIGHUP, &action, NULL);
}

static void leave(int signal_number) {
    (void)signal_number;
    _exit(EXIT_REQUEUE);
}

static void say_so_and_leave(int signal_number) {
    /* A download may have left a line of progress unfinished. */
    static const char text[] = "\nctrain: stopped during start-up\n";
    size_t start = isatty(STDERR_FILENO) ? 0 : 1;
    (void)!write(STDERR_FILENO, text + start, sizeof text - 1 - start);
    leave(signal_number);
}

static pid_t parent;

/* The kernel also sends its signal when just the thread that started this process ends. */
static void stop_if_orphaned(int signal_number) {
    (void)signal_number;
    static const char text[] = "ctrain: stopping, as the launcher has ended\n";
    if (getppid() == parent)
        return;
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    kill(getpid(), SIGTERM);
}

/* Ranks outlive a torchrun or an mpirun that a signal has killed, with no one left to stop them. */
static void stop_with_launcher(void) {
    parent = getppid();
    struct sigaction action = {.sa_handler = stop_if_orphaned, .sa_flags = SA_RESTART};
    sigaction(SIGRTMIN, &action, NULL);
    prctl(PR_SET_PDEATHSIG, SIGRTMIN);
}

void launch_leave_on_stop(const launch_place *place) {
    const char *launcher = place->launcher ? place->launcher : "";
    /* Scripts that set torchrun's variables by hand may well end before their ranks. */
    bool under_torchrun = strcmp(launcher, "torchrun") == 0 && getenv("TORCHELASTIC_RUN_ID");
    if ((under_torchrun || strcmp(launcher, "mpirun") == 0) && launch_heeds_hangup())
        stop_with_launcher();
    /* This program's launcher reports such a stop itself, and must see the signal to do so. */
    if (!getenv("CTRAIN_LAUNCH_TIME"))
        launch_on_stop_signals(place->setup.rank == 0 ? say_so_and_leave : leave);
}
