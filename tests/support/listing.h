/* A folder's listing as text that a test can compare. */
#ifndef TESTS_SUPPORT_LISTING_H
#define TESTS_SUPPORT_LISTING_H

#include "tests/support/support.h"

#include <ctrain/storage.h>

static inline ct_status describe_child(void *context, const char *name, int64_t bytes) {
    const char **text = context;
    *text = test_format("%s%s:%lld ", *text, name, (long long)bytes);
    return CT_OK;
}

/* "NAME:BYTES " for each child, in the storage's order. */
static inline const char *listing_of(const char *url) {
    const char *text = "";
    assert_ok(ct_storage_list(url, describe_child, &text));
    return text;
}

static inline ct_status try_listing(const char *url) {
    const char *text = "";
    return ct_storage_list(url, describe_child, &text);
}

static inline ct_status try_opening(const char *url) {
    ct_reader *reader;
    ct_status status = ct_reader_open(url, &reader);
    ct_reader_close(reader);
    return status;
}

static inline const char *text_of(const char *url) {
    CT_SCOPED char *text = NULL;
    assert_ok(ct_storage_read(url, &text, NULL));
    return test_format("%s", text);
}

#endif
