/* picotron's JSON configuration, checked. */
#ifndef CLI_COMMANDS_PICOTRON_CONFIG_H
#define CLI_COMMANDS_PICOTRON_CONFIG_H

#include <ctrain/base.h>
#include <jansson.h>

/* What the file leaves out has picotron's template's value, or is 0 or "". No text has a control
 * character. */
typedef struct picotron_config {
    int64_t tp, cp, pp, dp;
    const char *pipeline;
    bool use_cpu;

    const char *model;
    int64_t layers, heads, kv_heads;

    int64_t seed, steps, max_tokens, sequence, micro_batch, accumulation, samples;
    double learning_rate;

    const char *dataset, *subset, *split;

    const char *save_folder, *load_path;
    int64_t save_every;

    bool use_wandb, has_hub_token;
    const char *project, *run_name;

    char **unknown; /* "section.key" */
    int unknown_count;
    json_t *document;
} picotron_config;

/* Free it even after a failure. */
ct_status picotron_config_read(const char *path, picotron_config *config);
void picotron_config_free(picotron_config *config);

#endif
