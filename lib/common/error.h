#ifndef LIB_COMMON_ERROR_H
#define LIB_COMMON_ERROR_H

#include <ctrain/base.h>

#include <stdlib.h>

static inline void error_restore(char **message) {
    ct_error_set("%s", *message);
    free(*message);
}

/* For cleaning up after a failure: at the end of the block, the thread's message is again what it
 * is now. */
#define KEEP_ERROR_MESSAGE \
    __attribute__((cleanup(error_restore), unused)) char *kept_message = ct_format("%s", ct_error())

#endif
