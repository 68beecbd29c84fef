/* Local folders. */
#ifndef LIB_COMMON_FOLDERS_H
#define LIB_COMMON_FOLDERS_H

#include <ctrain/base.h>

/* Makes the missing folders before the last slash of `path`, and calls `made`, unless it is NULL,
 * for each. A failure sets errno, and the message is "FOLDER: REASON". */
ct_status folders_make_parents(const char *path, bool (*made)(const char *folder));
/* The same, for all of `folder`. */
ct_status folders_make(const char *folder, bool (*made)(const char *folder));

/* ctrain's folder among the user's caches, for the caller to free; or NULL. It may not exist. */
char *folders_user_cache(void);

#endif
