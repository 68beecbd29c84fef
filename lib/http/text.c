/* Headers, URLs and paths. */
#include "http.h"

#include "lib/common/text.h"

#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *http_header(const http_response *response, const char *name) {
    CT_SCOPED char *start = ct_format("\n%s:", name);
    const char *value = response->headers ? strcasestr(response->headers, start) : NULL;
    if (!value)
        return NULL;
    value += strlen(start);
    value += strspn(value, " \t");
    return ct_format("%.*s", (int)strcspn(value, "\r\n"), value);
}

int64_t http_header_count(const http_response *response, const char *name) {
    CT_SCOPED char *value = http_header(response, name);
    if (!value)
        return -1;
    const char *slash = strrchr(value, '/'), *digits = slash ? slash + 1 : value;
    size_t length = strspn(digits, "0123456789");
    return length > 0 && length <= 18 && !digits[length] ? strtoll(digits, NULL, 10) : -1;
}

char *http_origin(const char *url) {
    const char *separator = strstr(url, "://"), *host = separator ? separator + 3 : url;
    int scheme_length = (int)(host - url);
    size_t length = strcspn(host, "/?#");
    const char *end = host + length, *user_end = memrchr(host, '@', length);
    if (user_end)
        host = user_end + 1;
    return ct_format("%.*s%.*s", scheme_length, url, (int)ct_min(end - host, 256), host);
}

char *http_encode(const char *text, const char *keep) {
    static const char unreserved[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
    char *encoded = ct_allocate((int64_t)strlen(text) + 1, 3), *end = encoded;
    for (; *text; text++) {
        if (strchr(unreserved, *text) || strchr(keep, *text))
            *end++ = *text;
        else
            end += snprintf(end, 4, "%%%02X", (unsigned char)*text);
    }
    return encoded;
}

char *http_decode(const char *text) {
    CT_SCOPED char *spaced = ct_format("%s", text);
    for (char *plus = strchr(spaced, '+'); plus; plus = strchr(plus, '+'))
        *plus = ' ';
    char *unescaped = curl_easy_unescape(NULL, spaced, 0, NULL);
    if (!unescaped)
        abort(); /* out of memory, as in ct_allocate */
    char *decoded = ct_format("%s", unescaped);
    curl_free(unescaped);
    return decoded;
}

ct_status http_endpoint(const char *text, const char *source, char **endpoint) {
    if (strchr(text, '@'))
        return ct_fail(CT_INVALID, "%s must not hold a user name or a password", source);
    bool has_scheme = strncmp(text, "http://", 7) == 0 || strncmp(text, "https://", 8) == 0;
    const char *host = has_scheme ? strchr(text, ':') + 3 : "";
    if (!*host || *host == '/' || !http_is_word(text) || strpbrk(text, "?#"))
        return ct_fail(CT_INVALID, "%s is \"%s\", but must look like https://HOST[:PORT]", source,
                       text);
    *endpoint = text_without_slashes(text);
    return CT_OK;
}

char *http_clean_path(const char *path) {
    CT_SCOPED char *copy = ct_format("%s", path);
    char *clean = ct_allocate((int64_t)strlen(path) + 1, 1), *end = clean, *rest;
    for (char *part = strtok_r(copy, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (strcmp(part, "..") == 0) {
            free(clean);
            return NULL;
        }
        if (strcmp(part, ".") == 0)
            continue;
        if (end > clean)
            *end++ = '/';
        end = stpcpy(end, part);
    }
    return clean;
}

bool http_is_word(const char *text) {
    while (*text > ' ' && *text <= '~')
        text++;
    return !*text;
}
