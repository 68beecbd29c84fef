/* What earlier runs learnt about this kind of card: a file of "KEY<tab>VALUE" lines in the user's
 * cache. It is only ever appended to, so ranks may share it, and it is safe to delete. One that
 * cannot be read or written is merely empty. */
#ifndef CUDA_NOTEBOOK_H
#define CUDA_NOTEBOOK_H

typedef struct notebook notebook;

/* `folder` is NULL for the user's cache. `name` holds all that the entries depend on. */
notebook *notebook_open(const char *folder, const char *name);
void notebook_close(notebook *book); /* takes NULL */

const char *notebook_path(const notebook *book); /* NULL without a home folder */

/* The latest value, or NULL. It lasts until the notebook is closed. */
const char *notebook_find(const notebook *book, const char *key);
void notebook_add(notebook *book, const char *key, const char *value);

#endif
