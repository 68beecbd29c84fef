#include "notebook.h"

#include "lib/common/folders.h"

#include <ctrain/base.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct entry {
    char *key, *value;
} entry;

struct notebook {
    char *path; /* or NULL */
    entry *entries;
    int count;
};

static void remember(notebook *book, const char *key, const char *value) {
    entry added = {ct_format("%s", key), ct_format("%.*s", (int)strcspn(value, "\n"), value)};
    CT_APPEND(book->entries, book->count, added);
}

/* A line without its end was cut short. */
static void read_entries(notebook *book) {
    FILE *file = fopen(book->path, "re");
    if (!file)
        return;
    CT_SCOPED char *line = NULL;
    for (size_t room = 0; getline(&line, &room, file) > 0;) {
        char *tab = strchr(line, '\t');
        if (!tab || !strchr(tab, '\n'))
            continue;
        *tab = '\0';
        remember(book, line, tab + 1);
    }
    fclose(file);
}

notebook *notebook_open(const char *folder, const char *name) {
    notebook *book = ct_allocate(1, sizeof *book);
    CT_SCOPED char *place = folder ? ct_format("%s", folder) : folders_user_cache();
    CT_SCOPED char *plain_name = ct_format("%s", name);
    if (!place)
        return book;
    for (char *letter = plain_name; *letter; letter++)
        *letter = isalnum((unsigned char)*letter) ? *letter : '-';
    book->path = ct_format("%s/%s.txt", place, plain_name);
    read_entries(book);
    return book;
}

void notebook_close(notebook *book) {
    if (!book)
        return;
    for (int i = 0; i < book->count; i++) {
        free(book->entries[i].key);
        free(book->entries[i].value);
    }
    free(book->entries);
    free(book->path);
    free(book);
}

const char *notebook_path(const notebook *book) { return book->path; }

const char *notebook_find(const notebook *book, const char *key) {
    for (int i = book->count - 1; i >= 0; i--)
        if (strcmp(book->entries[i].key, key) == 0)
            return book->entries[i].value;
    return NULL;
}

void notebook_add(notebook *book, const char *key, const char *value) {
    remember(book, key, value);
    if (!book->path || folders_make_parents(book->path, NULL) != CT_OK)
        return;
    FILE *file = fopen(book->path, "ae");
    if (!file)
        return;
    fprintf(file, "%s\t%s\n", key, book->entries[book->count - 1].value);
    fclose(file);
}
