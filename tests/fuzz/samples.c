/* Any bytes as a line for the data plugin that is compiled in, under several chat templates. */
#include "lib/samples/set.h"
#include "tests/fuzz/rig.h"

static const char *const templates[] = {"chatml", "mistral",
                                        FUZZ_TESTS "/templates/thinking.jinja"};
static const ct_data_setup setup = {sizeof setup, .sequence = 64, .vocabulary = 1 << 16,
                                    .output = "samples-output"};
static sample_rules rules[CT_COUNT(templates)];
static ct_options *options[CT_COUNT(templates)];

/* Only an open plugin shows its kind. */
static const sample_kind *find_kind(const ct_data_ops *ops) {
    const char *line = ops->documents > 1
                           ? "{\"prompt_ids\": [1], \"chosen_ids\": [2], \"rejected_ids\": [3]}"
                           : "{\"input_ids\": [1, 2, 3]}";
    fuzz_write("samples.jsonl", line, strlen(line));
    void *set;
    fuzz_require(ops->open(options[0], &setup, &(ct_data_info){sizeof(ct_data_info)}, &set));
    const sample_kind *kind = ((sample_set *)set)->kind;
    ops->close(set);
    return kind;
}

static void start(void) {
    const ct_plugin *plugin = ctrain_plugin_v1();
    for (int i = 0; i < CT_COUNT(templates); i++) {
        CT_SCOPED char *template = ct_format("chat_template=%s", templates[i]);
        const char *const settings[] = {"path=samples.jsonl", "cache=samples-cache", template,
                                        "tokenizer=" FUZZ_TESTS "/tokenizers/qwen", NULL};
        fuzz_require(ct_options_create(plugin->options, settings, &options[i]));
    }
    const sample_kind *kind = find_kind(plugin->ops);
    for (int i = 0; i < CT_COUNT(templates); i++) {
        fuzz_require(sample_rules_open(kind, options[i], &setup, &rules[i]));
        if (!rules[i].chat)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!options[0])
        start();
    file_list files = {&(found_file){"input"}, 1};
    record one = {"input", 1, (const char *)data, (int64_t)size, .json = true};
    for (int i = 0; i < CT_COUNT(rules); i++) {
        void *worker = sample_worker_create(&rules[i], &files);
        token_list output = {0};
        sample_convert(worker, &one, &output);
        free(output.ids);
        sample_worker_destroy(worker);
    }
    return 0;
}
