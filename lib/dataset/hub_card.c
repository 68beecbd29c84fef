/* A data set's card: the YAML between two lines of --- at the top of its README.md. */
#include "lib/common/text.h"
#include "lib/dataset/hub.h"

#include <ctrain/storage.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_YAML
#include <yaml.h>

/* An alias may repeat a node any number of times, or lie within it. */
enum { DEEPEST = 16, MOST_NODES = 1 << 20, BYTES_PER_NODE = 32, DEEPEST_CARD = 256 };

typedef struct card {
    yaml_document_t document;
    int64_t converted; /* nodes so far; a long text counts as several */
} card;

static const char *scalar_at(card *self, int index) {
    const yaml_node_t *node = yaml_document_get_node(&self->document, index);
    if (node->type != YAML_SCALAR_NODE)
        return "";
    self->converted += (int64_t)node->data.scalar.length / BYTES_PER_NODE;
    return self->converted > MOST_NODES ? "" : (const char *)node->data.scalar.value;
}

static json_t *convert(card *self, int index, int depth) {
    const yaml_node_t *node = yaml_document_get_node(&self->document, index);
    self->converted += depth > DEEPEST ? MOST_NODES : 1;
    if (self->converted > MOST_NODES)
        return json_null();
    if (node->type == YAML_SCALAR_NODE)
        return json_string(scalar_at(self, index));
    if (node->type == YAML_SEQUENCE_NODE) {
        json_t *array = json_array();
        for (const yaml_node_item_t *item = node->data.sequence.items.start;
             item < node->data.sequence.items.top; item++)
            json_array_append_new(array, convert(self, *item, depth + 1));
        return array;
    }
    json_t *object = json_object();
    for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++)
        json_object_set_new(object, scalar_at(self, pair->key),
                            convert(self, pair->value, depth + 1));
    return object;
}

static json_t *convert_configs(card *self) {
    const yaml_node_t *top = yaml_document_get_root_node(&self->document);
    if (!top || top->type != YAML_MAPPING_NODE)
        return NULL;
    for (const yaml_node_pair_t *pair = top->data.mapping.pairs.start;
         pair < top->data.mapping.pairs.top; pair++)
        if (strcmp(scalar_at(self, pair->key), "configs") == 0)
            return convert(self, pair->value, 0);
    return NULL;
}

/* libyaml's time grows with the square of the depth of brackets. */
static bool nests_too_deep(const char *text) {
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    int depth = 0;
    yaml_event_t event;
    while (depth <= DEEPEST_CARD && yaml_parser_parse(&parser, &event) &&
           event.type != YAML_NO_EVENT) {
        depth += event.type == YAML_SEQUENCE_START_EVENT || event.type == YAML_MAPPING_START_EVENT;
        depth -= event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return depth > DEEPEST_CARD;
}

static ct_status parse(const char *url, const char *text, json_t **configs) {
    if (nests_too_deep(text))
        return ct_fail(CT_INVALID, "%s has YAML that is over %d levels deep", url, DEEPEST_CARD);
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    card self = {0};
    ct_status status = CT_OK;
    if (yaml_parser_load(&parser, &self.document)) {
        *configs = convert_configs(&self);
        yaml_document_delete(&self.document);
    } else {
        status = ct_fail(CT_INVALID, "%s:%zu is not valid YAML (%s)", url,
                         parser.problem_mark.line + 1, parser.problem);
    }
    yaml_parser_delete(&parser);
    if (self.converted > MOST_NODES)
        return ct_fail(CT_INVALID, "%s has \"configs\" that are too large or too deep", url);
    return status;
}

#else

static ct_status parse(const char *url, const char *text, json_t **configs) {
    (void)configs;
    if (!strstr(text, "configs"))
        return CT_OK;
    return ct_fail(CT_INVALID, "%s lists the splits, but ctrain was built without libyaml", url);
}

#endif

/* Ends the text after its YAML. Returns whether it has any. */
static bool keep_front_matter(char *text) {
    char *start = text + text_mark_length(text);
    start += strspn(start, " \t\r\n");
    if (strncmp(start, "---", 3) != 0)
        return false;
    for (char *end = start; (end = strstr(end + 1, "\n---"));) {
        if (strchr("\r\n", end[4 + strspn(end + 4, " \t")])) {
            end[1] = '\0';
            return true;
        }
    }
    return false;
}

/* The Hub's listing says which files there are: offline, a failure to read one would not. */
static ct_status read_listed(const char *root, const char *name, char **url, char **text) {
    file_list found = {0};
    CT_SCOPED char *pattern = ct_format("%s/%s*", root, name);
    *url = ct_format("%s/%s", root, name);
    ct_status status = file_list_add(&found, pattern);
    bool listed = status == CT_OK && strcmp(found.files[0].url, *url) == 0;
    file_list_free(&found);
    if (listed)
        return ct_storage_read(*url, text, NULL);
    return status == CT_NOT_FOUND ? CT_OK : status;
}

ct_status hub_read_configs(const char *root, json_t **configs) {
    static const char *const names[] = {".huggingface.yaml", "README.md"}; /* the first wins */
    *configs = NULL;
    for (int i = 0; !*configs && i < CT_COUNT(names); i++) {
        CT_SCOPED char *url = NULL;
        CT_SCOPED char *text = NULL;
        CT_TRY(read_listed(root, names[i], &url, &text));
        if (text && (text_ends_with_any_case(url, ".yaml") || keep_front_matter(text)))
            CT_TRY(parse(url, text, configs));
    }
    return CT_OK;
}
