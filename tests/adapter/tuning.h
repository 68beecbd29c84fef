/* What the tests of fine-tuning share. */
#ifndef TESTS_ADAPTER_TUNING_H
#define TESTS_ADAPTER_TUNING_H

#include "tests/support/planning.h"

#include <stdlib.h>

/* What `ctrain eval` measures. */
static inline double loss_of(const char *name, const char *settings) {
    test_result run = test_ctrain("eval", name, settings);
    assert_exit(run, 0);
    assert_contains(run.out, "loss ");
    return strtod(strstr(run.out, "loss ") + strlen("loss "), NULL);
}

/* The same for a case's data with no adapter and nothing frozen, and these weights. */
static inline double plain_loss_of(const char *name, const char *weights) {
    test_result run =
        test_shell("sed '/^.adapter/,/^$/d; /^freeze/d; s|^path = |&'$CASES'/%s/|' "
                   "$CASES/%s/run.ini >plain.ini; "
                   "ctrain eval -c plain.ini --set run.output=none --set model.weights=%s",
                   name, name, weights);
    assert_exit(run, 0);
    return strtod(strstr(run.out, "loss ") + strlen("loss "), NULL);
}

#endif
