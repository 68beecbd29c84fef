/* Where the server is and who we are: from the INI, the AWS variables and the AWS files, in that
 * order. */
#include "s3.h"

#include "lib/common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const ct_option s3_options[] = {
    {"endpoint", CT_OPTION_TEXT, NULL,
     "The address of a server other than Amazon's; else AWS_ENDPOINT_URL or the profile's."},
    {"region", CT_OPTION_TEXT, NULL,
     "The bucket's region; else AWS_REGION, the profile's, or us-east-1."},
    {"profile", CT_OPTION_TEXT, NULL,
     "The profile in ~/.aws to take credentials from, ahead of AWS_ACCESS_KEY_ID."},
    {"addressing", CT_OPTION_CHOICE, "auto",
     "Whether the bucket goes in the path or in the host's name; auto is virtual on Amazon only.",
     .choices = "auto|path|virtual"},
    {"part_size", CT_OPTION_BYTES, "16MiB",
     "The size of one request; it grows for a file that would need over 10,000 parts.",
     S3_SMALLEST_PART, S3_LARGEST_PART},
    {"connections", CT_OPTION_INT, "8",
     "Requests at once for each file; each upload buffers a part.", 1, S3_MOST_CONNECTIONS},
    {"retries", CT_OPTION_INT, "8", "How often in a row a failed request is tried again.", 0, 100},
    {"timeout", CT_OPTION_SECONDS, "60", "How long a connection may stay silent.", 1, 86400},
    {0},
};

/* ---- The AWS files ----
 *
 * A session token is longer than inih's default limit on a line. Only some builds of inih can raise
 * that at run time, and then for the whole process, so it is not used here. */

static char *trim(char *text) {
    char *end = text + strlen(text);
    while (end > text && strchr(" \t\r\n", end[-1]))
        *--end = '\0';
    return text + strspn(text, " \t");
}

static bool is_section(char *line, const char *profile) {
    line[strcspn(line, "]")] = '\0';
    char *name = trim(line + 1);
    return strcmp(strncmp(name, "profile ", 8) == 0 ? trim(name + 8) : name, profile) == 0;
}

/* Indented lines after a key without a value belong to that key, not to the profile. */
static char *find_value(FILE *file, const char *profile, const char *key) {
    CT_SCOPED char *buffer = NULL;
    bool inside = false, nested = false;
    for (size_t room = 0; getline(&buffer, &room, file) > 0;) {
        char *line = trim(buffer), *sign = strchr(line, '=');
        if (*line == '[') {
            inside = is_section(line, profile);
            nested = false;
        } else if (inside && sign && !(nested && line > buffer) && !strchr("#;", *line)) {
            *sign = '\0';
            const char *value = trim(sign + 1);
            nested = !*value;
            if (*value && strcasecmp(trim(line), key) == 0)
                return ct_format("%s", value);
        }
    }
    return NULL;
}

static char *file_value(const char *variable, const char *name, const char *profile,
                        const char *key) {
    const char *given = text_from_environment(variable), *home = text_from_environment("HOME");
    if (!given && !home)
        return NULL;
    CT_SCOPED char *path = given ? ct_format("%s", given) : ct_format("%s/.aws/%s", home, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *value = find_value(file, profile, key);
    fclose(file);
    return value;
}

static const char *profile_name(const char *chosen) {
    const char *name = chosen ? chosen : text_from_environment("AWS_PROFILE");
    return name ? name : "default";
}

static char *profile_value(const char *chosen, const char *key) {
    const char *profile = profile_name(chosen);
    char *value = file_value("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile, key);
    return value ? value : file_value("AWS_CONFIG_FILE", "config", profile, key);
}

/* ---- Credentials ---- */

void s3_credentials_release(s3_credentials *credentials) {
    free(credentials->access_key);
    free(credentials->secret_key);
    free(credentials->session_token);
    free(credentials->source);
    *credentials = (s3_credentials){0};
}

ct_status s3_credentials_load(const char *profile, s3_credentials *found) {
    if (!profile && (text_from_environment("AWS_ACCESS_KEY_ID") ||
                     text_from_environment("AWS_SECRET_ACCESS_KEY")))
        *found = (s3_credentials){text_copy(text_from_environment("AWS_ACCESS_KEY_ID")),
                                  text_copy(text_from_environment("AWS_SECRET_ACCESS_KEY")),
                                  text_copy(text_from_environment("AWS_SESSION_TOKEN")),
                                  text_copy("the AWS variables")};
    else
        *found = (s3_credentials){profile_value(profile, "aws_access_key_id"),
                                  profile_value(profile, "aws_secret_access_key"),
                                  profile_value(profile, "aws_session_token"),
                                  ct_format("AWS profile \"%s\"", profile_name(profile))};
    if (!found->access_key && !found->secret_key && !profile &&
        !text_from_environment("AWS_PROFILE")) {
        s3_credentials_release(found); /* a public bucket needs none */
        return CT_OK;
    }
    if (!found->access_key || !found->secret_key)
        return ct_fail(CT_INVALID,
                       "found no %s in %s (for a role or single sign-on, use the output of "
                       "\"aws configure export-credentials --format env\")",
                       found->access_key ? "secret access key" : "access key ID", found->source);
    if (!http_is_word(found->access_key) || !http_is_word(found->secret_key) ||
        (found->session_token && !http_is_word(found->session_token)))
        return ct_fail(CT_INVALID, "a credential in %s holds a space or a line break",
                       found->source);
    return CT_OK;
}

/* ---- The server ---- */

static char *setting(const char *option, const char *variable, const char *other_variable,
                     const char *profile, const char *key) {
    const char *value = option && *option ? option : text_from_environment(variable);
    if (!value && other_variable)
        value = text_from_environment(other_variable);
    return value ? text_copy(value) : profile_value(profile, key);
}

ct_status s3_configure(s3_client *client, const ct_options *options) {
    const char *profile = client->profile = text_copy(ct_option_text(options, "profile"));
    CT_SCOPED char *endpoint = setting(ct_option_text(options, "endpoint"), "AWS_ENDPOINT_URL_S3",
                                       "AWS_ENDPOINT_URL", profile, "endpoint_url");
    if (endpoint)
        CT_TRY(http_endpoint(endpoint, "the S3 endpoint", &client->endpoint));
    CT_SCOPED char *region = setting(ct_option_text(options, "region"), "AWS_REGION",
                                     "AWS_DEFAULT_REGION", profile, "region");
    client->region = text_copy(region ? region : "us-east-1");
    CT_SCOPED char *encoded = http_encode(client->region, "");
    if (strcmp(encoded, client->region) != 0 || strchr(encoded, '.'))
        return ct_fail(CT_INVALID, "the S3 region is \"%s\", but must look like us-east-1", region);
    client->virtual_hosts = ct_option_is(options, "addressing", "virtual") ||
                            (ct_option_is(options, "addressing", "auto") && !endpoint);
    client->part_bytes = ct_option_int(options, "part_size");
    client->connections = (int)ct_option_int(options, "connections");
    client->retries = (int)ct_option_int(options, "retries");
    CT_TRY(s3_credentials_load(profile, &client->credentials));
    CT_SCOPED char *certificates = setting(NULL, "AWS_CA_BUNDLE", NULL, profile, "ca_bundle");
    return http_client_create(ct_option_real(options, "timeout"), certificates, &client->http);
}
