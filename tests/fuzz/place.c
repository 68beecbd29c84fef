/* Any JSON as a manifest's place in the data, and then a few steps from there. The data is that of
 * tests/checkpoints/mix.ini. */
#include "core/data/place.h"
#include "core/data/record.h"
#include "tests/fuzz/rig.h"

enum { SAMPLES = 65, STEPS = 3 };

static void go_on(const ct_walk *walk, int64_t cursor) {
    int64_t steps = ct_walk_steps(walk, cursor, INT64_MAX, STEPS);
    if (steps > 0) {
        int64_t sample = ct_order_at(&walk->order, ct_skips_pass(&walk->skips, cursor)).sample;
        if (sample < 0 || sample >= 2 * SAMPLES)
            abort();
    }
    json_decref(ct_record_write(walk, ct_walk_after(walk, cursor, steps)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ct_spec *spec;
    static const ct_data_ops ops;
    static ct_dataset_source sources[] = {
        {"/tmp/sample/llama", .weight = 0.7, .samples = SAMPLES, .fingerprint = 0x1a3430e92194f760},
        {"/tmp/sample/qwen2", .weight = 0.3, .first = SAMPLES, .samples = SAMPLES}};
    if (!spec)
        spec =
            fuzz_spec("llama", (const char *const[]){"train.seq_len=32", "train.global_batch=8",
                                                     "train.epochs=9", "data.skip=7,9-12", NULL});
    json_auto_t *manifest = json_loadb((const char *)data, size, 0, NULL);
    const char *config = json_string_value(json_object_get(manifest, "config"));
    int64_t cursor = json_integer_value(json_object_get(manifest, "samples"));
    if (!config || cursor < 0 || cursor > CT_NO_END) /* the manifest's parser refuses these */
        return 0;
    ct_walk walk = {spec, {.ops = &ops, .sources = sources, .count = CT_COUNT(sources)}};
    fuzz_require(ct_order_mix(&walk.order, &walk.data, INT64_MAX, true, 42));
    fuzz_require(ct_skips_read(&walk.skips, spec->data, spec->global_batch));
    json_t *record = json_object_get(json_object_get(manifest, "progress"), "data");
    if (ct_place_restore(&walk, record, config, &cursor) == CT_OK)
        go_on(&walk, cursor);
    walk.data = (ct_dataset){0};
    ct_walk_close(&walk);
    return 0;
}
