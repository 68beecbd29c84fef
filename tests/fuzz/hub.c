/* Any bytes as a data set on the Hub. The first line is what follows its name in the URL, those up
 * to an empty line are its files, and the rest is its README.md. */
#include "lib/dataset/hub.h"
#include "tests/fuzz/rig.h"

#include <ctrain/storage.h>

#define REPOSITORY "hf://datasets/owner/name"

enum { MOST_FILES = 32 };

static const char *files[MOST_FILES], *card;
static int file_count;

/* These stand in for the core's storage, so that no input reaches a disk or the network. */
ct_status ct_reader_open(const char *url, ct_reader **reader) { return CT_NOT_FOUND; }

ct_status ct_storage_read(const char *url, char **text, int64_t *bytes) {
    *text = strdup(card);
    return CT_OK;
}

ct_status ct_storage_list(const char *url, ct_status (*visit)(void *, const char *, int64_t),
                          void *context) {
    if (strncmp(url, REPOSITORY, strlen(REPOSITORY)) != 0)
        return CT_NOT_FOUND;
    const char *inside = strchr(url + strlen(REPOSITORY), '/');
    CT_SCOPED char *folder = inside ? ct_format("%s/", inside + 1) : strdup("");
    CT_SCOPED char *last = strdup("");
    for (int i = 0; i < file_count; i++) {
        if (strncmp(files[i], folder, strlen(folder)) != 0)
            continue;
        const char *rest = files[i] + strlen(folder);
        size_t length = strcspn(rest, "/");
        if (length == 0 || (length == strlen(last) && strncmp(rest, last, length) == 0))
            continue;
        free(last);
        last = strndup(rest, length);
        CT_TRY(visit(context, last, rest[length] ? -1 : 1));
    }
    return CT_OK;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CT_SCOPED char *text = strndup((const char *)data, size);
    char *rest = text;
    CT_SCOPED char *url = ct_format(REPOSITORY "%s", strsep(&rest, "\n"));
    file_count = 0;
    for (const char *line; file_count < MOST_FILES && (line = strsep(&rest, "\n")) && *line;)
        files[file_count++] = line;
    qsort(files, file_count, sizeof *files, by_text);
    card = rest ? rest : "";
    file_list found = {0};
    if (hub_is_dataset(url) && hub_add_split(&found, url, HUB_WARN) == CT_OK && found.count == 0)
        abort();
    file_list_free(&found);
    return 0;
}
