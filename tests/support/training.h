/* Running ctrain on the reference cases, and reading what it logged. */
#ifndef TESTS_TRAINING_H
#define TESTS_TRAINING_H

#include "tests/support/support.h"

/* "a.b=1 c.d=2" as --set flags. */
const char *test_settings(const char *settings);

/* `ctrain COMMAND` on tests/cases/NAME/run.ini, with its output in ./out unless the settings say
 * otherwise. CTRAIN_TEST_DEVICE names another device than the CPU. */
test_result test_ctrain(const char *command, const char *name, const char *settings);

/* Trains a case afresh, and asserts that each step's loss and gradient norm are the reference's:
 * within 3e-5, or with run.precision=bf16 within 2e-2 on the first three steps. */
void test_reference(const char *name, const char *settings);
/* The comparison alone, for the run in `output`. */
void test_matches_reference(const char *name, const char *output, bool bf16);

/* Asserts that `ctrain verify` passes. */
void test_verify(const char *name, const char *settings);

enum { TEST_MOST_STEPS = 512 };
typedef struct test_series {
    int count;
    double steps[TEST_MOST_STEPS], values[TEST_MOST_STEPS];
} test_series;

/* One metric from the lines of OUTPUT/metrics.jsonl that have it. */
test_series test_metric(const char *output, const char *name);

#endif
