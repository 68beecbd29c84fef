/* Finds added tokens in a text, with a trie. */
#include "lib/tokenizer/parts.h"

typedef struct trie_node {
    int32_t child, sibling; /* 0 for none */
    char byte;
    bool ends;
    added_token token;
} trie_node;

static int32_t child_for(const added_set *set, int32_t parent, char byte) {
    int32_t node = parent ? set->nodes[parent].child : set->roots[(uint8_t)byte];
    while (node && set->nodes[node].byte != byte)
        node = set->nodes[node].sibling;
    return node;
}

void added_insert(added_set *set, span text, added_token token) {
    if (set->node_count == 0)
        CT_APPEND(set->nodes, set->node_count, (trie_node){0});
    int32_t parent = 0;
    for (int64_t i = 0; i < text.length; i++) {
        int32_t node = child_for(set, parent, text.text[i]);
        if (!node) {
            node = set->node_count;
            CT_APPEND(set->nodes, set->node_count, (trie_node){.byte = text.text[i]});
            int32_t *first =
                parent ? &set->nodes[parent].child : &set->roots[(uint8_t)text.text[i]];
            set->nodes[node].sibling = *first;
            *first = node;
        }
        parent = node;
    }
    set->nodes[parent].ends = true;
    set->nodes[parent].token = token;
}

static const added_token *longest_at(const added_set *set, span text, int64_t start, int64_t *end) {
    const added_token *longest = NULL;
    int32_t node = 0;
    for (int64_t i = start; i < text.length && (node = child_for(set, node, text.text[i])); i++) {
        if (set->nodes[node].ends) {
            longest = &set->nodes[node].token;
            *end = i + 1;
        }
    }
    return longest;
}

static int32_t point_before(span text, int64_t end) {
    return utf8_point(text.text + utf8_before(text.text, end));
}

static bool stands_alone(span text, int64_t start, int64_t end) {
    return (start == 0 || !unicode_is_word(point_before(text, start))) &&
           (end == text.length || !unicode_is_word(utf8_point(text.text + end)));
}

bool added_next(const added_set *set, span text, added_match *match) {
    if (set->node_count == 0)
        return false;
    for (int64_t start = match->resume, end; start < text.length; start++) {
        if (!set->roots[(uint8_t)text.text[start]])
            continue;
        const added_token *found = longest_at(set, text, start, &end);
        if (!found)
            continue;
        if (found->single_word && !stands_alone(text, start, end)) {
            start = end - 1;
            continue;
        }
        while (found->strip_left && start > match->end &&
               unicode_is_space(point_before(text, start)))
            start = utf8_before(text.text, start);
        *match = (added_match){found->token, start, end, end};
        while (found->strip_right && match->end < text.length &&
               unicode_is_space(utf8_point(text.text + match->end)))
            match->end += utf8_width(text.text[match->end]);
        return true;
    }
    return false;
}
