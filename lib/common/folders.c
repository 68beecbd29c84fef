#include "lib/common/folders.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ct_status folders_make_parents(const char *path, bool (*made)(const char *folder)) {
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        CT_SCOPED char *folder = ct_format("%.*s", (int)(slash - path), path);
        if (access(folder, F_OK) == 0)
            continue;
        bool exists = mkdir(folder, 0777) == 0 || errno == EEXIST;
        if (!exists || (made && !made(folder)))
            return ct_fail_errno(CT_FAILED, "%s", folder);
    }
    return CT_OK;
}

ct_status folders_make(const char *folder, bool (*made)(const char *folder)) {
    CT_SCOPED char *inside = ct_format("%s/", folder);
    return folders_make_parents(inside, made);
}

char *folders_user_cache(void) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && caches[0] == '/')
        return ct_format("%s/ctrain", caches);
    return home && home[0] == '/' ? ct_format("%s/.cache/ctrain", home) : NULL;
}
