/* ctrain preview */
#include "cli/commands/marked_text.h"
#include "cli/run.h"

#include "core/data/walk.h"
#include "core/plan/vocabulary.h"
#include "core/stored/manifest.h"
#include "lib/common/json.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct preview {
    ct_spec *spec;
    ct_layout *layout;
    ct_walk walk;
    struct text_tokenizer *tokenizer;
    json_t *report; /* as --json prints it */
} preview;

static ct_status open_data(const cli_arguments *arguments, preview *p) {
    ct_config *config;
    CT_TRY(cli_read_config(arguments, &config));
    CT_TRY(cli_open_spec(config, CT_FOR_INFERENCE, &p->spec));
    CT_TRY(ct_spec_grow_vocabulary(p->spec));
    CT_TRY(ct_layout_plan(p->spec, 0, &p->layout));
    CT_TRY(ct_walk_open(&p->walk, p->spec, p->layout->plan.vocabulary, CT_FEED_TRAINING));
    const char *own = p->walk.data.info.tokenizer;
    if (marked_text_open_tokenizer(own ? own : p->spec->model_folder, &p->tokenizer) != CT_OK)
        ct_warn("the tokens cannot be shown as text: %s", ct_error());
    return CT_OK;
}

static void count_tokens(const ct_walk *walk, json_t *report) {
    const ct_dataset *data = &walk->data;
    int64_t samples = 0, tokens = 0, scored = 0;
    json_t *sources = json_array();
    for (int32_t s = 0; s < data->count; s++) {
        const ct_strand *strand = &walk->order.strands[s];
        int64_t own_tokens = data->ops->measure ? 0 : strand->samples * data->sequence;
        int64_t own_scored = own_tokens;
        for (int64_t i = 0; data->ops->measure && i < strand->samples; i++) {
            int64_t count;
            own_tokens += ct_dataset_measure(data, strand->first + i, &count);
            own_scored += count;
        }
        json_array_append_new(
            sources, json_pack("{so ss sf sI sI sI}", "name", ct_json_text(data->sources[s].name),
                               "label", data->sources[s].label, "share",
                               (double)strand->share / (double)walk->order.epoch, "samples",
                               (json_int_t)strand->samples, "tokens", (json_int_t)own_tokens,
                               "scored", (json_int_t)own_scored));
        samples += strand->samples;
        tokens += own_tokens;
        scored += own_scored;
    }
    json_object_set_new(report, "samples", json_integer(samples));
    json_object_set_new(report, "tokens", json_integer(tokens));
    json_object_set_new(report, "scored", json_integer(scored));
    json_object_set_new(report, "dropped", json_integer(data->info.dropped));
    json_object_set_new(report, "sources", sources);
}

static json_t *token_array(const int32_t *tokens, int64_t length) {
    json_t *array = json_array();
    for (int64_t t = 0; t < length; t++)
        json_array_append_new(array, json_integer(tokens[t]));
    return array;
}

static json_t *describe_document(const preview *p, const ct_sample *whole, int64_t start,
                                 int64_t end) {
    ct_sample part = {sizeof part, whole->inputs + start, whole->targets + start,
                      whole->restarts + start};
    int64_t length = end - start, scored = 0;
    for (int64_t t = 0; t < length; t++)
        scored += part.targets[t] != CT_NO_TARGET;
    CT_SCOPED char *text = marked_text(p->tokenizer, &part, length);
    return json_pack("{sI sI ss}", "tokens", (json_int_t)length, "scored", (json_int_t)scored,
                     "text", text);
}

static json_t *describe_documents(const preview *p, const ct_sample *sample, int64_t length) {
    json_t *documents = json_array();
    for (int64_t start = 0, end = 1; end <= length; end++) {
        if (end == length || sample->restarts[end]) {
            json_array_append_new(documents, describe_document(p, sample, start, end));
            start = end;
        }
    }
    return documents;
}

static ct_status add_sample(const preview *p, ct_pick pick, json_t *shown) {
    const ct_dataset *data = &p->walk.data;
    int64_t length, scored;
    CT_TRY(ct_dataset_length(data, pick.sample, &length, &scored));
    CT_SCOPED int32_t *tokens = ct_allocate(2 * length, sizeof *tokens);
    CT_SCOPED bool *restarts = ct_allocate(length, sizeof *restarts);
    ct_sample sample = {sizeof sample, tokens, tokens + length, restarts};
    CT_TRY(ct_dataset_read(data, pick.sample, length, &sample));
    CT_SCOPED char *text = marked_text(p->tokenizer, &sample, length);
    json_t *starts = json_array();
    for (int64_t t = 1; t < length; t++)
        if (restarts[t])
            json_array_append_new(starts, json_integer(t));
    const ct_dataset_source *source = &data->sources[pick.source];
    json_t *item =
        json_pack("{ss sI sI ss so so so}", "source", source->label, "index",
                  (json_int_t)(pick.sample - source->first), "scored", (json_int_t)scored, "text",
                  text, "inputs", token_array(sample.inputs, length), "targets",
                  token_array(sample.targets, length), "restarts", starts);
    if (data->ops->documents > 1)
        json_object_set_new(item, "documents", describe_documents(p, &sample, length));
    json_array_append_new(shown, item);
    return CT_OK;
}

