/* Supervised fine-tuning: one sample for each line, of any length up to seq_len. */
#include "lib/samples/set.h"
#include "plugins/data/sft/lines.h"

static ct_status read_settings(const ct_options *options, sample_rules *rules) {
    sft_settings *settings = rules->settings = ct_allocate(1, sizeof *settings);
    settings->loss = ct_option_is(options, "loss", "all")          ? LOSS_ALL
                     : ct_option_is(options, "loss", "last_reply") ? LOSS_LAST_REPLY
                                                                   : LOSS_REPLIES;
    CT_TRY(format_rules_read(options, &settings->formats));
    CT_SCOPED char *formats = format_rules_describe(&settings->formats);
    rules->columns = settings->formats.columns;
    rules->settings_summary = ct_format("%d %s", settings->loss, formats);
    return CT_OK;
}

static void free_settings(sample_rules *rules) {
    sft_settings *settings = rules->settings;
    format_rules_free(&settings->formats);
    free(settings);
}

static int64_t count_words(const sample_header *sample) {
    return HEADER_WORDS + 2 * (int64_t)sample->length;
}

static const sample_kind sft_kind = {.name = "sft",
                                     .read_settings = read_settings,
                                     .free_settings = free_settings,
                                     .convert = sft_convert,
                                     .words = count_words,
                                     .fit_lengths = sft_fit_lengths};

static ct_status open_sft(const ct_options *options, const ct_data_setup *setup, ct_data_info *info,
                          void **handle) {
    return sample_set_open(&sft_kind, options, setup, info, handle);
}

static ct_status fit_vocabulary(const ct_options *options, const ct_data_setup *setup,
                                int64_t *needed) {
    return sample_set_vocabulary(&sft_kind, options, setup, needed);
}

static ct_status read_sft(void *handle, int64_t index, const ct_sample *sample) {
    const kept_sample *kept = &((sample_set *)handle)->samples[index];
    memcpy(sample->inputs, sample_ids(kept->stored), kept->length * sizeof(int32_t));
    memcpy(sample->targets, sample_labels(kept->stored) + 1, (kept->length - 1) * sizeof(int32_t));
    sample->targets[kept->length - 1] = CT_NO_TARGET;
    return CT_OK;
}

static const ct_option options[] = {
    SAMPLE_PATH_OPTIONS,
    {"overlong", CT_OPTION_CHOICE, "drop", "What becomes of a sample that is longer than seq_len.",
     .choices = "drop|cut|error"},
    {"loss", CT_OPTION_CHOICE, "replies", "Which tokens of a chat are scored.",
     .choices = "replies|last_reply|all"},
    {"format", CT_OPTION_CHOICE, "auto", "What a line holds; auto goes by each line's columns.",
     .choices = FORMAT_CHOICES},
    {"columns", CT_OPTION_TEXT, NULL,
     "The data's names for a format's columns, as in instruction: question, output: answer."},
    {"field", CT_OPTION_TEXT, NULL,
     "The field that holds a chat (default: messages or conversations)."},
    SAMPLE_TOKENIZER_OPTIONS,
    {0},
};

static const ct_data_ops ops = {.size = sizeof ops,
                                .open = open_sft,
                                .close = sample_set_close,
                                .read = read_sft,
                                .measure = sample_set_measure,
                                .vocabulary = fit_vocabulary};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "sft", .version = PACKAGE_VERSION,
          .summary = "Chats, instructions, text or labelled tokens, for fine-tuning",
          .options = options, .ops = &ops)
