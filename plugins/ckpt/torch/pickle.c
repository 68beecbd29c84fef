/* The pickle stack machine, for the binary protocols 2 to 5. */
#include "plugins/ckpt/torch/pickle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Bounds the memory that a small file can ask for. A tensor takes about 25 values. */
enum { MOST_VALUES = 1 << 21, MOST_NAME_BYTES = 256 };

typedef struct machine {
    const unsigned char *next, *end;
    pickle *result;
    pickle_value **stack, **memo;
    int64_t *marks; /* heights of the stack */
    int64_t height, memo_count, mark_count;
} machine;

static ct_status take(machine *self, uint64_t bytes, const unsigned char **start) {
    if (bytes > (uint64_t)(self->end - self->next))
        return ct_fail(CT_INVALID, "it ends too soon");
    *start = self->next;
    self->next += bytes;
    return CT_OK;
}

static uint64_t little_endian(const unsigned char *bytes, uint64_t width) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < width; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

static ct_status push(machine *self, pickle_value *value) {
    if (self->height >= MOST_VALUES)
        return ct_fail(CT_INVALID, "its stack is too deep");
    CT_APPEND(self->stack, self->height, value);
    return CT_OK;
}

/* Takes over value.text. */
static ct_status push_new(machine *self, pickle_value value) {
    pickle_value *copy = ct_allocate(1, sizeof *copy);
    *copy = value;
    CT_APPEND(self->result->values, self->result->count, copy);
    if (self->result->count > MOST_VALUES)
        return ct_fail(CT_INVALID, "it has too many values");
    return push(self, copy);
}

static ct_status require_operands(const machine *self, int64_t count) {
    int64_t floor = self->mark_count ? self->marks[self->mark_count - 1] : 0;
    return self->height - floor >= count ? CT_OK : ct_fail(CT_INVALID, "an operand is missing");
}

/* The popped values stay readable, from stack[height] on, until the next push. */
enum { TO_MARK = -1 };
static ct_status pop(machine *self, int64_t *count) {
    if (*count == TO_MARK) {
        if (self->mark_count == 0)
            return ct_fail(CT_INVALID, "a mark is missing");
        *count = self->height - self->marks[--self->mark_count];
    }
    CT_TRY(require_operands(self, *count));
    self->height -= *count;
    return CT_OK;
}

/* ---- The actions. Each gets its opcode's operand, or else the table's constant. ---- */

static ct_status ignore(machine *self, int64_t operand) {
    (void)self, (void)operand;
    return CT_OK;
}

static ct_status mark(machine *self, int64_t operand) {
    (void)operand;
    if (self->mark_count >= MOST_VALUES)
        return ct_fail(CT_INVALID, "it is nested too deeply");
    CT_APPEND(self->marks, self->mark_count, self->height);
    return CT_OK;
}

static ct_status discard(machine *self, int64_t count) { return pop(self, &count); }

static ct_status push_empty(machine *self, int64_t kind) {
    return push_new(self, (pickle_value){.kind = (pickle_kind)kind});
}

static ct_status push_integer(machine *self, int64_t value) {
    return push_new(self, (pickle_value){.kind = PICKLE_INTEGER, .integer = value});
}

static ct_status push_int32(machine *self, int64_t bits) {
    return push_integer(self, (int32_t)(uint32_t)bits);
}

static ct_status push_unread(machine *self, int64_t bytes) {
    const unsigned char *start;
    CT_TRY(take(self, (uint64_t)bytes, &start));
    return push_empty(self, PICKLE_OTHER);
}

static ct_status push_long(machine *self, int64_t bytes) {
    if (bytes > 8)
        return push_unread(self, bytes);
    const unsigned char *start;
    CT_TRY(take(self, (uint64_t)bytes, &start));
    uint64_t bits = little_endian(start, (uint64_t)bytes);
    if (bytes > 0 && bytes < 8 && start[bytes - 1] >= 0x80)
        bits |= UINT64_MAX << (8 * bytes);
    return push_integer(self, (int64_t)bits);
}

static ct_status push_text(machine *self, int64_t bytes) {
    const unsigned char *start;
    CT_TRY(take(self, (uint64_t)bytes, &start));
    if (memchr(start, 0, (size_t)bytes))
        return push_empty(self, PICKLE_OTHER);
    char *text = memcpy(ct_allocate(bytes + 1, 1), start, (size_t)bytes);
    return push_new(self, (pickle_value){.kind = PICKLE_TEXT, .text = text});
}