/* The first that a run would train on. */
static ct_status add_samples(const preview *p, int64_t count) {
    const ct_walk *walk = &p->walk;
    json_t *shown = json_array();
    json_object_set_new(p->report, "shown", shown);
    int64_t cursor = ct_skips_pass(&walk->skips, 0);
    for (int64_t i = 0; i < ct_min(count, walk->order.epoch) && cursor < ct_walk_end(walk); i++) {
        CT_TRY(add_sample(p, ct_order_at(&walk->order, cursor), shown));
        cursor = ct_skips_pass(&walk->skips, cursor + 1);
    }
    return CT_OK;
}

static void print_counts(const json_t *counts) {
    printf("%lld samples, %lld tokens, %lld of them scored", member_integer(counts, "samples"),
           member_integer(counts, "tokens"), member_integer(counts, "scored"));
}

/* Two documents are a preference pair, with the chosen one first. */
static void print_documents(const json_t *documents) {
    size_t i;
    json_t *document;
    json_array_foreach (documents, i, document) {
        if (json_array_size(documents) == 2)
            printf("- %s", i == 0 ? "chosen" : "rejected");
        else
            printf("- document %zu", i + 1);
        printf(": %lld tokens, %lld scored\n%s\n", member_integer(document, "tokens"),
               member_integer(document, "scored"), member_text(document, "text"));
    }
}

static void print_sample(const json_t *item) {
    printf("--- sample %lld of %s: %zu tokens, %lld scored\n", member_integer(item, "index") + 1,
           member_text(item, "source"), json_array_size(json_object_get(item, "inputs")),
           member_integer(item, "scored"));
    if (json_object_get(item, "documents"))
        print_documents(json_object_get(item, "documents"));
    else
        puts(member_text(item, "text"));
    putchar('\n');
}

static void print_text(const json_t *report) {
    const json_t *sources = json_object_get(report, "sources");
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(report, "shown"), i, item) {
        print_sample(item);
    }
    puts("Scored tokens are between " MARK_OPEN " and " MARK_CLOSE
         ", and attention restarts at " MARK_RESTART ".");
    print_counts(report);
    printf("; %lld dropped\n", member_integer(report, "dropped"));
    for (i = 0; json_array_size(sources) > 1 && i < json_array_size(sources); i++) {
        item = json_array_get(sources, i);
        printf("%5.1f%% %s: ", 100 * json_real_value(json_object_get(item, "share")),
               member_text(item, "label"));
        print_counts(item);
        putchar('\n');
    }
}

static ct_status show(const cli_arguments *arguments, preview *p) {
    double count = 3;
    CT_TRY(cli_number(arguments, "samples", CT_OPTION_INT, 0, 1e5, &count));
    CT_TRY(open_data(arguments, p));
    count_tokens(&p->walk, p->report);
    CT_TRY(add_samples(p, (int64_t)count));
    if (cli_value(arguments, "json")) {
        json_dumpf(p->report, stdout, 0);
        putchar('\n');
    } else {
        print_text(p->report);
    }
    return CT_OK;
}

static ct_status run(cli_arguments *arguments) {
    preview p = {.report = json_object()};
    ct_status status = show(arguments, &p);
    json_decref(p.report);
    marked_text_close_tokenizer(p.tokenizer);
    ct_walk_close(&p.walk);
    ct_layout_close(p.layout);
    ct_spec_close(p.spec);
    return status;
}

static const cli_flag flags[] = {{"samples", "N", "how many to show (default: 3)", 'n'},
                                 {"json", NULL, "print one JSON object, with the tokens too"},
                                 {0}};

const cli_command cli_preview_command = {
    "preview",
    .summary = "Show samples as the model gets them, with the scored tokens marked.\n"
               "They are the first that a run would train on. It also counts the samples, the "
               "tokens\nand what was dropped. It reads no weights.",
    .takes_config = true, .flags = flags, .run = run};
