/* The AWS files, ~/.aws/credentials and ~/.aws/config.
 *
 * A session token is longer than inih's default limit on a line. Only some builds of inih can raise
 * that at run time, and then for the whole process, so it is not used here. */
#include "s3.h"

#include "lib/common/buffer.h"
#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where a value is: [KIND NAME], then `key`, on an indented line under `group =` if there is one.
 */
typedef struct place {
    const char *kind, *name, *group, *key;
} place;

static char *trim(char *text) {
    char *end = text + strlen(text);
    while (end > text && strchr(" \t\r\n", end[-1]))
        *--end = '\0';
    return text + strspn(text, " \t");
}

/* A profile's section may leave its kind out. */
static bool is_section(char *line, const place *wanted) {
    line[strcspn(line, "]")] = '\0';
    char *title = trim(line + 1);
    size_t length = strlen(wanted->kind);
    if (strncmp(title, wanted->kind, length) == 0 && title[length] == ' ')
        return strcmp(trim(title + length), wanted->name) == 0;
    return strcmp(wanted->kind, "profile") == 0 && strcmp(title, wanted->name) == 0;
}

/* A value goes on in the lines that are indented further than its key. */
static char *with_continuations(FILE *file, const char *value, size_t indent) {
    text_buffer whole = {0};
    text_add(&whole, value);
    CT_SCOPED char *buffer = NULL;
    for (size_t room = 0; getline(&buffer, &room, file) > 0;) {
        const char *line = trim(buffer);
        if (strchr("#;", *line)) /* a comment, or empty */
            continue;
        if ((size_t)(line - buffer) <= indent)
            break;
        text_add(&whole, " ");
        text_add(&whole, line);
    }
    return whole.bytes;
}

static char *find_value(FILE *file, const place *wanted) {
    CT_SCOPED char *buffer = NULL;
    bool in_section = false;
    enum { NO_GROUP, WANTED_GROUP, OTHER_GROUP } group = NO_GROUP;
    for (size_t room = 0; getline(&buffer, &room, file) > 0;) {
        char *line = trim(buffer), *sign = strchr(line, '=');
        if (*line == '[') {
            in_section = is_section(line, wanted);
            group = NO_GROUP;
            continue;
        }
        if (!in_section || !sign || strchr("#;", *line))
            continue;
        *sign = '\0';
        const char *key = trim(line), *value = trim(sign + 1);
        if (line == buffer) /* not indented */
            group = NO_GROUP;
        if (group == NO_GROUP && !*value)
            group = wanted->group && strcmp(key, wanted->group) == 0 ? WANTED_GROUP : OTHER_GROUP;
        else if (*value && strcasecmp(key, wanted->key) == 0 &&
                 group == (wanted->group ? WANTED_GROUP : NO_GROUP))
            return with_continuations(file, value, line - buffer);
    }
    return NULL;
}

static FILE *open_file(const char *variable, const char *name) {
    const char *given = text_from_environment(variable), *home = text_from_environment("HOME");
    if (!given && !home)
        return NULL;
    CT_SCOPED char *path = given ? ct_format("%s", given) : ct_format("%s/.aws/%s", home, name);
    return fopen(path, "re");
}

static char *file_value(const char *variable, const char *name, place wanted) {
    FILE *file = open_file(variable, name);
    if (!file)
        return NULL;
    char *value = find_value(file, &wanted);
    fclose(file);
    return value;
}

static bool config_has_section(const place *wanted) {
    FILE *file = open_file("AWS_CONFIG_FILE", "config");
    if (!file)
        return false;
    CT_SCOPED char *buffer = NULL;
    bool found = false;
    for (size_t room = 0; !found && getline(&buffer, &room, file) > 0;) {
        char *line = trim(buffer);
        found = *line == '[' && is_section(line, wanted);
    }
    fclose(file);
    return found;
}

const char *s3_profile_name(const char *chosen) {
    const char *name = chosen ? chosen : text_from_environment("AWS_PROFILE");
    return name ? name : "default";
}

char *s3_credentials_file_value(const char *chosen, const char *key) {
    place wanted = {.kind = "profile", .name = s3_profile_name(chosen), .key = key};
    return file_value("AWS_SHARED_CREDENTIALS_FILE", "credentials", wanted);
}

char *s3_profile_value(const char *chosen, const char *key) {
    place wanted = {.kind = "profile", .name = s3_profile_name(chosen), .key = key};
    char *value = s3_credentials_file_value(chosen, key);
    return value ? value : file_value("AWS_CONFIG_FILE", "config", wanted);
}

ct_status s3_profile_endpoint(const char *chosen, char **endpoint) {
    CT_SCOPED char *services = s3_profile_value(chosen, "services");
    place wanted = {.kind = "services", .name = services, .group = "s3", .key = "endpoint_url"};
    *endpoint = services ? file_value("AWS_CONFIG_FILE", "config", wanted) : NULL;
    if (services && !*endpoint && !config_has_section(&wanted))
        return ct_fail(CT_INVALID,
                       "AWS profile \"%s\" has services = %s, but the AWS config file has no "
                       "[services %s]",
                       s3_profile_name(chosen), services, services);
    if (!*endpoint)
        *endpoint = s3_profile_value(chosen, "endpoint_url");
    return CT_OK;
}
