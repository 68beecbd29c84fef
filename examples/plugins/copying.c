/* A data plugin with no files: some random tokens, a separator, and those tokens again. Only the
 * copy is scored. The core shuffles, packs and deals the samples, and resumes among them.
 *
 *     [data]
 *     plugin = ./copying.so */
#include <ctrain/data.h>

#include <stdlib.h>

enum { SEPARATOR = 0 };

typedef struct copying {
    int64_t longest, vocabulary;
    int64_t first; /* the validation samples come after the training ones */
} copying;

static ct_status open_copying(const ct_options *options, const ct_data_setup *setup,
                              ct_data_info *info, void **self) {
    int64_t samples = ct_option_int(options, "samples");
    if (setup->sequence < 2 || setup->vocabulary < 2)
        return ct_fail(CT_INVALID, "copying needs a seq_len and a vocabulary of at least 2");
    copying *c = *self = ct_allocate(1, sizeof *c);
    *c = (copying){setup->sequence / 2, setup->vocabulary, setup->validation ? samples : 0};
    info->samples = setup->validation ? ct_divide_up(samples, 100) : samples;
    info->description = "random tokens to copy";
    return CT_OK;
}

/* A sample must be a function of its index, as any rank may read it, at any time. */
static int64_t draw(const copying *c, int64_t index, int64_t place, int64_t limit) {
    uint64_t bits = (uint64_t)(c->first + index) * 0x9e3779b97f4a7c15u + (uint64_t)place;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9u;
    return (int64_t)(bits >> 32) % limit;
}

static void measure(void *self, int64_t index, int64_t *length, int64_t *scored) {
    const copying *c = self;
    *scored = 1 + draw(c, index, 0, c->longest);
    *length = 2 * *scored;
}

static ct_status read_sample(void *self, int64_t index, const ct_sample *sample) {
    const copying *c = self;
    int64_t length, count;
    measure(self, index, &length, &count);
    for (int64_t t = 0; t < count; t++) {
        sample->inputs[t] = (int32_t)(1 + draw(c, index, 1 + t, c->vocabulary - 1));
        sample->targets[t] = CT_NO_TARGET;
        sample->inputs[count + t] = t == 0 ? SEPARATOR : sample->inputs[t - 1];
        sample->targets[count + t] = sample->inputs[t];
    }
    return CT_OK;
}

static const ct_option options[] = {
    {"samples", CT_OPTION_INT, "10000", "How many there are in an epoch.", 1, 1e12}, {0}};

static const ct_data_ops ops = {.size = sizeof ops,
                                .open = open_copying,
                                .close = free,
                                .read = read_sample,
                                .measure = measure};

CT_PLUGIN(.kind = CT_KIND_DATA, .name = "copying", .version = "1.0",
          .summary = "Random tokens, to be repeated.", .options = options, .ops = &ops)