static ct_status name_global(machine *self, int64_t count) {
    CT_TRY(pop(self, &count));
    const char *module = pickle_text(self->stack[self->height]);
    const char *name = pickle_text(self->stack[self->height + 1]);
    if (!module || !name || strnlen(module, MOST_NAME_BYTES) == MOST_NAME_BYTES ||
        strnlen(name, MOST_NAME_BYTES) == MOST_NAME_BYTES)
        return ct_fail(CT_INVALID, "a global has no proper name");
    return push_new(
        self, (pickle_value){.kind = PICKLE_GLOBAL, .text = ct_format("%s.%s", module, name)});
}

static ct_status read_global(machine *self, int64_t lines) {
    for (int64_t i = 0; i < lines; i++) {
        const unsigned char *newline = memchr(self->next, '\n', (size_t)(self->end - self->next));
        if (!newline)
            return ct_fail(CT_INVALID, "it ends too soon");
        CT_TRY(push_text(self, newline - self->next));
        self->next++;
    }
    return name_global(self, lines);
}

static void add_items(pickle_value *container, pickle_value **items, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        CT_APPEND(container->items, container->count, items[i]);
}

static ct_status make_tuple(machine *self, int64_t count) {
    CT_TRY(pop(self, &count));
    pickle_value tuple = {.kind = PICKLE_SEQUENCE};
    if (count > 0)
        add_items(&tuple, self->stack + self->height, count);
    return push_new(self, tuple);
}

/* Moves items, or keys and values, into the container beneath them. */
static ct_status fill(machine *self, int64_t count) {
    CT_TRY(pop(self, &count));
    CT_TRY(require_operands(self, 1));
    add_items(self->stack[self->height - 1], self->stack + self->height, count);
    return CT_OK;
}

static ct_status record_call(machine *self, int64_t count) {
    CT_TRY(pop(self, &count));
    return push_new(self, (pickle_value){.kind = PICKLE_CALL,
                                         .target = self->stack[self->height],
                                         .arguments = self->stack[self->height + 1]});
}

static ct_status record_persistent(machine *self, int64_t count) {
    CT_TRY(pop(self, &count));
    return push_new(self,
                    (pickle_value){.kind = PICKLE_PERSISTENT, .target = self->stack[self->height]});
}

enum { NEXT_INDEX = -1 };
static ct_status remember(machine *self, int64_t index) {
    if (index == NEXT_INDEX)
        index = self->memo_count;
    if (index >= MOST_VALUES)
        return ct_fail(CT_INVALID, "its memo is too large");
    CT_TRY(require_operands(self, 1));
    while (self->memo_count <= index)
        CT_APPEND(self->memo, self->memo_count, NULL);
    self->memo[index] = self->stack[self->height - 1];
    return CT_OK;
}

static ct_status recall(machine *self, int64_t index) {
    if (index >= self->memo_count || !self->memo[index])
        return ct_fail(CT_INVALID, "its memo has no entry %" PRId64, index);
    return push(self, self->memo[index]);
}

static ct_status stop(machine *self, int64_t count) {
    CT_TRY(pop(self, &count));
    self->result->root = self->stack[self->height];
    return CT_OK;
}

