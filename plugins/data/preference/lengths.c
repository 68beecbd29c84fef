/* Pairs in which the prompt and a reply are longer than seq_len. */
#include "plugins/data/preference/pair.h"

#include <inttypes.h>

typedef struct pair_count {
    int64_t count;
    sample_place first;
} pair_count;

typedef struct length_tally {
    int64_t total, longest_prompt, longest_document;
    pair_count no_room;  /* the prompt alone fills seq_len */
    pair_count overlong; /* any other that is too long */
    pair_count equal;    /* of those, the ones that differ only in what is cut */
} length_tally;

static void count_pair(pair_count *pairs, const stored_pair *pair) {
    if (pairs->count++ == 0)
        pairs->first = pair->place;
}

/* Returns whether the pair is kept, and updates its count of scored tokens. */
static bool fit_pair(kept_sample *sample, int64_t sequence, bool cut, length_tally *tally) {
    stored_pair pair = pair_load(sample->stored);
    int64_t longer =
        pair.prompt_length + ct_max(pair.reply_lengths[CHOSEN], pair.reply_lengths[REJECTED]);
    if (longer <= sequence)
        return true;
    if (pair.prompt_length >= sequence) {
        count_pair(&tally->no_room, &pair);
        tally->longest_prompt = ct_max(tally->longest_prompt, pair.prompt_length);
        return false;
    }
    count_pair(&tally->overlong, &pair);
    tally->longest_document = ct_max(tally->longest_document, longer);
    if (!cut)
        return false;
    bool were_equal = pair_has_equal_replies(&pair);
    pair_cut(&pair, sequence);
    if (!were_equal && pair_has_equal_replies(&pair))
        count_pair(&tally->equal, &pair);
    sample->scored = (int32_t)(pair.reply_lengths[CHOSEN] + pair.reply_lengths[REJECTED]);
    return true;
}

static length_tally keep_fitting(sample_source *self, int64_t sequence, bool cut) {
    length_tally tally = {.total = self->count};
    self->count = 0;
    for (int64_t i = 0; i < tally.total; i++) {
        kept_sample sample = self->samples[i];
        int32_t prompt = sample.length - sample.scored;
        /* A pair that would fit with both its replies is not read from the cache. */
        if (sample.length > sequence && !fit_pair(&sample, sequence, cut, &tally))
            continue;
        /* A document's last token is only a target, and takes no position. */
        sample.length = SIDES * (prompt - 1) + sample.scored;
        self->samples[self->count++] = sample;
    }
    return tally;
}

/* Such as "a.jsonl:7: 2 of 90 pairs, from this one on,". The caller frees it. */
static char *name_pairs(const sample_source *self, const selection *chosen, int64_t total,
                        pair_count pairs) {
    CT_SCOPED char *place = findings_place(&self->files.files[pairs.first.file], pairs.first.line);
    return ct_format("%s: %" PRId64 " of %" PRId64 " %spairs, from this one on,", place,
                     pairs.count, total,
                     chosen->validation && chosen->split > 0 ? "held-out " : "");
}

static ct_status report_no_room(const sample_source *self, const source_request *request,
                                const length_tally *tally, bool stop) {
    CT_SCOPED char *pairs = name_pairs(self, &request->chosen, tally->total, tally->no_room);
    CT_SCOPED char *finding =
        ct_format("%s have a prompt that leaves no room for a reply within seq_len = %" PRId64
                  " (the longest has %" PRId64 " tokens)",
                  pairs, request->setup->sequence, tally->longest_prompt);
    if (stop)
        return ct_fail(CT_INVALID, "%s; raise seq_len", finding);
    ct_warn("%s, and were dropped; raise seq_len", finding);
    return CT_OK;
}

static ct_status report_overlong(const sample_source *self, const source_request *request,
                                 const length_tally *tally, bool stop) {
    CT_SCOPED char *pairs = name_pairs(self, &request->chosen, tally->total, tally->overlong);
    CT_SCOPED char *finding =
        ct_format("%s are longer than seq_len = %" PRId64 " (the longest has %" PRId64
                  " tokens in its prompt and one reply)",
                  pairs, request->setup->sequence, tally->longest_document);
    if (stop)
        return ct_fail(CT_INVALID, "%s; raise seq_len, or set [data] overlong = cut", finding);
    if (ct_option_is(request->options, "overlong", "cut"))
        ct_warn("%s, and were cut", finding);
    else
        ct_warn("%s, and were dropped; raise seq_len, or set [data] overlong = cut", finding);
    return CT_OK;
}

ct_status pair_fit_lengths(sample_source *self, const source_request *request, const char *shown) {
    (void)shown; /* as each message names a line */
    bool cut = ct_option_is(request->options, "overlong", "cut");
    length_tally tally = keep_fitting(self, request->setup->sequence, cut);
    self->dropped += tally.total - self->count;
    bool stop = self->count == 0 || ct_option_is(request->options, "overlong", "error");
    if (tally.no_room.count > 0)
        CT_TRY(report_no_room(self, request, &tally, stop));
    if (tally.overlong.count > 0)
        CT_TRY(report_overlong(self, request, &tally, stop));
    if (tally.equal.count > 0) {
        CT_SCOPED char *pairs = name_pairs(self, &request->chosen, tally.total, tally.equal);
        ct_warn("%s have two equal replies once they are cut; they are kept but show no "
                "preference, so raise seq_len",
                pairs);
    }
    return CT_OK;
}
