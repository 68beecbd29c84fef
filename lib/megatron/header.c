#include "lib/megatron/megatron.h"

#include <inttypes.h>
#include <string.h>

static const char MAGIC[] = "MMIDIDX\0";
enum { INDEX_VERSION = 1, VERSION_AT = 9, TYPE_AT = 17, SEQUENCES_AT = 18, ENTRIES_AT = 26 };

int64_t token_type_size(token_type type) {
    switch (type) {
    case TOKEN_U8:
    case TOKEN_I8:
        return 1;
    case TOKEN_I16:
    case TOKEN_U16:
        return 2;
    case TOKEN_I32:
    case TOKEN_U32:
        return 4;
    case TOKEN_I64:
        return 8;
    }
    return 0;
}

token_type token_type_for(int64_t vocabulary) { return vocabulary < 65500 ? TOKEN_U16 : TOKEN_I32; }

static uint64_t number_at(const char *bytes, int offset) {
    uint64_t value;
    memcpy(&value, bytes + offset, sizeof value);
    return value;
}

static ct_status check_identity(const char *bytes, int64_t file_bytes) {
    if (file_bytes >= 6 && memcmp(bytes, "TNTIDX", 6) == 0)
        return ct_fail(CT_INVALID, "has Megatron's retired TNTIDX layout; tokenize the text again");
    if (file_bytes >= VERSION_AT && memcmp(bytes, MAGIC, sizeof MAGIC) != 0)
        return ct_fail(CT_INVALID, "is not a Megatron index: it does not start with MMIDIDX");
    if (file_bytes < MEGATRON_HEADER_BYTES)
        return ct_fail(CT_INVALID, "is truncated: it has %" PRId64 " bytes, and a header takes %d",
                       file_bytes, MEGATRON_HEADER_BYTES);
    if (number_at(bytes, VERSION_AT) != INDEX_VERSION)
        return ct_fail(CT_INVALID, "has version %" PRIu64 ", and only version %d is known",
                       number_at(bytes, VERSION_AT), INDEX_VERSION);
    if (token_type_size((uint8_t)bytes[TYPE_AT]) == 0)
        return ct_fail(CT_INVALID, "has element type %d, which is not an integer type",
                       (uint8_t)bytes[TYPE_AT]);
    return CT_OK;
}

ct_status megatron_header_parse(const void *bytes, int64_t file_bytes, megatron_header *header) {
    CT_TRY(check_identity(bytes, file_bytes));
    uint64_t sequences = number_at(bytes, SEQUENCES_AT), entries = number_at(bytes, ENTRIES_AT);
    __int128 needed = MEGATRON_HEADER_BYTES + (__int128)12 * sequences + (__int128)8 * entries;
    /* Multimodal files end with a byte for each sequence, which no flag announces. */
    if (file_bytes != needed && file_bytes != needed + sequences)
        return ct_fail(
            CT_INVALID, "is %s: it has %" PRId64 " bytes, and its %" PRIu64 " sequences need %.0f",
            file_bytes < needed ? "truncated" : "damaged", file_bytes, sequences, (double)needed);
    *header = (megatron_header){
        .type = ((const uint8_t *)bytes)[TYPE_AT],
        .sequences = (int64_t)sequences,
        .documents = ct_max((int64_t)entries - 1, 0),
        .lengths_at = MEGATRON_HEADER_BYTES,
        .starts_at = MEGATRON_HEADER_BYTES + 4 * (int64_t)sequences,
        .documents_at = MEGATRON_HEADER_BYTES + 12 * (int64_t)sequences,
    };
    return CT_OK;
}

void megatron_header_format(token_type type, int64_t sequences, int64_t documents,
                            char bytes[MEGATRON_HEADER_BYTES]) {
    int64_t version = INDEX_VERSION, entries = documents + 1;
    memcpy(bytes, MAGIC, sizeof MAGIC);
    memcpy(bytes + VERSION_AT, &version, sizeof version);
    bytes[TYPE_AT] = (char)type;
    memcpy(bytes + SEQUENCES_AT, &sequences, sizeof sequences);
    memcpy(bytes + ENTRIES_AT, &entries, sizeof entries);
}
