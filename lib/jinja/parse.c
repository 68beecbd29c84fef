#include "lib/jinja/syntax.h"

static void stop(parser *self) {
    self->failed = true;
    self->next = &self->parsed->lexemes[self->parsed->lexeme_count - 1];
}

void parser_fail(parser *self, const char *expected) {
    const char *found = json_string_value(self->next->value);
    bool showable = self->next->kind == LEXEME_WORD || self->next->kind == LEXEME_END;
    if (!self->failed)
        ct_error_set("line %d: expected %s, and found %.40s", self->next->line, expected,
                     showable ? found : "a literal");
    stop(self);
}

void parser_descend(parser *self) {
    if (++self->depth <= DEEPEST_NESTING || self->failed)
        return;
    ct_error_set("line %d: nested over %d deep", self->next->line, DEEPEST_NESTING);
    stop(self);
}

static bool is_word(const lexeme *one, const char *word) {
    return one->kind == LEXEME_WORD && strcmp(json_string_value(one->value), word) == 0;
}

bool parser_sees(const parser *self, const char *word) { return is_word(self->next, word); }

bool parser_takes(parser *self, const char *word) {
    bool seen = parser_sees(self, word);
    self->next += seen;
    return seen;
}

void parser_expect(parser *self, const char *word) {
    if (!parser_takes(self, word))
        parser_fail(self, word);
}

node *parser_node(parser *self, node_kind kind, const char *name) {
    node *made = ct_allocate(1, sizeof *made);
    *made = (node){kind, self->next->line, name};
    CT_APPEND(self->parsed->nodes, self->parsed->node_count, made);
    return made;
}

node *node_add(node *parent, node *child) {
    CT_APPEND(parent->children, parent->count, child);
    return parent;
}

static node *parse_block(parser *self);

/* The rest of a tag, the statements after it, and the opening of the tag that ends them. */
static node *parse_body(parser *self, const char *ending) {
    parser_expect(self, "%}");
    node *body = parse_block(self);
    if (!parser_takes(self, "{%"))
        parser_fail(self, ending);
    return body;
}

static node *parse_closed_body(parser *self, const char *ending) {
    node *body = parse_body(self, ending);
    parser_expect(self, ending);
    return body;
}

static node *parse_else(parser *self, const char *ending) {
    node *body = parser_takes(self, "else") ? parse_body(self, ending) : NULL;
    parser_expect(self, ending);
    return body;
}

static node *parse_if(parser *self) {
    node *made = parser_node(self, NODE_IF, NULL);
    parser_descend(self);
    node_add(made, parse_expression(self));
    node_add(made, parse_body(self, "endif"));
    node_add(made, parser_takes(self, "elif") ? parse_if(self) : parse_else(self, "endif"));
    self->depth--;
    return made;
}

/* One name, or a list of several. */
static node *parse_names(parser *self) {
    bool enclosed = parser_takes(self, "(");
    node *names = parser_node(self, NODE_LIST, NULL);
    do
        node_add(names, parse_name(self));
    while (parser_takes(self, ","));
    if (enclosed)
        parser_expect(self, ")");
    return names->count == 1 ? names->children[0] : names;
}

static node *parse_for(parser *self) {
    node *made = parser_node(self, NODE_FOR, NULL);
    node_add(made, parse_names(self));
    parser_expect(self, "in");
    node_add(made, parse_without_choice(self));
    node_add(made, parser_takes(self, "if") ? parse_expression(self) : NULL);
    node_add(made, parse_body(self, "endfor"));
    return node_add(made, parse_else(self, "endfor"));
}

/* One expression, or a list of several. */
static node *parse_values(parser *self) {
    node *values = parser_node(self, NODE_LIST, NULL);
    do
        node_add(values, parse_expression(self));
    while (parser_takes(self, ","));
    return values->count == 1 ? values->children[0] : values;
}

static node *parse_set(parser *self) {
    node *made = parser_node(self, NODE_SET, NULL), *target = parse_names(self);
    if (parser_takes(self, "."))
        target = node_add(node_add(parser_node(self, NODE_ITEM, NULL), target), parse_name(self));
    node_add(made, target);
    if (parser_takes(self, "="))
        return node_add(made, parse_values(self));
    node *captured = parser_node(self, NODE_CAPTURE, NULL);
    node_add(made, parser_takes(self, "|") ? parse_filters(self, captured) : captured);
    node_add(captured, parse_closed_body(self, "endset"));
    return made;
}

