#include "lib/dataset/selection.h"

ct_status selection_read(const ct_options *options, const ct_data_setup *setup, selection *chosen) {
    const char *validation = ct_option_text(options, "validation");
    bool separate = validation && *validation;
    double split = ct_option_real(options, "validation_split");
    if (separate && split > 0)
        return ct_option_fail(options, "validation_split",
                              "cannot be combined with validation; remove one of them");
    if (setup->validation && !separate && split == 0)
        return ct_fail(CT_NOT_FOUND, "[data] has neither validation nor validation_split");
    *chosen = (selection){.key = setup->validation && separate ? "validation" : "path",
                          .split = split,
                          .validation = setup->validation};
    return CT_OK;
}

ct_status selection_blame(const ct_options *options, const char *key, ct_status status) {
    if (status != CT_NOT_FOUND)
        return status;
    CT_SCOPED char *cause = ct_format("%s", ct_error());
    return ct_option_fail(options, key, "cannot be read: %s", cause);
}

ct_status selection_held_out(const ct_options *options, const selection *chosen, int64_t samples,
                             int64_t *held_out) {
    *held_out = 0;
    if (chosen->split == 0)
        return CT_OK;
    if (samples < 2)
        return ct_option_fail(options, "validation_split", "cannot split a single sample");
    *held_out = ct_min(samples - 1, ct_max(1, (int64_t)((double)samples * chosen->split + 0.5)));
    return CT_OK;
}
