/* Preference pairs: one sample for each line, made of two documents. The first is the prompt with
 * the chosen reply, and the second is the prompt with the rejected one. */
#include "lib/samples/set.h"
#include "plugins/data/preference/pair.h"

static const sample_kind pair_kind = {.name = "preference",
                                      .read_settings = pair_settings_read,
                                      .free_settings = pair_settings_free,
                                      .convert = pair_convert,
                                      .words = pair_words,
                                      .keeps_place = true,
                                      .fit_lengths = pair_fit_lengths};

static ct_status open_pairs(const ct_options *options, const ct_data_setup *setup,
                            ct_data_info *info, void **handle) {
    CT_TRY(sample_set_open(&pair_kind, options, setup, info, handle));
    /* Release 1 read no pairs. */
    if (CT_HAS(info, unlike_release_1))
        info->unlike_release_1 = NULL;
    return CT_OK;
}

static ct_status fit_vocabulary(const ct_options *options, const ct_data_setup *setup,
                                int64_t *needed) {
    return sample_set_vocabulary(&pair_kind, options, setup, needed);
}

/* Returns the document's positions: one for each token but the last. */
static int64_t write_document(const stored_pair *pair, int side, int32_t *inputs,
                              int32_t *targets) {
    int64_t prompt = pair->prompt_length, reply = pair->reply_lengths[side];
    memcpy(inputs, pair->prompt, prompt * sizeof *inputs);
    memcpy(inputs + prompt, pair->replies[side], (reply - 1) * sizeof *inputs);
    for (int64_t i = 0; i < prompt - 1; i++)
        targets[i] = CT_NO_TARGET;
    memcpy(targets + prompt - 1, pair->replies[side], reply * sizeof *targets);
    return prompt + reply - 1;
}

static ct_status read_pair(void *handle, int64_t index, const ct_sample *sample) {
    const sample_set *set = handle;
    stored_pair pair = pair_load(set->samples[index].stored);
    pair_cut(&pair, set->sequence);
    int64_t second = write_document(&pair, CHOSEN, sample->inputs, sample->targets);
    write_document(&pair, REJECTED, sample->inputs + second, sample->targets + second);
    sample->restarts[second] = true;
    return CT_OK;
}

static const ct_option options[] = {
    SAMPLE_PATH_OPTIONS,
    {"overlong", CT_OPTION_CHOICE, "drop",
     "What becomes of a pair whose prompt and one reply are longer than seq_len.",
     .choices = "drop|cut|error"},
    {"format", CT_OPTION_CHOICE, "auto",
     "Where a line has its prompt; auto goes by each line's columns.", .choices = FORMAT_CHOICES},
    {"columns", CT_OPTION_TEXT, NULL,
     "The data's names for a format's columns, as in instruction: question, chosen: better."},
    SAMPLE_TOKENIZER_OPTIONS,
    {0},
};

static const ct_data_ops ops = {.size = sizeof ops,
                                .open = open_pairs,
                                .close = sample_set_close,
                                .read = read_pair,
                                .measure = sample_set_measure,
                                .vocabulary = fit_vocabulary,
                                .documents = SIDES};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "preference", .version = PACKAGE_VERSION,
          .summary = "Prompts with a chosen and a rejected reply, for DPO", .options = options,
          .ops = &ops)
