/* A template as tokens, and as a tree. */
#ifndef LIB_JINJA_SYNTAX_H
#define LIB_JINJA_SYNTAX_H

#include "lib/jinja/jinja.h"

#include <time.h>

enum { DEEPEST_NESTING = 200, LONGEST_NAME = 200 };

typedef enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_WORD, /* a name, an operator, or one of {{ }} {% %} */
    LEXEME_LITERAL,
} lexeme_kind;

typedef struct lexeme {
    lexeme_kind kind;
    int line;
    json_t *value; /* a string, or a literal's number */
} lexeme;

/* What each kind holds in `children`. One in brackets may be NULL. */
typedef enum node_kind {
    NODE_LITERAL,    /* none; `value` */
    NODE_NAME,       /* none */
    NODE_LIST,       /* the items */
    NODE_DICTIONARY, /* key, value, key, value, ... */
    NODE_ITEM,       /* owner, key; for owner.key too, which has a name */
    NODE_SLICE,      /* owner, [start], [stop], [step] */
    NODE_KEYWORD,    /* the value of an argument that has a name */
    NODE_SPREAD,     /* the list after *, or the mapping after **, among arguments */
    NODE_CALL,       /* what is called, arguments */
    NODE_METHOD,     /* subject, arguments */
    NODE_FILTER,     /* subject, arguments */
    NODE_TEST,       /* subject, arguments */
    NODE_CAPTURE,    /* a block, for what it prints */
    NODE_NOT,        /* operand */
    NODE_BINARY,     /* left, right */
    NODE_CHOICE,     /* condition, then, [else] */

    NODE_BLOCK,      /* statements */
    NODE_PRINT,      /* expression */
    NODE_IF,         /* condition, block, [block or if] */
    NODE_FOR,        /* list of names, items, [condition], block, [else block] */
    NODE_SET,        /* name, list of names or item; expression */
    NODE_MACRO,      /* block, parameters as names or keywords */
    NODE_GENERATION, /* block */
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef struct node {
    node_kind kind;
    int line;
    const char *name; /* of a variable, function or operator */
    json_t *value;
    struct node **children;
    int count;
} node;

/* It owns the lexemes, which own the values that nodes point to. */
struct jinja_template {
    lexeme *lexemes;
    node **nodes, *root;
    int lexeme_count, node_count;
    struct tm now;
};

ct_status jinja_lex(const char *source, jinja_template *parsed);

/* After a fault the parser sees only the end, so every loop stops. */
typedef struct parser {
    jinja_template *parsed;
    const lexeme *next;
    int depth;
    bool failed;
} parser;

void parser_fail(parser *self, const char *expected);
/* Counts one more level of the tree; callers restore `depth`. */
void parser_descend(parser *self);
bool parser_sees(const parser *self, const char *word);
bool parser_takes(parser *self, const char *word);
void parser_expect(parser *self, const char *word);
node *parser_node(parser *self, node_kind kind, const char *name);
/* Returns `parent`. */
node *node_add(node *parent, node *child);

node *parse_name(parser *self);
node *parse_expression(parser *self);
node *parse_without_choice(parser *self); /* stops before "if" */
/* One filter, without the bar before it, and any that follow. */
node *parse_filters(parser *self, node *subject);
/* After the opening parenthesis. Returns `call`. */
node *parse_arguments(parser *self, node *call);

#endif
