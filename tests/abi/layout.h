#ifndef TESTS_ABI_LAYOUT_H
#define TESTS_ABI_LAYOUT_H

/* A field's offset and size, a frozen struct's size, or a constant's value. */
typedef struct abi_fact {
    const char *name;
    long long place, size;
} abi_fact;

extern const abi_fact abi_frozen[], abi_current[];

#ifndef FACTS
#define FACTS abi_current
#endif

#endif
