#include "plugins/comm/shm/shm.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Spinning for about as long as a sleep and a wake-up take costs at most twice the best choice. */
static const double SPIN_SECONDS = 20e-6;
/* A failure rings no bell: a sleeper finds it by looking this often. */
static const struct timespec NAP = {.tv_nsec = 50000000};

void shm_ring_bell(shm_bell *bell) {
    bell->rings++;
    if (bell->sleepers > 0)
        syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

bool shm_await_bell(shm_bell *bell, uint32_t seen, bool spins) {
    if (spins)
        for (double end = ct_now() + SPIN_SECONDS; ct_now() < end;)
            if (bell->rings != seen)
                return true;
    bell->sleepers++;
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT, seen, &NAP, NULL, 0);
    bell->sleepers--;
    return bell->rings != seen;
}
