#include "core/checkpoint/errand.h"

#include <stdlib.h>

static void *run(void *argument) {
    ct_errand *errand = argument;
    errand->status = errand->work(errand->argument);
    errand->message = ct_format("%s", ct_error());
    errand->running = false;
    return NULL;
}

void ct_errand_start(ct_errand *errand, ct_status (*work)(void *), void *argument,
                     bool in_background) {
    errand->work = work;
    errand->argument = argument;
    errand->running = true;
    errand->threaded = in_background && pthread_create(&errand->thread, NULL, run, errand) == 0;
    if (!errand->threaded)
        run(errand);
}

ct_status ct_errand_join(ct_errand *errand) {
    if (errand->threaded)
        pthread_join(errand->thread, NULL);
    CT_SCOPED char *message = errand->message;
    ct_status status = errand->status;
    errand->message = NULL;
    errand->threaded = false;
    errand->status = CT_OK;
    return status == CT_OK ? CT_OK : ct_fail(status, "%s", message);
}
