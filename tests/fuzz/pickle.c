/* Any bytes as a pickle, and then each of its values as a tensor. */
#include "plugins/ckpt/torch/view.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pickle parsed;
    if (pickle_parse(data, (int64_t)size, &parsed) == CT_OK) {
        pickle_get(pickle_get(parsed.root, "optimizer"), "state");
        for (int64_t i = 0; i < parsed.count; i++) {
            view tensor;
            if (view_parse(parsed.values[i], &tensor) == CT_OK &&
                tensor.offset * ct_dtype_size(tensor.dtype) >= tensor.storage_bytes)
                abort();
        }
    }
    pickle_free(&parsed);
    return 0;
}
