/* Samples that are longer than seq_len. */
#include "plugins/data/sft/lines.h"

#include <inttypes.h>

typedef struct length_tally {
    int64_t total, overlong, dropped, longest;
} length_tally;

/* A sample that is cut before its first scored token would teach nothing, so it is dropped. */
static length_tally keep_fitting(sample_source *self, int64_t sequence, bool cut) {
    length_tally tally = {self->count};
    self->count = 0;
    for (int64_t i = 0; i < tally.total; i++) {
        kept_sample sample = self->samples[i];
        tally.longest = ct_max(tally.longest, sample.length);
        if (sample.length > sequence) {
            tally.overlong++;
            sample.length = (int32_t)sequence;
            sample.scored = cut ? sample_scored(sample.stored, sequence) : 0;
            if (sample.scored == 0)
                continue;
        }
        self->samples[self->count++] = sample;
    }
    tally.dropped = tally.total - self->count;
    return tally;
}

ct_status sft_fit_lengths(sample_source *self, const source_request *request, const char *shown) {
    const ct_options *options = request->options;
    const ct_data_setup *setup = request->setup;
    const selection *chosen = &request->chosen;
    bool cut = ct_option_is(options, "overlong", "cut");
    length_tally tally = keep_fitting(self, setup->sequence, cut);
    self->dropped += tally.dropped;
    if (tally.overlong == 0)
        return CT_OK;
    CT_SCOPED char *finding = ct_format(
        "%s: %" PRId64 " of %" PRId64 " %ssamples are longer than seq_len = %" PRId64
        " (the longest has %" PRId64 " tokens)",
        shown, tally.overlong, tally.total,
        chosen->validation && chosen->split > 0 ? "held-out " : "", setup->sequence, tally.longest);
    if (self->count == 0 || ct_option_is(options, "overlong", "error"))
        return ct_fail(CT_INVALID, "%s; raise seq_len%s", finding,
                       cut ? "" : ", or set [data] overlong = cut");
    if (cut)
        ct_warn("%s; cut %" PRId64 ", and dropped %" PRId64 " with no scored token left", finding,
                tally.overlong - tally.dropped, tally.dropped);
    else
        ct_warn("%s and were dropped; raise seq_len, or set [data] overlong = cut", finding);
    return CT_OK;
}
