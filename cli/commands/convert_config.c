/* `ctrain convert-config`: picotron's JSON as an INI that trains the same way. */
#include "cli/cli.h"
#include "cli/commands/picotron_config.h"
#include "cli/console.h"
#include "lib/common/buffer.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* What the user must do or know, as lines that end up in comments. */
typedef struct remarks {
    char **lines;
    int count;
} remarks;

#define REMARK(list, ...) CT_APPEND((list)->lines, (list)->count, ct_format(__VA_ARGS__))

static bool is_plain(const char *text) {
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-./:", *c))
            return false;
    return *text != 0;
}

/* One word of a shell command. The caller frees it. */
static char *shell_word(const char *text) {
    if (is_plain(text))
        return ct_format("%s", text);
    text_buffer word = {0};
    text_add(&word, "'");
    for (const char *c = text; *c; c++) {
        if (*c == '\'')
            text_add(&word, "'\\''");
        else
            text_append(&word, c, 1);
    }
    text_add(&word, "'");
    return word.bytes;
}

static void print_text(const char *key, const char *value) {
    const char *quote = is_plain(value) ? "" : "\"";
    printf("%s = %s", key, quote);
    for (const char *c = value; *c; c++)
        printf("%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    printf("%s\n", quote);
}

static void print_count(const char *key, int64_t value) {
    if (value > 0)
        printf("%s = %" PRId64 "\n", key, value);
}

/* With the fewest digits that read back as the same number. */
static void print_real(const char *key, double value) {
    char text[32];
    for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    printf("%s = %s\n", key, text);
}

/* As in transformers, a name is a folder if there is one, and otherwise a model on the Hub. */
static char *model_url(const char *name) {
    struct stat about;
    bool local = *name == '/' || *name == '.' || (!stat(name, &about) && S_ISDIR(about.st_mode));
    return ct_format("%s%s", local ? "" : "hf://", name);
}

static void remark_on_data(const picotron_config *from, const char *model, remarks *list) {
    CT_SCOPED char *dataset = shell_word(from->dataset), *subset = shell_word(from->subset);
    CT_SCOPED char *split = shell_word(from->split), *tokenizer = shell_word(model);
    CT_SCOPED char *limit =
        from->samples ? ct_format("d = d.select(range(min(len(d), %" PRId64 "))); ", from->samples)
                      : ct_format("%s", "");
    REMARK(list, "Make the token files first, in this file's folder:");
    REMARK(list,
           "  python3 -c 'import sys, datasets; _, name, subset, split = sys.argv; "
           "d = datasets.load_dataset(name, subset or None, split=split); "
           "%sd.select_columns(\"text\").to_json(\"corpus.jsonl\")' %s %s %s",
           limit, dataset, subset, split);
    REMARK(list, "  ctrain tokenize corpus.jsonl --tokenizer %s --output corpus", tokenizer);
}

static void remark_on_differences(const picotron_config *from, remarks *list) {
    REMARK(list, "Not carried over:");
    REMARK(list,
           "  Initial weights: ctrain draws them as transformers does, with its own generator.");
    REMARK(list, "  Documents end with the tokenizer's end token, which picotron does not add.");
    REMARK(list, "  A model's rope_scaling and head_dim apply; picotron ignores both.");
    if (!from->use_cpu)
        REMARK(list,
               "  Master weights and moments are fp32; optimizer.state = bf16 is nearer picotron.");
    if (*from->load_path)
        REMARK(list, "  A resumed run goes on through the data, where picotron starts it again.");
    if (from->has_hub_token)
        REMARK(list, "  environment.HF_TOKEN: export it in your shell; it is not copied here.");
    for (int i = 0; i < from->unknown_count; i++)
        REMARK(list, "  %s: not a setting that picotron reads.", from->unknown[i]);
}

static void print_model(const picotron_config *from, const char *model) {
    printf("\n[model]\n");
    print_text("config", model);
    print_count("num_hidden_layers", from->layers);
    print_count("num_attention_heads", from->heads);
    print_count("num_key_value_heads", from->kv_heads);
    print_count("max_position_embeddings", from->sequence);
    printf("tie_word_embeddings = false\n");
}

static void print_training(const picotron_config *from) {
    printf("\n[data]\nplugin = tokens\npath = corpus\nshuffle = false\n\n[train]\n");
    print_count("steps", from->steps);
    print_count("max_tokens", from->max_tokens);
    print_count("seq_len", from->sequence);
    print_count("global_batch", from->micro_batch * from->accumulation * from->dp);
    print_count("micro_batch", from->micro_batch);

    printf("\n[optimizer]\n");
    print_real("lr", from->learning_rate);
    printf("schedule = constant\nbeta1 = 0.9\nbeta2 = 0.999\neps = 1e-8\n"
           "weight_decay = 0.01\ndecay_vectors = true\nclip = 0\n");
}

static void print_axis(const char *name, int64_t size) {
    if (size > 1)
        printf("\n[parallel.%s]\nsize = %" PRId64 "\n", name, size);
}

static void print_ini(const picotron_config *from, const char *model) {
    printf("\n[run]\n");
    print_text("output", from->save_folder);
    printf("seed = %" PRId64 "\n%s", from->seed, from->use_cpu ? "device = cpu\n" : "");
    print_model(from, model);
    print_training(from);

    print_axis("tp", from->tp);
    print_axis("cp", from->cp);
    print_axis("dp", from->dp);
    print_axis("pp", from->pp);
    if (from->pp > 1)
        print_text("schedule", from->pipeline);

    printf("\n[checkpoint]\n");
    print_count("every", from->save_every);
    printf("keep = 0\n");
    if (*from->load_path) {
        /* With "./", a folder called "auto" or "never" is not taken for that keyword. */
        CT_SCOPED char *path =
            ct_format("%s%s", strchr(from->load_path, '/') ? "" : "./", from->load_path);
        print_text("resume", path);
    }
    if (from->use_wandb) {
        printf("\n[log]\n");
        print_text("wandb", from->project);
        if (*from->run_name)
            print_text("wandb_name", from->run_name);
    }
}

static ct_status run(cli_arguments *arguments) {
    picotron_config from;
    ct_status status = picotron_config_read(arguments->operands[0], &from);
    if (status == CT_OK) {
        CT_SCOPED char *model = model_url(from.model);
        remarks list = {0};
        remark_on_data(&from, model, &list);
        remark_on_differences(&from, &list);
        for (int i = 0; i < list.count; i++) {
            printf("; %s\n", list.lines[i]);
            if (!isatty(STDOUT_FILENO))
                console_line("%s", list.lines[i]);
            free(list.lines[i]);
        }
        free(list.lines);
        print_ini(&from, model);
    }
    picotron_config_free(&from);
    return status;
}

const cli_command cli_convert_config_command = {
    .name = "convert-config",
    .operands = "CONFIG.json",
    .summary = "Print the INI for a picotron config.",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
