/* Any bytes as ctrain.json, as they are and again with the closing checksum put right. */
#include "core/stored/manifest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { DIGITS = 16, TAIL_BYTES = DIGITS + 4 };

/* Readers index the checksums by block, trusting the parser that there are enough. */
static void parse(const char *text, size_t size) {
    ct_manifest manifest;
    if (ct_manifest_parse(text, (int64_t)size, "input", &manifest) != CT_OK)
        return;
    const char *name;
    json_t *entry;
    json_object_foreach (manifest.files, name, entry) {
        int64_t blocks = ct_divide_up(json_integer_value(json_object_get(entry, "bytes")),
                                      json_integer_value(json_object_get(entry, "block")));
        if ((int64_t)strlen(json_string_value(json_object_get(entry, "xxh3"))) != blocks * DIGITS)
            abort();
    }
    ct_manifest_free(&manifest);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parse((const char *)data, size);
    if (size < TAIL_BYTES)
        return 0;
    size_t covered = size - TAIL_BYTES;
    CT_SCOPED char *text = memcpy(ct_allocate((int64_t)size + 1, 1), data, covered);
    snprintf(text + covered, TAIL_BYTES + 1, "%016llx\"\n}\n",
             (unsigned long long)XXH3_64bits(text, covered));
    parse(text, size);
    return 0;
}
