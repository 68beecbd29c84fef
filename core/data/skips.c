#include "core/data/skips.h"

#include "core/data/order.h"

#include <math.h>
#include <stdlib.h>

int64_t ct_cursor_round_up(long double cursor) {
    /* A cursor that was scaled may lie a rounding error past the whole number that it stands for.
     */
    return (int64_t)fminl(fmaxl(ceill(cursor - 1e-4L), 0), CT_NO_END);
}

static int by_first(const void *first, const void *second) {
    const ct_range *a = first, *b = second;
    return (a->first > b->first) - (a->first < b->first);
}

static void merge_ranges(ct_skips *skips) {
    free(skips->ranges);
    skips->ranges = ct_allocate(skips->named_count, sizeof *skips->ranges);
    skips->range_count = 0;
    for (int i = 0; i < skips->named_count; i++)
        skips->ranges[i] = skips->named[i].cursors;
    qsort(skips->ranges, skips->named_count, sizeof *skips->ranges, by_first);
    for (int i = 0; i < skips->named_count; i++) {
        ct_range next = skips->ranges[i];
        ct_range *last = skips->range_count ? &skips->ranges[skips->range_count - 1] : NULL;
        if (last && next.first <= last->first + last->count)
            last->count = ct_max(last->count, next.first + next.count - last->first);
        else if (next.count)
            skips->ranges[skips->range_count++] = next;
    }
}

/* Where `batches` lie if they go on at the pace of `known`. */
static ct_range cursors_like(ct_skip known, ct_range batches, long double scale) {
    long double size = (long double)known.cursors.count / known.batches.count;
    long double first = known.cursors.first + (batches.first - known.batches.first) * size;
    int64_t start = ct_cursor_round_up(first * scale);
    return (ct_range){start, ct_cursor_round_up((first + batches.count * size) * scale) - start};
}

static ct_skip first_batch(ct_numbering numbering) {
    return (ct_skip){.batches = {numbering.number, 1},
                     .cursors = {numbering.cursor, numbering.size}};
}

ct_status ct_skips_read(ct_skips *skips, const ct_options *data, int64_t size) {
    CT_SCOPED ct_range *batches = NULL;
    int count = 0;
    *skips = (ct_skips){.numbering = {.size = size}};
    CT_TRY(ct_option_ranges(data, "skip", &batches, &count));
    for (int i = 0; i < count; i++)
        CT_APPEND(
            skips->named, skips->named_count,
            (ct_skip){batches[i], cursors_like(first_batch(skips->numbering), batches[i], 1)});
    merge_ranges(skips);
    return CT_OK;
}

void ct_skips_free(ct_skips *skips) {
    free(skips->named);
    free(skips->ranges);
    *skips = (ct_skips){0};
}

static int64_t end_of(ct_range range) { return range.first + range.count; }

/* Adds the longest start of `batches` that `before` has all of, or none of, and returns its length.
 * `*next` is the first of before's skips that may overlap. */
static int64_t add_like(ct_skips *skips, ct_range batches, const ct_skips *before, int *next,
                        long double scale, bool *has_new) {
    while (*next < before->named_count && end_of(before->named[*next].batches) <= batches.first)
        ++*next;
    const ct_skip *old = *next < before->named_count ? &before->named[*next] : NULL;
    bool known = old && old->batches.first <= batches.first;
    if (old)
        batches.count = ct_min(batches.count,
                               (known ? end_of(old->batches) : old->batches.first) - batches.first);
    ct_range cursors = cursors_like(known ? *old : first_batch(before->numbering), batches, scale);
    CT_APPEND(skips->named, skips->named_count, (ct_skip){batches, cursors});
    *has_new |= !known;
    return batches.count;
}

void ct_skips_resume(ct_skips *skips, const ct_skips *before, long double scale, int64_t cursor) {
    ct_numbering old = before->numbering;
    bool resized = old.size != skips->numbering.size || scale != 1, has_new = false;
    CT_SCOPED ct_skip *wanted = skips->named;
    int count = skips->named_count, next = 0;
    skips->named = NULL;
    skips->named_count = 0;
    for (int i = 0; i < count; i++) {
        for (ct_range left = wanted[i].batches; left.count > 0;) {
            int64_t added = add_like(skips, left, before, &next, scale, &has_new);
            left = (ct_range){left.first + added, left.count - added};
        }
    }
    merge_ranges(skips);
    if (resized && has_new)
        ct_warn("data.skip's new batches are counted as the checkpoint's run counted them, at %lld "
                "samples each",
                (long long)old.size);
    int64_t passed = ct_cursor_round_up((cursor - old.cursor) / (long double)old.size);
    skips->numbering = !resized ? old
                                : (ct_numbering){.number = old.number + passed,
                                                 .cursor = ct_cursor_round_up(cursor * scale),
                                                 .size = skips->numbering.size};
}

const ct_range *ct_skips_next(const ct_skips *skips, int64_t cursor) {
    int low = 0, high = skips->range_count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (end_of(skips->ranges[middle]) <= cursor)
            low = middle + 1;
        else
            high = middle;
    }
    return low < skips->range_count ? &skips->ranges[low] : NULL;
}

int64_t ct_skips_pass(const ct_skips *skips, int64_t cursor) {
    const ct_range *next = ct_skips_next(skips, cursor);
    return next && next->first <= cursor ? end_of(*next) : cursor;
}
