#include "fused_form.h"

static bool is_addressable(const ct_attention_args *args, bool backward) {
    const ct_matrix all[] = {args->q,     args->k,   args->v,   args->out,
                             args->d_out, args->d_q, args->d_k, args->d_v};
    for (int i = 0; i < (backward ? CT_COUNT(all) : 4); i++)
        if (!is_aligned(all[i].data) || all[i].stride % WIDE)
            return false;
    return args->q.dtype == CT_BF16 && args->head_size % WIDE == 0;
}

/* The limits that NVIDIA's own front end applies before it asks the library. On sm_100 it also
 * passes over the heuristics to get a deterministic engine, so theirs cannot be taken for one. */
static bool is_supported(const fused_request *request) {
    int generation = request->capability / 10;
    int largest = request->backward && generation != 9 ? 128 : LARGEST_HEAD;
    if (request->backward && request->deterministic && (generation == 10 || generation == 11))
        return false;
    return request->job->args.head_size <= largest;
}

/* Equal squares at equal steps, of a length that is no accident: each length needs its own plan. */
static bool is_regular(const fused_request *request) {
    const ct_segment *all = request->job->args.segments;
    int32_t length = all[0].query_count;
    if (request->sequence % length || length < ct_max(2, ct_min(request->sequence, SHORTEST)))
        return false;
    for (int64_t i = 0; i < request->job->args.segment_count; i++) {
        if (all[i].query_count != length || all[i].key_count != length)
            return false;
        if (i > 1 &&
            (all[i].query_row - all[i - 1].query_row != all[1].query_row - all[0].query_row ||
             all[i].key_row - all[i - 1].key_row != all[1].key_row - all[0].key_row))
            return false;
    }
    return true;
}

/* Up to 9.15.0, the dense backward mishandles any last tile that is not full. Until 9.26 the
 * unmasked one still gives the missing keys a score of 0, whose weight overflows, and makes d_q
 * NaN, in a row whose log-sum-exp is below -88.7. The other layouts mask those keys. */
static bool suits_dense(const fused_request *request, const fused_form *form) {
    size_t mended = form->mask == UNMASKED ? 92600 : 91501;
    if (form->backward && form->partial_tile && request->version < mended)
        return false;
    return (form->mask == CAUSAL || form->mask == UNMASKED) && is_regular(request);
}

/* On other cards, and at other head sizes, the engines accept a ragged graph and then address their
 * scratch as if every segment had the full length. The deterministic backward would keep scores for
 * the full length, too. */
static bool suits_ragged(const fused_request *request, const fused_form *form) {
    int generation = request->capability / 10;
    return (generation == 9 || generation == 10) && form->head_size % 16 == 0 &&
           !form->deterministic && (form->mask == CAUSAL || form->mask == UNMASKED);
}

static fused_form form_in(const fused_request *request, fused_layout layout) {
    const attention_job *job = request->job;
    int64_t longest = job->longest_query;
    if (request->mask == SHIFTED)
        longest += job->longest_key;
    /* Lengths change from batch to batch, and the plans should not change with them. */
    if (layout != DENSE)
        longest = ct_max(longest, request->sequence);
    bool has_diagonal = request->mask == CAUSAL || request->mask == SHIFTED;
    return (fused_form){
        .layout = layout,
        .mask = request->mask,
        .head_size = job->args.head_size,
        .backward = request->backward,
        .windowed = has_diagonal && job->args.window && job->args.window < longest,
        .deterministic = request->backward && request->deterministic,
        .grouped = job->heads != job->kv_heads,
        .accumulates = job->args.accumulate,
        .partial_tile = layout == DENSE && longest % TILE,
    };
}

int list_forms(const fused_request *request, fused_form forms[LAYOUTS]) {
    const attention_job *job = request->job;
    int64_t longest = ct_max(job->longest_query, job->longest_key);
    if (!is_addressable(&job->args, request->backward) || !is_supported(request) ||
        longest < (request->even_if_short ? 2 : SHORTEST))
        return 0;
    fused_form dense = form_in(request, DENSE), ragged = form_in(request, RAGGED);
    int count = 0;
    if (suits_dense(request, &dense))
        forms[count++] = dense;
    if (suits_ragged(request, &ragged))
        forms[count++] = ragged;
    forms[count++] = form_in(request, PADDED);
    return count;
}

/* Before 9.18, the ragged backward reads scratch that it has not written if rows lie between its
 * segments. */
bool needs_clean_scratch(const fused_form *form, size_t version) {
    return form->layout == RAGGED && form->backward && version < 91800;
}

const char *layout_name(fused_layout layout) {
    static const char *const names[] = {
        [DENSE] = "dense", [RAGGED] = "ragged", [PADDED] = "padded"};
    return names[layout];
}

char *form_name(const fused_form *form) {
    static const char *const masks[] = {[CAUSAL] = "causal",
                                        [UNMASKED] = "unmasked",
                                        [SHIFTED] = "shifted causal",
                                        [WINDOW_CUT] = "cut by a window"};
    return ct_format(
        "cuDNN's %s attention %s (%s%s, %sheads of %d%s%s%s)", layout_name(form->layout),
        form->backward ? "backward" : "forward", masks[form->mask],
        form->windowed ? ", windowed" : "", form->grouped ? "grouped " : "", form->head_size,
        form->partial_tile ? ", partial last tile" : "",
        form->deterministic ? ", deterministic" : "", form->accumulates ? ", accumulating" : "");
}
