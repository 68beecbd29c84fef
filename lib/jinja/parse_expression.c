/* Recursive descent, from the operators that bind least to those that bind most. */
#include "lib/jinja/syntax.h"

#include <ctype.h>

static node *literal(parser *self, json_t *value) {
    node *made = parser_node(self, NODE_LITERAL, NULL);
    made->value = value;
    return made;
}

static bool sees_name(const parser *self) {
    const char *word = json_string_value(self->next->value);
    return self->next->kind == LEXEME_WORD && (isalpha((uint8_t)word[0]) || word[0] == '_');
}

node *parse_name(parser *self) {
    if (!sees_name(self))
        parser_fail(self, "a name");
    node *name = parser_node(self, NODE_NAME, json_string_value(self->next->value));
    name->value = self->next->value;
    self->next += !self->failed;
    return name;
}

/* Whether another item comes before `closing`, which a comma may precede. */
static bool more_items(parser *self, bool first, const char *closing) {
    if (!first && !parser_sees(self, closing))
        parser_expect(self, ",");
    return !self->failed && !parser_takes(self, closing);
}

node *parse_arguments(parser *self, node *call) {
    for (bool first = true; more_items(self, first, ")"); first = false) {
        if (parser_takes(self, "*")) {
            node *spread = parser_node(self, NODE_SPREAD, parser_takes(self, "*") ? "**" : "*");
            node_add(call, node_add(spread, parse_expression(self)));
            continue;
        }
        node *argument = parse_expression(self);
        if (argument->kind == NODE_NAME && parser_takes(self, "=")) {
            argument->kind = NODE_KEYWORD;
            node_add(argument, parse_expression(self));
        }
        node_add(call, argument);
    }
    return call;
}

static node *parse_items(parser *self, node *list, const char *closing) {
    while (more_items(self, list->count == 0, closing)) {
        node_add(list, parse_expression(self));
        if (list->kind == NODE_DICTIONARY) {
            parser_expect(self, ":");
            node_add(list, parse_expression(self));
        }
    }
    return list;
}

static node *parse_parenthesized(parser *self) {
    node *tuple = parser_node(self, NODE_LIST, NULL);
    if (!parser_sees(self, ")")) {
        node *first = parse_expression(self);
        if (parser_takes(self, ")"))
            return first;
        node_add(tuple, first);
    }
    return parse_items(self, tuple, ")");
}

static node *binary(parser *self, const char *name, node *left, node *right) {
    parser_descend(self);
    return node_add(node_add(parser_node(self, NODE_BINARY, name), left), right);
}

static node *parse_primary(parser *self) {
    if (self->next->kind == LEXEME_LITERAL) {
        node *joined = literal(self, self->next++->value);
        while (self->next->kind == LEXEME_LITERAL && json_is_string(self->next->value))
            joined = binary(self, "+", joined, literal(self, self->next++->value));
        return joined;
    }
    if (parser_takes(self, "true") || parser_takes(self, "True"))
        return literal(self, json_true());
    if (parser_takes(self, "false") || parser_takes(self, "False"))
        return literal(self, json_false());
    if (parser_takes(self, "none") || parser_takes(self, "None"))
        return literal(self, json_null());
    if (parser_takes(self, "("))
        return parse_parenthesized(self);
    if (parser_takes(self, "["))
        return parse_items(self, parser_node(self, NODE_LIST, NULL), "]");
    if (parser_takes(self, "{"))
        return parse_items(self, parser_node(self, NODE_DICTIONARY, NULL), "}");
    if (!sees_name(self))
        parser_fail(self, "a value");
    return parse_name(self);
}

static node *parse_subscript(parser *self, node *owner) {
    node *made = node_add(parser_node(self, NODE_ITEM, NULL), owner);
    node_add(made, parser_sees(self, ":") ? NULL : parse_expression(self));
    if (parser_sees(self, ":"))
        made->kind = NODE_SLICE;
    while (made->kind == NODE_SLICE && made->count < 4) {
        bool given = parser_takes(self, ":") && !parser_sees(self, ":") && !parser_sees(self, "]");
        node_add(made, given ? parse_expression(self) : NULL);
    }
    parser_expect(self, "]");
    return made;
}

static node *parse_attribute(parser *self, node *owner) {
    node *key = self->next->kind == LEXEME_LITERAL ? parse_primary(self) : parse_name(self);
    if (key->kind == NODE_NAME && parser_takes(self, "("))
        return parse_arguments(self, node_add(parser_node(self, NODE_METHOD, key->name), owner));
    if (key->kind == NODE_NAME)
        key->kind = NODE_LITERAL;
    return node_add(node_add(parser_node(self, NODE_ITEM, "."), owner), key);
}

