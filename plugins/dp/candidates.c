/* The ways to use the axis that `ctrain plan --search` tries. */
#include "plugins/dp/dp.h"

enum { MOST_ZERO = 3 };

/* The largest shard_size whose groups each lie within a host; 0 if there is none, if it shards
 * nothing, or if all the shards are on one host anyway. */
static int32_t shard_size_within_host(const ct_search *search) {
    int32_t inner = search->inner_ranks, per_host = search->host_ranks;
    if (search->all_ranks <= per_host)
        return 0;
    for (int32_t size = (int32_t)ct_min(search->ranks, per_host / inner);
         size * search->inner_token_parts > 1; size--)
        if (search->ranks % size == 0 && per_host % (inner * size) == 0)
            return size < search->ranks ? size : 0;
    return 0;
}

/* ZeRO 1 sends no more than no ZeRO does, so it is the least. */
static void offer_stages(const char *sharding, ct_candidate_sink offer, void *context) {
    for (int zero = 1; zero <= MOST_ZERO; zero++) {
        CT_SCOPED char *settings = ct_format("zero=%d%s", zero, sharding);
        offer(context, CT_ARGS(ct_candidate, .settings = settings, .splits = CT_SPLITS_SAMPLES,
                               .leaner = zero > 1));
    }
}

void dp_candidates(const ct_search *search, ct_candidate_sink offer, void *context) {
    if (search->ranks * search->inner_token_parts == 1)
        return;
    offer_stages("", offer, context);
    int32_t size = shard_size_within_host(search);
    CT_SCOPED char *sharding = ct_format(" shard_size=%d", size);
    if (size)
        offer_stages(sharding, offer, context);
}
