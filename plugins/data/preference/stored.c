/* A pair in memory and in the cache. */
#include "plugins/data/preference/pair.h"

void pair_store(const token_list documents[SIDES], int64_t prompt_length, token_list *output) {
    int64_t chosen = documents[CHOSEN].count - prompt_length;
    int64_t rejected = documents[REJECTED].count - prompt_length;
    token_list_add(output, (int32_t)(prompt_length + chosen + rejected));
    token_list_add(output, (int32_t)(chosen + rejected));
    token_list_append(output, documents[CHOSEN].ids, prompt_length + chosen);
    token_list_append(output, documents[REJECTED].ids + prompt_length, rejected);
    token_list_add(output, (int32_t)chosen);
}

int64_t pair_words(const sample_header *header) {
    return HEADER_WORDS + (int64_t)header->length + 1 + PLACE_WORDS;
}

stored_pair pair_load(const sample_header *header) {
    const int32_t *ids = sample_ids(header), *end = ids + header->length;
    int64_t prompt = header->length - header->scored, chosen = end[0];
    stored_pair pair = {.prompt = ids,
                        .replies = {ids + prompt, ids + prompt + chosen},
                        .prompt_length = prompt,
                        .reply_lengths = {chosen, header->scored - chosen}};
    memcpy(&pair.place, end + 1, sizeof pair.place);
    return pair;
}

void pair_cut(stored_pair *pair, int64_t sequence) {
    int64_t room = sequence - pair->prompt_length;
    for (int side = 0; side < SIDES; side++)
        pair->reply_lengths[side] = ct_min(pair->reply_lengths[side], room);
}

bool pair_has_equal_replies(const stored_pair *pair) {
    int64_t length = pair->reply_lengths[CHOSEN];
    return length == pair->reply_lengths[REJECTED] &&
           memcmp(pair->replies[CHOSEN], pair->replies[REJECTED], length * sizeof(int32_t)) == 0;
}
