#include "tests/support/training.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *test_settings(const char *settings) {
    const char *flags = "";
    for (size_t length; *(settings += strspn(settings, " ")); settings += length) {
        length = strcspn(settings, " ");
        flags = test_format("%s --set %.*s", flags, (int)length, settings);
    }
    return flags;
}

test_result test_ctrain(const char *command, const char *name, const char *settings) {
    const char *device = getenv("CTRAIN_TEST_DEVICE");
    return test_shell(
        "ctrain %s -c \"$CASES/%s/run.ini\" --set run.output=out %s %s", command, name,
        device ? test_settings(test_format("run.device=%s run.share_gpu=true", device)) : "",
        test_settings(settings));
}

test_series test_metric(const char *output, const char *name) {
    test_series series = {0};
    const char *text = test_read(test_format("%s/metrics.jsonl", output));
    for (size_t length; *text; text += length + 1) {
        length = strcspn(text, "\n");
        json_auto_t *line = json_loadb(text, length, 0, NULL);
        ck_assert_msg(line && text[length], "a bad line of metrics: %.200s", text);
        const json_t *value = json_object_get(line, name);
        if (!value)
            continue;
        ck_assert_int_lt(series.count, TEST_MOST_STEPS);
        series.steps[series.count] = json_number_value(json_object_get(line, "step"));
        series.values[series.count++] = json_is_number(value) ? json_number_value(value) : NAN;
    }
    return series;
}

static void compare(const char *name, const char *output, bool bf16, const char *label) {
    static const char *const keys[] = {"loss", "grad_norm", "lr"};
    json_auto_t *expected =
        json_load_file(test_source(test_format("tests/cases/%s/expected.json", name)), 0, NULL);
    const json_t *steps = json_object_get(expected, "steps");
    for (int k = 0; k < CT_COUNT(keys); k++) {
        test_series got = test_metric(output, keys[k]);
        ck_assert_int_eq(got.count, json_array_size(steps));
        for (int i = 0; i < (bf16 ? 3 : got.count); i++) {
            double wanted = json_number_value(json_object_get(json_array_get(steps, i), keys[k]));
            ck_assert_msg(got.steps[i] == i + 1 &&
                              fabs(got.values[i] / wanted - 1) <= (bf16 ? 2e-2 : 3e-5),
                          "%s %s: step %d has %s %.9g, and should have %.9g", name, label, i + 1,
                          keys[k], got.values[i], wanted);
        }
    }
}

void test_matches_reference(const char *name, const char *output, bool bf16) {
    compare(name, output, bf16, output);
}

void test_reference(const char *name, const char *settings) {
    test_result run = test_ctrain(
        "train", name, test_format("checkpoint.format=none checkpoint.resume=never %s", settings));
    ck_assert_msg(run.status == 0, "%s %s: exit status %d: %.1500s", name, settings, run.status,
                  run.err);
    compare(name, "out", strstr(settings, "run.precision=bf16"), settings);
}

void test_verify(const char *name, const char *settings) {
    test_result run = test_ctrain("verify", name, settings);
    ck_assert_msg(run.status == 0, "%s %s: %.1000s%.1000s", name, settings, run.out, run.err);
}