static node *parse_postfix(parser *self) {
    node *value = parse_primary(self);
    for (;; parser_descend(self)) {
        if (parser_takes(self, "."))
            value = parse_attribute(self, value);
        else if (parser_takes(self, "["))
            value = parse_subscript(self, value);
        else if (parser_takes(self, "("))
            value = parse_arguments(self, node_add(parser_node(self, NODE_CALL, NULL), value));
        else
            return value;
    }
}

static node *negated(parser *self, node *operand) {
    return node_add(parser_node(self, NODE_NOT, NULL), operand);
}

/* `x is equalto 3` has one argument without parentheses. */
static bool sees_bare_argument(const parser *self) {
    return self->next->kind == LEXEME_LITERAL || parser_sees(self, "[") ||
           (sees_name(self) && !parser_sees(self, "and") && !parser_sees(self, "or") &&
            !parser_sees(self, "else") && !parser_sees(self, "if") && !parser_sees(self, "is"));
}

static node *parse_applied(parser *self, node_kind kind, node *subject) {
    bool negate = kind == NODE_TEST && parser_takes(self, "not");
    node *applied = node_add(parse_name(self), subject);
    applied->kind = kind;
    if (parser_takes(self, "("))
        parse_arguments(self, applied);
    else if (kind == NODE_TEST && sees_bare_argument(self))
        node_add(applied, parse_postfix(self));
    return negate ? negated(self, applied) : applied;
}

node *parse_filters(parser *self, node *subject) {
    int depth = self->depth;
    do {
        parser_descend(self);
        subject = parse_applied(self, NODE_FILTER, subject);
    } while (parser_takes(self, "|"));
    self->depth = depth;
    return subject;
}

static node *parse_unary(parser *self) {
    bool minus = parser_takes(self, "-");
    node *value = parse_postfix(self);
    if (minus)
        value = binary(self, "-", literal(self, json_false()), value); /* false is 0 */
    for (;; parser_descend(self)) {
        if (parser_takes(self, "|"))
            value = parse_applied(self, NODE_FILTER, value);
        else if (parser_takes(self, "is"))
            value = parse_applied(self, NODE_TEST, value);
        else
            return value;
    }
}

enum { COMPARISONS = 2, LEVELS = 6 };

static const char *const operators[LEVELS][9] = {
    {"or"},     {"and"}, {"==", "!=", "<", "<=", ">", ">=", "in", "not"},
    {"+", "-"}, {"~"},   {"*", "/", "//", "%"},
};

static const char *take_operator(parser *self, int level) {
    for (const char *const *name = operators[level]; *name; name++)
        if (parser_takes(self, *name))
            return *name;
    return NULL;
}

static node *parse_level(parser *self, int level);

/* a < b < c means a < b and b < c. */
static node *parse_comparisons(parser *self) {
    node *left = parse_level(self, COMPARISONS + 1), *all = NULL;
    for (const char *name; (name = take_operator(self, COMPARISONS));) {
        bool absent = strcmp(name, "not") == 0;
        if (absent)
            parser_expect(self, "in");
        node *right = parse_level(self, COMPARISONS + 1);
        node *one = binary(self, absent ? "in" : name, left, right);
        one = absent ? negated(self, one) : one;
        all = all ? binary(self, "and", all, one) : one;
        left = right;
    }
    return all ? all : left;
}

static node *parse_level(parser *self, int level) {
    int depth = self->depth;
    node *value;
    if (level == LEVELS) {
        value = parse_unary(self);
    } else if (level == COMPARISONS && parser_takes(self, "not")) {
        parser_descend(self);
        value = negated(self, parse_level(self, level));
    } else if (level == COMPARISONS) {
        value = parse_comparisons(self);
    } else {
        value = parse_level(self, level + 1);
        for (const char *name; (name = take_operator(self, level));)
            value = binary(self, name, value, parse_level(self, level + 1));
    }
    self->depth = depth;
    return value;
}

node *parse_without_choice(parser *self) { return parse_level(self, 0); }

node *parse_expression(parser *self) {
    parser_descend(self);
    node *value = parse_without_choice(self);
    if (parser_takes(self, "if")) {
        node *choice = parser_node(self, NODE_CHOICE, NULL);
        node_add(node_add(choice, parse_without_choice(self)), value);
        value = node_add(choice, parser_takes(self, "else") ? parse_expression(self) : NULL);
    }
    self->depth--;
    return value;
}
