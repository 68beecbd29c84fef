/* `data.skip`: the batches that the user names, and the cursors that they stand for. */
#ifndef CORE_DATA_SKIPS_H
#define CORE_DATA_SKIPS_H

#include <ctrain/plugin.h>

typedef struct ct_skip {
    ct_range batches; /* from 0 */
    ct_range cursors;
} ct_skip;

/* How batches are numbered: batch `number` starts at `cursor`, and each has `size` samples. */
typedef struct ct_numbering {
    int64_t number, cursor, size;
} ct_numbering;

typedef struct ct_skips {
    ct_skip *named; /* by batch */
    int named_count;
    ct_range *ranges; /* of cursors: in order, and apart */
    int range_count;
    ct_numbering numbering;
} ct_skips;

/* For a run that has had batches of `size` from its start. Free them even after a failure. */
ct_status ct_skips_read(ct_skips *skips, const ct_options *data, int64_t size);
void ct_skips_free(ct_skips *skips);

/* For a resume at the `cursor` of `before`, whose cursors are all multiplied by `scale`. A skip
 * that `before` has stays on its samples, and a new one counts batches as `before` did. */
void ct_skips_resume(ct_skips *skips, const ct_skips *before, long double scale, int64_t cursor);

/* The first range that ends after `cursor`, or NULL. */
const ct_range *ct_skips_next(const ct_skips *skips, int64_t cursor);
/* The first cursor from `cursor` on that is not skipped. */
int64_t ct_skips_pass(const ct_skips *skips, int64_t cursor);

/* The nearest cursor at or after `cursor`, which may be out of range. */
int64_t ct_cursor_round_up(long double cursor);

#endif
