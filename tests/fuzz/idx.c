/* Any bytes as a Megatron index. The first two give the size of the token file beside it. */
#include "lib/dataset/shard.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WINDOW = 64 };

static void put_file(const char *path, const void *bytes, size_t count, off_t size) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, count, file) != count || fclose(file) || truncate(path, size))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    put_file("idx-input.bin", data, 0, data[0] | data[1] << 8);
    put_file("idx-input.idx", data + 2, size - 2, (off_t)size - 2);
    /* Not mapped, so that every read is into memory that the sanitizer watches. */
    file_pool *pool = file_pool_create(false);
    shard opened;
    if (shard_open_megatron(pool, "idx-input", &opened) == CT_OK) {
        for (int64_t first = 0; first < opened.tokens; first += opened.tokens / 4 + 1) {
            ct_range range = {first, ct_min(WINDOW, opened.tokens - first)};
            CT_SCOPED int32_t *tokens = ct_allocate(range.count, sizeof *tokens);
            CT_SCOPED bool *starts = ct_allocate(range.count, sizeof *starts);
            shard_read(&opened, range, 1, tokens, starts);
        }
    }
    file_pool_destroy(pool);
    return 0;
}