static node *parse_filter_block(parser *self) {
    node *made = parser_node(self, NODE_PRINT, NULL);
    node *captured = parser_node(self, NODE_CAPTURE, NULL);
    node_add(made, parse_filters(self, captured));
    node_add(captured, parse_closed_body(self, "endfilter"));
    return made;
}

static node *parse_macro(parser *self) {
    node *made = node_add(parse_name(self), NULL);
    made->kind = NODE_MACRO;
    parser_expect(self, "(");
    parse_arguments(self, made);
    for (int i = 1; i < made->count; i++)
        if (made->children[i]->kind != NODE_NAME && made->children[i]->kind != NODE_KEYWORD)
            parser_fail(self, "only names as a macro's parameters");
    made->children[0] = parse_closed_body(self, "endmacro");
    return made;
}

/* Between {% and the last %}. */
static node *parse_statement(parser *self) {
    if (parser_takes(self, "if"))
        return parse_if(self);
    if (parser_takes(self, "for"))
        return parse_for(self);
    if (parser_takes(self, "set"))
        return parse_set(self);
    if (parser_takes(self, "macro"))
        return parse_macro(self);
    if (parser_takes(self, "filter"))
        return parse_filter_block(self);
    if (parser_takes(self, "break"))
        return parser_node(self, NODE_BREAK, NULL);
    if (parser_takes(self, "continue"))
        return parser_node(self, NODE_CONTINUE, NULL);
    if (!parser_takes(self, "generation"))
        parser_fail(self, "a supported statement");
    node *made = parser_node(self, NODE_GENERATION, NULL);
    return self->failed ? made : node_add(made, parse_closed_body(self, "endgeneration"));
}

static bool sees_block_end(const parser *self) {
    if (!parser_sees(self, "{%"))
        return self->next->kind == LEXEME_END;
    const lexeme *word = self->next + 1;
    return is_word(word, "else") || is_word(word, "elif") ||
           (word->kind == LEXEME_WORD && strncmp(json_string_value(word->value), "end", 3) == 0);
}

static node *parse_block(parser *self) {
    node *block = parser_node(self, NODE_BLOCK, NULL);
    parser_descend(self);
    while (!sees_block_end(self)) {
        if (parser_takes(self, "{%")) {
            node_add(block, parse_statement(self));
            parser_expect(self, "%}");
            continue;
        }
        node *print = parser_node(self, NODE_PRINT, NULL);
        node_add(block, print);
        if (parser_takes(self, "{{")) {
            node_add(print, parse_expression(self));
            parser_expect(self, "}}");
        } else {
            node_add(print, parser_node(self, NODE_LITERAL, NULL));
            print->children[0]->value = self->next++->value;
        }
    }
    self->depth--;
    return block;
}

static void stop_clock(struct tm *now) {
    const char *fixed = getenv("SOURCE_DATE_EPOCH");
    time_t seconds = fixed && *fixed ? strtoll(fixed, NULL, 10) : time(NULL);
    (fixed && *fixed ? gmtime_r : localtime_r)(&seconds, now);
}

ct_status jinja_parse(const char *source, jinja_template **parsed) {
    parser self = {.parsed = ct_allocate(1, sizeof *self.parsed)};
    self.failed = jinja_lex(source, self.parsed) != CT_OK;
    if (!self.failed) {
        self.next = self.parsed->lexemes;
        self.parsed->root = parse_block(&self);
        if (parser_takes(&self, "{%"))
            parser_fail(&self, "a statement");
    }
    if (self.failed) {
        jinja_free(self.parsed);
        return CT_INVALID;
    }
    stop_clock(&self.parsed->now);
    *parsed = self.parsed;
    return CT_OK;
}

bool jinja_mentions(const jinja_template *parsed, const char *name) {
    for (int i = 0; i < parsed->lexeme_count; i++) {
        const char *text = json_string_value(parsed->lexemes[i].value);
        if (parsed->lexemes[i].kind != LEXEME_TEXT && text && strcmp(text, name) == 0)
            return true;
    }
    return false;
}

void jinja_free(jinja_template *parsed) {
    if (!parsed)
        return;
    for (int i = 0; i < parsed->lexeme_count; i++)
        json_decref(parsed->lexemes[i].value);
    for (int i = 0; i < parsed->node_count; i++) {
        free(parsed->nodes[i]->children);
        free(parsed->nodes[i]);
    }
    free(parsed->lexemes);
    free(parsed->nodes);
    free(parsed);
}
