#include "plugins/data/tokens/makers.h"

#include "lib/common/text.h"
#include "lib/dataset/paths.h"
#include "lib/tokenizer/tokenizer.h"

#include <string.h>

void makers_free(makers *seen) {
    free(seen->prefix);
    free(seen->unrecorded);
}

static void warn_if_mixed(makers *seen, const char *prefix, const provenance *record) {
    const provenance *first = &seen->record;
    if (record->fingerprint != first->fingerprint) {
        seen->mixed = true;
        ct_warn("%s.bin and %s.bin were made with different tokenizers; tokenize one of them again",
                seen->prefix, prefix);
    } else if (record->end >= 0 && first->end >= 0 && record->end != first->end) {
        seen->mixed = true;
        ct_warn("%s.bin ends its documents with token %d, and %s.bin with %d; the saved model "
                "stops at the first, so tokenize one of them again",
                seen->prefix, first->end, prefix, record->end);
    }
}

ct_status makers_add(makers *seen, const char *prefix) {
    provenance record;
    ct_status status = provenance_read(prefix, &record);
    if (status == CT_NOT_FOUND && !seen->unrecorded)
        seen->unrecorded = text_copy(prefix);
    if (status != CT_OK)
        return status == CT_NOT_FOUND ? CT_OK : status;
    if (!seen->prefix) {
        seen->prefix = text_copy(prefix);
        seen->record = record;
    } else if (!seen->mixed) {
        warn_if_mixed(seen, prefix, &record);
    }
    return CT_OK;
}

typedef struct comparison {
    tokenizer_likeness likeness;
    bool opened;         /* the other tokenizer is there, and of a kind that can be read */
    bool other_template; /* it has a chat template, which is not the recorded one */
} comparison;

#ifdef WITH_TOKENIZER

static ct_status compare(const char *recorded, const char *url, comparison *found) {
    text_tokenizer *ours, *theirs;
    ct_status status = tokenizer_open(url, &theirs);
    if (status != CT_OK)
        return status == CT_NOT_FOUND || status == CT_INVALID ? CT_OK : status;
    status = tokenizer_open(recorded, &ours);
    if (status == CT_OK) {
        const char *our_template = tokenizer_named_template(ours, "default");
        const char *their_template = tokenizer_named_template(theirs, "default");
        found->opened = true;
        found->likeness = tokenizer_compare(ours, theirs);
        found->other_template =
            their_template && (!our_template || strcmp(our_template, their_template) != 0);
    }
    tokenizer_close(ours);
    tokenizer_close(theirs);
    return status;
}

#else

static ct_status compare(const char *recorded, const char *url, comparison *found) {
    (void)recorded, (void)url, (void)found;
    return CT_OK;
}

#endif

/* NULL for none. */
static const char *const differences[] = {
    [TOKENIZERS_NUMBER_APART] = "numbers its tokens differently",
    [TOKENIZERS_ADD_APART] = "has other added tokens",
    [TOKENIZERS_END_APART] = "has another end token",
    [TOKENIZERS_SPLIT_APART] = "splits text differently",
};

static void warn_of_given(const makers *seen, const char *given, comparison found) {
    const char *difference = found.opened ? differences[found.likeness] : "cannot be read here";
    if (!difference && seen->record.own_end)
        difference = "lacks the end token that --eos chose";
    if (difference)
        ct_warn("[data] tokenizer = %s is not the tokenizer that made %s.bin: it %s; leave it out "
                "to use %s" PROVENANCE_SUFFIX,
                given, seen->prefix, difference, seen->prefix);
}

/* Other numbers are left to the core, which warns of them for every data plugin. */
static void warn_of_model(const makers *seen, const char *model, comparison found) {
    if (!found.opened || found.likeness == TOKENIZERS_NUMBER_APART)
        return;
    const char *difference = differences[found.likeness];
    if (!difference && found.other_template)
        difference = "has another chat template";
    if (difference)
        ct_warn(
            "the tokenizer that made %s.bin is not the model's: that of %s %s; %s" PROVENANCE_SUFFIX
            " is saved with the model, unless you set [data] tokenizer",
            seen->prefix, model, difference, seen->prefix);
}

ct_status makers_choose(const makers *seen, const char *given, const char *model,
                        char **tokenizer) {
    if (!seen->prefix) {
        *tokenizer = text_copy(given);
        return CT_OK;
    }
    if (seen->unrecorded)
        ct_warn("%s.bin has a record of its tokenizer, and %s has none; make sure that the same "
                "tokenizer made both",
                seen->prefix, seen->unrecorded);
    CT_SCOPED char *recorded = ct_format("%s" PROVENANCE_SUFFIX, seen->prefix);
    CT_SCOPED char *file = ct_format("%s/tokenizer.json", recorded);
    if (file_exists(file, NULL) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s is incomplete", recorded);
    comparison found = {0};
    if (given || model)
        CT_TRY(compare(recorded, given ? given : model, &found));
    /* The model's own copy may have chat templates that the recorded one lacks. */
    bool models_will_do =
        found.opened && found.likeness == TOKENIZERS_SAME && !seen->record.own_end;
    if (given)
        warn_of_given(seen, given, found);
    else if (!models_will_do)
        warn_of_model(seen, model, found);
    *tokenizer = text_copy(given ? given : models_will_do ? model : recorded);
    return CT_OK;
}