static const struct opcode {
    ct_status (*act)(machine *self, int64_t operand);
    uint64_t operand_bytes;
    int64_t constant;
} opcodes[256] = {
    [0x80] = {ignore, 1},                      /* PROTO */
    [0x95] = {ignore, 8},                      /* FRAME */
    ['.'] = {stop, 0, 1},                      /* STOP */
    ['('] = {mark},                            /* MARK */
    ['0'] = {discard, 0, 1},                   /* POP */
    ['1'] = {discard, 0, TO_MARK},             /* POP_MARK */
    ['b'] = {discard, 0, 1},                   /* BUILD: no object's state matters here */
    ['N'] = {push_empty, 0, PICKLE_OTHER},     /* NONE */
    [0x88] = {push_integer, 0, 1},             /* NEWTRUE */
    [0x89] = {push_integer, 0, 0},             /* NEWFALSE */
    ['K'] = {push_integer, 1},                 /* BININT1 */
    ['M'] = {push_integer, 2},                 /* BININT2 */
    ['J'] = {push_int32, 4},                   /* BININT */
    [0x8A] = {push_long, 1},                   /* LONG1 */
    [0x8B] = {push_long, 4},                   /* LONG4 */
    ['G'] = {push_unread, 0, 8},               /* BINFLOAT */
    ['C'] = {push_unread, 1},                  /* SHORT_BINBYTES */
    ['B'] = {push_unread, 4},                  /* BINBYTES */
    [0x96] = {push_unread, 8},                 /* BYTEARRAY8 */
    [0x8C] = {push_text, 1},                   /* SHORT_BINUNICODE */
    ['X'] = {push_text, 4},                    /* BINUNICODE */
    [')'] = {make_tuple, 0, 0},                /* EMPTY_TUPLE */
    [0x85] = {make_tuple, 0, 1},               /* TUPLE1 */
    [0x86] = {make_tuple, 0, 2},               /* TUPLE2 */
    [0x87] = {make_tuple, 0, 3},               /* TUPLE3 */
    ['t'] = {make_tuple, 0, TO_MARK},          /* TUPLE */
    [0x91] = {make_tuple, 0, TO_MARK},         /* FROZENSET */
    [']'] = {push_empty, 0, PICKLE_SEQUENCE},  /* EMPTY_LIST */
    [0x8F] = {push_empty, 0, PICKLE_SEQUENCE}, /* EMPTY_SET */
    ['}'] = {push_empty, 0, PICKLE_MAPPING},   /* EMPTY_DICT */
    ['a'] = {fill, 0, 1},                      /* APPEND */
    ['e'] = {fill, 0, TO_MARK},                /* APPENDS */
    [0x90] = {fill, 0, TO_MARK},               /* ADDITEMS */
    ['s'] = {fill, 0, 2},                      /* SETITEM */
    ['u'] = {fill, 0, TO_MARK},                /* SETITEMS */
    ['q'] = {remember, 1},                     /* BINPUT */
    ['r'] = {remember, 4},                     /* LONG_BINPUT */
    [0x94] = {remember, 0, NEXT_INDEX},        /* MEMOIZE */
    ['h'] = {recall, 1},                       /* BINGET */
    ['j'] = {recall, 4},                       /* LONG_BINGET */
    ['c'] = {read_global, 0, 2},               /* GLOBAL */
    [0x93] = {name_global, 0, 2},              /* STACK_GLOBAL */
    ['R'] = {record_call, 0, 2},               /* REDUCE */
    [0x81] = {record_call, 0, 2},              /* NEWOBJ */
    [0x92] = {record_call, 0, 3},              /* NEWOBJ_EX */
    ['Q'] = {record_persistent, 0, 1},         /* BINPERSID */
};

static ct_status step(machine *self) {
    const unsigned char *code, *operand;
    CT_TRY(take(self, 1, &code));
    const struct opcode *opcode = &opcodes[*code];
    if (!opcode->act)
        return ct_fail(CT_INVALID, "opcode 0x%02x is not one that torch.save writes", *code);
    if (opcode->operand_bytes == 0)
        return opcode->act(self, opcode->constant);
    CT_TRY(take(self, opcode->operand_bytes, &operand));
    return opcode->act(self, (int64_t)little_endian(operand, opcode->operand_bytes));
}

ct_status pickle_parse(const void *data, int64_t bytes, pickle *result) {
    *result = (pickle){0};
    const unsigned char *start = data;
    machine self = {.next = start, .end = start + bytes, .result = result};
    ct_status status = CT_OK;
    while (status == CT_OK && !result->root)
        status = step(&self);
    free(self.stack);
    free(self.memo);
    free(self.marks);
    if (status != CT_OK)
        return ct_fail_in(status, "the pickle is damaged at byte %td", self.next - start);
    return CT_OK;
}

void pickle_free(pickle *parsed) {
    for (int64_t i = 0; i < parsed->count; i++) {
        free(parsed->values[i]->text);
        free(parsed->values[i]->items);
        free(parsed->values[i]);
    }
    free(parsed->values);
    *parsed = (pickle){0};
}

const pickle_value *pickle_item(const pickle_value *sequence, int64_t index) {
    bool present = sequence && sequence->kind == PICKLE_SEQUENCE && index < sequence->count;
    return present ? sequence->items[index] : NULL;
}

int64_t pickle_pair_count(const pickle_value *mapping) {
    bool maps = mapping && (mapping->kind == PICKLE_MAPPING || mapping->kind == PICKLE_CALL);
    return maps ? mapping->count / 2 : 0;
}

const pickle_value *pickle_get(const pickle_value *mapping, const char *key) {
    for (int64_t i = 0; i < pickle_pair_count(mapping); i++) {
        const char *text = pickle_text(mapping->items[2 * i]);
        if (text && strcmp(text, key) == 0)
            return mapping->items[2 * i + 1];
    }
    return NULL;
}

const char *pickle_text(const pickle_value *value) {
    return value && value->kind == PICKLE_TEXT ? value->text : NULL;
}

const char *pickle_global(const pickle_value *value) {
    return value && value->kind == PICKLE_GLOBAL ? value->text : NULL;
}

bool pickle_count(const pickle_value *value, int64_t *count) {
    if (!value || value->kind != PICKLE_INTEGER || value->integer < 0)
        return false;
    *count = value->integer;
    return true;
}
