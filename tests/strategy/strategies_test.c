/* The strategy suite on each shipped strategy and example, with the cases that each must skip. */
#include "tests/support/strategies.h"

#ifdef WITH_TOKENIZER
#define NEEDING_SFT NULL
#else
#define NEEDING_SFT "packed samples", "nearly no tokens", NULL
#endif

static const struct strategy {
    const char *plugin, *setting;
    const char *skipped[8];
} strategies[] = {
    {"tp", NULL, {"beside tp", NEEDING_SFT}},
    {"tp", "sequence_parallel=false", {"beside tp", NEEDING_SFT}},
    {"cp", NULL, {"beside cp", NEEDING_SFT}},
    {"dp", NULL, {"beside dp", "sharded weights, beside dp", NEEDING_SFT}},
    {"pp", NULL, {"beside pp", "backward in two parts, beside pp", NEEDING_SFT}},
    {"ep", NULL, {"beside ep", "biases", "q and k norms", "sliding window", NEEDING_SFT}},
    {"examples/plugins/.libs/ulysses.so", NULL, {"beside cp", NEEDING_SFT}},
    {"examples/plugins/.libs/replicas.so", NULL, {NEEDING_SFT}},
};

START_TEST(conforms) {
    const struct strategy *tried = &strategies[_i % CT_COUNT(strategies)];
    const char *plugin = strchr(tried->plugin, '/') ? test_built(tried->plugin) : tried->plugin;
    test_conformance_except(&conformance_strategy[_i / CT_COUNT(strategies)], CT_KIND_STRATEGY,
                            plugin, (const char *[]){tried->setting, NULL}, tried->skipped);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("strategies");
    tcase_add_loop_test(test_case(suite, "conformance"), conforms, 0,
                        CT_COUNT(strategies) * test_case_count(conformance_strategy));
    return suite;
}
