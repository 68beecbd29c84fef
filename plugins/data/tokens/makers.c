#include "plugins/data/tokens/makers.h"

#include "lib/common/text.h"

#include <ctrain/storage.h>
#include <string.h>

ct_status makers_add(makers *seen, const char *prefix) {
    provenance record;
    ct_status status = provenance_read(prefix, &record);
    if (status != CT_OK)
        return status == CT_NOT_FOUND ? CT_OK : status;
    if (!seen->prefix) {
        seen->prefix = ct_format("%s", prefix);
        seen->record = record;
    } else if (record.fingerprint != seen->record.fingerprint && !seen->mixed) {
        seen->mixed = true;
        ct_warn("%s.bin and %s.bin were made with different tokenizers; tokenize one of them again",
                seen->prefix, prefix);
    }
    return CT_OK;
}

/* `url` is the file or its folder. */
static ct_status read_tokenizer(const char *url, char **text) {
    ct_status status = ct_storage_read(url, text, NULL);
    if (status != CT_NOT_FOUND)
        return status;
    CT_SCOPED char *folder = text_without_slashes(url);
    CT_SCOPED char *file = ct_format("%s/tokenizer.json", folder);
    return ct_storage_read(file, text, NULL);
}

/* `other` may be NULL, or have no tokenizer. */
static ct_status compare(const char *recorded, const char *other, bool *same) {
    CT_SCOPED char *ours = NULL;
    CT_SCOPED char *theirs = NULL;
    if (read_tokenizer(recorded, &ours) != CT_OK)
        return ct_fail_in(CT_INVALID, "%s is incomplete", recorded);
    ct_status status = other ? read_tokenizer(other, &theirs) : CT_NOT_FOUND;
    *same = status == CT_OK && strcmp(ours, theirs) == 0;
    return status == CT_NOT_FOUND ? CT_OK : status;
}

ct_status makers_choose(const makers *seen, const char *given, const char *model,
                        char **tokenizer) {
    if (!seen->prefix) {
        *tokenizer = text_copy(given);
        return CT_OK;
    }
    CT_SCOPED char *recorded = ct_format("%s" PROVENANCE_SUFFIX, seen->prefix);
    bool same;
    CT_TRY(compare(recorded, given ? given : model, &same));
    if (given && !same)
        ct_warn("[data] tokenizer = %s is not the tokenizer.json that made %s.bin; leave it out to "
                "use %s",
                given, seen->prefix, recorded);
    /* The model's own copy may have chat templates that the recorded one lacks. */
    bool models_will_do = same && !seen->record.own_end;
    *tokenizer = text_copy(given ? given : models_will_do ? model : recorded);
    return CT_OK;
}
